"""Which threads and items leave a database."""

from collections.abc import Iterable, Iterator
from functools import partial

from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.checkpoints.paging import each_thread
from edgeckpt.database import Database
from edgeckpt.errors import InputError
from edgeckpt.items import raw
from edgeckpt.transfer.reports import Skipped


def thread_names(db: Database, chosen: Iterable[str] | None) -> list[str]:
    """The longest unused first. A chosen thread that is not there is an error."""
    if chosen is None:
        return list(dict.fromkeys(each_thread(db, lambda thread: thread.record.name)))
    if isinstance(chosen, str | bytes) or not isinstance(chosen, Iterable):
        raise InputError(f"threads is {chosen!r}. Give a list of ids.")
    orders = {}
    for name in map(str, chosen):
        thread = db.read(partial(Thread.find, name=name))
        if thread is None:
            raise InputError(f"{db.path} has no thread {name!r}. `edgeckpt threads` lists them.")
        orders[name] = thread.record.order
    return sorted(orders, key=orders.__getitem__)


def item_pages(db: Database) -> Iterator[list[raw.RawItem]]:
    after = None
    while True:
        items, after = db.read(partial(raw.page, after=after))
        if items:
            yield items
        if after is None:
            return


def checked_prefix(prefix: object) -> str:
    if not isinstance(prefix, str):
        raise InputError(f"prefix is {prefix!r}. Give a string to put before each thread's id.")
    return prefix


def skipped_item(namespace: Iterable[str], key: str, reason: object) -> Skipped:
    return Skipped("item", "/".join([*namespace, str(key)]), str(reason))
