/* edgeckpt.storage._rows: packing a record, and the usual append to the write-ahead log. */
#include <string.h>

#include "../common/pack.h"
#include "../common/scope.h"

#define NAMES(X)                                                                                   \
    X(LARGEST_RECORD) X(LINKED_TAGS) X(MOST_RECENT) X(allocated) X(cipher) X(crc32)                \
    X(encode_body) X(failed) X(flushed_size) X(last_flush) X(most) X(places) X(wal_bytes)          \
    X(with_changes)
static struct { NAMES(DECLARE_NAME) } name;

enum { SALT, WRITES, FILE_, OVERLAY, END, FLUSHED, CLAIM, SEAL }; /* the fields of a Tail */
enum { RECENT, SETTLED, SETTLED_KEYS };                           /* and those of an Overlay */
enum { PAGE_BYTES = 4096, ROW_BYTES = 20, PART_BYTES = 4056, BEST_RATIO = 16 }; /* see room.py */
enum { SALT_BYTES = 8, HEAD_BYTES = 24, SHORT_RECORD = 600, HALF_A_PAGE = 2048 }; /* records.py */

/* The overlay's value, borrowed. NULL if it has none, or a deletion. */
static PyObject *logged(PyObject *recent, PyObject *settled, PyObject *key)
{
    PyObject *old = PyDict_GetItem(recent, key);
    old = old ? old : PyDict_GetItem(settled, key);
    return old && PyBytes_Check(old) ? old : NULL;
}

static long long most_bytes(PyObject *key, PyObject *value)
{
    long long key_size = PyBytes_Size(key), size = key_size + ROW_BYTES + PyBytes_Size(value);
    long long long_row = size + PAGE_BYTES + 2 * key_size;
    return 3 * size < long_row ? 3 * size : long_row;
}

static bool is_in_a_place(scope *s, PyObject *places, PyObject *key)
{
    Py_ssize_t low = 0, high = PyList_Size(places);
    while (low < high) {
        Py_ssize_t middle = low + (high - low) / 2;
        if (compare(s, key, Py_LT, item(s, PyList_GetItem(places, middle), 0)))
            high = middle;
        else
            low = middle + 1;
    }
    return low && compare(s, key, Py_LT, item(s, PyList_GetItem(places, low - 1), 1));
}

/* As Room.add_claim. False where that would look at LMDB, or at the size of the file. */
static bool add_claim(scope *s, PyObject *names, PyObject *room, PyObject *changes,
                      PyObject *recent, PyObject *settled, long long *claim)
{
    PyObject *places = attr(s, room, name.places), *tags = entry(s, names, name.LINKED_TAGS);
    PyObject *key, *value;
    long long size = 0;
    require(s, PyList_CheckExact(places) && PyBytes_CheckExact(tags));
    for (Py_ssize_t at = 0; !s->failed && PyDict_Next(changes, &at, &key, &value);) {
        if (!PyBytes_CheckExact(key) || (value != Py_None && !PyBytes_Check(value)))
            return false;
        PyObject *old = logged(recent, settled, key);
        if (old)
            *claim -= most_bytes(key, old);
        else if (!is_in_a_place(s, places, key))
            return false;
        if (value == Py_None)
            continue;
        Py_ssize_t bytes = PyBytes_Size(value);
        if (bytes > PART_BYTES &&
            memchr(PyBytes_AsString(tags), *PyBytes_AsString(key), (size_t)PyBytes_Size(tags)))
            return false;
        *claim += most_bytes(key, value);
        size += PyBytes_CheckExact(value) ? bytes / BEST_RATIO : bytes;
    }
    return size <= as_int(s, entry(s, names, name.LARGEST_RECORD)) && *claim >= 0 &&
           *claim <= attr_int(s, room, name.allocated) && *claim <= attr_int(s, room, name.most) &&
           !s->failed;
}

static void pack_operation(buffer *out, PyObject *value, PyObject *old)
{
    const char *data = PyBytes_AsString(value);
    size_t size = (size_t)PyBytes_Size(value), kept = 0;
    if (!PyBytes_CheckExact(value)) { /* it is encoded */
        pack_array(out, 1);
    } else if (size && old && PyBytes_CheckExact(old) && (size_t)PyBytes_Size(old) <= size &&
               !memcmp(data, PyBytes_AsString(old), (size_t)PyBytes_Size(old))) {
        kept = (size_t)PyBytes_Size(old);
        pack_array(out, 2);
        pack_unsigned(out, kept);
    }
    pack_bin(out, data + kept, size - kept);
}

/* As records.encode. `changes` have passed add_claim. */
static PyObject *encode(scope *s, PyObject *names, PyObject *codec, bool deferred,
                        PyObject *changes, PyObject *recent, PyObject *settled, long long claim)
{
    bool is_plain = attr(s, codec, name.cipher) == Py_None;
    PyObject *key, *value;
    buffer out;
    buffer_open(&out);
    pack_raw(&out, "", 1); /* the codec's mark for raw bytes */
    pack_array(&out, 2);
    pack_unsigned(&out, (uint64_t)claim);
    pack_map(&out, (size_t)PyDict_Size(changes));
    for (Py_ssize_t at = 0; PyDict_Next(changes, &at, &key, &value);) {
        pack_bin(&out, PyBytes_AsString(key), (size_t)PyBytes_Size(key));
        if (value == Py_None)
            pack_nil(&out);
        else
            pack_operation(&out, value, logged(recent, settled, key));
    }
    Py_ssize_t size = (Py_ssize_t)out.size;
    PyObject *raw = hold(s, buffer_close(&out));
    if (s->failed || (is_plain && size - 1 <= (deferred ? SHORT_RECORD : HALF_A_PAGE)))
        return raw;
    PyObject *plain = hold(s, PySequence_GetSlice(raw, 1, size));
    return CALL(s, entry(s, names, name.encode_body), codec, plain, deferred ? Py_True : Py_False);
}

