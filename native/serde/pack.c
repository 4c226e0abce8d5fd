/* Plain data and known models to the bytes that the stock serializer gives them.
 *
 * No Python code is called. Some can run all the same, in a garbage collection that an exception
 * sets off, so each item is held while it is packed and a container that changes is declined.
 */
#include "output.h"

enum { SPLICE_FROM = 192, LONGEST_HEADER = 9 };

typedef enum {
    PACKED,
    FOREIGN,  /* ormsgpack gives this item the same bytes alone as in its place */
    DECLINED, /* the whole value is left to ormsgpack, or the whole model if we are in one */
    FAILED,   /* an exception is set */
} Outcome;

typedef struct {
    const Codec *codec;
    Py_ssize_t limit;
    bool in_model;
    Output out;
} Packer;

static ALWAYS_INLINE Outcome pack_item(Packer *packer, PyObject *item, int depth);

static inline Py_ssize_t store(char *to, unsigned tag, uint64_t number, int width)
{
    unsigned char *bytes = (unsigned char *)to;
    bytes[0] = (unsigned char)tag;
    for (int i = 0; i < width; i++)
        bytes[width - i] = (unsigned char)(number >> 8 * i);
    return 1 + width;
}

/* A tag, and `width` bytes of a big-endian number. */
static inline Outcome put(Packer *packer, unsigned tag, uint64_t number, int width)
{
    Output *out = &packer->out;
    if (!output_reserve(out, LONGEST_HEADER))
        return FAILED;
    out->used += store(out->buffer + out->used, tag, number, width);
    return PACKED;
}

/* A length of 16 bits under `tag`, or of 32 bits under the next tag. */
static inline Outcome put_length(Packer *packer, unsigned tag, Py_ssize_t length)
{
    if (length > packer->limit)
        return DECLINED;
    return length <= 0xffff ? put(packer, tag, (uint64_t)length, 2)
                            : put(packer, tag + 1, (uint64_t)length, 4);
}

static inline Outcome put_count(Packer *packer, unsigned fixed_tag, unsigned tag, Py_ssize_t count)
{
    return count < 16 ? put(packer, fixed_tag | (unsigned)count, 0, 0)
                      : put_length(packer, tag, count);
}

/* A string or a binary, whose tag is `tag` if its length takes 8 bits. */
static inline Outcome put_bytes(Packer *packer, unsigned tag, PyObject *owner, Span bytes)
{
    Outcome outcome;
    if (tag == 0xd9 && bytes.size < 32)
        outcome = put(packer, 0xa0 | (unsigned)bytes.size, 0, 0);
    else if (bytes.size <= 0xff)
        outcome = put(packer, tag, (uint64_t)bytes.size, 1);
    else
        outcome = put_length(packer, tag + 1, bytes.size);
    if (outcome != PACKED)
        return outcome;
    Output *out = &packer->out;
    if (bytes.size < SPLICE_FROM)
        return output_write(out, bytes) ? PACKED : FAILED;
    if (bytes.size > packer->limit - output_size(out))
        return DECLINED;
    return output_splice(out, owner, bytes) ? PACKED : FAILED;
}

/* The outcome of a call that raised, where `expected` only means that the item is not for us. */
static Outcome foreign_if(PyObject *expected)
{
    if (!PyErr_ExceptionMatches(expected))
        return FAILED;
    PyErr_Clear();
    return FOREIGN;
}

static inline Outcome pack_text(Packer *packer, PyObject *text)
{
    Span utf8;
    utf8.data = PyUnicode_AsUTF8AndSize(text, &utf8.size);
    return utf8.data ? put_bytes(packer, 0xd9, text, utf8) : foreign_if(PyExc_UnicodeEncodeError);
}

