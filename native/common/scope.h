/* Working with Python objects without checking each step.
 *
 * A scope owns the references that its functions return, until `leave`. Once anything has failed,
 * they all do nothing and return None, 0 or false, and `leave` returns NULL. */
#ifndef SCOPE_H
#define SCOPE_H

#include <Python.h>

#include <stdbool.h>

typedef struct {
    PyObject *held[160];
    int count;
    bool failed;
} scope;

/* A module lists the attribute names that it uses in a macro NAMES(X). These make them strings. */
#define DECLARE_NAME(text) PyObject *text;
#define INTERN_NAME(text) (name.text = PyUnicode_InternFromString(#text)) &&

void enter(scope *s);
/* A new reference to `result`, or NULL after a failure. */
PyObject *leave(scope *s, PyObject *result);
/* Takes a new reference, or the NULL of a failed call. */
PyObject *hold(scope *s, PyObject *object);
bool require(scope *s, bool condition);

PyObject *attr(scope *s, PyObject *object, PyObject *name);
long long attr_int(scope *s, PyObject *object, PyObject *name);
void set_attr(scope *s, PyObject *object, PyObject *name, PyObject *value);
void set_int(scope *s, PyObject *object, PyObject *name, long long value);

PyObject *item(scope *s, PyObject *tuple, Py_ssize_t at);
/* None if the key is absent. */
PyObject *entry(scope *s, PyObject *dict, PyObject *key);
void set_entry(scope *s, PyObject *dict, PyObject *key, PyObject *value);

long long as_int(scope *s, PyObject *object);
double as_float(scope *s, PyObject *object);
Py_ssize_t length(scope *s, PyObject *object);
bool is_true(scope *s, PyObject *object);
bool compare(scope *s, PyObject *left, int operation, PyObject *right);

PyObject *new_int(scope *s, long long value);
PyObject *new_float(scope *s, double value);
/* `type` is NULL for a plain tuple, or else the class of a named one. */
PyObject *new_tuple(scope *s, PyObject *type, Py_ssize_t count, PyObject *const *items);
#define TUPLE(s, type, ...)                                                                        \
    new_tuple(s, type, sizeof((PyObject *[]){__VA_ARGS__}) / sizeof(PyObject *),                   \
              (PyObject *[]){__VA_ARGS__})

/* The arguments are evaluated first, since any of them may fail. */
PyObject *call_with(scope *s, PyObject *const arguments[7]);
#define CALL(s, ...) call_with(s, (PyObject *[7]){__VA_ARGS__}) /* a function, and its arguments */
PyObject *method_with(scope *s, PyObject *const arguments[7]);
#define METHOD(s, ...) method_with(s, (PyObject *[7]){__VA_ARGS__}) /* an object, and a name */

#endif
