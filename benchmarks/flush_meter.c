/* An LD_PRELOAD library that counts flushes and wear, and can make each flush slower.
 *
 * A flush is an fsync, an fdatasync or a synchronous write: LMDB stores its meta page with one.
 * Wear is the distinct pages of a file that were written since its last flush, added up at each
 * flush. Only regular files under the measured directory have wear. flush_meter.py is the caller.
 */
#undef _FILE_OFFSET_BITS /* Both the plain and the 64-bit names are defined below. */
#undef _TIME_BITS
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#ifdef __GLIBC__ /* The plain names fail on large inode numbers and offsets on a 32-bit system. */
#define stat stat64
#define fstat fstat64
#define lseek lseek64
#endif

#define PAGE_BYTES 4096
#define AT_POSITION (-1) /* The offset of a write that uses the descriptor's own. */

struct file {
    struct file *next;
    uint64_t device, inode;
    /* Keeps the inode number from being reused. It is O_PATH, so closing it drops no locks. */
    int pin;
    unsigned char *dirty; /* One flag a page. */
    size_t capacity;
    size_t end; /* No page from this one on is dirty. */
};

static int running; /* Atomic. The three settings below are constant while it is set. */
static char directory[PATH_MAX];
static size_t directory_length;
static struct timespec delay;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards the files and the totals. */
static struct file *files;
static int64_t flushes, worn_pages;

static int is_running(void) { return __atomic_load_n(&running, __ATOMIC_ACQUIRE); }

static void turn_off(void) { __atomic_store_n(&running, 0, __ATOMIC_RELEASE); }

/* A forked child may inherit the lock while it is held, so it is not metered. */
__attribute__((constructor)) static void load(void) { pthread_atfork(NULL, NULL, turn_off); }

static void require(int condition) {
    if (!condition) {
        perror("flush_meter");
        abort();
    }
}

static size_t pages_in(int64_t bytes) { return (bytes + PAGE_BYTES - 1) / PAGE_BYTES; }

static void mark_dirty(struct file *file, size_t first, size_t end) {
    if (end > file->capacity) {
        require((file->dirty = realloc(file->dirty, 2 * end)) != NULL);
        memset(file->dirty + file->capacity, 0, 2 * end - file->capacity);
        file->capacity = 2 * end;
    }
    memset(file->dirty + first, 1, end - first);
    if (end > file->end) file->end = end;
}

/* Returns how many pages of the range were dirty. */
static size_t mark_clean(struct file *file, size_t first, size_t end) {
    size_t count = 0;
    for (size_t page = first; page < end && page < file->end; page++) {
        count += file->dirty[page];
        file->dirty[page] = 0;
    }
    if (first < file->end && end >= file->end) file->end = first;
    return count;
}

/* Forgets the pages that were truncated away, and returns the file's status. */
static struct stat refresh(struct file *file) {
    struct stat status;
    require(fstat(file->pin, &status) == 0);
    mark_clean(file, pages_in(status.st_size), SIZE_MAX);
    return status;
}

/* Returns NULL for a file outside the measured directory. Needs the lock. */
static struct file *find_or_add(int fd, const struct stat *status) {
    struct file *file;
    for (file = files; file; file = file->next) {
        if (file->device == status->st_dev && file->inode == status->st_ino) return file;
    }
    char link[32], path[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, sizeof path);
    if (length <= (ssize_t)directory_length || path[directory_length] != '/' ||
        memcmp(path, directory, directory_length) != 0) {
        return NULL;
    }
    require((file = calloc(1, sizeof *file)) != NULL);
    require((file->pin = open(link, O_PATH | O_CLOEXEC | O_LARGEFILE)) != -1);
    file->device = status->st_dev;
    file->inode = status->st_ino;
    file->next = files;
    return files = file;
}

/* Returns the measured file behind a descriptor with the lock held, or NULL without it. */
static struct file *acquire(int fd) {
    struct stat status;
    /* Pipes never take the lock: signal handlers write to them. */
    if (!is_running() || fstat(fd, &status) != 0 || !S_ISREG(status.st_mode)) return NULL;
    pthread_mutex_lock(&lock);
    struct file *file = is_running() ? find_or_add(fd, &status) : NULL;
    if (!file) pthread_mutex_unlock(&lock);
    return file;
}

static void wait_for_card(void) {
    struct timespec left = delay;
    while ((left.tv_sec || left.tv_nsec) && nanosleep(&left, &left) == -1 && errno == EINTR) {
    }
}

/* Runs before each call that can extend a file, which would hide an earlier truncation. */
static void notice_truncation(int fd) {
    struct file *file = acquire(fd);
    if (!file) return;
    refresh(file);
    pthread_mutex_unlock(&lock);
}

