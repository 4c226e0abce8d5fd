/* pydantic's validation of one field, for the values that it keeps or only reorders.
 *
 * The values are fresh from the unpacker: plain data with str keys, which nobody else holds.
 * The twin of this file is edgeckpt/serde/kinds.py.
 */
#include "codec.h"

static bool is_optional_text(PyObject *value)
{
    return value == Py_None || PyUnicode_CheckExact(value);
}

static bool is_one_of(PyObject *value, PyObject *choices)
{
    for (Py_ssize_t i = 0; i < Py_SIZE(choices); i++)
        if (is_text(value, PyTuple_GetItem(choices, i)))
            return true;
    return false;
}

static bool is_content(PyObject *value)
{
    if (!PyList_CheckExact(value))
        return PyUnicode_CheckExact(value);
    for (Py_ssize_t i = 0; i < Py_SIZE(value); i++) {
        PyObject *block = PyList_GetItem(value, i);
        if (!PyDict_CheckExact(block) && !PyUnicode_CheckExact(block))
            return false;
    }
    return true;
}

/* The items of the detail of RULE_TOOL_CALLS. The first four are a call's keys, in order. */
enum { CALL_NAME, CALL_ARGS, CALL_ID, CALL_TYPE, CALL_TYPE_VALUE, RAW_FIELD, RAW_KEY };

static bool is_tool_call(PyObject *call, PyObject *detail)
{
    PyObject *key, *items[CALL_TYPE + 1];
    Py_ssize_t position = 0;
    if (!PyDict_CheckExact(call) || PyDict_Size(call) != CALL_TYPE + 1)
        return false;
    for (int i = 0; i <= CALL_TYPE; i++)
        if (!PyDict_Next(call, &position, &key, &items[i]) ||
            !is_text(key, PyTuple_GetItem(detail, i)))
            return false;
    return PyUnicode_CheckExact(items[CALL_NAME]) && PyDict_CheckExact(items[CALL_ARGS]) &&
           is_optional_text(items[CALL_ID]) &&
           is_text(items[CALL_TYPE], PyTuple_GetItem(detail, CALL_TYPE_VALUE));
}

static bool are_tool_calls(PyObject *calls, PyObject *detail, PyObject *earlier)
{
    if (!PyList_CheckExact(calls))
        return false;
    for (Py_ssize_t i = 0; i < Py_SIZE(calls); i++)
        if (!is_tool_call(PyList_GetItem(calls, i), detail))
            return false;
    if (Py_SIZE(calls))
        return true;
    /* A provider's raw calls would be parsed into the empty list. */
    PyObject *raw = PyDict_GetItemWithError(earlier, PyTuple_GetItem(detail, RAW_FIELD));
    return raw && PyDict_CheckExact(raw) &&
           !PyDict_GetItemWithError(raw, PyTuple_GetItem(detail, RAW_KEY));
}

/* An entry of `declared` is (key, whether it is required, None for an int or else `declared`). */
static PyObject *part(PyObject *declared, Py_ssize_t entry, Py_ssize_t index)
{
    return PyTuple_GetItem(PyTuple_GetItem(declared, entry), index);
}

/* Validation puts the declared keys of a TypedDict first, in their declared order. */
static PyObject *reordered(PyObject *counts, PyObject *declared)
{
    PyObject *result = PyDict_New();
    for (Py_ssize_t i = 0; result && i < Py_SIZE(declared); i++) {
        PyObject *key = part(declared, i, 0);
        if (PyDict_GetItemWithError(counts, key) && PyDict_SetItem(result, key, Py_None) < 0)
            Py_CLEAR(result);
    }
    if (result && PyDict_Update(result, counts) < 0)
        Py_CLEAR(result);
    return result;
}

static PyObject *valid_counts(PyObject *counts, PyObject *declared)
{
    if (!PyDict_CheckExact(counts))
        return NULL;
    bool in_order = true;
    Py_ssize_t position = 0;
    for (Py_ssize_t i = 0; i < Py_SIZE(declared); i++) {
        PyObject *key = part(declared, i, 0), *inner = part(declared, i, 2), *next_key;
        PyObject *item = PyDict_GetItemWithError(counts, key);
        if (!item) {
            if (part(declared, i, 1) == Py_True)
                return NULL;
            continue;
        }
        in_order = in_order && PyDict_Next(counts, &position, &next_key, NULL) &&
                   is_text(next_key, key);
        if (inner == Py_None) {
            if (!PyLong_CheckExact(item))
                return NULL;
            continue;
        }
        PyObject *valid = valid_counts(item, inner);
        bool is_stored = valid && (valid == item || PyDict_SetItem(counts, key, valid) == 0);
        Py_XDECREF(valid);
        if (!is_stored)
            return NULL;
    }
    return in_order ? Py_NewRef(counts) : reordered(counts, declared);
}

static bool is_kept(const Field *field, PyObject *value, PyObject *earlier)
{
    switch (field->rule) {
    case RULE_ANY:
        return true;
    case RULE_TEXT:
        return PyUnicode_CheckExact(value);
    case RULE_OPTIONAL_TEXT:
        return is_optional_text(value);
    case RULE_DICT:
        return PyDict_CheckExact(value);
    case RULE_EMPTY_LIST:
        return PyList_CheckExact(value) && !Py_SIZE(value);
    case RULE_ONE_OF:
        return is_one_of(value, field->detail);
    case RULE_CONTENT:
        return is_content(value);
    case RULE_TOOL_CALLS:
        return are_tool_calls(value, field->detail, earlier);
    case RULE_USAGE:
        return value == Py_None;
    default:
        return false;
    }
}

PyObject *validate(const Field *field, PyObject *value, PyObject *earlier)
{
    if (is_kept(field, value, earlier))
        return value;
    PyObject *valid = field->rule == RULE_USAGE ? valid_counts(value, field->detail) : NULL;
    Py_DECREF(value);
    return valid;
}
