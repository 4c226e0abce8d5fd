/* Turning a delta into a rope, and measuring one. edgeckpt/values/rope.py has the Python twins.
 *
 * A piece is bytes, (address, length), or a node: (address, length, size, children, height). */
#include <Python.h>

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

enum { MAX_LITERAL = 32, BLOCK_SPAN = 16 * 8112, NODE_FIELDS = 5, MAX_HEIGHT = 64 };

typedef struct {
    PyObject *literal, *children; /* at most one of them, borrowed */
    long long address, length, size;
} piece;

static bool malformed(void)
{
    if (!PyErr_Occurred())
        PyErr_SetString(PyExc_ValueError, "a piece of a rope is malformed");
    return false;
}

/* Bounded, so that no sum of a few of them overflows. */
static bool read_number(PyObject *tuple, Py_ssize_t at, long long *number)
{
    PyObject *item = PyTuple_GetItem(tuple, at);
    *number = PyLong_CheckExact(item) ? PyLong_AsLongLong(item) : -1;
    return (*number >= 0 && *number < 1LL << 60) || malformed();
}

static bool read_piece(PyObject *object, piece *read)
{
    *read = (piece){0};
    if (PyBytes_CheckExact(object)) {
        read->literal = object;
        read->size = PyBytes_Size(object);
        return true;
    }
    Py_ssize_t fields = PyTuple_Check(object) ? PyTuple_Size(object) : 0;
    if (fields != 2 && fields != NODE_FIELDS)
        return malformed();
    if (!read_number(object, 0, &read->address) || !read_number(object, 1, &read->length))
        return false;
    read->size = read->length;
    if (fields == 2)
        return true;
    read->children = PyTuple_GetItem(object, 3);
    return read_number(object, 2, &read->size);
}

/* Appends `object`, as part of the last piece where it continues that. Takes the reference. */
static bool add(PyObject *pieces, PyObject *object)
{
    if (!object)
        return false;
    Py_ssize_t count = PyList_Size(pieces);
    PyObject *joined = NULL;
    piece last, next;
    if (count && read_piece(PyList_GetItem(pieces, count - 1), &last) && read_piece(object, &next)) {
        if (last.literal && next.literal && last.size + next.size <= MAX_LITERAL)
            joined = PyNumber_Add(last.literal, object);
        else if (!last.literal && !last.children && !next.literal && !next.children &&
                 last.address + last.length == next.address)
            joined = Py_BuildValue("LL", last.address, last.length + next.length);
    }
    bool done = joined ? !PyList_SetItem(pieces, count - 1, joined)
                       : !PyErr_Occurred() && !PyList_Append(pieces, object);
    Py_DECREF(object);
    return done;
}

static bool add_slice(PyObject *pieces, PyObject *source, long long start, long long stop, int depth)
{
    if (!PyList_CheckExact(source) || depth > MAX_HEIGHT)
        return malformed();
    for (Py_ssize_t at = 0; at < PyList_Size(source) && stop > 0; at++) {
        PyObject *object = PyList_GetItem(source, at);
        piece part;
        if (!read_piece(object, &part))
            return false;
        long long low = start > 0 ? start : 0, high = stop < part.size ? stop : part.size;
        bool done = true;
        if (start <= 0 && stop >= part.size) {
            Py_INCREF(object);
            done = add(pieces, object);
        } else if (start < part.size && part.children) {
            done = add_slice(pieces, part.children, low, high, depth + 1);
        } else if (start < part.size && part.literal) {
            done = add(pieces, PySequence_GetSlice(object, (Py_ssize_t)low, (Py_ssize_t)high));
        } else if (start < part.size) {
            done = add(pieces, Py_BuildValue("LL", part.address + low, high - low));
        }
        if (!done)
            return false;
        start -= part.size;
        stop -= part.size;
    }
    return true;
}

/* Each source is (bytes, pieces), and a copy lies within one. */
static bool add_copy(PyObject *pieces, PyObject *sources, long long start, long long length)
{
    for (Py_ssize_t at = 0; at < PyList_Size(sources); at++) {
        PyObject *source = PyList_GetItem(sources, at);
        if (!PyTuple_Check(source) || PyTuple_Size(source) != 2)
            break;
        Py_ssize_t size = PyBytes_Size(PyTuple_GetItem(source, 0));
        if (size < 0 || (start < size && start + length > size))
            break;
        if (start < size)
            return add_slice(pieces, PyTuple_GetItem(source, 1), start, start + length, 0);
        start -= size;
    }
    return malformed();
}

