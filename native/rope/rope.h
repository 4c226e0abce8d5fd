/* Ropes in C. edgeckpt/values/rope.py has the contracts and the Python twins.
 *
 * A piece is bytes, (address, length), or a node: (address, length, size, children, height). */
#ifndef ROPE_H
#define ROPE_H

#include "../common/stream.h"

enum { NODE_FIELDS = 5 };

typedef struct {
    PyObject *literal, *children; /* at most one of them, borrowed */
    long long address, length, size, height;
} piece;

/* These raise and give false or NULL if a piece is malformed. Results are new references. */
bool read_piece(PyObject *object, piece *read);
/* The pieces, and the parts of `data` that are new, joined. */
bool splice(PyObject *data, PyObject *delta, PyObject *sources, long long address,
            PyObject **pieces, PyObject **new_bytes);
bool extent(PyObject *pieces, long long *leaves, long long *blocks);

PyObject *pack_pieces(PyObject *pieces);
PyObject *fold(PyObject *pieces, PyObject *stream, PyObject *node_type);

#endif