static void put_word(char *at, long long value)
{
    for (int byte = 0; byte < 4; byte++)
        at[byte] = (char)(value >> 8 * byte);
}

/* As records.frame, without the body. `body` is NULL for a seal. */
static void put_head(scope *s, char *head, PyObject *crc32, PyObject *salt, long long offset,
                     long long flushed, PyObject *body)
{
    memcpy(head, PyBytes_AsString(salt), SALT_BYTES);
    put_word(head + 8, body ? PyBytes_Size(body) : 0);
    put_word(head + 12, flushed);
    put_word(head + 16, body ? as_int(s, CALL(s, crc32, body)) : 0);
    PyObject *fields = s->failed ? Py_None : hold(s, PyBytes_FromStringAndSize(head, 20));
    put_word(head + 20, as_int(s, CALL(s, crc32, fields, new_int(s, offset))));
}

/* As Tail.flushed_end. */
static long long flushed_end(scope *s, PyObject *tail)
{
    PyObject *last = attr(s, item(s, tail, FILE_), name.last_flush);
    long long end = as_int(s, item(s, last, 1)), flushed = as_int(s, item(s, tail, FLUSHED));
    bool is_further = end > flushed && compare(s, item(s, last, 0), Py_EQ, item(s, tail, SALT));
    return is_further ? end : flushed;
}

/* As Overlay.with_changes. */
static PyObject *with_changes(scope *s, PyObject *names, PyObject *overlay, PyObject *changes)
{
    PyObject *recent = item(s, overlay, RECENT);
    if (length(s, recent) + length(s, changes) > as_int(s, entry(s, names, name.MOST_RECENT)))
        return METHOD(s, overlay, name.with_changes, changes);
    recent = s->failed ? Py_None : hold(s, PyDict_Copy(recent));
    s->failed = s->failed || PyDict_Update(recent, changes);
    return TUPLE(s, (PyObject *)Py_TYPE(overlay), recent, item(s, overlay, SETTLED),
                 item(s, overlay, SETTLED_KEYS));
}

static PyObject *next_record(scope *s, PyObject *names, PyObject *tail, PyObject *changes,
                             PyObject *room, PyObject *codec, bool deferred)
{
    PyObject *file = item(s, tail, FILE_), *salt = item(s, tail, SALT);
    PyObject *overlay = item(s, tail, OVERLAY);
    PyObject *recent = item(s, overlay, RECENT), *settled = item(s, overlay, SETTLED);
    long long claim = as_int(s, item(s, tail, CLAIM)), start = as_int(s, item(s, tail, END));
    require(s, PyDict_CheckExact(changes) && PyDict_CheckExact(recent) &&
                   PyDict_CheckExact(settled) && PyBytes_CheckExact(salt));
    if (file == Py_None || !is_true(s, item(s, tail, SEAL)) || length(s, salt) != SALT_BYTES ||
        is_true(s, attr(s, file, name.failed)) ||
        !add_claim(s, names, room, changes, recent, settled, &claim))
        return Py_None;

    PyObject *body = encode(s, names, codec, deferred, changes, recent, settled, claim);
    if (!require(s, PyBytes_Check(body)))
        return Py_None;
    Py_ssize_t size = PyBytes_Size(body);
    long long end = start + HEAD_BYTES + size, flushed = flushed_end(s, tail);
    if (size > as_int(s, entry(s, names, name.LARGEST_RECORD)) ||
        end + HEAD_BYTES > attr_int(s, room, name.wal_bytes) ||
        end + HEAD_BYTES > attr_int(s, file, name.flushed_size))
        return Py_None;

    PyObject *crc32 = entry(s, names, name.crc32);
    PyObject *record =
        s->failed ? Py_None : hold(s, PyBytes_FromStringAndSize(NULL, size + 2 * HEAD_BYTES));
    if (s->failed)
        return Py_None;
    char *bytes = PyBytes_AsString(record), *seal = bytes + HEAD_BYTES + size;
    put_head(s, bytes, crc32, salt, start, flushed, body);
    memcpy(bytes + HEAD_BYTES, PyBytes_AsString(body), (size_t)size);
    put_head(s, seal, crc32, salt, end, flushed, NULL);
    PyObject *sealed = s->failed ? Py_None : hold(s, PyBytes_FromStringAndSize(seal, HEAD_BYTES));
    PyObject *next = TUPLE(s, (PyObject *)Py_TYPE(tail), salt,
                           new_int(s, as_int(s, item(s, tail, WRITES)) + 1), file,
                           with_changes(s, names, overlay, changes), new_int(s, end),
                           new_int(s, flushed), new_int(s, claim), sealed);
    return TUPLE(s, NULL, record, next);
}

/* usual_record(names, tail, changes, room, codec, deferred): see wal/usual_record.py. */
static PyObject *usual_record(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    scope s;
    enter(&s);
    if (!require(&s, count == 6))
        return NULL;
    return leave(&s, next_record(&s, args[0], args[1], args[2], args[3], args[4],
                                 is_true(&s, args[5])));
}

/* pack(twin, record): see encoding.py. */
static PyObject *pack(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "expected a function and a record");
    return pack_or_call(args[1], args[0]);
}

static PyMethodDef methods[] = {
    {"pack", (PyCFunction)(void (*)(void))pack, METH_FASTCALL, NULL},
    {"usual_record", (PyCFunction)(void (*)(void))usual_record, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_rows", .m_size = -1,
                             .m_methods = methods};

PyMODINIT_FUNC PyInit__rows(void)
{
    return NAMES(INTERN_NAME) true ? PyModule_Create(&module) : NULL;
}
