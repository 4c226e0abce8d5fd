/* Writing msgpack, to the same bytes as the msgpack package. */
#ifndef PACK_H
#define PACK_H

#include <Python.h>

#include <stdbool.h>
#include <stdint.h>

/* After a failure, which is a lack of memory or an object that is declined, writes do nothing. */
typedef struct {
    char *data;
    size_t size, capacity;
    bool failed;
    char first[2048];
} buffer;

void buffer_open(buffer *out);
/* The bytes. NULL after a failure, with an exception set unless an object was declined. */
PyObject *buffer_close(buffer *out);

void pack_raw(buffer *out, const void *bytes, size_t count);
void pack_nil(buffer *out);
void pack_unsigned(buffer *out, uint64_t value);
void pack_bin(buffer *out, const char *data, size_t size);
void pack_array(buffer *out, size_t count);
void pack_map(buffer *out, size_t count);
/* Runs no Python code, so nothing changes under it. */
void pack_object(buffer *out, PyObject *object, int depth);

/* The packed record. One that is declined goes to `twin`, a Python function. */
PyObject *pack_or_call(PyObject *record, PyObject *twin);

#endif
