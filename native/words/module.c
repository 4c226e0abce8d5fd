/* The two loops of a search that touch every byte of text.
 * edgeckpt/search/words.py has their contracts, their tables and their Python twins. */
#include <Python.h>

#include <stdbool.h>

enum { TABLE = 256, LENGTHS = 16 };

typedef const unsigned char *Bytes;

static bool is_table(PyObject *object, Py_ssize_t size)
{
    return PyBytes_CheckExact(object) && PyBytes_Size(object) == size;
}

static bool count_if_wanted(Bytes word, Py_ssize_t size, Bytes fold, PyObject *terms,
                            PyObject *counts)
{
    PyObject *term = PyBytes_FromStringAndSize(NULL, size);
    if (!term)
        return false;
    char *letters = PyBytes_AsString(term);
    for (Py_ssize_t i = 0; i < size; i++)
        letters[i] = (char)fold[word[i]];
    int status = PySet_Contains(terms, term);
    if (status > 0) {
        PyObject *before = PyDict_GetItem(counts, term);
        PyObject *after = PyLong_FromSsize_t(before ? PyLong_AsSsize_t(before) + 1 : 1);
        status = after ? PyDict_SetItem(counts, term, after) : -1;
        Py_XDECREF(after);
    }
    Py_DECREF(term);
    return status >= 0;
}

/* count(fold, sieve, terms, text) */
static PyObject *count(PyObject *self, PyObject *const *args, Py_ssize_t given)
{
    if (given != 4 || !is_table(args[0], TABLE) || !is_table(args[1], LENGTHS * TABLE) ||
        !PyFrozenSet_CheckExact(args[2]) || !PyBytes_CheckExact(args[3]))
        return PyErr_Format(PyExc_TypeError, "expected two tables, a frozenset and bytes");
    Bytes fold = (Bytes)PyBytes_AsString(args[0]), sieve = (Bytes)PyBytes_AsString(args[1]);
    Bytes at = (Bytes)PyBytes_AsString(args[3]), end = at + PyBytes_Size(args[3]);
    PyObject *counts = PyDict_New();
    Py_ssize_t words = 0;
    while (counts) {
        while (at < end && fold[*at] == ' ')
            at++;
        if (at == end)
            return Py_BuildValue("(nN)", words, counts);
        Bytes word = at;
        while (at < end && fold[*at] != ' ')
            at++;
        words++;
        if (sieve[(size_t)(at - word) % LENGTHS * TABLE + fold[*word]] &&
            !count_if_wanted(word, at - word, fold, args[2], counts))
            Py_CLEAR(counts);
    }
    return NULL;
}

/* has_run(members, length, text) */
static PyObject *has_run(PyObject *self, PyObject *const *args, Py_ssize_t given)
{
    if (given != 3 || !is_table(args[0], TABLE) || !PyBytes_CheckExact(args[2]))
        return PyErr_Format(PyExc_TypeError, "expected a table, a length and bytes");
    Py_ssize_t length = PyLong_AsSsize_t(args[1]), size = PyBytes_Size(args[2]);
    if (length == -1 && PyErr_Occurred())
        return NULL;
    Bytes members = (Bytes)PyBytes_AsString(args[0]), text = (Bytes)PyBytes_AsString(args[2]);
    /* Each window is tested from its end, so that one stranger there skips all of it. */
    for (Py_ssize_t start = 0, at; size - start >= length; start = at) {
        for (at = start + length; at > start && members[text[at - 1]];)
            at--;
        if (at <= start)
            return PyBool_FromLong(true);
    }
    return PyBool_FromLong(false);
}

static PyMethodDef methods[] = {
    {"count", (PyCFunction)(void (*)(void))count, METH_FASTCALL, NULL},
    {"has_run", (PyCFunction)(void (*)(void))has_run, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_words", .m_size = -1,
                             .m_methods = methods};

PyMODINIT_FUNC PyInit__words(void)
{
    return PyModule_Create(&module);
}
