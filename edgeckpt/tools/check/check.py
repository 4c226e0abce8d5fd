"""Verifying a whole database, in many short transactions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from edgeckpt.admin.opening import cipher_in, existing
from edgeckpt.cached import consistency
from edgeckpt.checkpoints import catalog
from edgeckpt.checkpoints.trash import THREAD_TABLES
from edgeckpt.errors import CorruptionError
from edgeckpt.items import layout, raw
from edgeckpt.storage import Database, StrPath, encoding
from edgeckpt.storage.lmdb import extraction, tree_check
from edgeckpt.storage.tables import BLOBS, CATALOG, ITEMS, Table
from edgeckpt.system.files import translate_os_errors
from edgeckpt.tools.check import child, steps
from edgeckpt.tools.check.reports import CheckReport, Problem
from edgeckpt.tools.check.steps import StepFailed
from edgeckpt.tools.check.thread_list import CatalogSummary, lost_names

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import SerializerProtocol

Progress = Callable[[int, int], object]


def check(
    path: StrPath, *, serde: "SerializerProtocol | None" = None, progress: Progress | None = None
) -> CheckReport:
    """Verify every record. Damage is reported; a wrong path or key, or a foreign file, is raised.

    `serde` matters only for its cipher. `progress` is called with the parts done and their total.
    """
    directory = existing(path)
    with child.step_runner(directory, cipher_in(serde)) as run:
        return _Check(directory, run, progress).report()


def problems(db: Database) -> list[Problem]:
    """The same check in this process, which a damaged file may crash."""
    return list(_Check(db.path, partial(steps.run, db), None).report().problems)


class _Check:
    """Other processes may write between any two steps."""

    def __init__(self, path: str, run: Callable[..., Any], progress: Progress | None) -> None:
        self._path, self._run, self._progress = path, run, progress
        self._problems: list[Problem] = []
        self._threads: dict[str, None] = {}  # an ordered set of names
        self._owners: set[int] = set()  # the numbers of threads, and of those in the trash
        self._first_new = 0  # threads from this number on began after the check
        self._checkpoints = self._items = 0
        self._pages_checked = False

    def report(self) -> CheckReport:
        try:
            self._list_threads()
            parts: list[Callable[[], None]] = [
                *(partial(self._check_thread, name) for name in self._threads),
                *(partial(self._check_table, table) for table in THREAD_TABLES),
                self._check_store_and_cache,
                self._check_pages,
            ]
            for done, part in enumerate(parts, 1):
                part()
                if self._progress:
                    self._progress(done, len(parts))
        except CorruptionError as error:
            self._problems.append(Problem(f"it cannot be opened: {steps.cause(error)}"))
        counts = len(self._threads), self._checkpoints, self._items
        found = tuple(dict.fromkeys(self._problems))
        return CheckReport(self._path, *counts, found, self._pages_checked)

    @contextmanager
    def _reporting(self, prefix: str = "", **where: Any) -> Iterator[None]:
        """A step that fails ends the block, and becomes a problem. The check goes on."""
        try:
            yield
        except StepFailed as failure:
            self._problems.append(Problem(f"{prefix}{failure}", **where))

    def _list_threads(self) -> None:
        """A thread only moves on to the trash, which is listed later, so no owner is missed."""
        self._first_new = self._next_number()
        with self._reporting("table catalog: "):
            for summary, found in self._paged(steps.catalog_page, start=b""):
                self._add_threads(summary)
                self._problems += found
        if self._problems:  # LMDB may have stopped short
            summary = CatalogSummary(extraction.current_rows(self._path, CATALOG))
            self._add_threads(summary)
            self._threads |= dict.fromkeys(lost_names(self._path, summary))

    def _add_threads(self, summary: CatalogSummary) -> None:
        self._threads |= dict.fromkeys(record.name for record in summary.records.values())
        self._owners |= summary.numbers

    def _check_thread(self, name: str) -> None:
        with self._reporting(thread=name):
            self._checkpoints += self._run(steps.verify_thread, name)

    def _check_table(self, table: Table) -> None:
        unknown: set[int] = set()
        with self._reporting(f"table {table.name}: "):
            for numbers, found in self._paged(steps.table_page, table, start=b""):
                self._problems += found
                unknown |= numbers - self._owners
        newcomers = range(self._first_new, self._next_number())
        self._problems += (
            Problem(f"rows are stored for thread number {number}, which has no record")
            for number in sorted(unknown)
            if number not in newcomers
        )

    def _next_number(self) -> int:
        with suppress(StepFailed):  # the check of the catalog reports it
            return int(self._run(catalog.last_number)) + 1
        return 0

    def _check_store_and_cache(self) -> None:
        self._check_store()
        try:
            for table in ITEMS, BLOBS:
                for (faults,) in self._paged(consistency.verify, table, start=b""):
                    self._problems += (Problem(f"cache: {fault}") for fault in faults)
        except StepFailed as failure:
            if Problem(f"store: {failure}") not in self._problems:  # the two share their tables
                self._problems.append(Problem(f"cache: {failure}"))

    def _check_store(self) -> None:
        try:
            for (faults,) in self._paged(raw.verify, start=None):
                self._problems += (steps.store_problem(*fault) for fault in faults)
        except StepFailed as failure:
            self._problems.append(Problem(f"store: {failure}"))
            for stem, namespace in self._store_namespaces().items():
                with self._reporting(namespace=namespace):
                    self._run(steps.store_namespace, stem)
        with suppress(StepFailed):  # which has been reported above
            self._items = self._run(raw.totals).items

    def _store_namespaces(self) -> dict[bytes, tuple[str, ...]]:
        found = {}
        for key, row in extraction.current_rows(self._path, ITEMS):
            if key.startswith(layout.NAMESPACE):
                labels = layout.Summary(*encoding.unpack(row)).labels
                found[key[1:]] = labels or layout.labels_of(key[1:])
            elif key.startswith(layout.ITEM):
                stem, _ = layout.split_address(key[1:])
                if not layout.is_clipped(stem):
                    found[stem] = layout.labels_of(stem)
        return found

    def _check_pages(self) -> None:
        with translate_os_errors(self._path):
            faults = tree_check.find_faults(self._path)
        self._pages_checked = faults is not None
        self._problems += map(Problem, faults or ())

    def _paged(self, *step: Any, start: bytes | None) -> Iterator[list[Any]]:
        visited = set()
        while True:
            visited.add(start)
            *found, following = self._run(*step, start)
            yield found
            if following is None:
                return
            if following in visited:
                raise StepFailed("its rows are out of order")
            start = following
