#include "stream.h"

#include <string.h>

#define NAMES(X)                                                                                   \
    X(_fragment_prefix) X(_txn) X(append) X(changes) X(end) X(overlay) X(rows) X(stored_rows)
static struct { NAMES(DECLARE_NAME) } name;

enum { BLOCKS = 'b' };

bool stream_init(void)
{
    return NAMES(INTERN_NAME) true;
}

void put_bytes(scope *s, buffer *out, PyObject *bytes)
{
    if (require(s, PyBytes_Check(bytes)))
        pack_raw(out, PyBytes_AsString(bytes), (size_t)PyBytes_Size(bytes));
}

void put_number(buffer *out, long long value)
{
    unsigned char count = 1, bytes[8];
    while (count < 8 && value >> 8 * count)
        count++;
    for (int at = count; at--; value >>= 8)
        bytes[at] = (unsigned char)value;
    pack_raw(out, &count, 1);
    pack_raw(out, bytes, count);
}

PyObject *tagged(scope *s, char tag, PyObject *key, const char *suffix)
{
    buffer out;
    buffer_open(&out);
    pack_raw(&out, &tag, 1);
    put_bytes(s, &out, key);
    if (suffix)
        pack_raw(&out, suffix, 1);
    return hold(s, buffer_close(&out));
}

PyObject *row_in_memory(scope *s, PyObject *txn, PyObject *tagged_key)
{
    PyObject *overlay = attr(s, txn, name.overlay);
    PyObject *layers[] = {attr(s, txn, name.changes), item(s, overlay, 0), item(s, overlay, 1),
                          attr(s, txn, name.stored_rows)};
    for (size_t at = 0; at < 4 && !s->failed && PyDict_CheckExact(layers[at]); at++) {
        PyObject *row = PyDict_GetItem(layers[at], tagged_key);
        if (row)
            return PyBytes_CheckExact(row) ? hold(s, Py_NewRef(row)) : Py_None;
    }
    return Py_None;
}

static PyObject *append(scope *s, PyObject *stream, PyObject *data)
{
    long long end = attr_int(s, stream, name.end), used = end % FRAGMENT, size = length(s, data);
    if (PyBytes_CheckExact(data) && size > 0 && used > 0 && used + size < FRAGMENT &&
        !is_true(s, attr(s, stream, name.rows))) {
        char fragment = (char)(end % BLOCK_SPAN / FRAGMENT);
        PyObject *key = tagged(s, BLOCKS, attr(s, stream, name._fragment_prefix), &fragment);
        PyObject *txn = attr(s, stream, name._txn), *row = row_in_memory(s, txn, key);
        buffer address; /* too short to allocate */
        buffer_open(&address);
        put_number(&address, end - used);
        if (row != Py_None && PyBytes_Size(row) == (long long)address.size + used &&
            !memcmp(PyBytes_AsString(row), address.data, address.size)) {
            PyObject *longer = hold(s, PyNumber_Add(row, data));
            set_entry(s, attr(s, txn, name.changes), key, longer);
            set_int(s, stream, name.end, end + size);
            return TUPLE(s, NULL, new_int(s, end), new_int(s, size));
        }
    }
    return METHOD(s, stream, name.append, data);
}

PyObject *stream_append(scope *s, PyObject *stream, PyObject *data)
{
    scope inner;
    enter(&inner);
    return s->failed ? Py_None : hold(s, leave(&inner, append(&inner, stream, data)));
}
