/* Turning a delta into pieces, and measuring pieces. */
#include <stdlib.h>
#include <string.h>

#include "rope.h"

enum { MAX_LITERAL = 32, MAX_HEIGHT = 64 };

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

bool read_piece(PyObject *object, piece *read)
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
    return read_number(object, 2, &read->size) && read_number(object, 4, &read->height);
}

/* Appends `object`, as part of the last piece where it continues that. Takes the reference. */
static bool add(PyObject *pieces, PyObject *object)
{
    if (!object)
        return false;
    Py_ssize_t count = PyList_Size(pieces);
    PyObject *joined = NULL;
    piece last, next;
    if (count && read_piece(PyList_GetItem(pieces, count - 1), &last) &&
        read_piece(object, &next)) {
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

static bool add_slice(PyObject *pieces, PyObject *source, long long start, long long stop,
                      int depth)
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

/* The literals that are too long to be pieces. `delta` has passed `splice`. */
static PyObject *join_new_parts(PyObject *data, PyObject *delta, Py_ssize_t size)
{
    if (size == PyBytes_Size(data))
        return Py_NewRef(data);
    PyObject *joined = PyBytes_FromStringAndSize(NULL, size);
    const char *from = PyBytes_AsString(data);
    char *to = joined ? PyBytes_AsString(joined) : NULL;
    for (Py_ssize_t at = 0; joined && at < PyTuple_Size(delta); at++) {
        PyObject *step = PyTuple_GetItem(delta, at);
        bool is_literal = PyLong_CheckExact(step);
        size_t length = PyLong_AsSize_t(is_literal ? step : PyTuple_GetItem(step, 1));
        if (is_literal && length > MAX_LITERAL) {
            memcpy(to, from, length);
            to += length;
        }
        from += length;
    }
    return joined;
}

bool splice(PyObject *data, PyObject *delta, PyObject *sources, long long address,
            PyObject **pieces, PyObject **new_bytes)
{
    Py_ssize_t done = 0, new_size = 0;
    *pieces = (address >= 0 && address < 1LL << 60) || malformed() ? PyList_New(0) : NULL;
    bool sound = *pieces != NULL;
    for (Py_ssize_t at = 0; sound && at < PyTuple_Size(delta); at++) {
        PyObject *object = PyTuple_GetItem(delta, at);
        bool is_literal = PyLong_CheckExact(object);
        piece step = {0};
        sound = (is_literal ? read_number(delta, at, &step.length) : read_piece(object, &step)) &&
                ((!step.literal && step.length <= PyBytes_Size(data) - done) || malformed());
        if (!sound)
            break;
        Py_ssize_t length = (Py_ssize_t)step.length;
        if (!is_literal) {
            sound = add_copy(*pieces, sources, step.address, length);
        } else if (length <= MAX_LITERAL) {
            sound = add(*pieces, PySequence_GetSlice(data, done, done + length));
        } else {
            sound = add(*pieces, Py_BuildValue("LL", address + new_size, step.length));
            new_size += length;
        }
        done += length;
    }
    sound = sound && (done == PyBytes_Size(data) || malformed());
    /* Sources may be large, and are no longer needed. */
    sound = sound && !PyList_SetSlice(sources, 0, PY_SSIZE_T_MAX, NULL);
    *new_bytes = sound ? join_new_parts(data, delta, new_size) : NULL;
    if (!*new_bytes)
        Py_CLEAR(*pieces);
    return *pieces != NULL;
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

bool extent(PyObject *pieces, long long *leaves, long long *blocks)
{
    tally found = {0};
    bool sound = walk(pieces, &found, 0);
    long long next = 0; /* the blocks below it have been counted */
    if (found.count)
        qsort(found.runs, found.count, sizeof *found.runs, by_first);
    *leaves = found.leaves;
    *blocks = 0;
    for (size_t at = 0; at < found.count; at++) {
        block_run run = found.runs[at];
        if (run.last >= next) {
            *blocks += run.last + 1 - (run.first > next ? run.first : next);
            next = run.last + 1;
        }
    }
    PyMem_Free(found.runs);
    return sound;
}
