/* Gives LMDB 1.0 the growing file views that Windows has and Wine 8 lacks.
 *
 * For a writable environment, LMDB maps a view longer than the file (NtMapViewOfSection with
 * MEM_RESERVE), and calls VirtualAlloc(MEM_COMMIT) on each new page, which extends the file.
 * Wine refuses both. Here the long view is a Linux mmap over a range reserved from Wine.
 *
 * A read-only environment maps only the file's present size. That goes to Wine unchanged.
 *
 * It also corrects one error code for callers that use ctypes: see unlock().
 *
 * prepare.py makes lmdb's and ctypes' extensions import this DLL instead of kernel32.dll. Each
 * shim_NAME replaces NAME, and every other import is forwarded.
 */

#include <windows.h>

#include <ntstatus.h>
#include <stdlib.h>
#include <string.h>

enum { SYS_CLOSE = 3, SYS_FSTAT = 5, SYS_MMAP = 9, SYS_FTRUNCATE = 77 };
enum { PROT_READ = 1, PROT_WRITE = 2, MAP_SHARED = 1, MAP_FIXED = 0x10 };

struct view {
    struct view *next;
    char *base;
    SIZE_T size;
    int fd;          /* the file's Unix descriptor */
    void *wine_view; /* never read: it makes Wine treat the file as mapped */
};

static struct view *views;
static SRWLOCK views_lock = SRWLOCK_INIT;

NTSTATUS NTAPI NtMapViewOfSection(HANDLE, HANDLE, void **, ULONG_PTR, SIZE_T, LARGE_INTEGER *,
                                  SIZE_T *, int, ULONG, ULONG);

/* Wine runs this code natively in a Linux process, so the instruction reaches Linux. */
static INT64 linux_call(INT64 number, INT64 a, INT64 b, INT64 c, INT64 d, INT64 e)
{
    register INT64 r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = 0;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}

static NTSTATUS unix_descriptor(HANDLE handle, int *fd)
{
    NTSTATUS (*handle_to_fd)(HANDLE, unsigned, int *, unsigned *) =
        (void *)GetProcAddress(GetModuleHandleA("ntdll.dll"), "wine_server_handle_to_fd");
    return handle_to_fd ? handle_to_fd(handle, 0, fd, NULL) : STATUS_NOT_IMPLEMENTED;
}

static void release(struct view *view)
{
    if (view->base)
        VirtualFree(view->base, 0, MEM_RELEASE);
    if (view->wine_view)
        UnmapViewOfFile(view->wine_view);
    if (view->fd >= 0)
        linux_call(SYS_CLOSE, view->fd, 0, 0, 0, 0);
    free(view);
}

static NTSTATUS NTAPI map_view(HANDLE section, HANDLE process, void **base, ULONG_PTR zero_bits,
                               SIZE_T commit, LARGE_INTEGER *offset, SIZE_T *size, int inherit,
                               ULONG type, ULONG protect)
{
    if (!(type & MEM_RESERVE))
        return NtMapViewOfSection(section, process, base, zero_bits, commit, offset, size, inherit,
                                  type, protect);

    struct view *view = malloc(sizeof *view);
    if (!view)
        return STATUS_NO_MEMORY;
    *view = (struct view){.size = *size, .fd = -1};
    SIZE_T one_byte = 1;
    NTSTATUS status = NtMapViewOfSection(section, process, &view->wine_view, 0, 0, NULL, &one_byte,
                                         inherit, 0, protect);
    if (!status)
        status = unix_descriptor(section, &view->fd);
    if (!status) {
        int access = protect == PAGE_READWRITE ? PROT_READ | PROT_WRITE : PROT_READ;
        view->base = VirtualAlloc(*base, *size, MEM_RESERVE, PAGE_NOACCESS);
        if (!view->base || linux_call(SYS_MMAP, (INT64)view->base, *size, access,
                                      MAP_SHARED | MAP_FIXED, view->fd) < 0)
            status = STATUS_NO_MEMORY;
    }
    if (status) {
        release(view);
        return status;
    }
    *base = view->base;
    AcquireSRWLockExclusive(&views_lock);
    view->next = views;
    views = view;
    ReleaseSRWLockExclusive(&views_lock);
    return STATUS_SUCCESS;
}

/* The link to the view that holds `address`, or the list's last link. Needs views_lock. */
static struct view **find(const void *address)
{
    struct view **link = &views;
    while (*link && (UINT_PTR)address - (UINT_PTR)(*link)->base >= (*link)->size)
        link = &(*link)->next;
    return link;
}

/* LMDB holds its write lock, so nothing else changes the size between the two calls. */
static BOOL extend(int fd, INT64 size)
{
    struct { INT64 before[6], size, after[11]; } stat = {0};
    return linux_call(SYS_FSTAT, fd, (INT64)&stat, 0, 0, 0) == 0 &&
           (stat.size >= size || linux_call(SYS_FTRUNCATE, fd, size, 0, 0, 0) == 0);
}

/* For a range that is not locked, Wine's error is not Windows'. */
static BOOL WINAPI unlock(HANDLE file, DWORD reserved, DWORD low, DWORD high, OVERLAPPED *start)
{
    BOOL unlocked = UnlockFileEx(file, reserved, low, high, start);
    if (!unlocked && GetLastError() == ERROR_LOCK_VIOLATION)
        SetLastError(ERROR_NOT_LOCKED);
    return unlocked;
}

FARPROC WINAPI shim_GetProcAddress(HMODULE module, const char *name)
{
    if (!IS_INTRESOURCE(name) && !strcmp(name, "NtMapViewOfSection"))
        return (FARPROC)map_view;
    if (!IS_INTRESOURCE(name) && !strcmp(name, "UnlockFileEx"))
        return (FARPROC)unlock;
    return GetProcAddress(module, name);
}

void *WINAPI shim_VirtualAlloc(char *address, SIZE_T size, DWORD type, DWORD protect)
{
    AcquireSRWLockShared(&views_lock);
    struct view *view = *find(address);
    ReleaseSRWLockShared(&views_lock);
    if (!view)
        return VirtualAlloc(address, size, type, protect);
    if (extend(view->fd, address - view->base + size))
        return address;
    SetLastError(ERROR_DISK_FULL);
    return NULL;
}

BOOL WINAPI shim_UnmapViewOfFile(const void *address)
{
    AcquireSRWLockExclusive(&views_lock);
    struct view **link = find(address), *view = *link;
    if (view)
        *link = view->next;
    ReleaseSRWLockExclusive(&views_lock);
    if (!view)
        return UnmapViewOfFile(address);
    release(view);
    return TRUE;
}
