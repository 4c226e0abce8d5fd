"""Reading the threads and items to export or push. What is damaged is skipped and reported."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

from edgeckpt.checkpoints.catalog import require_thread
from edgeckpt.compat.serialized import TransferError
from edgeckpt.errors import CorruptionError, InputError
from edgeckpt.items import layout, raw
from edgeckpt.storage import Database
from edgeckpt.tools.check import thread_list
from edgeckpt.tools.common.reports import Skipped, Tally, skipped_item

_SALVAGE = "`edgeckpt salvage` copies all that is intact"


def thread_names(db: Database, chosen: Iterable[str] | None, skipped: list[Skipped]) -> list[str]:
    """The least recently written first. A chosen thread that does not exist is an error."""
    if chosen is None:
        found = thread_list.list_threads(db)
        if not found.complete:
            skipped.append(Skipped("threads", "", f"their list is damaged. {_SALVAGE}"))
        return found.names
    orders = dict.fromkeys(checked_ids(chosen), 0)
    for name in orders:
        with suppress(CorruptionError):  # `copy_all` reports it
            orders[name] = db.read(partial(require_thread, name=name)).record.order
    return sorted(orders, key=orders.__getitem__)


def checked_ids(chosen: Iterable[str]) -> list[str]:
    """The argument `threads`, with each id once."""
    if isinstance(chosen, str | bytes) or not isinstance(chosen, Iterable):
        raise InputError(f"threads is {chosen!r}. Give a list of ids.")
    return list(dict.fromkeys(map(str, chosen)))


def copy_all(
    db: Database,
    names: list[str],
    tally: Tally,
    copy_thread: Callable[[str], None],
    copy_items: Callable[[list[raw.RawItem]], None] | None,
) -> None:
    """Call `copy_thread` for each name, and then `copy_items` for each page of the store."""
    tally.total = len(names) + (item_count(db) if copy_items else 0)
    for name in names:
        try:
            copy_thread(name)
        except (TransferError, CorruptionError) as error:
            tally.skip_thread(name, error)
        tally.advance()
    if copy_items:
        for page in filter(None, item_pages(db, tally.skipped)):
            copy_items(page)
            tally.advance(len(page))


def item_count(db: Database) -> int:
    """An estimate, for progress. If the totals are damaged, any number above zero will do."""
    try:
        return db.read(raw.totals).items
    except CorruptionError:
        return 1


def item_pages(db: Database, skipped: list[Skipped]) -> Iterator[list[raw.RawItem]]:
    after = None
    try:
        while True:
            items, after = db.read(partial(raw.page, after=after))
            yield items
            if after is None:
                return
    except CorruptionError:
        yield from _intact_pages(db, after or b"", skipped)


def _intact_pages(db: Database, done: bytes, skipped: list[Skipped]) -> Iterator[list[raw.RawItem]]:
    """The readable items whose keys sort above `done`. One written meanwhile may come twice."""
    after = None
    found: dict[Skipped, None] = {}  # an ordered set
    while True:
        items, problems, after = db.read(partial(raw.intact_page, after=after))
        intact = {item[:2] for item in items}
        for namespace, key, what in problems:
            if namespace is None or key is None:
                found[Skipped("store", "", f"{what}. {_SALVAGE}")] = None
            else:
                what = "only its vectors, which are damaged" if (namespace, key) in intact else what
                found[skipped_item(namespace, key, what)] = None
        yield [i for i in items if layout.name_key(layout.stem_of(i.namespace), i.key) > done]
        if after is None:
            skipped += found
            return


def check_prefix(prefix: object) -> None:
    if not isinstance(prefix, str):
        raise InputError(f"prefix is {prefix!r}. Give a string to put before each thread's id.")
