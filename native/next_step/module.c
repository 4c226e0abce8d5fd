/* edgeckpt.checkpoints._next_step: the short way for the next step of a kept thread.
 *
 * It makes the same rows as edgeckpt/checkpoints/put.py. Each function first decides, changing
 * nothing, whether the call is the usual one, and returns None if it is not. */
#include "thread.h"

enum { CHECKPOINTS = 'c', WRITES = 'w' };
enum { INLINE = 128, INLINE_METADATA = 2048, MAX_ID_BYTES = 400, TASK_DIGEST = 12 };

/* The fields of the named tuples in records.py and compat/schema.py. */
enum { THREAD, NAMESPACE, ID };
enum { PARENT = ID + 1, FIELDS, EXTRAS, METADATA, HINTS, VALUES };
enum { NEW_VERSIONS = VALUES + 1, SNAPSHOTS, TRANSCRIPTS };
enum { TASK_ID = ID + 1, TASK_PATH, TASK_WRITES };
enum { RUN_ID, CALLER, DELTA_CHANNELS };
enum { HEADER_VALUES = 5, HEADER_SNAPSHOTS };

/* NULL for an id that is too long or has a lone surrogate. */
static const char *id_bytes(PyObject *id, size_t *size)
{
    Py_ssize_t count = 0;
    const char *text = PyUnicode_CheckExact(id) ? PyUnicode_AsUTF8AndSize(id, &count) : NULL;
    if (!text)
        PyErr_Clear();
    *size = (size_t)count;
    return count > 0 && count <= MAX_ID_BYTES ? text : NULL;
}

/* Whether this id is above the head's, and no checkpoint has it. */
static bool is_new_id(step *at, PyObject *head, PyObject *id)
{
    scope *s = at->s;
    if (!compare(s, id, Py_GT, item(s, head, 1)))
        return false;
    if (!attr_int(s, at->record, name.epoch) && !attr_int(s, at->record, name.tombstones))
        return true;
    return CALL(s, python(at, name.find), at->thread, at->namespace, id) == Py_None && !s->failed;
}

/* Adds up the sizes of these Values or Refs. False unless all of them are inline. */
static bool are_inline(scope *s, PyObject *values, long long *size)
{
    PyObject *channel, *value;
    if (!PyDict_CheckExact(values))
        return false;
    for (Py_ssize_t at = 0; !s->failed && PyDict_Next(values, &at, &channel, &value);) {
        Py_ssize_t bytes = length(s, value) == 2 ? length(s, item(s, value, 1)) : INLINE;
        if (bytes >= INLINE)
            return false;
        *size += bytes;
    }
    return true;
}

/* Gives the header, and adds the size of what it refers to. */
static PyObject *store_values(step *at, PyObject *new, PyObject *parent, long long *size)
{
    scope *s = at->s;
    PyObject *values = item(s, new, VALUES), *snapshots = item(s, new, SNAPSHOTS);
    PyObject *hints = item(s, new, HINTS), *metadata = item(s, new, METADATA);
    long long ignored = 0;
    if (!are_inline(s, values, size) || !are_inline(s, item(s, parent, HEADER_VALUES), &ignored) ||
        is_true(s, item(s, parent, HEADER_SNAPSHOTS)) ||
        is_true(s, item(s, hints, DELTA_CHANNELS))) {
        PyObject *stored =
            CALL(s, python(at, name.store_values), at->thread, at->namespace, new, parent);
        values = item(s, stored, 0);
        snapshots = item(s, stored, 1);
        *size = as_int(s, item(s, stored, 2));
    }
    *size += length(s, item(s, new, FIELDS)) + length(s, item(s, metadata, 1));
    return TUPLE(s, python(at, name.Header), item(s, new, PARENT), item(s, hints, RUN_ID),
                 item(s, new, FIELDS), Py_None, metadata, values, snapshots);
}

static void add_to(scope *s, PyObject *object, PyObject *field, long long amount)
{
    set_int(s, object, field, attr_int(s, object, field) + amount);
}

