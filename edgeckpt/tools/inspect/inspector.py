"""`Inspector`: the command's views and removals, for use from Python."""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from typing_extensions import Self

from edgeckpt.admin.opening import open_existing
from edgeckpt.checkpoints import listing
from edgeckpt.checkpoints.status import Status
from edgeckpt.compat import plain
from edgeckpt.errors import InputError
from edgeckpt.retention.policy import require_count
from edgeckpt.search.memo import Memo
from edgeckpt.search.threads import Scope, SearchHit, search_threads
from edgeckpt.storage import StrPath
from edgeckpt.tools.inspect import changes, history, lookup, plans, previews, state

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.base import SerializerProtocol


class Inspector:
    """A read-only view of a database, as plain data. It runs no class that the data names.

    `serde` is needed only for the key of an encrypted database. A `checkpoint` argument is any
    unique start of an id, in any namespace unless one is given. See docs/cli.md.
    """

    def __init__(self, path: StrPath, *, serde: "SerializerProtocol | None" = None) -> None:
        self._db = open_existing(path, serde)
        self._serde = serde
        self._memo = Memo()

    def threads(
        self,
        *,
        metadata: Mapping[str, Any] | None = None,
        status: Status | Collection[Status] | None = None,
        updated_after: datetime | None = None,
        updated_before: datetime | None = None,
        limit: int | None = None,
        offset: int = 0,
        cursor: str | None = None,
    ) -> list[listing.ThreadInfo]:
        """As `EdgeSaver.threads`."""
        selection = listing.Selection.checked(status, updated_after, updated_before, cursor)
        return listing.search(self._db, selection, plain.decode_mapping, metadata, limit, offset)

    def find_thread(self, prefix: str) -> str:
        """The thread id that equals `prefix`, or else the only one that starts with it."""
        return lookup.thread_id(self._db, str(prefix))

    def preview(self, thread_id: str) -> str:
        """How a thread begins, in one short line. It is empty if that cannot be read."""
        return previews.of_thread(self._db, str(thread_id))

    def search(
        self,
        query: str,
        *,
        metadata: Mapping[str, Any] | None = None,
        updated_after: datetime | None = None,
        updated_before: datetime | None = None,
        limit: int = 10,
        exclude_threads: Collection[str] = (),
    ) -> list[SearchHit]:
        """As `EdgeSaver.search`."""
        scope = Scope.checked(metadata, updated_after, updated_before, exclude_threads)
        return search_threads(self._db, self._memo, plain.decode_mapping, query, scope, limit)

    def history(
        self, thread_id: str, *, namespace: str | None = None, limit: int | None = None
    ) -> list[dict[str, Any]]:
        """The newest `limit` checkpoints in outline, oldest first, with those of subgraphs."""
        return history.outline(self._db, str(thread_id), namespace, limit)

    def follow(
        self, thread_id: str, *, namespace: str | None = None, limit: int | None = None
    ) -> Iterator[list[dict[str, Any]]]:
        """`history`, and then without end each batch of rows that are new or have a new outcome."""
        return history.follow(self._db, str(thread_id), namespace, limit)

    def show(
        self, thread_id: str, checkpoint: str | None = None, *, namespace: str | None = None
    ) -> dict[str, Any]:
        """A checkpoint's state, interrupts, errors and writes. By default, the latest.

        A thread that has writes and no checkpoint shows those, with None as its `checkpoint_id`.
        """
        address = lookup.resolve(self._db, str(thread_id), checkpoint, namespace)
        early = state.describe_early_writes(self._db, address) if checkpoint is None else None
        return early or state.describe(state.load(self._db, address))

    def diff(
        self, thread_id: str, old: str, new: str | None = None, *, namespace: str | None = None
    ) -> dict[str, Any]:
        """How the state changed from `old` to `new`, or to the latest of the same namespace."""
        before = self._load(thread_id, old, namespace)
        if new is None:
            namespace = before.about["namespace"]
        return changes.between(before, self._load(thread_id, new, namespace))

    def plan_removal(
        self,
        thread_ids: Collection[str] | None = None,
        *,
        status: Status | Collection[Status] | None = None,
        older_than: timedelta | None = None,
        metadata: Mapping[str, Any] | None = None,
        keep_last: int | None = None,
        everything: bool = False,
    ) -> plans.RemovalPlan:
        """Plan to delete the threads that meet all the criteria, or with `keep_last` to prune them.

        Deleting with no criterion takes `everything=True`.
        """
        if isinstance(thread_ids, str | bytes):
            raise InputError(f"thread_ids is the single id {thread_ids!r}. Give a list of ids.")
        if older_than is not None and not (
            isinstance(older_than, timedelta) and older_than >= timedelta(0)
        ):
            raise InputError(f"older_than is {older_than!r}. Give a timedelta, zero or more.")
        if keep_last is not None:
            require_count("keep_last", keep_last)
        chosen = metadata or any(given is not None for given in (thread_ids, status, older_than))
        if not (chosen or keep_last or everything):
            raise InputError("no threads were chosen. Give a criterion, or everything=True.")
        names = None if thread_ids is None else [str(name) for name in thread_ids]
        criteria = plans.Criteria(listing.Selection.checked(status).statuses, older_than, metadata)
        reopen = partial(open_existing, self._db.path, self._serde, readonly=False)
        return plans.make(self._db, names, criteria, keep_last, reopen)

    def close(self) -> None:
        self._db.close()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _load(self, thread_id: str, prefix: str | None, namespace: str | None) -> state.RawState:
        return state.load(self._db, lookup.resolve(self._db, str(thread_id), prefix, namespace))
