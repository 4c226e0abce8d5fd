#include "pack.h"

#include <string.h>

enum { MAX_DEPTH = 16 };

void buffer_open(buffer *out)
{
    out->data = out->first;
    out->size = 0;
    out->capacity = sizeof out->first;
    out->failed = false;
}

PyObject *buffer_close(buffer *out)
{
    PyObject *bytes = NULL;
    if (!out->failed)
        bytes = PyBytes_FromStringAndSize(out->data, (Py_ssize_t)out->size);
    if (out->data != out->first)
        PyMem_Free(out->data);
    return bytes;
}

static bool grow(buffer *out, size_t count)
{
    char *old = out->data == out->first ? NULL : out->data, *data = NULL;
    size_t capacity = out->size + count + out->capacity;
    if (count < (size_t)PY_SSIZE_T_MAX / 2 && out->capacity < (size_t)PY_SSIZE_T_MAX / 4)
        data = PyMem_Realloc(old, capacity);
    if (!data) {
        PyErr_NoMemory();
        out->failed = true;
        return false;
    }
    if (!old)
        memcpy(data, out->first, out->size);
    out->data = data;
    out->capacity = capacity;
    return true;
}

static inline void put(buffer *out, const void *bytes, size_t count)
{
    if (!out->failed && (count <= out->capacity - out->size || grow(out, count))) {
        memcpy(out->data + out->size, bytes, count);
        out->size += count;
    }
}

void pack_raw(buffer *out, const void *bytes, size_t count)
{
    put(out, bytes, count);
}

static void put_tagged(buffer *out, unsigned tag, uint64_t value, unsigned width)
{
    unsigned char bytes[9] = {(unsigned char)tag};
    for (unsigned at = width; at; at--, value >>= 8)
        bytes[at] = (unsigned char)value;
    put(out, bytes, 1 + width);
}

/* msgpack gives consecutive tags to the 1, 2, 4 and 8 byte forms of one kind. */
static void put_narrowest(buffer *out, unsigned first_tag, uint64_t value)
{
    unsigned form = (unsigned)((value > UINT8_MAX) + (value > UINT16_MAX) + (value > UINT32_MAX));
    put_tagged(out, first_tag + form, value, 1u << form);
}

static void put_count(buffer *out, unsigned short_tag, unsigned long_tag, uint64_t count)
{
    out->failed |= count > UINT32_MAX;
    if (count < 16)
        put_tagged(out, short_tag + (unsigned)count, 0, 0);
    else if (count <= UINT16_MAX)
        put_tagged(out, long_tag, count, 2);
    else
        put_tagged(out, long_tag + 1, count, 4);
}

void pack_nil(buffer *out)
{
    put_tagged(out, 0xC0, 0, 0);
}

void pack_unsigned(buffer *out, uint64_t value)
{
    if (value < 0x80)
        put_tagged(out, (unsigned)value, 0, 0);
    else
        put_narrowest(out, 0xCC, value);
}

void pack_bin(buffer *out, const char *data, size_t size)
{
    out->failed |= (uint64_t)size > UINT32_MAX;
    put_narrowest(out, 0xC4, size);
    put(out, data, size);
}

void pack_array(buffer *out, size_t count)
{
    put_count(out, 0x90, 0xDC, count);
}

void pack_map(buffer *out, size_t count)
{
    put_count(out, 0x80, 0xDE, count);
}

static void pack_int(buffer *out, PyObject *object)
{
    int overflow;
    long long value = PyLong_AsLongLongAndOverflow(object, &overflow);
    unsigned form = (unsigned)((value < INT8_MIN) + (value < INT16_MIN) + (value < INT32_MIN));
    if (overflow)
        out->failed = true;
    else if (value >= 0)
        pack_unsigned(out, (uint64_t)value);
    else if (value >= -32)
        put_tagged(out, (unsigned char)value, 0, 0);
    else
        put_tagged(out, 0xD0 + form, (uint64_t)value, 1u << form);
}

static void pack_float(buffer *out, PyObject *object)
{
    double value = PyFloat_AsDouble(object);
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    put_tagged(out, 0xCB, bits, 8);
}

static void pack_str(buffer *out, PyObject *object)
{
    Py_ssize_t size;
    const char *text = PyUnicode_AsUTF8AndSize(object, &size);
    if (!text) { /* a lone surrogate */
        PyErr_Clear();
        out->failed = true;
        return;
    }
    out->failed |= (uint64_t)size > UINT32_MAX;
    if (size < 32)
        put_tagged(out, 0xA0 + (unsigned)size, 0, 0);
    else
        put_narrowest(out, 0xD9, (uint64_t)size);
    put(out, text, (size_t)size);
}

static void pack_items(buffer *out, PyObject *items, Py_ssize_t count,
                       PyObject *(*item_at)(PyObject *, Py_ssize_t), int depth)
{
    pack_array(out, (size_t)count);
    for (Py_ssize_t at = 0; at < count && !out->failed; at++)
        pack_object(out, item_at(items, at), depth + 1);
}

static void pack_dict(buffer *out, PyObject *dict, int depth)
{
    PyObject *key, *value;
    pack_map(out, (size_t)PyDict_Size(dict));
    for (Py_ssize_t at = 0; !out->failed && PyDict_Next(dict, &at, &key, &value);) {
        pack_object(out, key, depth + 1);
        if (!out->failed)
            pack_object(out, value, depth + 1);
    }
}

/* A named tuple counts, but not one with an order of its own, or one that is an extension type. */
static bool is_tuple(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    return type == &PyTuple_Type ||
           (PyType_GetSlot(type, Py_tp_base) == &PyTuple_Type &&
            PyType_GetSlot(type, Py_tp_iter) == PyType_GetSlot(&PyTuple_Type, Py_tp_iter));
}

void pack_object(buffer *out, PyObject *object, int depth)
{
    if (PyUnicode_CheckExact(object))
        pack_str(out, object);
    else if (PyLong_CheckExact(object))
        pack_int(out, object);
    else if (object == Py_None)
        pack_nil(out);
    else if (PyBool_Check(object))
        put_tagged(out, object == Py_True ? 0xC3 : 0xC2, 0, 0);
    else if (PyFloat_CheckExact(object))
        pack_float(out, object);
    else if (PyBytes_CheckExact(object))
        pack_bin(out, PyBytes_AsString(object), (size_t)PyBytes_Size(object));
    else if (depth < MAX_DEPTH && PyList_CheckExact(object))
        pack_items(out, object, PyList_Size(object), PyList_GetItem, depth);
    else if (depth < MAX_DEPTH && PyDict_CheckExact(object))
        pack_dict(out, object, depth);
    else if (depth < MAX_DEPTH && is_tuple(object))
        pack_items(out, object, PyTuple_Size(object), PyTuple_GetItem, depth);
    else
        out->failed = true;
}

PyObject *pack_or_call(PyObject *record, PyObject *twin)
{
    buffer out;
    buffer_open(&out);
    pack_object(&out, record, 0);
    PyObject *packed = buffer_close(&out);
    return packed || PyErr_Occurred() ? packed : PyObject_CallFunctionObjArgs(twin, record, NULL);
}
