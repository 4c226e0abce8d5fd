#include "thread.h"

#include <string.h>

#include "../common/pack.h"

enum { CATALOG = 'a', BLOCKS = 'b' };
enum { FRAGMENT = 8112, BLOCK_SPAN = 16 * FRAGMENT }; /* see values/stream.py */
enum { BOOT, UPTIME, WALL, AGE, ORDER };              /* the fields of a Moment */
enum { REORDER_INTERVAL = 1000000 };                  /* see catalog.py */

name_table name;

PyObject *python(step *at, PyObject *which)
{
    return entry(at->s, at->names, which);
}

PyObject *pack(step *at, PyObject *record)
{
    PyObject *twin = python(at, name.pack);
    return at->s->failed ? Py_None : hold(at->s, pack_or_call(record, twin));
}

static void put_bytes(scope *s, buffer *out, PyObject *bytes)
{
    if (require(s, PyBytes_Check(bytes)))
        pack_raw(out, PyBytes_AsString(bytes), (size_t)PyBytes_Size(bytes));
}

/* As encoding.number. */
static void put_number(buffer *out, long long value)
{
    unsigned char count = 1, bytes[8];
    while (count < 8 && value >> 8 * count)
        count++;
    for (int at = count; at--; value >>= 8)
        bytes[at] = (unsigned char)value;
    pack_raw(out, &count, 1);
    pack_raw(out, bytes, count);
}

static PyObject *tagged(scope *s, char tag, PyObject *key, const char *suffix)
{
    buffer out;
    buffer_open(&out);
    pack_raw(&out, &tag, 1);
    put_bytes(s, &out, key);
    if (suffix)
        pack_raw(&out, suffix, 1);
    return hold(s, buffer_close(&out));
}

PyObject *namespace_key(step *at, char tag, long long number, const char *bytes, size_t size,
                        PyObject *suffix)
{
    scope *s = at->s;
    buffer out;
    buffer_open(&out);
    pack_raw(&out, &tag, 1);
    put_bytes(s, &out, attr(s, at->thread, name.prefix));
    put_number(&out, attr_int(s, at->namespace, name.number));
    if (number < 0)
        pack_raw(&out, "", 1);
    else
        put_number(&out, number);
    pack_raw(&out, bytes, size);
    if (suffix)
        put_bytes(s, &out, suffix);
    return hold(s, buffer_close(&out));
}

/* As Transaction.get, but None too for a row that is still encoded, or that only LMDB has. */
static PyObject *row_in_memory(step *at, PyObject *key)
{
    scope *s = at->s;
    PyObject *overlay = attr(s, at->txn, name.overlay);
    PyObject *layers[] = {at->changes, item(s, overlay, 0), item(s, overlay, 1),
                          attr(s, at->txn, name.stored_rows)};
    for (size_t layer = 0; layer < 4 && !s->failed && PyDict_CheckExact(layers[layer]); layer++) {
        PyObject *row = PyDict_GetItem(layers[layer], key);
        if (row)
            return PyBytes_CheckExact(row) ? hold(s, Py_NewRef(row)) : Py_None;
    }
    return Py_None;
}

bool find_kept(step *at, PyObject *thread_name, PyObject *namespace_name)
{
    scope *s = at->s;
    at->thread = entry(s, attr(s, at->txn, name.kept), thread_name);
    if (at->thread == Py_None)
        return false;
    at->changes = attr(s, at->txn, name.changes);
    at->record = attr(s, at->thread, name.record);
    at->thread_key = tagged(s, CATALOG, attr(s, at->thread, name.key), NULL);
    at->loaded = entry(s, attr(s, at->thread, name._loaded), namespace_name);
    if (at->loaded == Py_None ||
        !compare(s, row_in_memory(at, at->thread_key), Py_EQ, attr(s, at->thread, name._saved)))
        return false;
    at->namespace = item(s, at->loaded, 0);
    return !s->failed;
}

