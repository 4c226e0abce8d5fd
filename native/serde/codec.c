/* Reading a codec from the description that native.py makes. */
#include "codec.h"

static const char CAPSULE_NAME[] = "edgeckpt.serde.codec";

/* These three are converters for the "O&" of PyArg_ParseTuple. */
static int read_span(PyObject *bytes, void *result)
{
    Span *span = result;
    char *data;
    if (PyBytes_AsStringAndSize(bytes, &data, &span->size) < 0)
        return 0;
    span->data = data;
    return 1;
}

static int read_slot(PyObject *descriptor, void *result)
{
    Slot *slot = result;
    slot->descriptor = descriptor;
    slot->get = (descrgetfunc)PyType_GetSlot(Py_TYPE(descriptor), Py_tp_descr_get);
    slot->set = (descrsetfunc)PyType_GetSlot(Py_TYPE(descriptor), Py_tp_descr_set);
    if (slot->get && slot->set)
        return 1;
    PyErr_SetString(PyExc_TypeError, "a slot needs a data descriptor");
    return 0;
}

static int read_tuple(PyObject *tuple, void *result)
{
    *(PyObject **)result = tuple;
    return PyTuple_Size(tuple) >= 0;
}

static bool count_items(PyObject *tuple, Py_ssize_t most, Py_ssize_t *count)
{
    *count = PyTuple_Size(tuple);
    if (*count > most)
        PyErr_SetString(PyExc_ValueError, "too many classes or fields for a codec");
    return *count <= most;
}

static bool read_field(PyObject *description, Field *field)
{
    int rule;
    if (!PyArg_ParseTuple(description, "UO&iO&", &field->name, read_span, &field->packed_name,
                          &rule, read_tuple, &field->detail))
        return false;
    field->rule = (Rule)rule;
    return true;
}

static bool read_kind(PyObject *description, Kind *kind)
{
    PyObject *cls, *fields;
    int has_extras;
    if (!PyArg_ParseTuple(description, "O!O&O&O!O!pO&", &PyType_Type, &cls, read_span, &kind->head,
                          read_span, &kind->tail, &PyDict_Type, &kind->blank, &PyFrozenSet_Type,
                          &kind->given, &has_extras, read_tuple, &fields) ||
        !count_items(fields, MAX_FIELDS, &kind->field_count))
        return false;
    kind->cls = (PyTypeObject *)cls;
    kind->has_extras = has_extras;
    for (Py_ssize_t i = 0; i < kind->field_count; i++)
        if (!read_field(PyTuple_GetItem(fields, i), &kind->fields[i]))
            return false;
    return true;
}

static bool read_codec(PyObject *description, Codec *codec)
{
    PyObject *kinds;
    if (!PyArg_ParseTuple(description, "iO&O&O&O&O&", &codec->model_code, read_tuple, &kinds,
                          read_slot, &codec->fields, read_slot, &codec->given, read_slot,
                          &codec->extras, read_slot, &codec->privates) ||
        !count_items(kinds, MAX_KINDS, &codec->kind_count))
        return false;
    for (Py_ssize_t i = 0; i < codec->kind_count; i++)
        if (!read_kind(PyTuple_GetItem(kinds, i), &codec->kinds[i]))
            return false;
    return true;
}

static void free_codec(PyObject *capsule)
{
    Codec *codec = codec_of(capsule);
    for (size_t i = 0; i < 1 << TEXT_CACHE_BITS; i++)
        Py_XDECREF(codec->texts[i].object);
    Py_DECREF(codec->description);
    PyMem_Free(codec);
}

PyObject *codec_new(PyObject *description)
{
    Codec *codec = PyMem_Calloc(1, sizeof *codec);
    if (!codec)
        return PyErr_NoMemory();
    PyObject *capsule = NULL;
    if (read_codec(description, codec))
        capsule = PyCapsule_New(codec, CAPSULE_NAME, free_codec);
    if (capsule)
        codec->description = Py_NewRef(description);
    else
        PyMem_Free(codec);
    return capsule;
}

Codec *codec_of(PyObject *capsule)
{
    return PyCapsule_GetPointer(capsule, CAPSULE_NAME);
}
