"""Which threads and items leave a database. What damage keeps back is added to `skipped`."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.errors import CorruptionError, InputError, NotFoundError
from edgeckpt.items import layout, raw
from edgeckpt.storage import Database
from edgeckpt.tools.check import thread_list
from edgeckpt.tools.common.reports import Skipped

_SALVAGE = "`edgeckpt salvage` copies all that is intact"


def thread_names(db: Database, chosen: Iterable[str] | None, skipped: list[Skipped]) -> list[str]:
    """The longest unused first. A chosen thread that is not there is an error."""
    if chosen is None:
        found = thread_list.take(db)
        if not found.complete:
            skipped.append(Skipped("threads", "", f"their list is damaged. {_SALVAGE}"))
        return found.names
    if isinstance(chosen, str | bytes) or not isinstance(chosen, Iterable):
        raise InputError(f"threads is {chosen!r}. Give a list of ids.")
    orders = dict.fromkeys(map(str, chosen), 0)
    for name in orders:
        with suppress(CorruptionError):  # which is reported when its turn comes
            thread = db.read(partial(Thread.find, name=name))
            if thread is None:
                raise NotFoundError(
                    f"{db.path} has no thread {name[:100]!r}. `edgeckpt threads` lists them."
                )
            orders[name] = thread.record.order
    return sorted(orders, key=orders.__getitem__)


def item_count(db: Database) -> int:
    """For a progress bar. If damage hides it, any number above zero will do."""
    try:
        return db.read(raw.totals).items
    except CorruptionError:
        return 1


def item_pages(db: Database, skipped: list[Skipped]) -> Iterator[list[raw.RawItem]]:
    after = None
    while True:
        try:
            items, after = db.read(partial(raw.page, after=after))
        except CorruptionError:
            yield from _intact_pages(db, after or b"", skipped)
            return
        if items:
            yield items
        if after is None:
            return


def _intact_pages(db: Database, done: bytes, skipped: list[Skipped]) -> Iterator[list[raw.RawItem]]:
    """The items whose names lie above `done`. One that is written meanwhile may come twice."""
    after = None
    found: dict[Skipped, None] = {}
    while True:
        items, problems, after = db.read(partial(raw.survey, after=after))
        intact = {item[:2] for item in items}
        for namespace, key, what in problems:
            if namespace is None or key is None:
                found[Skipped("store", "", f"{what}. {_SALVAGE}")] = None
            else:
                what = "only its vectors, which are damaged" if (namespace, key) in intact else what
                found[skipped_item(namespace, key, what)] = None
        if rest := [i for i in items if layout.name_key(layout.stem_of(i.namespace), i.key) > done]:
            yield rest
        if after is None:
            skipped += found
            return


def checked_prefix(prefix: object) -> str:
    if not isinstance(prefix, str):
        raise InputError(f"prefix is {prefix!r}. Give a string to put before each thread's id.")
    return prefix


def skipped_item(namespace: Iterable[str], key: str, reason: object) -> Skipped:
    return Skipped("item", "/".join([*namespace, str(key)]), str(reason))
