/* The system calls of a read or a write that do not wait, made without giving up the GIL.
 * edgeckpt/system/syscalls.py has their contracts and their Python twins. */
#include <Python.h>

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

/* As the os module does: after a signal, run its handler and try again. */
#define RETRY(result, call)                                                                        \
    do                                                                                             \
        result = call;                                                                             \
    while (result < 0 && errno == EINTR && !PyErr_CheckSignals())

static PyObject *os_error(void)
{
    return PyErr_Occurred() ? NULL : PyErr_SetFromErrno(PyExc_OSError);
}

static int require_count(Py_ssize_t count, Py_ssize_t expected)
{
    if (count != expected)
        PyErr_Format(PyExc_TypeError, "expected %zd arguments, got %zd", expected, count);
    return count == expected;
}

static PyObject *try_lock_in_turn(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    int queue, lock;
    if (!require_count(count, 2) || (queue = PyObject_AsFileDescriptor(args[0])) < 0 ||
        (lock = PyObject_AsFileDescriptor(args[1])) < 0)
        return NULL;
    int result = flock(queue, LOCK_EX | LOCK_NB);
    if (!result) {
        result = flock(lock, LOCK_EX | LOCK_NB);
        int cause = errno;
        if (flock(queue, LOCK_UN)) {
            cause = errno;
            result = -1;
            flock(lock, LOCK_UN);
        }
        errno = cause;
    }
    return !result || errno == EWOULDBLOCK ? PyBool_FromLong(!result) : os_error();
}

static PyObject *unlock(PyObject *self, PyObject *file)
{
    int descriptor = PyObject_AsFileDescriptor(file);
    if (descriptor < 0 || flock(descriptor, LOCK_UN))
        return os_error();
    return Py_NewRef(Py_None);
}

static PyObject *try_hold_byte(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    int descriptor;
    long offset, hold;
    if (!require_count(count, 3) || (descriptor = PyObject_AsFileDescriptor(args[0])) < 0 ||
        ((offset = PyLong_AsLong(args[1])) == -1 && PyErr_Occurred()) ||
        ((hold = PyLong_AsLong(args[2])) == -1 && PyErr_Occurred()))
        return NULL;
#ifdef __linux__
    short type = hold == 2 ? F_WRLCK : hold == 1 ? F_RDLCK : F_UNLCK;
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = offset, .l_len = 1};
    if (!fcntl(descriptor, F_OFD_SETLK, &range))
        return Py_NewRef(Py_True);
    if (errno != EAGAIN && errno != EACCES && errno != EINVAL)
        return os_error();
#endif
    return Py_NewRef(Py_False);
}

static PyObject *holds(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    char found[64], *expected;
    Py_ssize_t size, got;
    int descriptor;
    long long offset;
    if (!require_count(count, 3) || (descriptor = PyObject_AsFileDescriptor(args[0])) < 0 ||
        PyBytes_AsStringAndSize(args[1], &expected, &size) ||
        ((offset = PyLong_AsLongLong(args[2])) == -1 && PyErr_Occurred()))
        return NULL;
    if ((size_t)size > sizeof found)
        return PyErr_Format(PyExc_ValueError, "over %zu bytes to compare", sizeof found);
    RETRY(got, pread(descriptor, found, (size_t)size, (off_t)offset));
    if (got < 0)
        return os_error();
    return PyBool_FromLong(got == size && !memcmp(found, expected, (size_t)size));
}

static PyObject *write_at(PyObject *self, PyObject *const *args, Py_ssize_t count)
{
    char *data;
    Py_ssize_t size, written;
    int descriptor;
    long long offset;
    if (!require_count(count, 3) || (descriptor = PyObject_AsFileDescriptor(args[0])) < 0 ||
        PyBytes_AsStringAndSize(args[1], &data, &size) ||
        ((offset = PyLong_AsLongLong(args[2])) == -1 && PyErr_Occurred()))
        return NULL;
    RETRY(written, pwrite(descriptor, data, (size_t)size, (off_t)offset));
    return written < 0 ? os_error() : PyLong_FromSsize_t(written);
}

static PyObject *status_of(PyObject *self, PyObject *path)
{
    char *name;
    struct stat status;
    int result;
    if (PyBytes_AsStringAndSize(path, &name, NULL))
        return NULL;
    RETRY(result, stat(name, &status));
    if (result)
        return os_error();
    return Py_BuildValue("KKL", (unsigned long long)status.st_dev,
                         (unsigned long long)status.st_ino,
                         status.st_mtim.tv_sec * 1000000000LL + status.st_mtim.tv_nsec);
}

static PyMethodDef methods[] = {
    {"try_lock_in_turn", (PyCFunction)(void (*)(void))try_lock_in_turn, METH_FASTCALL, NULL},
    {"unlock", unlock, METH_O, NULL},
    {"try_hold_byte", (PyCFunction)(void (*)(void))try_hold_byte, METH_FASTCALL, NULL},
    {"holds", (PyCFunction)(void (*)(void))holds, METH_FASTCALL, NULL},
    {"write_at", (PyCFunction)(void (*)(void))write_at, METH_FASTCALL, NULL},
    {"status_of", status_of, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_syscalls", .m_methods = methods};

PyMODINIT_FUNC PyInit__syscalls(void)
{
    return PyModuleDef_Init(&module);
}
