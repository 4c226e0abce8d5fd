"""This process: its one exit hook, its fork hooks, and its limits on memory."""

import atexit
import mmap
import os
import resource
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

Hook = Callable[[], object]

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
    os.register_at_fork(before=before, after_in_parent=in_parent, after_in_child=in_child)


def has_memory_limit() -> bool:
    address_space, data = resource.RLIMIT_AS, resource.RLIMIT_DATA
    unlimited = resource.RLIM_INFINITY
    return not resource.getrlimit(address_space)[0] == resource.getrlimit(data)[0] == unlimited


def require_memory(size: int) -> None:
    """Raise `MemoryError` unless `size` more bytes could be allocated. It touches none of them."""
    try:
        mmap.mmap(-1, size, access=mmap.ACCESS_COPY).close()
    except (OSError, OverflowError) as error:
        raise MemoryError(f"there is no room for another {size:,} bytes") from error


def peak_memory() -> int:
    """The most bytes that the process has ever had resident."""
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
