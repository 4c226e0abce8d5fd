/* Packing pieces, and folding a long root into nodes. */
#include "rope.h"

enum { ROOT_LIMIT = 24, FANOUT = 32 };

PyObject *pack_pieces(PyObject *pieces)
{
    Py_ssize_t count = PyList_Size(pieces);
    buffer out;
    buffer_open(&out);
    pack_array(&out, (size_t)count);
    for (Py_ssize_t at = 0; at < count && !out.failed; at++) {
        piece part;
        if (!read_piece(PyList_GetItem(pieces, at), &part)) {
            out.failed = true;
        } else if (part.literal) {
            pack_bin(&out, PyBytes_AsString(part.literal), (size_t)part.size);
        } else {
            pack_array(&out, part.children ? 3 : 2);
            pack_unsigned(&out, (uint64_t)part.address);
            pack_unsigned(&out, (uint64_t)part.length);
            if (part.children)
                pack_unsigned(&out, (uint64_t)part.size);
        }
    }
    return buffer_close(&out);
}

static bool add_node(PyObject *folded, PyObject *children, PyObject *stream, PyObject *node_type)
{
    scope s;
    enter(&s);
    long long size = 0, height = 0;
    hold(&s, children);
    for (Py_ssize_t at = 0; !s.failed && at < PyList_Size(children); at++) {
        piece part;
        require(&s, read_piece(PyList_GetItem(children, at), &part));
        size += part.size;
        height = part.height > height ? part.height : height;
    }
    PyObject *span =
        stream_append(&s, stream, s.failed ? Py_None : hold(&s, pack_pieces(children)));
    PyObject *node = leave(&s, TUPLE(&s, node_type, item(&s, span, 0), item(&s, span, 1),
                                     new_int(&s, size), children, new_int(&s, height + 1)));
    bool done = node && !PyList_Append(folded, node);
    Py_XDECREF(node);
    return done;
}

/* Adds pieces[start:stop] as nodes of equal size, or as it is if it is a single piece. */
static bool add_run(PyObject *folded, PyObject *pieces, Py_ssize_t start, Py_ssize_t stop,
                    PyObject *stream, PyObject *node_type)
{
    long long count = stop - start, groups = (count + FANOUT - 1) / FANOUT;
    if (count == 1)
        return !PyList_Append(folded, PyList_GetItem(pieces, start));
    for (long long number = 0; number < groups; number++) {
        PyObject *children = PyList_GetSlice(pieces, start + (Py_ssize_t)(count * number / groups),
                                             start + (Py_ssize_t)(count * (number + 1) / groups));
        if (!add_node(folded, children, stream, node_type))
            return false;
    }
    return true;
}

/* The first piece and the last stay as they are. */
static PyObject *fold_level(PyObject *pieces, int level, PyObject *stream, PyObject *node_type)
{
    PyObject *folded = PyList_GetSlice(pieces, 0, 1);
    Py_ssize_t last = PyList_Size(pieces) - 1;
    for (Py_ssize_t at = 1, start = 1; folded && at <= last; at++) {
        PyObject *object = PyList_GetItem(pieces, at);
        piece part;
        if (!read_piece(object, &part)) {
            Py_CLEAR(folded);
        } else if (at == last || part.height > level) {
            if (!add_run(folded, pieces, start, at, stream, node_type) ||
                PyList_Append(folded, object))
                Py_CLEAR(folded);
            start = at + 1;
        }
    }
    return folded;
}

PyObject *fold(PyObject *pieces, PyObject *stream, PyObject *node_type)
{
    Py_INCREF(pieces);
    if (PyList_Size(pieces) <= ROOT_LIMIT)
        return pieces;
    for (int level = 0; pieces && PyList_Size(pieces) - 2 > ROOT_LIMIT / 2; level++) {
        PyObject *folded = fold_level(pieces, level, stream, node_type);
        Py_DECREF(pieces);
        pieces = folded;
    }
    return pieces;
}
