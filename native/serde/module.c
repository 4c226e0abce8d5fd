/* edgeckpt.serde._native: the functions that native.py calls. Each declines with NotImplemented. */
#include "codec.h"

/* The items of a binding, which is a tuple that native.py makes for one serializer. */
enum { CODEC, GUARDS, NULL_TYPE, BYTES_TYPE, MSGPACK_TYPE, SHARED_ITEMS };
enum { LIMIT = SHARED_ITEMS, DUMPS_ITEMS };
enum { HOOK = SHARED_ITEMS, BEFORE_HOOK, LOADS_ITEMS };

static PyObject *or_declined(PyObject *result)
{
    return result || PyErr_Occurred() ? result : Py_NewRef(Py_NotImplemented);
}

static bool has_count(Py_ssize_t count, Py_ssize_t expected)
{
    if (count != expected)
        PyErr_Format(PyExc_TypeError, "expected %zd items, not %zd", expected, count);
    return count == expected;
}

static Span span_of(PyObject *bytes)
{
    return (Span){PyBytes_AsString(bytes), Py_SIZE(bytes)};
}

/* `guards` is a flat tuple of owner, name and the value that it must still have. An owner is an
 * object, or the dict of a module, which is faster to ask. */
static bool guards_hold(PyObject *guards)
{
    Py_ssize_t count = PyTuple_Size(guards);
    for (Py_ssize_t i = 0; i + 2 < count; i += 3) {
        PyObject *owner = PyTuple_GetItem(guards, i), *name = PyTuple_GetItem(guards, i + 1);
        PyObject *expected = PyTuple_GetItem(guards, i + 2);
        if (PyDict_CheckExact(owner)) {
            if (PyDict_GetItemWithError(owner, name) != expected)
                return false;
            continue;
        }
        PyObject *found = PyObject_GetAttr(owner, name);
        if (!found) {
            if (PyErr_ExceptionMatches(PyExc_AttributeError))
                PyErr_Clear();
            return false;
        }
        /* Each lookup of a method gives a new object, which is only equal to the last. */
        bool holds = found == expected || (Py_TYPE(found) == Py_TYPE(expected) &&
                                           PyObject_RichCompareBool(found, expected, Py_EQ) == 1);
        Py_DECREF(found);
        if (!holds)
            return false;
    }
    return count >= 0;
}

/* The codec of a binding, unless its serializer has been patched since. */
static Codec *bound_codec(PyObject *binding, Py_ssize_t items)
{
    if (!has_count(PyTuple_Size(binding), items) || !guards_hold(PyTuple_GetItem(binding, GUARDS)))
        return NULL;
    return codec_of(PyTuple_GetItem(binding, CODEC));
}

static PyObject *pack_within(const Codec *codec, PyObject *value, PyObject *limit)
{
    Py_ssize_t most = PyLong_AsSsize_t(limit);
    return most < 0 ? NULL : pack(codec, value, most);
}

static PyObject *dumps_typed(PyObject *binding, PyObject *value)
{
    const Codec *codec = bound_codec(binding, DUMPS_ITEMS);
    if (!codec)
        return NULL;
    PyObject *limit = PyTuple_GetItem(binding, LIMIT), *data;
    Py_ssize_t type;
    if (value == Py_None) {
        type = NULL_TYPE;
        data = PyBytes_FromStringAndSize(NULL, 0);
    } else if (PyBytes_CheckExact(value)) {
        type = BYTES_TYPE;
        data = Py_SIZE(value) <= PyLong_AsSsize_t(limit) ? Py_NewRef(value) : NULL;
    } else {
        type = MSGPACK_TYPE;
        data = pack_within(codec, value, limit);
    }
    if (!data || !PyBytes_CheckExact(data))
        return data;
    PyObject *typed = PyTuple_Pack(2, PyTuple_GetItem(binding, type), data);
    Py_DECREF(data);
    return typed;
}

static PyObject *loads_typed(PyObject *binding, PyObject *typed)
{
    Codec *codec = bound_codec(binding, LOADS_ITEMS);
    if (!codec || !PyTuple_Check(typed) || Py_SIZE(typed) != 2)
        return NULL;
    PyObject *type = PyTuple_GetItem(typed, 0), *data = PyTuple_GetItem(typed, 1);
    if (!PyBytes_CheckExact(data))
        return NULL;
    if (is_text(type, PyTuple_GetItem(binding, MSGPACK_TYPE)))
        return unpack(codec, span_of(data), PyTuple_GetItem(binding, HOOK),
                      PyTuple_GetItem(binding, BEFORE_HOOK));
    if (is_text(type, PyTuple_GetItem(binding, NULL_TYPE)))
        return Py_NewRef(Py_None);
    return is_text(type, PyTuple_GetItem(binding, BYTES_TYPE)) ? Py_NewRef(data) : NULL;
}

static PyObject *py_codec(PyObject *Py_UNUSED(module), PyObject *description)
{
    return codec_new(description);
}

static PyObject *py_dumps(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    return has_count(count, 2) ? or_declined(dumps_typed(args[0], args[1])) : NULL;
}

static PyObject *py_loads(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    return has_count(count, 2) ? or_declined(loads_typed(args[0], args[1])) : NULL;
}

static PyObject *py_pack(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    const Codec *codec = has_count(count, 3) ? codec_of(args[0]) : NULL;
    return codec ? or_declined(pack_within(codec, args[1], args[2])) : NULL;
}

static PyObject *py_rebuild(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    Codec *codec = has_count(count, 2) ? codec_of(args[0]) : NULL;
    if (!codec)
        return NULL;
    return or_declined(PyBytes_CheckExact(args[1]) ? unpack_model(codec, span_of(args[1])) : NULL);
}

#define FASTCALL(function) (PyCFunction)(void (*)(void))(function), METH_FASTCALL

static PyMethodDef FUNCTIONS[] = {
    {"codec", py_codec, METH_O, "codec(description) -> capsule"},
    {"dumps", FASTCALL(py_dumps), "dumps(binding, value) -> (type, bytes), or a list of parts"},
    {"loads", FASTCALL(py_loads), "loads(binding, (type, bytes)) -> value"},
    {"pack", FASTCALL(py_pack), "pack(codec, value, limit) -> bytes, or a list of parts"},
    {"rebuild", FASTCALL(py_rebuild), "rebuild(codec, payload) -> model"},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef MODULE = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "edgeckpt.serde._native",
    .m_methods = FUNCTIONS,
};

PyMODINIT_FUNC PyInit__native(void)
{
    return PyModuleDef_Init(&MODULE);
}
