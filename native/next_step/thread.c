#include "thread.h"

enum { CATALOG = 'a' };
enum { BOOT, UPTIME, WALL, AGE, ORDER }; /* the fields of a Moment */
enum { REORDER_INTERVAL = 1000000 };     /* see catalog.py */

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
    PyObject *saved = attr(s, at->thread, name._saved);
    if (at->loaded == Py_None ||
        !compare(s, row_in_memory(s, at->txn, at->thread_key), Py_EQ, saved))
        return false;
    at->namespace = item(s, at->loaded, 0);
    return !s->failed;
}

/* The usual thread was written last, and has just been moved to the end of RECENT. */
void touch(step *at)
{
    scope *s = at->s;
    PyObject *row = row_in_memory(s, at->txn, python(at, name.time_key));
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

PyObject *append_to_log(step *at, PyObject *record)
{
    return stream_append(at->s, attr(at->s, at->thread, name.log), pack(at, record));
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