/* The usual case is a thread that was written last, and has just been moved to the end of RECENT. */
void touch(step *at)
{
    scope *s = at->s;
    PyObject *row = row_in_memory(at, python(at, name.time_key));
    long long order = attr_int(s, at->record, name.order);
    PyObject *last = row == Py_None ? NULL : CALL(s, python(at, name.parse_moment), row);
    if (last && order && order == as_int(s, item(s, last, ORDER)) &&
        is_true(s, attr(s, at->record, name.created))) {
        PyObject *clock = python(at, name.clock);
        PyObject *now = METHOD(s, clock, name.uptime), *wall = METHOD(s, clock, name.wall);
        double since = as_float(s, wall) * 1e6 - (double)order;
        if (since >= 0 && since < REORDER_INTERVAL &&
            compare(s, item(s, now, BOOT), Py_EQ, item(s, last, BOOT))) {
            double age = as_float(s, item(s, last, AGE)) + as_float(s, item(s, now, UPTIME));
            age -= as_float(s, item(s, last, UPTIME));
            set_attr(s, at->record, name.updated, wall);
            set_attr(s, at->record, name.age, new_float(s, age));
            return;
        }
    }
    METHOD(s, at->thread, name.touch);
}

PyObject *age_in_milliseconds(step *at)
{
    double age = as_float(at->s, attr(at->s, at->record, name.age));
    return at->s->failed ? Py_None : hold(at->s, PyLong_FromDouble(age * 1000));
}

/* The usual case is a record that fits in the last fragment, which is in memory. */
PyObject *append_to_log(step *at, PyObject *record)
{
    scope *s = at->s;
    PyObject *log = attr(s, at->thread, name.log), *data = pack(at, record);
    long long end = attr_int(s, log, name.end), used = end % FRAGMENT, size = length(s, data);
    if (used > 0 && used + size < FRAGMENT && !is_true(s, attr(s, log, name.rows))) {
        char fragment = (char)(end % BLOCK_SPAN / FRAGMENT);
        PyObject *key = tagged(s, BLOCKS, attr(s, log, name._fragment_prefix), &fragment);
        PyObject *row = row_in_memory(at, key);
        buffer address; /* too short to allocate */
        buffer_open(&address);
        put_number(&address, end - used);
        if (row != Py_None && PyBytes_Size(row) == (long long)address.size + used &&
            !memcmp(PyBytes_AsString(row), address.data, address.size)) {
            set_entry(s, at->changes, key, hold(s, PyNumber_Add(row, data)));
            set_int(s, log, name.end, end + size);
            return TUPLE(s, NULL, new_int(s, end), new_int(s, size));
        }
    }
    return METHOD(s, log, name.append, data);
}

/* Sets the record's field for a stream, and returns by how much the stream has grown. */
static long long save_stream(step *at, PyObject *field, PyObject *stream)
{
    scope *s = at->s;
    PyObject *end = attr(s, stream, name.end);
    long long grown = as_int(s, end) - as_int(s, item(s, attr(s, at->record, field), 0));
    if (grown)
        set_attr(s, at->record, field, TUPLE(s, NULL, end, attr(s, stream, name.closed_bytes)));
    return grown;
}

void save_record(step *at)
{
    scope *s = at->s;
    PyObject *data = attr(s, attr(s, at->thread, name.heap), name.stream);
    long long grown = save_stream(at, name.log, attr(s, at->thread, name.log));
    grown += save_stream(at, name.data, data);
    set_int(s, at->record, name.new_bytes, attr_int(s, at->record, name.new_bytes) + grown);
    PyObject *row = pack(at, CALL(s, python(at, name.thread_fields), at->record));
    set_attr(s, at->thread, name._saved, row);
    set_entry(s, at->changes, at->thread_key, row);
}

void save_namespace(step *at, PyObject *namespace_name)
{
    scope *s = at->s;
    PyObject *row = pack(at, CALL(s, python(at, name.namespace_fields), at->namespace));
    PyObject *key = item(s, at->loaded, 1);
    set_entry(s, at->changes, tagged(s, CATALOG, key, NULL), row);
    set_entry(s, attr(s, at->thread, name._loaded), namespace_name,
              TUPLE(s, NULL, at->namespace, key, row));
}
