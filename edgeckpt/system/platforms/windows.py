"""Windows. Its files are used through the C runtime's descriptors, like those of other systems."""

import ctypes
import errno
import faulthandler
import os
import stat
import sys
import time
import uuid
from contextlib import suppress
from ctypes import byref, c_size_t, c_ulonglong, c_void_p, create_string_buffer
from ctypes.wintypes import BOOL, DWORD, HANDLE, LONG, LPCWSTR, UINT
from struct import Struct
from typing import Any

from edgeckpt.system.platforms.interface import Platform

assert sys.platform == "win32"

import msvcrt  # noqa: E402

_GENERIC_READ, _GENERIC_WRITE, _FILE_APPEND_DATA = 0x8000_0000, 0x4000_0000, 4
_SHARE_ALL = 7  # reading, writing and deleting
_CREATE_NEW, _OPEN_EXISTING, _OPEN_ALWAYS = 1, 3, 4
_BACKUP_SEMANTICS = 0x0200_0000  # without it, a directory cannot be opened
_FAIL_IMMEDIATELY, _EXCLUSIVE_LOCK = 1, 2
_REPLACE_EXISTING, _WRITE_THROUGH = 1, 8
_NO_ERROR_DIALOGS = 3
_INVALID_HANDLE = HANDLE(-1).value

_INVALID_FUNCTION, _ACCESS_DENIED, _SHARING_VIOLATION, _LOCK_VIOLATION = 1, 5, 32, 33
_HANDLE_EOF, _NOT_SUPPORTED, _NOT_LOCKED = 38, 50, 158

_TIME_OF_DAY = 3  # a class of system information, with this layout:
_TIMES = Struct("<q24xq8x")  # the date of the boot, and how far the clock has been set since

_CRASHES = {
    3: "SIGABRT",
    0xC000_0005: "access violation",
    0xC000_0006: "in-page error",
    0xC000_001D: "illegal instruction",
    0xC000_0094: "division by zero",
    0xC000_00FD: "stack overflow",
    0xC000_0374: "heap corruption",
    0xC000_0409: "SIGABRT",
}

_PATIENCE = 2.0  # seconds for which a virus scanner or an indexer may have a file open
_REMOVED = ".removed-"


class _Overlapped(ctypes.Structure):
    _fields_ = (("internal", c_size_t * 2), ("offset", c_ulonglong), ("event", HANDLE))


def _function(library: str, name: str, result: Any, *arguments: Any) -> Any:
    prototype = ctypes.WINFUNCTYPE(result, *arguments, use_last_error=True)
    return prototype((name, ctypes.WinDLL(library)))


def _kernel(name: str, *arguments: Any, result: Any = BOOL) -> Any:
    return _function("kernel32", name, result, *arguments)


_create_file = _kernel(
    "CreateFileW", LPCWSTR, DWORD, DWORD, c_void_p, DWORD, DWORD, HANDLE, result=HANDLE
)
_read_file = _kernel("ReadFile", HANDLE, c_void_p, DWORD, c_void_p, c_void_p)
_write_file = _kernel("WriteFile", HANDLE, c_void_p, DWORD, c_void_p, c_void_p)
_flush_file = _kernel("FlushFileBuffers", HANDLE)
_lock_file = _kernel("LockFileEx", HANDLE, DWORD, DWORD, DWORD, DWORD, c_void_p)
_unlock_file = _kernel("UnlockFileEx", HANDLE, DWORD, DWORD, DWORD, c_void_p)
_move_file = _kernel("MoveFileExW", LPCWSTR, LPCWSTR, DWORD)
_set_error_mode = _kernel("SetErrorMode", UINT, result=UINT)
_tick_count = _kernel("GetTickCount64", result=c_ulonglong)
_query_system = _function("ntdll", "NtQuerySystemInformation", LONG, UINT, c_void_p, UINT, c_void_p)
_handle = msvcrt.get_osfhandle