static void take_thread(step *at, PyObject *thread_name)
{
    PyObject *kept = attr(at->s, at->txn, name.kept);
    at->s->failed = at->s->failed || PyDict_DelItem(kept, thread_name);
}

/* The usual checkpoint is the child of the head, which this writer has stored. */
static PyObject *put_checkpoint(step *at, PyObject *new)
{
    scope *s = at->s;
    PyObject *id = item(s, new, ID), *caller = item(s, item(s, new, HINTS), CALLER);
    size_t id_size;
    const char *text = s->failed ? NULL : id_bytes(id, &id_size);
    if (!text || item(s, new, EXTRAS) != Py_None || is_true(s, item(s, new, TRANSCRIPTS)) ||
        length(s, item(s, item(s, new, METADATA), 1)) >= INLINE_METADATA ||
        !find_kept(at, item(s, new, THREAD), item(s, new, NAMESPACE)))
        return Py_None;
    PyObject *head = attr(s, at->namespace, name.head);
    PyObject *latest = attr(s, at->namespace, name.latest);
    PyObject *parent = attr(s, latest, name.header), *parent_id = item(s, new, PARENT);
    if (head == Py_None || parent == Py_None || !compare(s, parent_id, Py_EQ, item(s, head, 1)) ||
        !compare(s, parent_id, Py_EQ, attr(s, latest, name.checkpoint_id)) ||
        (caller != Py_None && !compare(s, caller, Py_EQ, attr(s, at->namespace, name.caller))) ||
        !is_new_id(at, head, id))
        return Py_None;

    take_thread(at, item(s, new, THREAD));
    touch(at);
    long long size = 0, epoch = attr_int(s, at->record, name.epoch);
    PyObject *header = store_values(at, new, parent, &size);
    PyObject *span = append_to_log(at, header);
    PyObject *row =
        TUPLE(s, NULL, span, new_int(s, size), age_in_milliseconds(at), Py_False, Py_None);
    set_entry(s, at->changes, namespace_key(at, CHECKPOINTS, epoch, text, id_size, NULL),
              pack(at, row));
    if (epoch)
        set_entry(s, at->changes, namespace_key(at, CHECKPOINTS, -1, text, id_size, NULL),
                  pack(at, new_int(s, epoch)));
    set_attr(s, latest, name.checkpoint_id, id);
    set_attr(s, latest, name.header, header);

    add_to(s, at->record, name.logical_bytes, size);
    if (size > attr_int(s, at->record, name.largest))
        set_int(s, at->record, name.largest, size);
    add_to(s, at->record, name.checkpoints, 1);
    add_to(s, at->namespace, name.count, 1);
    set_attr(s, at->namespace, name.head, TUPLE(s, NULL, new_int(s, epoch), id));
    PyObject *thread_name = item(s, new, THREAD), *namespace_name = item(s, new, NAMESPACE);
    METHOD(s, attr(s, at->txn, name.run_positions), name.put,
           TUPLE(s, NULL, thread_name, namespace_name), TUPLE(s, NULL, id),
           new_int(s, length(s, thread_name) + length(s, namespace_name)));
    save_record(at);
    save_namespace(at, namespace_name);
    return TUPLE(s, NULL, at->thread, at->namespace);
}

static bool are_ordinary(scope *s, PyObject *writes)
{
    Py_ssize_t count = PyList_CheckExact(writes) ? PyList_Size(writes) : 0;
    for (Py_ssize_t slot = 0; slot < count; slot++)
        if (as_int(s, item(s, PyList_GetItem(writes, slot), 0)) != slot)
            return false;
    return count > 0 && !s->failed;
}

