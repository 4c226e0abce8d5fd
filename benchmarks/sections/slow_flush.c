/* An LD_PRELOAD library that makes every flush take FLUSH_MICROSECONDS longer, as on an SD card.
 *
 * A write to an O_DSYNC or O_SYNC descriptor is a flush too: LMDB stores its meta page that way.
 */
#undef _FILE_OFFSET_BITS /* Both the plain and the 64-bit names are defined below. */
#undef _TIME_BITS
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

static long flushes;

long slow_flush_count(void) { return __atomic_load_n(&flushes, __ATOMIC_RELAXED); }

static void delay(void) {
    struct timespec left = {0, FLUSH_MICROSECONDS * 1000L};
    __atomic_add_fetch(&flushes, 1, __ATOMIC_RELAXED);
    while (nanosleep(&left, &left) == -1 && errno == EINTR) {
    }
}

static int is_synchronous(int fd) {
    int flags = fcntl(fd, F_GETFL);
    return flags != -1 && (flags & (O_DSYNC | O_SYNC));
}

#define SLOW(type, name, condition, parameters, arguments)                                         \
    type name parameters {                                                                         \
        static type(*real) parameters;                                                             \
        if (!real) real = (type(*) parameters)dlsym(RTLD_NEXT, #name);                             \
        if (condition) delay();                                                                    \
        return real arguments;                                                                     \
    }
#define SLOW_WRITE(name, parameters, arguments)                                                    \
    SLOW(ssize_t, name, is_synchronous(fd), parameters, arguments)

SLOW(int, fsync, 1, (int fd), (fd))
SLOW(int, fdatasync, 1, (int fd), (fd))
SLOW_WRITE(write, (int fd, const void *data, size_t n), (fd, data, n))
SLOW_WRITE(pwrite, (int fd, const void *data, size_t n, off_t at), (fd, data, n, at))
SLOW_WRITE(writev, (int fd, const struct iovec *parts, int n), (fd, parts, n))
SLOW_WRITE(pwritev, (int fd, const struct iovec *parts, int n, off_t at), (fd, parts, n, at))
#ifdef __GLIBC__
SLOW_WRITE(pwrite64, (int fd, const void *data, size_t n, off64_t at), (fd, data, n, at))
SLOW_WRITE(pwritev64, (int fd, const struct iovec *parts, int n, off64_t at), (fd, parts, n, at))
#endif