static bool add_new_part(PyObject *new_parts, Py_ssize_t start, Py_ssize_t stop)
{
    PyObject *part = PyObject_CallFunction((PyObject *)&PySlice_Type, "nn", start, stop);
    bool done = part && !PyList_Append(new_parts, part);
    Py_XDECREF(part);
    return done;
}

/* splice(data, delta, sources, address) */
static PyObject *splice(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 4 || !PyBytes_CheckExact(args[0]) || !PyTuple_CheckExact(args[1]) ||
        !PyList_CheckExact(args[2]))
        return PyErr_Format(PyExc_TypeError, "expected bytes, a tuple, a list and an address");
    long long address = PyLong_AsLongLong(args[3]);
    bool sound = (address >= 0 && address < 1LL << 60) || malformed();
    PyObject *pieces = sound ? PyList_New(0) : NULL, *new_parts = pieces ? PyList_New(0) : NULL;
    sound = new_parts != NULL;
    for (Py_ssize_t at = 0, done = 0; sound && at < PyTuple_Size(args[1]); at++) {
        PyObject *object = PyTuple_GetItem(args[1], at);
        bool is_literal = PyLong_CheckExact(object);
        piece step;
        sound = (is_literal ? read_number(args[1], at, &step.length) : read_piece(object, &step)) &&
                (step.length <= PyBytes_Size(args[0]) - done || malformed());
        if (!sound)
            break;
        Py_ssize_t stop = done + (Py_ssize_t)step.length;
        if (!is_literal) {
            sound = add_copy(pieces, args[2], step.address, step.length);
        } else if (step.length <= MAX_LITERAL) {
            sound = add(pieces, PySequence_GetSlice(args[0], done, stop));
        } else {
            sound = add(pieces, Py_BuildValue("LL", address, step.length)) &&
                    add_new_part(new_parts, done, stop);
            address += step.length;
        }
        done = stop;
    }
    PyObject *result = sound ? PyTuple_Pack(2, pieces, new_parts) : NULL;
    Py_XDECREF(pieces);
    Py_XDECREF(new_parts);
    return result;
}

typedef struct {
    long long first, last;
} block_run;

typedef struct {
    long long leaves;
    block_run *runs;
    size_t count, capacity;
} tally;

static bool add_blocks(tally *found, long long address, long long length)
{
    block_run run = {address / BLOCK_SPAN, (address + length - 1) / BLOCK_SPAN};
    block_run *last = found->count ? &found->runs[found->count - 1] : NULL;
    if (!length || (last && last->first <= run.first && run.last <= last->last))
        return true;
    if (found->count == found->capacity) {
        found->capacity = 2 * found->capacity + 32;
        block_run *runs = PyMem_Realloc(found->runs, found->capacity * sizeof *runs);
        if (!runs)
            return PyErr_NoMemory();
        found->runs = runs;
    }
    found->runs[found->count++] = run;
    return true;
}

static bool walk(PyObject *pieces, tally *found, int depth)
{
    if (!PyList_CheckExact(pieces) || depth > MAX_HEIGHT)
        return malformed();
    for (Py_ssize_t at = 0, count = PyList_Size(pieces); at < count; at++) {
        piece part;
        if (!read_piece(PyList_GetItem(pieces, at), &part) ||
            !add_blocks(found, part.address, part.length) ||
            (part.children && !walk(part.children, found, depth + 1)))
            return false;
        found->leaves += !part.children;
    }
    return true;
}

static int by_first(const void *a, const void *b)
{
    long long left = ((const block_run *)a)->first, right = ((const block_run *)b)->first;
    return (left > right) - (left < right);
}

static PyObject *extent(PyObject *self, PyObject *pieces)
{
    tally found = {0};
    PyObject *result = NULL;
    if (walk(pieces, &found, 0)) {
        long long blocks = 0, next = 0; /* the blocks below `next` have been counted */
        if (found.count)
            qsort(found.runs, found.count, sizeof *found.runs, by_first);
        for (size_t at = 0; at < found.count; at++) {
            block_run run = found.runs[at];
            if (run.last >= next) {
                blocks += run.last + 1 - (run.first > next ? run.first : next);
                next = run.last + 1;
            }
        }
        result = Py_BuildValue("LL", found.leaves, blocks);
    }
    PyMem_Free(found.runs);
    return result;
}

static PyMethodDef methods[] = {
    {"splice", (PyCFunction)(void (*)(void))splice, METH_FASTCALL, NULL},
    {"extent", extent, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_rope", .m_methods = methods};

PyMODINIT_FUNC PyInit__rope(void)
{
    return PyModuleDef_Init(&module);
}
