/* msgpack to the objects that the stock serializer makes of it.
 *
 * Malformed input is declined, so that the error is the stock serializer's own.
 */
#include "token.h"

/* Keys repeat, and so do a model's short values, such as its type and the name of a tool. */
enum { LONGEST_CACHED_KEY = 48, LONGEST_CACHED_VALUE = 24 };

typedef struct {
    Codec *codec;
    Span whole, rest;
    PyObject *hook;        /* NULL inside a model, where only plain data is taken */
    PyObject *before_hook; /* NULL once it has been called */
} Unpacker;

static PyObject *unpack_item(Unpacker *unpacker, int depth);

/* Turn an exception of type `expected` into a refusal. */
static PyObject *declined_if(PyObject *expected)
{
    if (PyErr_ExceptionMatches(expected) && !PyErr_ExceptionMatches(PyExc_MemoryError))
        PyErr_Clear();
    return NULL;
}

static inline PyObject *new_text(Span utf8)
{
    PyObject *text = PyUnicode_DecodeUTF8(utf8.data, utf8.size, NULL);
    return text ? text : declined_if(PyExc_UnicodeDecodeError);
}

static inline size_t cache_index(Span utf8)
{
    uint64_t first = 0, last = 0;
    if (utf8.size >= 8) {
        memcpy(&first, utf8.data, 8);
        memcpy(&last, utf8.data + utf8.size - 8, 8);
    } else {
        for (Py_ssize_t i = 0; i < utf8.size; i++)
            first = first << 8 | (unsigned char)utf8.data[i];
    }
    const uint64_t odd = 0x9e3779b97f4a7c15u;
    return (size_t)(((first * odd + (uint64_t)utf8.size) ^ last) * odd >> (64 - TEXT_CACHE_BITS));
}

static PyObject *cached_text(Codec *codec, Span utf8)
{
    CachedText *entry = &codec->texts[cache_index(utf8)];
    if (entry->object && entry->utf8.size == utf8.size &&
        !memcmp(entry->utf8.data, utf8.data, (size_t)utf8.size)) {
        Py_INCREF(entry->object);
        return entry->object;
    }
    PyObject *text = new_text(utf8);
    if (!text)
        return NULL;
    utf8.data = PyUnicode_AsUTF8AndSize(text, NULL);
    if (!utf8.data) {
        Py_DECREF(text);
        return NULL;
    }
    Py_XDECREF(entry->object);
    *entry = (CachedText){Py_NewRef(text), utf8};
    return text;
}

static PyObject *new_int(Token token)
{
    int64_t number;
    memcpy(&number, &token.number, sizeof number);
    return token.type == TOKEN_SIGNED ? PyLong_FromLongLong(number)
                                      : PyLong_FromUnsignedLongLong(token.number);
}

static PyObject *new_float(Token token)
{
    uint32_t low_bits = (uint32_t)token.number;
    float narrow;
    double wide;
    memcpy(&narrow, &low_bits, sizeof narrow);
    memcpy(&wide, &token.number, sizeof wide);
    return PyFloat_FromDouble(token.type == TOKEN_FLOAT32 ? (double)narrow : wide);
}

static PyObject *unpack_list(Unpacker *unpacker, Py_ssize_t count, int depth)
{
    PyObject *list = PyList_New(count);
    if (!list || !count)
        return list;
    /* Until it is full, no hook and no other thread may find it through the collector. */
    PyObject_GC_UnTrack(list);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = unpack_item(unpacker, depth + 1);
        if (!item) {
            Py_DECREF(list);
            return NULL;
        }
        PyList_SetItem(list, i, item);
    }
    PyObject_GC_Track(list);
    return list;
}

static inline bool is_int(Token token)
{
    return token.type == TOKEN_UNSIGNED || token.type == TOKEN_SIGNED;
}

static PyObject *unpack_key(Unpacker *unpacker)
{
    Token token = take_token(&unpacker->rest);
    if (token.type != TOKEN_TEXT)
        return is_int(token) && unpacker->hook ? new_int(token) : NULL;
    return token.bytes.size <= LONGEST_CACHED_KEY ? cached_text(unpacker->codec, token.bytes)
                                                  : new_text(token.bytes);
}

static PyObject *unpack_dict(Unpacker *unpacker, Py_ssize_t count, int depth)
{
    PyObject *dict = PyDict_New();
    for (Py_ssize_t i = 0; dict && i < count; i++) {
        PyObject *key = unpack_key(unpacker);
        PyObject *item = key ? unpack_item(unpacker, depth + 1) : NULL;
        if (!item || PyDict_SetItem(dict, key, item) < 0)
            Py_CLEAR(dict);
        Py_XDECREF(key);
        Py_XDECREF(item);
    }
    return dict;
}

static PyObject *unpack_fields(Unpacker *unpacker, const Kind *kind, int depth)
{
    PyObject *fields = PyDict_Copy(kind->blank); /* A copy has its size and its keys at once. */
    for (Py_ssize_t i = 0; fields && i < kind->field_count; i++) {
        const Field *field = &kind->fields[i];
        PyObject *value = NULL;
        if (take_exactly(&unpacker->rest, field->packed_name))
            value = unpack_item(unpacker, depth + 1);
        if (value)
            value = validate(field, value, fields);
        if (!value || (value != Py_None && PyDict_SetItem(fields, field->name, value) < 0))
            Py_CLEAR(fields);
        Py_XDECREF(value);
    }
    if (fields && (!take_exactly(&unpacker->rest, kind->tail) || unpacker->rest.size))
        Py_CLEAR(fields);
    return fields;
}

