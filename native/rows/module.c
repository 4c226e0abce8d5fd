/* The loops that a write makes over its rows. Their Python twins state the contracts: `pack` is in
 * edgeckpt/storage/encoding.py, `pack_record` in wal/records.py, and `growth` in wal/room.py. */
#include "pack.h"

#include <string.h>

enum { PAGE_SIZE_BYTES = 4096, ROW_BYTES = 20, BEST_RATIO = 16 };

/* pack(fallback, record) */
static PyObject *pack(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "expected a function and a record");
    buffer out;
    buffer_open(&out);
    pack_object(&out, args[1], 0);
    PyObject *packed = buffer_close(&out);
    return packed || PyErr_Occurred() ? packed : PyObject_CallFunctionObjArgs(args[0], args[1], NULL);
}

static PyObject *not_rows(void)
{
    return PyErr_Format(PyExc_TypeError, "expected dicts of bytes to bytes or None");
}

static bool is_row(PyObject *key, PyObject *value)
{
    return PyBytes_CheckExact(key) && (value == Py_None || PyBytes_Check(value));
}

/* `args` are the changes, and the overlay's recent and settled rows. */
static bool are_dicts(PyObject *const *args)
{
    return PyDict_CheckExact(args[0]) && PyDict_CheckExact(args[1]) && PyDict_CheckExact(args[2]);
}

/* The overlay's value, borrowed. NULL if it has none, or a deletion. */
static PyObject *logged(PyObject *const *args, PyObject *key)
{
    PyObject *old = PyDict_GetItem(args[1], key);
    old = old ? old : PyDict_GetItem(args[2], key);
    return old && PyBytes_Check(old) ? old : NULL;
}

static void pack_operation(buffer *out, PyObject *value, PyObject *old)
{
    const char *data = PyBytes_AsString(value);
    size_t size = (size_t)PyBytes_Size(value), kept = 0;
    if (!PyBytes_CheckExact(value)) { /* it is encoded */
        pack_array(out, 1);
    } else if (size && old && PyBytes_CheckExact(old) && (size_t)PyBytes_Size(old) <= size &&
               !memcmp(data, PyBytes_AsString(old), (size_t)PyBytes_Size(old))) {
        kept = (size_t)PyBytes_Size(old);
        pack_array(out, 2);
        pack_unsigned(out, kept);
    }
    pack_bin(out, data + kept, size - kept);
}

/* pack_record(changes, recent, settled, claim) */
static PyObject *pack_record(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 4 || !are_dicts(args) || !PyLong_CheckExact(args[3]))
        return not_rows();
    PyObject *key, *value;
    buffer out;
    buffer_open(&out);
    pack_array(&out, 2);
    pack_object(&out, args[3], 0);
    pack_map(&out, (size_t)PyDict_Size(args[0]));
    for (Py_ssize_t at = 0; !out.failed && PyDict_Next(args[0], &at, &key, &value);) {
        if (!is_row(key, value)) {
            out.failed = true;
            break;
        }
        pack_object(&out, key, 0);
        if (value == Py_None)
            pack_nil(&out);
        else if (!out.failed)
            pack_operation(&out, value, logged(args, key));
    }
    PyObject *packed = buffer_close(&out);
    return packed || PyErr_Occurred() ? packed : not_rows();
}

static long long most_bytes(PyObject *key, PyObject *value)
{
    long long key_size = PyBytes_Size(key), size = key_size + ROW_BYTES + PyBytes_Size(value);
    long long long_row = size + PAGE_SIZE_BYTES + 2 * key_size;
    return 3 * size < long_row ? 3 * size : long_row;
}

/* growth(changes, recent, settled, linked_tags) */
static PyObject *growth(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 4 || !are_dicts(args) || !PyBytes_CheckExact(args[3]))
        return not_rows();
    PyObject *key, *value, *new_keys = PyList_New(0);
    long long added = 0, size = 0;
    Py_ssize_t longest = 0;
    for (Py_ssize_t at = 0; new_keys && PyDict_Next(args[0], &at, &key, &value);) {
        if (!is_row(key, value)) {
            Py_DECREF(new_keys);
            return not_rows();
        }
        PyObject *old = logged(args, key);
        if (old)
            added -= most_bytes(key, old);
        else if (PyList_Append(new_keys, key))
            Py_CLEAR(new_keys);
        if (value != Py_None) {
            Py_ssize_t length = PyBytes_Size(value);
            added += most_bytes(key, value);
            size += PyBytes_CheckExact(value) ? length / BEST_RATIO : length;
            if (length > longest && memchr(PyBytes_AsString(args[3]), *PyBytes_AsString(key),
                                           (size_t)PyBytes_Size(args[3])))
                longest = length;
        }
    }
    return new_keys ? Py_BuildValue("LLnN", added, size, longest, new_keys) : NULL;
}

static PyMethodDef methods[] = {
    {"pack", (PyCFunction)(void (*)(void))pack, METH_FASTCALL, NULL},
    {"pack_record", (PyCFunction)(void (*)(void))pack_record, METH_FASTCALL, NULL},
    {"growth", (PyCFunction)(void (*)(void))growth, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_rows", .m_methods = methods};

PyMODINIT_FUNC PyInit__rows(void)
{
    return PyModuleDef_Init(&module);
}
