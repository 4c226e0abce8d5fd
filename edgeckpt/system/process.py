"""This process: its one exit hook, its fork hooks, and its limits on memory."""

import atexit
import mmap
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from ctypes import PYFUNCTYPE, c_int, c_void_p, py_object, pythonapi
from typing import Any

from edgeckpt.system.platforms import host
from edgeckpt.system.platforms.interface import Hook

has_memory_limit, peak_memory = host.has_memory_limit, host.peak_memory

_TP_CLEAR = 51

_exit_hooks: list[Hook] = []
_exiting = False
_worker_hook: tuple[int, Any] = 0, None  # a process id, and its multiprocessing finalizer


def at_exit(hook: Hook) -> Hook:
    """Hooks run in reverse order of registration, so the higher layers go first."""
    _exit_hooks.append(hook)
    return hook


def ensure_exit_hooks() -> bool:
    """Call it before leaving work to an exit hook. False if the hooks have already begun to run."""
    global _worker_hook
    # A multiprocessing worker skips atexit. It runs finalizers, but only those made after it began.
    pid, finalizer = _worker_hook
    if (util := sys.modules.get("multiprocessing.util")) and not (
        pid == os.getpid() and finalizer.still_active()
    ):
        _worker_hook = os.getpid(), util.Finalize(None, _run_exit_hooks, exitpriority=-100)
    return not _exiting


@atexit.register
def _run_exit_hooks() -> None:
    global _exiting
    _exiting = True
    with ExitStack() as hooks:  # runs them all, even if some raise
        for hook in _exit_hooks:
            hooks.callback(hook)


def at_fork(in_child: Hook, before: Hook = lambda: None, in_parent: Hook = lambda: None) -> None:
    host.at_fork(before, in_parent, in_child)


def keep_alive(value: object) -> Hook:
    """Until the result is called, `value` is not destroyed, even as the interpreter ends."""
    pythonapi.Py_IncRef(py_object(value))
    return lambda: pythonapi.Py_DecRef(py_object(value))


def clearer_of(kind: type) -> Callable[[Any], object]:
    """The `tp_clear` of a C type, which makes an object let go of what it holds."""
    get_slot = PYFUNCTYPE(c_void_p, py_object, c_int)(("PyType_GetSlot", pythonapi))
    return PYFUNCTYPE(c_int, py_object)(get_slot(kind, _TP_CLEAR))


def require_memory(size: int) -> None:
    """Raise `MemoryError` unless `size` more bytes could be allocated. It touches none of them."""
    try:
        mmap.mmap(-1, size, access=mmap.ACCESS_COPY).close()
    except (OSError, OverflowError) as error:
        raise MemoryError(f"there is no room for another {size:,} bytes") from error
