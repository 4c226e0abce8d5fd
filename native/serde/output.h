/* Packed bytes on their way to a `bytes` object, whose size has to be known when it is made.
 *
 * Short items are written to a buffer. A long string is only noted as a splice, so that it is
 * copied once, straight into the result. A hole is a splice for an object that Python has to pack.
 * A function that returns false has set MemoryError.
 */
#ifndef SERDE_OUTPUT_H
#define SERDE_OUTPUT_H

#include "codec.h"

typedef struct {
    Py_ssize_t at;   /* its place in the buffer */
    PyObject *owner; /* a strong reference */
    Span bytes;      /* with no data for a hole */
} Splice;

typedef struct {
    char *buffer;
    Py_ssize_t used, capacity;
    Splice *splices;
    Py_ssize_t splice_count, splice_capacity;
    Py_ssize_t spliced_bytes, hole_count;
    /* With these, a small value needs no allocation but that of the result. */
    char first_buffer[2048];
    Splice first_splices[48];
} Output;

/* A point that the output can go back to. */
typedef struct {
    Py_ssize_t used, splice_count;
} Mark;

void output_open(Output *out);
void output_close(Output *out);
bool output_grow(Output *out, Py_ssize_t room);
bool output_splice(Output *out, PyObject *owner, Span bytes);
void output_rewind(Output *out, Mark mark);
/* Put `bytes` in the place of the `reserved` bytes that were written first after `mark`. */
bool output_replace(Output *out, Mark mark, Py_ssize_t reserved, Span bytes);
/* The result, as `pack` describes it. */
PyObject *output_finish(const Output *out);

static inline Mark output_mark(const Output *out)
{
    return (Mark){out->used, out->splice_count};
}

static inline Py_ssize_t output_size(const Output *out)
{
    return out->used + out->spliced_bytes;
}

static inline bool output_reserve(Output *out, Py_ssize_t room)
{
    return out->capacity - out->used >= room || output_grow(out, room);
}

static inline bool output_write(Output *out, Span bytes)
{
    if (!output_reserve(out, bytes.size))
        return false;
    memcpy(out->buffer + out->used, bytes.data, (size_t)bytes.size);
    out->used += bytes.size;
    return true;
}

#endif