static Outcome pack_int(Packer *packer, PyObject *item)
{
    int overflow;
    long long number = PyLong_AsLongLongAndOverflow(item, &overflow);
    uint64_t bits = (uint64_t)number;
    if (overflow) {
        bits = PyLong_AsUnsignedLongLong(item);
        return PyErr_Occurred() ? foreign_if(PyExc_OverflowError) : put(packer, 0xcf, bits, 8);
    }
    if (number >= -32 && number < 128)
        return put(packer, (unsigned)(bits & 0xff), 0, 0);
    if (number > 0)
        return number <= UINT8_MAX    ? put(packer, 0xcc, bits, 1)
               : number <= UINT16_MAX ? put(packer, 0xcd, bits, 2)
               : number <= UINT32_MAX ? put(packer, 0xce, bits, 4)
                                      : put(packer, 0xcf, bits, 8);
    return number >= INT8_MIN    ? put(packer, 0xd0, bits, 1)
           : number >= INT16_MIN ? put(packer, 0xd1, bits, 2)
           : number >= INT32_MIN ? put(packer, 0xd2, bits, 4)
                                 : put(packer, 0xd3, bits, 8);
}

static Outcome pack_float(Packer *packer, PyObject *item)
{
    double number = PyFloat_AsDouble(item);
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    return put(packer, 0xcb, bits, 8);
}

/* An item of a container or a field of a model. Outside a model, a foreign one leaves a hole. */
static ALWAYS_INLINE Outcome pack_member(Packer *packer, PyObject *item, int depth)
{
    if (output_size(&packer->out) > packer->limit)
        return DECLINED;
    Py_INCREF(item);
    Outcome outcome = pack_item(packer, item, depth + 1);
    if (outcome == FOREIGN && !packer->in_model)
        outcome = output_splice(&packer->out, item, (Span){NULL, 0}) ? PACKED : FAILED;
    Py_DECREF(item);
    return outcome;
}

static Outcome pack_array(Packer *packer, PyObject *array, int depth)
{
    bool is_list = PyList_CheckExact(array);
    Py_ssize_t count = Py_SIZE(array);
    Outcome outcome = put_count(packer, 0x90, 0xdc, count);
    for (Py_ssize_t i = 0; i < count && outcome == PACKED; i++) {
        if (Py_SIZE(array) != count)
            return DECLINED;
        PyObject *item = is_list ? PyList_GetItem(array, i) : PyTuple_GetItem(array, i);
        outcome = pack_member(packer, item, depth);
    }
    return outcome;
}

/* ormsgpack has other rules for keys than for values, so a key never leaves a hole. */
static inline Outcome pack_key(Packer *packer, PyObject *key)
{
    Outcome outcome = DECLINED;
    Py_INCREF(key);
    if (PyUnicode_CheckExact(key))
        outcome = pack_text(packer, key);
    else if (PyLong_CheckExact(key) && !packer->in_model)
        outcome = pack_int(packer, key);
    Py_DECREF(key);
    return outcome == FOREIGN ? DECLINED : outcome;
}

static Outcome pack_dict(Packer *packer, PyObject *dict, int depth)
{
    Py_ssize_t count = PyDict_Size(dict), position = 0;
    Outcome outcome = put_count(packer, 0x80, 0xde, count);
    for (Py_ssize_t i = 0; i < count && outcome == PACKED; i++) {
        PyObject *key, *item;
        if (!PyDict_Next(dict, &position, &key, &item))
            return DECLINED;
        outcome = pack_key(packer, key); /* Nothing has run if it succeeds, so `item` lives. */
        if (outcome == PACKED)
            outcome = pack_member(packer, item, depth);
    }
    return outcome == PACKED && count && PyDict_Size(dict) != count ? DECLINED : outcome;
}

static Outcome pack_fields(Packer *packer, const Kind *kind, PyObject *fields, int depth)
{
    if (!PyDict_CheckExact(fields) || PyDict_Size(fields) != kind->field_count)
        return DECLINED;
    if (!output_write(&packer->out, kind->head))
        return FAILED;
    Py_ssize_t position = 0;
    for (Py_ssize_t i = 0; i < kind->field_count; i++) {
        PyObject *name, *item;
        if (!PyDict_Next(fields, &position, &name, &item) || !is_text(name, kind->fields[i].name))
            return DECLINED;
        if (!output_write(&packer->out, kind->fields[i].packed_name))
            return FAILED;
        Outcome outcome = pack_member(packer, item, depth);
        if (outcome != PACKED)
            return outcome;
    }
    return output_write(&packer->out, kind->tail) ? PACKED : FAILED;
}

