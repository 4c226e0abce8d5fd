/* The usual cases of Transaction.get and Stream.append, for the modules that make rows. */
#ifndef STREAM_H
#define STREAM_H

#include "pack.h"
#include "scope.h"

enum { FRAGMENT = 8112, BLOCK_SPAN = 16 * FRAGMENT }; /* see values/stream.py */

/* Call it once, as the module is imported. */
bool stream_init(void);

void put_bytes(scope *s, buffer *out, PyObject *bytes);
/* As encoding.number. */
void put_number(buffer *out, long long value);
/* A table's tag and a key, and the byte at `suffix` unless that is NULL. */
PyObject *tagged(scope *s, char tag, PyObject *key, const char *suffix);

/* None also for a row that is still encoded, or that only LMDB has. */
PyObject *row_in_memory(scope *s, PyObject *txn, PyObject *tagged_key);
/* Calls Stream.append, unless `data` is bytes that fit in a last fragment that is in memory. */
PyObject *stream_append(scope *s, PyObject *stream, PyObject *data);

#endif