class Windows(Platform):
    replaces_open_files = False
    shrinks_mapped_files = False
    read_only_maps_grow = False
    watchdog_status = 1
    broken_pipe_errors = errno.EPIPE, errno.EINVAL
    directory_lock_file = "queue.lock"  # a database has it anyway, and uses another of its bytes

    def open(self, path: str, flags: int) -> int:
        access = _GENERIC_READ | (_GENERIC_WRITE if flags & os.O_RDWR else 0)
        create = _CREATE_NEW if flags & os.O_EXCL else _OPEN_ALWAYS
        return _open(path, access, create if flags & os.O_CREAT else _OPEN_EXISTING)

    def stat(self, path: bytes) -> os.stat_result:
        """Some versions of Python number devices differently in `os.stat` and `os.fstat`."""
        descriptor = _open(os.fsdecode(path), 0, _OPEN_EXISTING)
        try:
            return os.fstat(descriptor)
        finally:
            os.close(descriptor)

    def read_at(self, descriptor: int, length: int, offset: int, /) -> bytes:
        buffer, count = create_string_buffer(length), DWORD()
        if not _read_file(_handle(descriptor), buffer, length, byref(count), _at(offset)):
            _raise_unless(_HANDLE_EOF)
        return ctypes.string_at(buffer, count.value)

    def write_at(self, descriptor: int, data: bytes, offset: int, /) -> int:
        count = DWORD()
        if not _write_file(_handle(descriptor), data, len(data), byref(count), _at(offset)):
            _raise_unless()
        return count.value

    def sync(self, descriptor: int, /) -> None:
        if not _flush_file(_handle(descriptor)):
            _raise_unless()

    def sync_written_through(self, descriptor: int) -> None:
        """Many drives keep such writes in their cache all the same."""
        self.sync(descriptor)

    def sync_directory(self, path: str) -> None:
        descriptor = _open(path, _FILE_APPEND_DATA, _OPEN_EXISTING)
        try:
            if not _flush_file(_handle(descriptor)):
                _raise_unless(_INVALID_FUNCTION, _NOT_SUPPORTED)
        finally:
            os.close(descriptor)

    def replace(self, source: str, target: str) -> None:
        _move(source, target, _PATIENCE)

    def remove(self, path: str, *, wait: bool) -> None:
        """A deleted file may keep its name for as long as it is open, so it gets another first."""
        directory, name = os.path.split(path)
        with suppress(FileNotFoundError):
            if os.path.exists(path):
                _move(path, f"{path}{_REMOVED}{uuid.uuid4().hex}", _PATIENCE if wait else 0)
            for each in os.listdir(directory):  # a crash may have left some
                if each.startswith(name + _REMOVED):
                    with suppress(FileNotFoundError, PermissionError):  # it is deleted already
                        os.unlink(os.path.join(directory, each))

    def open_directory_lock(self, path: str) -> int:
        try:
            return self.open(os.path.join(path, self.directory_lock_file), os.O_RDONLY | os.O_CREAT)
        except PermissionError:
            # A read-only medium. The data file cannot be replaced while we have it open anyway.
            return self.open(path, os.O_RDONLY)

    def lock(self, descriptor: int, *, shared: bool, wait: bool, directory: bool = False) -> bool:
        if directory and _is_directory(descriptor):  # see `open_directory_lock`
            return shared
        self.unlock(descriptor, directory=directory)  # locks stack here
        flags = (0 if shared else _EXCLUSIVE_LOCK) | (0 if wait else _FAIL_IMMEDIATELY)
        if _lock_file(_handle(descriptor), flags, 0, 1, 0, _at(int(directory))):
            return True
        _raise_unless(_LOCK_VIOLATION)
        return False

    def unlock(self, descriptor: int, *, directory: bool = False) -> None:
        if directory and _is_directory(descriptor):
            return
        if not _unlock_file(_handle(descriptor), 0, 1, 0, _at(int(directory))):
            _raise_unless(_NOT_LOCKED)

    def close_lock(self, descriptor: int, *, directory: bool = False) -> None:
        try:
            self.unlock(descriptor, directory=directory)  # closing need not do so at once
        finally:
            os.close(descriptor)

    def boot_id(self) -> bytes | None:
        """The date of the boot, as the clock gave it then."""
        times = create_string_buffer(_TIMES.size)
        if _query_system(_TIME_OF_DAY, times, _TIMES.size, None):
            return None
        booted, bias = _TIMES.unpack(times.raw)
        return int(booted - bias).to_bytes(16, "big", signed=True)

    def uptime(self) -> float:
        return int(_tick_count()) / 1000

    def expect_crashes(self) -> None:
        _set_error_mode(_NO_ERROR_DIALOGS)
        self._nowhere = os.open(os.devnull, os.O_WRONLY)

    def set_watchdog(self, seconds: int) -> None:
        if seconds:
            faulthandler.dump_traceback_later(seconds, file=self._nowhere, exit=True)
        else:
            faulthandler.cancel_dump_traceback_later()

    def crash_name(self, status: int) -> str | None:
        return _CRASHES.get(status)


def _open(path: str, access: int, disposition: int) -> int:
    handle = _create_file(path, access, _SHARE_ALL, None, disposition, _BACKUP_SEMANTICS, None)
    if handle == _INVALID_HANDLE:
        _raise_unless()
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


def _is_directory(descriptor: int) -> bool:
    return stat.S_ISDIR(os.fstat(descriptor).st_mode)


def _at(offset: int) -> Any:
    if offset >> 63:  # as a signed number, it would mean the end of the file, or the like
        raise OverflowError("the offset is too large")
    return byref(_Overlapped(offset=offset))


def _raise_unless(*expected: int) -> None:
    if (code := ctypes.get_last_error()) not in expected:
        raise ctypes.WinError(code)


def _move(source: str, target: str, patience: float) -> None:
    deadline = time.monotonic() + patience
    while not _move_file(source, target, _REPLACE_EXISTING | _WRITE_THROUGH):
        if time.monotonic() >= deadline:
            _raise_unless()
        _raise_unless(_ACCESS_DENIED, _SHARING_VIOLATION)
        time.sleep(0.01)
