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
    NotFoundError,
    ReadOnlyError,
    StorageFullError,
)

if TYPE_CHECKING:
    from edgeckpt.checkpoints.listing import ThreadInfo
    from edgeckpt.inspection.inspector import Inspector
    from edgeckpt.integrity.checking import check
    from edgeckpt.integrity.salvaging import salvage
    from edgeckpt.retention.policy import Retention
    from edgeckpt.retention.sweep import SweepReport
    from edgeckpt.saver import EdgeSaver
    from edgeckpt.store import EdgeStore
    from edgeckpt.transfer.exporting import export_to
    from edgeckpt.transfer.importing import import_from
    from edgeckpt.transfer.pushing import push

__all__ = [
    "BusyError",
    "CorruptionError",
    "EdgeError",
    "EdgeSaver",
    "EdgeStore",
    "EncryptionError",
    "FormatError",
    "InputError",
    "Inspector",
    "NotFoundError",
    "ReadOnlyError",
    "Retention",
    "StorageFullError",
    "SweepReport",
    "ThreadInfo",
    "check",
    "export_to",
    "import_from",
    "push",
    "salvage",
]

# Imported on first use: LangChain takes most of a second to load, and `--help` should not wait.
_HOMES = {
    "EdgeSaver": "saver",
    "EdgeStore": "store",
    "Inspector": "inspection.inspector",
    "Retention": "retention.policy",
    "SweepReport": "retention.sweep",
    "ThreadInfo": "checkpoints.listing",
    "check": "integrity.checking",
    "export_to": "transfer.exporting",
    "import_from": "transfer.importing",
    "push": "transfer.pushing",
    "salvage": "integrity.salvaging",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'edgeckpt' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"edgeckpt.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
