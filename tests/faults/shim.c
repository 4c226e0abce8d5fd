/* An LD_PRELOAD library that watches the files under one directory: it logs what is done to them,
 * and can delay, fail or kill the process at a flush. It does nothing until `shim_watch` is called.
 *
 * A write to an O_DSYNC descriptor, which is how LMDB stores its meta page, is logged as a write
 * and then a flush of those bytes alone. shim.py reads the log.
 */
#undef _FILE_OFFSET_BITS /* Both the plain and the 64-bit names are defined below. */
#undef _TIME_BITS
#undef _FORTIFY_SOURCE
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

/* Set through ctypes. */
int shim_flush_microseconds;
int shim_failing_flushes; /* this many calls of fdatasync fail with EIO */
int shim_failing_metas;   /* this many O_DSYNC writes do */
int shim_die_after_meta;  /* SIGKILL once an O_DSYNC write has reached the file */
int shim_page_size;       /* what sysconf reports, unless 0 */

static char root[PATH_MAX];
static int log_fd = -1;

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

void shim_watch(const char *directory, int log) {
    snprintf(root, sizeof root, "%s", directory);
    log_fd = log;
}

static int watched(const char *path) { return *root && !strncmp(path, root, strlen(root)); }

static int path_of(int fd, char *path) {
    char link[32];
    if (!*root) return 0;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = 0;
    return watched(path);
}

/* One append, so that the records of several threads do not mix. */
static void record(char kind, const char *path, int64_t offset, const void *data, size_t size) {
    int64_t head[] = {kind, (int64_t)strlen(path), offset, (int64_t)size};
    struct iovec parts[] = {{head, sizeof head}, {(void *)path, strlen(path)}, {(void *)data, size}};
    if (log_fd >= 0 && REAL(writev)(log_fd, parts, 3) < 0) abort();
}

static int fails(int *countdown) {
    if (*countdown <= 0) return 0;
    --*countdown;
    errno = EIO;
    return 1;
}

/* A negative `offset` stands for the descriptor's own position. */
static ssize_t put(int fd, const struct iovec *parts, int count, int64_t offset) {
    char path[PATH_MAX];
    int ours = path_of(fd, path), synchronous = ours && (fcntl(fd, F_GETFL) & O_DSYNC);
    if (synchronous && fails(&shim_failing_metas)) return -1;
    ssize_t done =
        offset < 0 ? REAL(writev)(fd, parts, count) : REAL(pwritev64)(fd, parts, count, offset);
    if (!ours || done <= 0) return done;
    if (offset < 0) offset = lseek64(fd, 0, SEEK_CUR) - done;
    for (size_t left = (size_t)done; left; parts++) {
        size_t size = parts->iov_len < left ? parts->iov_len : left;
        record('w', path, offset, parts->iov_base, size);
        if (synchronous) record('d', path, offset, parts->iov_base, size);
        offset += size, left -= size;
    }
    if (synchronous && shim_die_after_meta) raise(SIGKILL);
    return done;
}

#define ONE_PART (&(struct iovec){(void *)data, size}), 1
ssize_t write(int fd, const void *data, size_t size) { return put(fd, ONE_PART, -1); }
ssize_t pwrite(int fd, const void *data, size_t size, off_t at) { return put(fd, ONE_PART, at); }
ssize_t pwrite64(int fd, const void *data, size_t size, off64_t at) { return put(fd, ONE_PART, at); }
ssize_t writev(int fd, const struct iovec *v, int n) { return put(fd, v, n, -1); }
ssize_t pwritev(int fd, const struct iovec *v, int n, off_t at) { return put(fd, v, n, at); }
ssize_t pwritev64(int fd, const struct iovec *v, int n, off64_t at) { return put(fd, v, n, at); }

static int flush(int fd, int (*real)(int)) {
    char path[PATH_MAX];
    if (!path_of(fd, path)) return real(fd);
    if (shim_flush_microseconds) usleep((useconds_t)shim_flush_microseconds);
    int result = real(fd);
    if (!result) record('f', path, 0, "", 0);
    return result;
}

int fsync(int fd) { return flush(fd, REAL(fsync)); }
int fdatasync(int fd) { return fails(&shim_failing_flushes) ? -1 : flush(fd, REAL(fdatasync)); }

int ftruncate64(int fd, off64_t size) {
    char path[PATH_MAX];
    int result = REAL(ftruncate64)(fd, size);
    if (!result && path_of(fd, path)) record('t', path, size, "", 0);
    return result;
}

int ftruncate(int fd, off_t size) { return ftruncate64(fd, size); }

static int named(int result, char kind, const char *path, const char *other) {
    if (!result && watched(path)) record(kind, path, 0, other, strlen(other));
    return result;
}

int rename(const char *from, const char *to) { return named(REAL(rename)(from, to), 'r', from, to); }
int unlink(const char *path) { return named(REAL(unlink)(path), 'u', path, ""); }
int mkdir(const char *path, mode_t mode) { return named(REAL(mkdir)(path, mode), 'm', path, ""); }

long sysconf(int name) {
    return name == _SC_PAGESIZE && shim_page_size ? shim_page_size : REAL(sysconf)(name);
}