static void before_flush(int fd) {
    if (!is_running()) return;
    struct file *file = acquire(fd);
    if (file) {
        refresh(file);
        worn_pages += mark_clean(file, 0, SIZE_MAX);
    } else {
        pthread_mutex_lock(&lock); /* A directory's flush takes as long as a file's. */
    }
    flushes++;
    pthread_mutex_unlock(&lock);
    wait_for_card();
}

static void after_write(int fd, int64_t offset, ssize_t length, int flags) {
    struct file *file = acquire(fd);
    if (!file) return;
    flags |= fcntl(fd, F_GETFL);
    if (flags & O_APPEND) {
        offset = refresh(file).st_size - length;
    } else if (offset == AT_POSITION) {
        offset = lseek(fd, 0, SEEK_CUR) - length;
    }
    if (offset < 0) offset = 0; /* Another thread has just truncated or rewound the file. */
    size_t first = offset / PAGE_BYTES, end = pages_in(offset + length);
    mark_dirty(file, first, end);
    if (flags & O_DSYNC) { /* O_SYNC includes this bit. */
        worn_pages += mark_clean(file, first, end);
        flushes++;
    }
    pthread_mutex_unlock(&lock);
    if (flags & O_DSYNC) wait_for_card();
}

/* `path` is absolute, with no symbolic links and no final slash. */
void flush_meter_start(const char *path, long delay_microseconds) {
    snprintf(directory, sizeof directory, "%s", path);
    directory_length = strlen(directory);
    delay.tv_sec = delay_microseconds / 1000000;
    delay.tv_nsec = delay_microseconds % 1000000 * 1000;
    flushes = worn_pages = 0;
    __atomic_store_n(&running, 1, __ATOMIC_RELEASE);
}

/* Pages that are still dirty count once, since the kernel will write them if the file remains. */
void flush_meter_stop(int64_t *flush_count, int64_t *wear_bytes) {
    pthread_mutex_lock(&lock);
    turn_off();
    while (files) {
        struct file *file = files;
        if (refresh(file).st_nlink) worn_pages += mark_clean(file, 0, SIZE_MAX);
        files = file->next;
        close(file->pin);
        free(file->dirty);
        free(file);
    }
    *flush_count = flushes;
    *wear_bytes = worn_pages * PAGE_BYTES;
    pthread_mutex_unlock(&lock);
}

#define WRAP(type, name, parameters, arguments, before, after)                                     \
    type name parameters {                                                                         \
        static type(*real) parameters;                                                             \
        if (!real) real = (type(*) parameters)dlsym(RTLD_NEXT, #name);                             \
        before(fd);                                                                                \
        type result = real arguments;                                                              \
        if (result > 0) after;                                                                     \
        return result;                                                                             \
    }
#define FLUSH(name) WRAP(int, name, (int fd), (fd), before_flush, (void)0)
#define RESIZE(name, offset_type)                                                                  \
    WRAP(int, name, (int fd, offset_type size), (fd, size), notice_truncation, (void)0)
#define WRITE(name, parameters, arguments, offset, flags)                                          \
    WRAP(ssize_t, name, parameters, arguments, notice_truncation,                                  \
         after_write(fd, offset, result, flags))

typedef const struct iovec *parts_t;

FLUSH(fsync)
FLUSH(fdatasync)
RESIZE(ftruncate, off_t)
WRITE(write, (int fd, const void *data, size_t n), (fd, data, n), AT_POSITION, 0)
WRITE(writev, (int fd, parts_t parts, int n), (fd, parts, n), AT_POSITION, 0)
WRITE(pwrite, (int fd, const void *data, size_t n, off_t at), (fd, data, n, at), at, 0)
WRITE(pwritev, (int fd, parts_t parts, int n, off_t at), (fd, parts, n, at), at, 0)

#ifdef __GLIBC__
static int as_open_flags(int flags) {
    return (flags & (RWF_DSYNC | RWF_SYNC) ? O_DSYNC : 0) | (flags & RWF_APPEND ? O_APPEND : 0);
}

RESIZE(ftruncate64, off64_t)
WRITE(pwrite64, (int fd, const void *data, size_t n, off64_t at), (fd, data, n, at), at, 0)
WRITE(pwritev64, (int fd, parts_t parts, int n, off64_t at), (fd, parts, n, at), at, 0)
/* Python's os.pwritev calls these. */
WRITE(pwritev2, (int fd, parts_t parts, int n, off_t at, int flags), (fd, parts, n, at, flags), at,
      as_open_flags(flags))
WRITE(pwritev64v2, (int fd, parts_t parts, int n, off64_t at, int flags),
      (fd, parts, n, at, flags), at, as_open_flags(flags))
#endif
