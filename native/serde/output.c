#include "output.h"

void output_open(Output *out)
{
    out->buffer = out->first_buffer;
    out->capacity = sizeof out->first_buffer;
    out->splices = out->first_splices;
    out->splice_capacity = sizeof out->first_splices / sizeof(Splice);
    out->used = out->splice_count = out->spliced_bytes = out->hole_count = 0;
}

void output_close(Output *out)
{
    output_rewind(out, (Mark){0, 0});
    if (out->buffer != out->first_buffer)
        PyMem_Free(out->buffer);
    if (out->splices != out->first_splices)
        PyMem_Free(out->splices);
}

/* `block` with `used` of its bytes kept and `size` in all. `first` is not on the heap. */
static void *enlarged(void *block, const void *first, size_t used, size_t size)
{
    void *larger = PyMem_Realloc(block == first ? NULL : block, size);
    if (!larger)
        return PyErr_NoMemory();
    return block == first ? memcpy(larger, first, used) : larger;
}

bool output_grow(Output *out, Py_ssize_t room)
{
    /* Python refuses a size over PY_SSIZE_T_MAX, and this one cannot wrap around. */
    size_t capacity = (size_t)out->capacity + (size_t)Py_MAX(out->capacity, room);
    char *buffer = enlarged(out->buffer, out->first_buffer, (size_t)out->used, capacity);
    if (!buffer)
        return false;
    out->buffer = buffer;
    out->capacity = (Py_ssize_t)capacity;
    return true;
}

bool output_splice(Output *out, PyObject *owner, Span bytes)
{
    if (out->splice_count == out->splice_capacity) {
        size_t size = (size_t)out->splice_count * sizeof(Splice);
        Splice *splices = enlarged(out->splices, out->first_splices, size, 2 * size);
        if (!splices)
            return false;
        out->splices = splices;
        out->splice_capacity *= 2;
    }
    Py_INCREF(owner);
    out->splices[out->splice_count++] = (Splice){out->used, owner, bytes};
    out->spliced_bytes += bytes.size;
    out->hole_count += !bytes.data;
    return true;
}

void output_rewind(Output *out, Mark mark)
{
    while (out->splice_count > mark.splice_count) {
        const Splice *last = &out->splices[--out->splice_count];
        out->spliced_bytes -= last->bytes.size;
        out->hole_count -= !last->bytes.data;
        Py_DECREF(last->owner);
    }
    out->used = mark.used;
}

bool output_replace(Output *out, Mark mark, Py_ssize_t reserved, Span bytes)
{
    Py_ssize_t shift = bytes.size - reserved;
    if (shift) {
        if (!output_reserve(out, shift))
            return false;
        char *rest = out->buffer + mark.used + reserved;
        memmove(rest + shift, rest, (size_t)(out->used - mark.used - reserved));
        out->used += shift;
        for (Py_ssize_t i = mark.splice_count; i < out->splice_count; i++)
            out->splices[i].at += shift;
    }
    memcpy(out->buffer + mark.used, bytes.data, (size_t)bytes.size);
    return true;
}

/* The bytes between two marks, with no hole between them. */
static PyObject *gather(const Output *out, Mark from, Mark to)
{
    Py_ssize_t size = to.used - from.used;
    for (Py_ssize_t i = from.splice_count; i < to.splice_count; i++)
        size += out->splices[i].bytes.size;
    PyObject *result = PyBytes_FromStringAndSize(NULL, size);
    if (!result)
        return NULL;
    char *next = PyBytes_AsString(result);
    Py_ssize_t at = from.used;
    for (Py_ssize_t i = from.splice_count; i < to.splice_count; i++) {
        const Splice *splice = &out->splices[i];
        memcpy(next, out->buffer + at, (size_t)(splice->at - at));
        next += splice->at - at;
        memcpy(next, splice->bytes.data, (size_t)splice->bytes.size);
        next += splice->bytes.size;
        at = splice->at;
    }
    memcpy(next, out->buffer + at, (size_t)(to.used - at));
    return result;
}

PyObject *output_finish(const Output *out)
{
    Mark from = {0, 0};
    if (!out->hole_count)
        return gather(out, from, output_mark(out));
    PyObject *parts = PyList_New(2 * out->hole_count + 1);
    Py_ssize_t filled = 0;
    for (Py_ssize_t i = 0; parts && i <= out->splice_count; i++) {
        const Splice *hole = i < out->splice_count ? &out->splices[i] : NULL;
        if (hole && hole->bytes.data)
            continue;
        PyObject *bytes = gather(out, from, hole ? (Mark){hole->at, i} : output_mark(out));
        if (!bytes) {
            Py_CLEAR(parts);
            break;
        }
        PyList_SetItem(parts, filled++, bytes);
        if (hole) {
            PyList_SetItem(parts, filled++, Py_NewRef(hole->owner));
            from = (Mark){hole->at, i + 1};
        }
    }
    return parts;
}
