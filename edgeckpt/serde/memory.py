"""Testing that there is enough memory for ormsgpack, which aborts the process if it runs out.

An allocation fails only under a limit on the process's memory. Without one nothing is checked,
since measuring a value takes longer than serializing it.
"""

import gc
import sys
from types import FunctionType, ModuleType

from pydantic import BaseModel

from edgeckpt.system import process

_SMALL = 1 << 18  # bytes that are not worth a check
_PEAK = 4  # times a value's size: a buffer that doubles, and a copy for the object around it


def require_for_packing(value: object) -> None:
    """Raise `MemoryError` unless there is room to serialize `value`."""
    if (
        process.has_memory_limit()
        and not _has_ample_room()
        and (size := _footprint(value)) > _SMALL
    ):
        bytes(_PEAK * size)  # a trial allocation


def require_for_unpacking(size: int) -> None:
    if size > _SMALL and process.has_memory_limit():
        bytes(_PEAK * size)


def _has_ample_room() -> bool:
    """Whether there is room to serialize all that the process has ever held."""
    try:
        bytes(_PEAK * process.peak_memory())
    except (MemoryError, OverflowError):
        return False
    return True


def _footprint(value: object) -> int:
    size, seen, pending = 0, set(), [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str | bytes):  # packed as often as it occurs
            size += sys.getsizeof(item)
        elif id(item) not in seen and not isinstance(item, type | ModuleType | FunctionType):
            seen.add(id(item))
            size += sys.getsizeof(item)
            if isinstance(item, BaseModel):  # its private attributes are not packed
                pending += vars(item), item.model_extra
            else:
                pending += gc.get_referents(item)
    return size
