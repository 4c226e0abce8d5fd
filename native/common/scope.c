#include "scope.h"

void enter(scope *s)
{
    s->count = 0;
    s->failed = false;
}

PyObject *leave(scope *s, PyObject *result)
{
    result = s->failed ? NULL : Py_NewRef(result);
    while (s->count)
        Py_DECREF(s->held[--s->count]);
    return result;
}

bool require(scope *s, bool condition)
{
    if (!condition && !PyErr_Occurred())
        PyErr_SetString(PyExc_SystemError, "edgeckpt's C code was given an unexpected object");
    s->failed |= !condition;
    return !s->failed;
}

PyObject *hold(scope *s, PyObject *object)
{
    if (require(s, object && (size_t)s->count < sizeof s->held / sizeof *s->held))
        return s->held[s->count++] = object;
    Py_XDECREF(object);
    return Py_None;
}

#define HOLD(s, expression) ((s)->failed ? Py_None : hold(s, expression))

PyObject *attr(scope *s, PyObject *object, PyObject *name)
{
    return HOLD(s, PyObject_GetAttr(object, name));
}

long long attr_int(scope *s, PyObject *object, PyObject *name)
{
    PyObject *number = s->failed ? NULL : PyObject_GetAttr(object, name);
    long long value = require(s, number) ? as_int(s, number) : 0;
    Py_XDECREF(number);
    return value;
}

void set_attr(scope *s, PyObject *object, PyObject *name, PyObject *value)
{
    s->failed = s->failed || PyObject_SetAttr(object, name, value);
}

void set_int(scope *s, PyObject *object, PyObject *name, long long value)
{
    set_attr(s, object, name, new_int(s, value));
}

/* Borrowed, since a tuple never changes. */
PyObject *item(scope *s, PyObject *tuple, Py_ssize_t at)
{
    PyObject *found = s->failed ? NULL : PyTuple_GetItem(tuple, at);
    return require(s, found) ? found : Py_None;
}

PyObject *entry(scope *s, PyObject *dict, PyObject *key)
{
    PyObject *found = s->failed ? NULL : PyDict_GetItemWithError(dict, key);
    if (found)
        return hold(s, Py_NewRef(found));
    require(s, !PyErr_Occurred());
    return Py_None;
}

void set_entry(scope *s, PyObject *dict, PyObject *key, PyObject *value)
{
    s->failed = s->failed || PyDict_SetItem(dict, key, value);
}

long long as_int(scope *s, PyObject *object)
{
    long long value = s->failed ? 0 : PyLong_AsLongLong(object);
    return require(s, value != -1 || !PyErr_Occurred()) ? value : 0;
}

double as_float(scope *s, PyObject *object)
{
    double value = s->failed ? 0 : PyFloat_AsDouble(object);
    return require(s, value != -1 || !PyErr_Occurred()) ? value : 0;
}

Py_ssize_t length(scope *s, PyObject *object)
{
    Py_ssize_t size = s->failed ? 0 : PyObject_Size(object);
    return require(s, size >= 0) ? size : 0;
}

bool is_true(scope *s, PyObject *object)
{
    int truth = s->failed ? 0 : PyObject_IsTrue(object);
    return require(s, truth >= 0) && truth;
}

bool compare(scope *s, PyObject *left, int operation, PyObject *right)
{
    int truth = s->failed ? 0 : PyObject_RichCompareBool(left, right, operation);
    return require(s, truth >= 0) && truth;
}

PyObject *new_int(scope *s, long long value)
{
    return HOLD(s, PyLong_FromLongLong(value));
}

PyObject *new_float(scope *s, double value)
{
    return HOLD(s, PyFloat_FromDouble(value));
}

PyObject *new_tuple(scope *s, PyObject *type, Py_ssize_t count, PyObject *const *items)
{
    if (type && !s->failed)
        require(s, PyType_Check(type) && PyType_IsSubtype((PyTypeObject *)type, &PyTuple_Type));
    PyObject *tuple =
        HOLD(s, type ? PyType_GenericAlloc((PyTypeObject *)type, count) : PyTuple_New(count));
    for (Py_ssize_t at = 0; at < count && !s->failed; at++)
        s->failed = PyTuple_SetItem(tuple, at, Py_NewRef(items[at]));
    return s->failed ? Py_None : tuple;
}

PyObject *call_with(scope *s, PyObject *const a[7])
{
    return HOLD(s, PyObject_CallFunctionObjArgs(a[0], a[1], a[2], a[3], a[4], a[5], a[6], NULL));
}

PyObject *method_with(scope *s, PyObject *const a[7])
{
    return HOLD(s, PyObject_CallMethodObjArgs(a[0], a[1], a[2], a[3], a[4], a[5], a[6], NULL));
}
