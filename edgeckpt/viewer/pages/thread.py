"""The four pages of a thread. Each is about one checkpoint, by default the latest."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import TypeVar

from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.checkpoints.records import Address
from edgeckpt.errors import CorruptionError, NotFoundError
from edgeckpt.tools.inspect import history, lookup
from edgeckpt.tools.inspect import state as stored
from edgeckpt.tools.inspect.changes import of_channels
from edgeckpt.tools.inspect.media import media_of
from edgeckpt.tools.inspect.state import Channel, RawState
from edgeckpt.viewer import paging
from edgeckpt.viewer.address import link
from edgeckpt.viewer.pages.visit import Context, Visit
from edgeckpt.viewer.paging import Window
from edgeckpt.viewer.presenter import members_of

T = TypeVar("T")

_STEPS, _MESSAGES, _MEMBERS, _NAMESPACES = 60, 40, 50, 20  # on a page
_BEFORE_HIT = 5  # messages
_NUMBER_BYTES = 9  # the most that msgpack takes for one


def version(visit: Visit) -> object:
    return history.version(visit.db, visit.here.text("thread"))


def steps(visit: Visit) -> Context:
    return _page(visit, lambda raw: {})


def conversation(visit: Visit) -> Context:
    def body(raw: RawState) -> Context:
        channels = stored.contents(raw)
        chats = paging.chats(channels)
        name = visit.here.query.get("channel")
        if (name := name if name in chats else next(iter(chats), None)) is None:
            return {}
        # An attachment's address starts at its own message.
        size = 1 if "attachment" in visit.here.query else _MESSAGES
        window = Window.of(len(chats[name]), size, visit.here.number("start"))
        window = paging.with_results(chats[name], window)
        return {
            "names": list(chats),
            "name": name,
            "kind": channels[name].kind,
            "window": window,
            "exchanges": list(paging.exchanges(chats[name], window)),
        }

    return _page(visit, body)


def changes(visit: Visit) -> Context:
    def body(raw: RawState) -> Context:
        thread, namespace, parent = itemgetter("thread_id", "namespace", "parent_id")(raw.about)
        if parent is None:
            return {}
        try:
            old = stored.contents(stored.load(visit.db, Address(thread, namespace, parent)))
        except NotFoundError:  # it has been removed, or is yet to be stored
            return {}
        found = of_channels(old, stored.contents(raw))
        window = Window.of(len(found), _MEMBERS, visit.here.number("start") or 0)
        return {"changes": found[window.range], "window": window}

    return _page(visit, body)


def state(visit: Visit) -> Context:
    def body(raw: RawState) -> Context:
        channels, name = stored.contents(raw), visit.here.query.get("channel")
        if name in channels:
            return {"channels": {name: _part(channels[name], visit.here.number("start") or 0)}}
        chats = paging.chats(channels)
        return {
            "channels": {
                name: {"kind": channel.kind, "messages": len(chats[name])}
                if name in chats
                else _part(channel, 0)
                for name, channel in channels.items()
            }
        }

    return _page(visit, body)


def of_hit(visit: Visit) -> str:
    """Where to read a message that a search found: in the latest state, if that still has it."""
    thread, namespace, checkpoint = map(visit.here.text, ("thread", "ns", "checkpoint"))
    place, wanted = {"thread": thread, "ns": namespace}, visit.here.query.get("message")
    for id_ in (None, checkpoint) if wanted else ():
        with suppress(CorruptionError, NotFoundError):
            channels = stored.contents(stored.load(visit.db, Address(thread, namespace, id_)))
            for name, chat in paging.chats(channels).items():
                if (at := paging.position_of(chat, str(wanted))) is not None:
                    where = {"checkpoint": id_, "channel": name, "start": max(0, at - _BEFORE_HIT)}
                    return f"{link('conversation', **place, **where)}#m{at}"
    return link("conversation", **place, checkpoint=checkpoint)


def _page(visit: Visit, body: Callable[[RawState], Context]) -> Context:
    """What all four have, and their own `body`."""
    db, here = visit.db, visit.here
    thread, chosen = here.text("thread"), here.query.get("checkpoint")
    address = lookup.resolve(db, thread, chosen, here.query.get("ns"))
    place = {"thread": thread, "ns": address.namespace, "checkpoint": address.id}
    page: Context = {"place": place, "state": None, "body": None, "timeline": None, "damage": None}
    if chosen is None and (early := stored.describe_early_writes(db, address)):
        return page | {"state": early}
    timeline, raw = lookup.read_thread(db, thread, partial(_read, address=address))
    if isinstance(timeline, CorruptionError):
        page["damage"] = str(timeline)
    else:
        page["timeline"] = timeline
    if isinstance(raw, CorruptionError):
        return page | {"damage": str(raw)}
    page["state"] = raw.about | stored.pending(raw, keep_bytes=True)
    # An attachment must stay where it is while the agent goes on.
    page["pinned"] = here.with_fields(ns=address.namespace, checkpoint=raw.about["checkpoint_id"])
    try:
        return page | {"body": body(raw)}
    except CorruptionError as error:
        return page | {"damage": str(error)}


def _read(
    thread: Thread, address: Address
) -> tuple[Context | CorruptionError, RawState | CorruptionError]:
    """The timeline and the state, of one moment. Either may be damaged without the other."""

    def unless_damaged(read: Callable[[Thread, Address], T]) -> T | CorruptionError:
        try:
            return read(thread, address)
        except CorruptionError as error:
            return error

    return unless_damaged(_timeline), unless_damaged(stored.read)


def _timeline(thread: Thread, address: Address) -> Context:
    rows, has_newer, has_older = history.around(thread, address, _STEPS)
    ids = [row["checkpoint_id"] for row in rows]
    at = ids.index(address.id) if address.id else 0
    # No step leads to a subgraph that keeps its state between runs, nor back from one.
    others = [n.name for n in thread.namespaces() if n.head and not n.caller]
    return {
        "rows": rows,
        "current": rows[at],
        "newer": rows[at - 1] if at else None,
        "older": rows[at + 1] if at + 1 < len(rows) else None,
        "has_newer": has_newer,
        "has_older": has_older,
        "steps": {row["checkpoint_id"]: row["step"] for row in rows},
        "others": [name for name in others if name != address.namespace][:_NAMESPACES],
    }


def _part(channel: Channel, start: int) -> Context:
    """A page of a channel's members, or else its whole value."""
    kind, content = channel
    decode = partial(stored.decode, keep_bytes=True)
    if isinstance(content, list) and any(len(data) > _NUMBER_BYTES for _, data in content):
        window = Window.of(len(content), _MEMBERS, start)
        members = list(enumerate(decode(content[window.range]), window.start))
        return {"kind": kind, "window": window, "members": members}
    value = decode(content)
    if isinstance(value, dict | list) and len(value) > _MEMBERS and not media_of(value):
        window = Window.of(len(value), _MEMBERS, start)
        return {"kind": kind, "window": window, "members": members_of(value)[window.range]}
    return {"kind": kind, "value": value}