/* The payload of a model's extension. */
static Outcome pack_state(Packer *packer, const Kind *kind, PyObject *model, int depth)
{
    const Codec *codec = packer->codec;
    PyObject *extras = codec->extras.get(codec->extras.descriptor, model, NULL);
    if (!extras)
        return foreign_if(PyExc_AttributeError);
    bool is_usual = kind->has_extras ? PyDict_CheckExact(extras) && !PyDict_Size(extras)
                                     : extras == Py_None;
    Py_DECREF(extras);
    if (!is_usual)
        return DECLINED;
    PyObject *fields = codec->fields.get(codec->fields.descriptor, model, NULL);
    if (!fields)
        return FAILED;
    packer->in_model = true;
    Outcome outcome = pack_fields(packer, kind, fields, depth);
    packer->in_model = false;
    Py_DECREF(fields);
    return outcome;
}

static Outcome pack_model(Packer *packer, const Kind *kind, PyObject *model, int depth)
{
    enum { USUAL_HEADER = 4 };
    Output *out = &packer->out;
    Mark mark = output_mark(out);
    Py_ssize_t start = output_size(out) + USUAL_HEADER;
    Outcome outcome = put(packer, 0, 0, USUAL_HEADER - 1);
    if (outcome == PACKED)
        outcome = pack_state(packer, kind, model, depth);
    if (outcome != PACKED) {
        output_rewind(out, mark);
        return outcome == FAILED ? FAILED : FOREIGN;
    }
    /* A payload is longer than 16 bytes, so none of the formats of fixed size applies. */
    uint64_t size = (uint64_t)(output_size(out) - start);
    char header[LONGEST_HEADER];
    Py_ssize_t length = size <= 0xff     ? store(header, 0xc7, size, 1)
                        : size <= 0xffff ? store(header, 0xc8, size, 2)
                                         : store(header, 0xc9, size, 4);
    header[length++] = (char)packer->codec->model_code;
    return output_replace(out, mark, USUAL_HEADER, (Span){header, length}) ? PACKED : FAILED;
}

static Outcome pack_compound(Packer *packer, PyObject *item, int depth)
{
    PyTypeObject *type = Py_TYPE(item);
    if (depth >= MAX_DEPTH)
        return DECLINED;
    if (type == &PyDict_Type)
        return pack_dict(packer, item, depth);
    if (type == &PyList_Type || type == &PyTuple_Type)
        return pack_array(packer, item, depth);
    if (packer->in_model)
        return DECLINED;
    for (Py_ssize_t i = 0; i < packer->codec->kind_count; i++)
        if (type == packer->codec->kinds[i].cls)
            return pack_model(packer, &packer->codec->kinds[i], item, depth);
    /* ormsgpack counts these towards its limit on nesting, which a hole would start afresh. */
    return PyDict_Check(item) || PyList_Check(item) ? DECLINED : FOREIGN;
}

static ALWAYS_INLINE Outcome pack_item(Packer *packer, PyObject *item, int depth)
{
    PyTypeObject *type = Py_TYPE(item);
    if (type == &PyUnicode_Type)
        return pack_text(packer, item);
    if (item == Py_None)
        return put(packer, 0xc0, 0, 0);
    if (type == &PyLong_Type)
        return pack_int(packer, item);
    if (type == &PyFloat_Type)
        return pack_float(packer, item);
    if (type == &PyBool_Type)
        return put(packer, item == Py_True ? 0xc3 : 0xc2, 0, 0);
    if (type == &PyBytes_Type)
        return put_bytes(packer, 0xc4, item, (Span){PyBytes_AsString(item), Py_SIZE(item)});
    return pack_compound(packer, item, depth);
}

PyObject *pack(const Codec *codec, PyObject *value, Py_ssize_t limit)
{
    Packer packer; /* not cleared, for it is large */
    packer.codec = codec;
    packer.limit = limit;
    packer.in_model = false;
    output_open(&packer.out);
    PyObject *result = NULL;
    if (pack_item(&packer, value, 0) == PACKED && output_size(&packer.out) <= limit)
        result = output_finish(&packer.out);
    output_close(&packer.out);
    return result;
}