/* The entries of a TaskRecord. */
static PyObject *store_writes(step *at, PyObject *new)
{
    scope *s = at->s, each;
    PyObject *writes = item(s, new, TASK_WRITES), *sources = NULL;
    PyObject *entries = s->failed ? Py_None : hold(s, PyList_New(0));
    for (Py_ssize_t slot = 0; !s->failed && slot < PyList_Size(writes); slot++) {
        PyObject *write = PyList_GetItem(writes, slot);
        PyObject *channel = item(s, write, 1), *ref = item(s, write, 2);
        bool is_inline = length(s, item(s, ref, 1)) < INLINE;
        if (!is_inline && !sources)
            sources =
                CALL(s, python(at, name.ForWrites), at->thread, at->namespace, item(s, new, ID));
        if (s->failed)
            break;
        enter(&each);
        if (!is_inline)
            ref = METHOD(&each, sources, name.store, channel, ref);
        PyObject *one =
            TUPLE(&each, NULL, item(&each, new, TASK_PATH), item(&each, write, 0), channel, ref);
        one = leave(&each, one);
        s->failed = !one || PyList_Append(entries, one);
        Py_XDECREF(one);
    }
    return entries;
}

/* The usual writes are a task's first, for the head or for a checkpoint that is still to come. */
static PyObject *put_writes(step *at, PyObject *new)
{
    scope *s = at->s;
    PyObject *id = item(s, new, ID), *task_id = item(s, new, TASK_ID);
    size_t id_size;
    const char *text = s->failed ? NULL : id_bytes(id, &id_size);
    /* The id of a stand-in has a zero in one of these two places. */
    if (!text || text[0] == '0' || (id_size > 14 && text[14] == '0') ||
        !are_ordinary(s, item(s, new, TASK_WRITES)) ||
        !find_kept(at, item(s, new, THREAD), item(s, new, NAMESPACE)))
        return Py_None;
    PyObject *head = attr(s, at->namespace, name.head);
    PyObject *latest = attr(s, at->namespace, name.latest);
    PyObject *above = attr(s, latest, name.tasks_above);
    PyObject *digest = CALL(s, python(at, name.digest), task_id, new_int(s, TASK_DIGEST));
    PyObject *tagged = namespace_key(at, WRITES, (long long)id_size, text, id_size, digest);
    PyObject *key = s->failed ? Py_None : hold(s, PySequence_GetSlice(tagged, 1, PY_SSIZE_T_MAX));
    if (head == Py_None || above == Py_None || !compare(s, key, Py_GT, above) ||
        entry(s, attr(s, latest, name.tasks), key) != Py_None ||
        !(compare(s, id, Py_EQ, item(s, head, 1)) || is_new_id(at, head, id)))
        return Py_None;

    take_thread(at, item(s, new, THREAD));
    touch(at);
    add_to(s, at->record, name.tasks, 1);
    PyObject *record = TUPLE(s, NULL, task_id, store_writes(at, new));
    PyObject *span = append_to_log(at, record);
    set_entry(s, at->changes, tagged, pack(at, TUPLE(s, NULL, span, age_in_milliseconds(at))));
    METHOD(s, latest, name.add_task, key, record);
    save_record(at);
    METHOD(s, at->thread, name.keep);
    return Py_True;
}

/* The arguments are the Python names, a transaction, and what is new. */
static PyObject *run(PyObject *(*function)(step *, PyObject *), PyObject *const *args,
                     Py_ssize_t count)
{
    scope s;
    enter(&s);
    if (!require(&s, count == 3))
        return NULL;
    step at = {&s, .names = args[0], .txn = args[1]};
    return leave(&s, function(&at, args[2]));
}

static PyObject *checkpoint(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    return run(put_checkpoint, args, count);
}

static PyObject *writes(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    return run(put_writes, args, count);
}

static PyMethodDef methods[] = {
    {"put_checkpoint", (PyCFunction)(void (*)(void))checkpoint, METH_FASTCALL, NULL},
    {"put_writes", (PyCFunction)(void (*)(void))writes, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_next_step", .m_size = -1,
                             .m_methods = methods};

PyMODINIT_FUNC PyInit__next_step(void)
{
    return stream_init() && NAMES(INTERN_NAME) true ? PyModule_Create(&module) : NULL;
}
