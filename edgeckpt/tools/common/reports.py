"""What `export_to`, `import_from` and `push` say when they are done."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

Progress = Callable[[int, int], object]  # work done and its total, in units that may differ
SourceKind = Literal["export", "sqlite", "lmdb"]


@dataclass(frozen=True, slots=True)
class Skipped:
    """Something that was left behind. `threads` and `store` stand for what cannot be named."""

    kind: Literal["thread", "item", "threads", "store"]
    name: str  # a thread's id, or an item's namespace and key joined by slashes
    reason: str


@dataclass(frozen=True, slots=True)
class ExportReport:
    threads: int = 0
    checkpoints: int = 0
    items: int = 0
    bytes: int = 0  # of the file
    encrypted: bool = False
    skipped: tuple[Skipped, ...] = ()


@dataclass(frozen=True, slots=True)
class ImportReport:
    source: SourceKind
    threads: int = 0
    checkpoints: int = 0
    items: int = 0
    threads_unchanged: int = 0  # they were there already
    items_unchanged: int = 0
    skipped: tuple[Skipped, ...] = ()


@dataclass(frozen=True, slots=True)
class PushReport:
    threads: int = 0  # that had something new
    checkpoints: int = 0
    items: int = 0
    threads_unchanged: int = 0
    items_unchanged: int = 0
    skipped: tuple[Skipped, ...] = ()
