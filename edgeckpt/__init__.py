"""Compact, power-safe LangGraph persistence for small devices."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgeckpt.errors import (
    BusyError,
    CorruptionError,
    EdgeError,
    EncryptionError,
    FormatError,
    InputError,
    ReadOnlyError,
    StorageFullError,
)

if TYPE_CHECKING:
    from edgeckpt.checkpoints.listing import ThreadInfo
    from edgeckpt.retention.policy import Retention
    from edgeckpt.retention.sweep import SweepReport
    from edgeckpt.saver import EdgeSaver
    from edgeckpt.store import EdgeStore

__all__ = [
    "BusyError",
    "CorruptionError",
    "EdgeError",
    "EdgeSaver",
    "EdgeStore",
    "EncryptionError",
    "FormatError",
    "InputError",
    "ReadOnlyError",
    "Retention",
    "StorageFullError",
    "SweepReport",
    "ThreadInfo",
]

# Imported on first use: LangChain takes most of a second to load, and `--help` should not wait.
_HOMES = {
    "EdgeSaver": "saver",
    "EdgeStore": "store",
    "Retention": "retention.policy",
    "SweepReport": "retention.sweep",
    "ThreadInfo": "checkpoints.listing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'edgeckpt' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"edgeckpt.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
