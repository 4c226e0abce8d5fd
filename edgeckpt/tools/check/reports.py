"""The reports of `check` and `salvage`. `dataclasses.asdict` makes them ready for JSON."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Problem:
    """One fault. It names no thread or namespace if the damage hides whose data it is."""

    what: str
    thread: str | None = None
    namespace: tuple[str, ...] | None = None  # of the store
    key: str | None = None  # of an item in that namespace

    def __str__(self) -> str:
        if self.thread is not None:
            return f"thread {self.thread!r}: {self.what}"
        if self.namespace is not None:
            item = "" if self.key is None else f" item {self.key!r}"
            return f"store {self.namespace!r}{item}: {self.what}"
        return self.what


@dataclass(frozen=True, slots=True)
class CheckReport:
    """`checkpoints` leaves out those of damaged threads."""

    path: str
    threads: int
    checkpoints: int
    items: int
    problems: tuple[Problem, ...]
    pages_checked: bool = True  # False if a writer moved LMDB's pages while they were counted

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def damaged_threads(self) -> list[str]:
        return sorted({p.thread for p in self.problems if p.thread is not None})

    @property
    def damaged_namespaces(self) -> list[tuple[str, ...]]:
        return sorted({p.namespace for p in self.problems if p.namespace is not None})


@dataclass(frozen=True, slots=True)
class ThreadLoss:
    """A thread that did not come back whole."""

    thread: str | None  # None if its id was lost too
    saved_as: str | None  # its id in the new database, or None if nothing was saved
    saved: int  # checkpoints
    lost: int | None  # None if the damage hides how many
    latest_lost: bool  # so it would resume from an older state; also True if that is unknown

    def __str__(self) -> str:
        name = "a thread whose id is lost" if self.thread is None else f"thread {self.thread!r}"
        if self.saved_as is None:
            return f"{name}: nothing could be saved"
        renamed = "" if self.saved_as == self.thread else f" as {self.saved_as!r}"
        lost = "an unknown number" if self.lost is None else f"{self.lost:,}"
        latest = ", and it may resume from an older state" if self.latest_lost else ""
        return f"{name}: {self.saved:,} checkpoints saved{renamed}, {lost} lost{latest}"


@dataclass(frozen=True, slots=True)
class SalvageReport:
    """The counts are of what the new database holds."""

    path: str
    destination: str
    threads: int
    checkpoints: int
    items: int
    losses: tuple[ThreadLoss, ...]
    problems: tuple[Problem, ...]  # the store's losses, and damage that may hide others
    last_commit_may_be_missing: bool

    @property
    def ok(self) -> bool:
        """Whether nothing was lost."""
        return not (self.losses or self.problems or self.last_commit_may_be_missing)
