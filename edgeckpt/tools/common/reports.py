"""The reports that `export_to`, `import_from` and `push` return, and the tally behind them."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from edgeckpt.items.raw import RawItem

Progress = Callable[[int, int], object]  # work done and its total, in units that may differ
SourceKind = Literal["export", "sqlite", "lmdb"]
AdaptedKind = Literal["gap", "ids", "metadata", "writes", "versions", "sends", "transcript", "join"]


@dataclass(frozen=True, slots=True)
class Skipped:
    """Something that was not copied. The kinds `threads` and `store` have no name to give."""

    kind: Literal["thread", "item", "threads", "store"]
    name: str  # a thread's id, or an item's namespace and key joined by slashes
    reason: str


@dataclass(frozen=True, slots=True)
class Adapted:
    """A way in which a thread that was pushed differs at the target."""

    name: str  # the thread's id here
    kind: AdaptedKind
    detail: str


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
    adapted: tuple[Adapted, ...] = ()


ItemOutcome = bool | Skipped  # True if it was copied, False if it was there already


class Tally:
    """What a run has done so far."""

    def __init__(self, progress: Progress | None) -> None:
        self.counts: Counter[str] = Counter()  # by the name of the report's field
        self.skipped: list[Skipped] = []
        self.adapted: list[Adapted] = []
        self.done = self.total = 0
        self._progress = progress

    def advance(self, amount: int = 1) -> None:
        done = min(self.done + amount, self.total)  # a live source may outgrow its total
        if done > self.done and self._progress:
            self._progress(done, self.total)
        self.done = done

    def skip_thread(self, name: str, reason: object) -> None:
        self.skipped.append(Skipped("thread", name, str(reason)))

    def copy_items(
        self,
        items: list[RawItem],
        copy: Callable[[list[RawItem]], list[ItemOutcome]],
        refusal: type[Exception],
    ) -> None:
        """Count what `copy` returns. If it raises `refusal`, bisect to skip only the bad items."""
        try:
            outcomes = copy(items)
        except refusal as error:
            if half := len(items) // 2:
                self.copy_items(items[:half], copy, refusal)
                self.copy_items(items[half:], copy, refusal)
                return
            outcomes = [skipped_item(items[0].namespace, items[0].key, error)]
        self.counts.update(items=outcomes.count(True), items_unchanged=outcomes.count(False))
        self.skipped += (outcome for outcome in outcomes if isinstance(outcome, Skipped))


def skipped_item(namespace: Iterable[str], key: str, reason: object) -> Skipped:
    return Skipped("item", "/".join([*namespace, str(key)]), str(reason))
