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
    from edgeckpt.cache import EdgeCache
    from edgeckpt.checkpoints.listing import ThreadInfo
    from edgeckpt.retention.policy import Retention
    from edgeckpt.retention.sweep import SweepReport
    from edgeckpt.saver import EdgeSaver
    from edgeckpt.search.threads import SearchHit
    from edgeckpt.store import EdgeStore
    from edgeckpt.tools.check.check import check
    from edgeckpt.tools.export.export_to import export_to
    from edgeckpt.tools.importers.import_from import import_from
    from edgeckpt.tools.inspect.inspector import Inspector
    from edgeckpt.tools.push.push import push
    from edgeckpt.tools.push.watch import keep_pushing
    from edgeckpt.tools.rekey.rekey import rekey
    from edgeckpt.tools.restore.restore import restore
    from edgeckpt.tools.salvage.salvage import salvage

__all__ = [
    "BusyError",
    "CorruptionError",
    "EdgeCache",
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
    "SearchHit",
    "StorageFullError",
    "SweepReport",
    "ThreadInfo",
    "check",
    "export_to",
    "import_from",
    "keep_pushing",
    "push",
    "rekey",
    "restore",
    "salvage",
]

# Imported on first use: LangChain takes most of a second to load, and `--help` should not wait.
_HOMES = {
    "EdgeCache": "cache",
    "EdgeSaver": "saver",
    "EdgeStore": "store",
    "Inspector": "tools.inspect.inspector",
    "Retention": "retention.policy",
    "SearchHit": "search.threads",
    "SweepReport": "retention.sweep",
    "ThreadInfo": "checkpoints.listing",
    "check": "tools.check.check",
    "export_to": "tools.export.export_to",
    "import_from": "tools.importers.import_from",
    "keep_pushing": "tools.push.watch",
    "push": "tools.push.push",
    "rekey": "tools.rekey.rekey",
    "restore": "tools.restore.restore",
    "salvage": "tools.salvage.salvage",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'edgeckpt' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"edgeckpt.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
