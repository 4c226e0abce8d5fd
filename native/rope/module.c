/* edgeckpt.values._rope: from a value's bytes to its root, in two calls. */
#include "../delta.h"
#include "rope.h"

#define NAMES(X) X(end)
static struct { NAMES(DECLARE_NAME) } name;

/* Beyond these, the encoder is called through cffi, which lets other threads run meanwhile. */
enum { MOST_BYTES = 400000, MOST_SOURCES = 80 };
enum { BASE_BLOCKS = 4, READ_AMPLIFICATION = 8, BASE_PIECES = 32, BYTES_PER_PIECE = 64 };

/* A number of the encoder's, which has only msgpack's unsigned forms. */
static unsigned long long take_number(const unsigned char **at)
{
    unsigned long long value = *(*at)++;
    if (value >= 0xCC) {
        unsigned width = 1u << (value & 3);
        for (value = 0; width--;)
            value = value << 8 | *(*at)++;
    }
    return value;
}

/* `at` is what the encoder has written and verified, for a target of at most MOST_BYTES. */
static PyObject *unpack_delta(const unsigned char *at)
{
    Py_ssize_t count = *at == 0xDC ? at[1] << 8 | at[2] : *at & 0x0F;
    unsigned long long unmatched = 0;
    at += *at == 0xDC ? 3 : 1;
    PyObject *delta = PyTuple_New(count);
    for (Py_ssize_t index = 0; delta && index < count; index++) {
        bool is_copy = *at == 0x92;
        at += is_copy;
        unsigned long long first = take_number(&at);
        unmatched += !is_copy && first >= DELTA_MIN_COPY ? first : 0;
        PyObject *step = is_copy ? Py_BuildValue("KK", first, take_number(&at))
                                 : PyLong_FromUnsignedLongLong(first);
        if (!step || PyTuple_SetItem(delta, index, step))
            Py_CLEAR(delta);
    }
    return delta ? Py_BuildValue("NK", delta, unmatched) : NULL;
}

/* compare(twin, data, sources) */
static PyObject *compare_with(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 3 || !PyBytes_CheckExact(args[1]) || !PyList_CheckExact(args[2]))
        return PyErr_Format(PyExc_TypeError, "expected a function, bytes and a list");
    delta_span sources[MOST_SOURCES];
    size_t size = (size_t)PyBytes_Size(args[1]), total = size, written;
    Py_ssize_t source_count = PyList_Size(args[2]);
    for (Py_ssize_t at = 0; at < source_count && at < MOST_SOURCES && total <= MOST_BYTES; at++) {
        PyObject *source = PyTuple_GetItem(PyList_GetItem(args[2], at), 0);
        if (!source || !(sources[at].data = PyBytes_AsString(source)))
            return NULL;
        total += sources[at].size = (size_t)PyBytes_Size(source);
    }
    char *delta = NULL;
    if (total <= MOST_BYTES && source_count <= MOST_SOURCES)
        delta = PyMem_Malloc(size / 4 + DELTA_OVERHEAD);
    /* The twin also gets a call that has failed here, and raises the reason. */
    bool done = delta && !delta_encode(0, PyBytes_AsString(args[1]), size, sources,
                                       (size_t)source_count, delta, &written);
    PyObject *result = done ? unpack_delta((const unsigned char *)delta)
                            : PyObject_CallFunctionObjArgs(args[0], args[1], args[2], NULL);
    PyMem_Free(delta);
    return result;
}

static PyObject *store_rope(scope *s, PyObject *node_type, PyObject *data, PyObject *delta,
                            PyObject *sources, PyObject *stream)
{
    PyObject *pieces, *new_bytes;
    long long size = PyBytes_Size(data), address = attr_int(s, stream, name.end), leaves, blocks;
    if (s->failed || !require(s, splice(data, delta, sources, address, &pieces, &new_bytes)))
        return Py_None;
    hold(s, pieces);
    hold(s, new_bytes);
    if (!require(s, extent(pieces, &leaves, &blocks)))
        return Py_None;
    if (leaves > BASE_PIECES + size / BYTES_PER_PIECE ||
        blocks > BASE_BLOCKS + READ_AMPLIFICATION * size / (8 * FRAGMENT)) {
        PyObject *span = stream_append(s, stream, data);
        pieces = s->failed ? Py_None : hold(s, Py_BuildValue("[O]", span));
        leaves = 1;
    } else {
        if (length(s, new_bytes))
            stream_append(s, stream, new_bytes);
        pieces = s->failed ? Py_None : hold(s, fold(pieces, stream, node_type));
    }
    PyObject *root = s->failed ? Py_None : hold(s, pack_pieces(pieces));
    return TUPLE(s, NULL, root, pieces, new_int(s, leaves));
}

/* store(Node, data, delta, sources, stream) */
static PyObject *store(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 5 || !PyBytes_CheckExact(args[1]) || !PyTuple_CheckExact(args[2]) ||
        !PyList_CheckExact(args[3]))
        return PyErr_Format(PyExc_TypeError, "expected a class, bytes, a tuple, a list, a stream");
    scope s;
    enter(&s);
    return leave(&s, store_rope(&s, args[0], args[1], args[2], args[3], args[4]));
}

static PyMethodDef methods[] = {
    {"compare", (PyCFunction)(void (*)(void))compare_with, METH_FASTCALL, NULL},
    {"store", (PyCFunction)(void (*)(void))store, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_rope", .m_size = -1,
                             .m_methods = methods};

PyMODINIT_FUNC PyInit__rope(void)
{
    return stream_init() && NAMES(INTERN_NAME) true ? PyModule_Create(&module) : NULL;
}
