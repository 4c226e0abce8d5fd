/* A kept Thread inside a transaction. Each function does what its namesake in Python does, and
 * calls that namesake for all but the usual case. */
#ifndef THREAD_H
#define THREAD_H

#include "../common/stream.h"

#define NAMES(X)                                                                                   \
    X(ForWrites) X(Header) X(_loaded) X(_saved) X(add_task) X(age) X(caller) X(changes)            \
    X(checkpoint_id) X(checkpoints) X(clock) X(closed_bytes) X(count) X(created) X(data) X(digest) \
    X(end) X(epoch) X(find) X(head) X(header) X(heap) X(keep) X(kept) X(key) X(largest) X(latest)  \
    X(log) X(logical_bytes) X(namespace_fields) X(new_bytes) X(number) X(order) X(pack)            \
    X(parse_moment) X(prefix) X(put) X(record) X(run_positions) X(store) X(store_values) X(stream) \
    X(tasks) X(tasks_above) X(thread_fields) X(time_key) X(tombstones) X(touch) X(updated)         \
    X(uptime) X(wall)
typedef struct { NAMES(DECLARE_NAME) } name_table;
extern name_table name;

typedef struct {
    scope *s;
    PyObject *names; /* the Python functions and classes, by name */
    PyObject *txn, *changes, *thread, *record;
    PyObject *loaded, *namespace; /* the namespace's entry in Thread._loaded, and its first item */
    PyObject *thread_key;         /* with its table's tag */
} step;

/* False unless this thread and namespace are kept, and still true. It changes nothing. */
bool find_kept(step *at, PyObject *thread_name, PyObject *namespace_name);
PyObject *python(step *at, PyObject *which);
PyObject *pack(step *at, PyObject *record);
/* The tag, the namespace's prefix, the number (a zero byte if it is negative), and the bytes. */
PyObject *namespace_key(step *at, char tag, long long number, const char *bytes, size_t size,
                        PyObject *suffix);

void touch(step *at);
PyObject *age_in_milliseconds(step *at);
PyObject *append_to_log(step *at, PyObject *record);
void save_record(step *at);
void save_namespace(step *at, PyObject *namespace_name);

#endif