static inline bool set_slot(const Slot *slot, PyObject *model, PyObject *value)
{
    return slot->set(slot->descriptor, model, value) == 0;
}

static PyObject *new_model(const Codec *codec, const Kind *kind, PyObject *fields)
{
    PyObject *given = PySet_New(kind->given);
    if (!given)
        return NULL;
    /* It holds only the names of fields, so it is in no cycle, and collections can skip it. */
    PyObject_GC_UnTrack(given);
    PyObject *extras = kind->has_extras ? PyDict_New() : Py_NewRef(Py_None);
    PyObject *model = extras ? PyType_GenericAlloc(kind->cls, 0) : NULL;
    if (model &&
        !(set_slot(&codec->fields, model, fields) && set_slot(&codec->given, model, given) &&
          set_slot(&codec->extras, model, extras) && set_slot(&codec->privates, model, Py_None)))
        Py_CLEAR(model);
    Py_DECREF(given);
    Py_XDECREF(extras);
    return model;
}

static PyObject *unpack_model_at(Codec *codec, Span payload, int depth)
{
    Unpacker unpacker = {codec, payload, payload, NULL, NULL};
    for (Py_ssize_t i = 0; i < codec->kind_count; i++) {
        const Kind *kind = &codec->kinds[i];
        if (take_exactly(&unpacker.rest, kind->head)) {
            PyObject *fields = unpack_fields(&unpacker, kind, depth);
            PyObject *model = fields ? new_model(codec, kind, fields) : NULL;
            Py_XDECREF(fields);
            return model;
        }
    }
    return NULL;
}

/* Move past one item, if `unpack_item` takes its nesting and its keys. */
static bool skip_item(Span *input, int depth)
{
    Token token = take_token(input);
    if (token.type != TOKEN_ARRAY && token.type != TOKEN_MAP)
        return token.type != TOKEN_MALFORMED;
    if (depth >= MAX_DEPTH)
        return false;
    for (uint64_t i = 0; i < token.number; i++) {
        if (token.type == TOKEN_MAP) {
            Token key = take_token(input);
            if (key.type != TOKEN_TEXT && !is_int(key))
                return false;
        }
        if (!skip_item(input, depth + 1))
            return false;
    }
    return true;
}

/* The hook runs users' constructors, so a sound value is declined before any call or never. */
static bool prepare_hook(Unpacker *unpacker)
{
    Span input = unpacker->whole;
    if (!skip_item(&input, 0) || input.size)
        return false;
    PyObject *result = PyObject_CallFunction(unpacker->before_hook, "n", unpacker->whole.size);
    unpacker->before_hook = NULL;
    Py_XDECREF(result);
    return result != NULL;
}

static PyObject *unpack_extension(Unpacker *unpacker, Token token, int depth)
{
    /* msgpack reserves the negative codes. */
    if (!unpacker->hook || token.number > INT8_MAX)
        return NULL;
    if ((int)token.number == unpacker->codec->model_code) {
        PyObject *model = unpack_model_at(unpacker->codec, token.bytes, depth);
        if (model || PyErr_Occurred())
            return model;
    }
    if (unpacker->before_hook && !prepare_hook(unpacker))
        return NULL;
    PyObject *payload = PyBytes_FromStringAndSize(token.bytes.data, token.bytes.size);
    if (!payload)
        return NULL;
    PyObject *loaded = PyObject_CallFunction(unpacker->hook, "iO", (int)token.number, payload);
    Py_DECREF(payload);
    return loaded ? loaded : declined_if(PyExc_Exception);
}

static PyObject *unpack_item(Unpacker *unpacker, int depth)
{
    Token token = take_token(&unpacker->rest);
    switch (token.type) {
    case TOKEN_NIL:
        return Py_NewRef(Py_None);
    case TOKEN_BOOL:
        return PyBool_FromLong(token.number != 0);
    case TOKEN_UNSIGNED:
    case TOKEN_SIGNED:
        return new_int(token);
    case TOKEN_FLOAT32:
    case TOKEN_FLOAT64:
        return new_float(token);
    case TOKEN_TEXT:
        return !unpacker->hook && token.bytes.size <= LONGEST_CACHED_VALUE
                   ? cached_text(unpacker->codec, token.bytes)
                   : new_text(token.bytes);
    case TOKEN_BINARY:
        return PyBytes_FromStringAndSize(token.bytes.data, token.bytes.size);
    case TOKEN_EXTENSION:
        return unpack_extension(unpacker, token, depth);
    case TOKEN_ARRAY:
        return depth < MAX_DEPTH ? unpack_list(unpacker, (Py_ssize_t)token.number, depth) : NULL;
    case TOKEN_MAP:
        return depth < MAX_DEPTH ? unpack_dict(unpacker, (Py_ssize_t)token.number, depth) : NULL;
    default:
        return NULL;
    }
}

PyObject *unpack(Codec *codec, Span data, PyObject *hook, PyObject *before_hook)
{
    Unpacker unpacker = {codec, data, data, hook, before_hook};
    PyObject *value = unpack_item(&unpacker, 0);
    if (value && unpacker.rest.size)
        Py_CLEAR(value);
    return value;
}

PyObject *unpack_model(Codec *codec, Span payload)
{
    return unpack_model_at(codec, payload, 0);
}
