/* What the packer and the unpacker know of the model classes. edgeckpt/serde/native.py fills it.
 *
 * Everything in this folder runs with the GIL held, and keeps to the limited API of Python 3.10.
 * That rules out Py_RETURN_NONE, which takes no reference in the headers of some later versions.
 */
#ifndef SERDE_CODEC_H
#define SERDE_CODEC_H

#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "portable.h"

enum {
    /* Containers and models inside one another. It bounds the C stack; Python takes the rest. */
    MAX_DEPTH = 64,
    MAX_KINDS = 8,
    MAX_FIELDS = 12,
    TEXT_CACHE_BITS = 9,
};

/* What validation demands of a field. In the order of `Rule` in native.py. */
typedef enum {
    RULE_ANY,
    RULE_TEXT,
    RULE_OPTIONAL_TEXT,
    RULE_DICT,
    RULE_EMPTY_LIST,
    RULE_ONE_OF,
    RULE_CONTENT,
    RULE_TOOL_CALLS,
    RULE_USAGE,
} Rule;

typedef struct {
    const char *data;
    Py_ssize_t size;
} Span;

typedef struct {
    PyObject *name;
    Span packed_name;
    Rule rule;
    PyObject *detail; /* a tuple, whose meaning depends on the rule: see validate.c */
} Field;

typedef struct {
    PyTypeObject *cls;
    Span head, tail;  /* the packed model before its first field, and after its last */
    PyObject *blank;  /* a dict of every field, with None for each */
    PyObject *given;  /* a set of every field */
    bool has_extras;  /* whether `__pydantic_extra__` is a dict, or None */
    Py_ssize_t field_count;
    Field fields[MAX_FIELDS];
} Kind;

/* The descriptor of one of the four slots that hold a pydantic model's state. */
typedef struct {
    PyObject *descriptor;
    descrgetfunc get;
    descrsetfunc set;
} Slot;

typedef struct {
    PyObject *object;
    Span utf8;
} CachedText;

typedef struct {
    PyObject *description; /* owns all that the codec points to, but for `texts` */
    int model_code;        /* the msgpack extension type of a model */
    Py_ssize_t kind_count;
    Kind kinds[MAX_KINDS];
    Slot fields, given, extras, privates;
    CachedText texts[1 << TEXT_CACHE_BITS]; /* short strings that were unpacked lately */
} Codec;

/* A capsule that holds the codec for `description`, and the codec of such a capsule. */
PyObject *codec_new(PyObject *description);
Codec *codec_of(PyObject *capsule);

/* `known` is a str. No Python code runs. */
static inline bool is_text(PyObject *value, PyObject *known)
{
    return value == known || (PyUnicode_CheckExact(value) && PyUnicode_Compare(value, known) == 0);
}

/* The functions that can decline return NULL with no exception set when they do. */

/* `value` as msgpack: bytes, or, if it holds objects that Python has to pack, the list
 * [bytes, object, bytes, ..., object, bytes]. Declines more than `limit` bytes. */
PyObject *pack(const Codec *codec, PyObject *value, Py_ssize_t limit);

/* The value in `data`. `hook(code, bytes)` loads the extensions that are not rebuilt here, and
 * `before_hook(len(data))` is called once before it. */
PyObject *unpack(Codec *codec, Span data, PyObject *hook, PyObject *before_hook);

/* The model in the payload of an extension. */
PyObject *unpack_model(Codec *codec, Span payload);

/* What pydantic's validation would make of `value`, whose reference this takes over. `earlier` is
 * a dict with the fields before this one. */
PyObject *validate(const Field *field, PyObject *value, PyObject *earlier);

#endif
