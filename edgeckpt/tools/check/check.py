"""Verifying a whole database, in many short transactions."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from edgeckpt.admin.opening import cipher_in, existing
from edgeckpt.checkpoints.catalog import ThreadRecord, is_thread_key
from edgeckpt.checkpoints.trash import THREAD_TABLES
from edgeckpt.errors import CorruptionError
from edgeckpt.items import layout
from edgeckpt.storage import Database, StrPath, encoding
from edgeckpt.storage.lmdb import any_page, extraction
from edgeckpt.storage.lmdb.tree_check import Structure
from edgeckpt.storage.tables import CATALOG, ITEMS, Table
from edgeckpt.system.files import translate_os_errors
from edgeckpt.tools.check import steps, thread_list
from edgeckpt.tools.check.child import Child
from edgeckpt.tools.check.reports import CheckReport, Problem
from edgeckpt.tools.check.steps import Failure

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
    with closing(Child(directory, cipher_in(serde))) as child:
        return _Check(directory, child.run, progress).report()


def problems(db: Database) -> list[Problem]:
    """The same check in this process, which a damaged file may crash."""
    return list(_Check(db.path, partial(steps.run, db), None).report().problems)


class _Check:
    """Other processes may write between any two steps."""

    def __init__(self, path: str, run: Callable[..., Any], progress: Progress | None) -> None:
        self._path, self._run, self._progress = path, run, progress
        self._problems: list[Problem] = []
        self._threads: dict[str, None] = {}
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
                self._check_store,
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

    def _list_threads(self) -> None:
        """A thread only moves on to the trash, which is listed later, so no owner is missed."""
        self._first_new = self._next_number()
        try:
            for listed, discarded, faults in self._paged("catalog_page", start=b""):
                self._threads.update((name, None) for name, _ in listed)
                self._owners.update(discarded, (number for _, number in listed))
                self._problems += (Problem(*fault) for fault in faults)
        except Failure as failure:
            self._problems.append(Problem(f"table catalog: {failure}"))
        if self._problems:  # LMDB may have stopped short
            for key, row in extraction.records(self._path, CATALOG):
                if is_thread_key(key):
                    record = ThreadRecord(*encoding.unpack(row))
                    self._threads[record.name] = None
                    self._owners.add(record.number)
            with suppress(Failure):  # the catalog has been reported above
                lost = self._run("lost_threads")
                self._threads.update(dict.fromkeys(thread_list.names_of(self._path, lost)))

    def _check_thread(self, name: str) -> None:
        try:
            self._checkpoints += self._run("thread", name) or 0
        except Failure as failure:
            self._problems.append(Problem(str(failure), name))

    def _check_table(self, table: Table) -> None:
        unknown: set[int] = set()
        try:
            for numbers, faults in self._paged("table_page", table.name, start=b""):
                self._problems += map(Problem, faults)
                unknown.update(number for number in numbers if number not in self._owners)
        except Failure as failure:
            self._problems.append(Problem(f"table {table.name}: {failure}"))
        newcomers = range(self._first_new, self._next_number())
        self._problems += (
            Problem(f"rows are stored for thread number {number}, which has no record")
            for number in sorted(unknown)
            if number not in newcomers
        )

    def _next_number(self) -> int:
        with suppress(Failure):  # the catalog's own pages show it
            return int(self._run("last_number")) + 1
        return 0

    def _check_store(self) -> None:
        try:
            for (faults,) in self._paged("store_page", start=None):
                self._problems += (steps.store_problem(*fault) for fault in faults)
        except Failure as failure:
            self._problems.append(Problem(f"store: {failure}"))
            for stem, namespace in self._store_namespaces().items():
                try:
                    self._run("store_namespace", stem)
                except Failure as own_failure:
                    self._problems.append(Problem(str(own_failure), None, namespace))
        with suppress(Failure):  # which has been reported above
            self._items = self._run("store_totals")[0]

    def _store_namespaces(self) -> dict[bytes, tuple[str, ...]]:
        found = {}
        for key, row in extraction.records(self._path, ITEMS):
            if key.startswith(layout.NAMESPACE):
                labels = layout.Summary(*encoding.unpack(row)).labels
                found[key[1:]] = labels or layout.labels_of(key[1:])
            elif key.startswith(layout.ITEM):
                stem, _ = layout.split_address(key[1:])
                if not layout.is_clipped(stem):
                    found[stem] = layout.labels_of(stem)
        return found

    def _check_pages(self) -> None:
        """Nothing keeps a writer from reusing pages here, so after a commit faults mean nothing."""
        with translate_os_errors(self._path), any_page.opened(self._path) as file:
            before = file.commits()
            faults = Structure(file, before[0]).faults()
            self._pages_checked = not faults or file.commits() == before
        if self._pages_checked:
            self._problems += map(Problem, faults)

    def _paged(self, step: str, *arguments: Any, start: bytes | None) -> Iterator[list[Any]]:
        visited = set()
        while True:
            visited.add(start)
            *found, following = self._run(step, *arguments, start)
            yield found
            if following is None:
                return
            if following in visited:
                raise Failure("its rows are out of order")
            start = following
