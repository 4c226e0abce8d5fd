"""A part of a long list, and a conversation as the exchanges that such a part holds."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from edgeckpt.compat import plain
from edgeckpt.compat.messages import MESSAGES
from edgeckpt.storage import Value, encoding
from edgeckpt.tools.inspect import turns
from edgeckpt.tools.inspect.state import Channel
from edgeckpt.tools.inspect.turns import Call, Turn

_MOST_RESULTS = 100  # by which a page grows, to keep calls and their results together


class Window(NamedTuple):
    start: int
    stop: int
    total: int
    size: int

    @classmethod
    def of(cls, total: int, size: int, start: int | None) -> "Window":
        """With no `start`, or one past the end, it is the last page."""
        start = max(0, total - size) if start is None or start >= total else start
        return cls(start, min(total, start + size), total, size)

    @property
    def earlier(self) -> int:
        return max(0, self.start - self.size)

    @property
    def range(self) -> slice:
        return slice(self.start, self.stop)


class Said(NamedTuple):
    position: int
    turn: Turn | None  # None for an element that is no message
    value: Any


class Exchange(NamedTuple):
    said: Said
    calls: list[tuple[Call, Said | None]]  # each with its result


def chats(channels: dict[str, Channel]) -> dict[str, list[Value]]:
    """The channels that hold a conversation, the usual one first."""
    found = {
        name: content
        for name, (kind, content) in channels.items()
        if kind != "writes" and isinstance(content, list)
        if any(turns.is_turn(plain.decode(end)) for end in content[:1] + content[-1:])
    }
    return dict(sorted(found.items(), key=lambda pair: pair[0] != MESSAGES))


def position_of(messages: list[Value], message_id: str) -> int | None:
    likely = (at for at, (_, data) in enumerate(messages) if encoding.text(message_id) in data)
    return next(
        (at for at in likely if (t := _said(messages, at).turn) and t.id == message_id), None
    )


def with_results(messages: list[Value], window: Window) -> Window:
    """Widen a page that would part a tool call from its results."""

    def is_result(at: int) -> bool:
        turn = _said(messages, at).turn
        return turn is not None and turn.role == "tool"

    start, stop = window.start, window.stop
    while start > max(0, window.start - _MOST_RESULTS) and is_result(start):
        start -= 1
    while stop < min(window.total, window.stop + _MOST_RESULTS) and is_result(stop):
        stop += 1
    return window._replace(start=start, stop=stop)


def exchanges(messages: list[Value], window: Window | None = None) -> Iterator[Exchange]:
    """A result goes beside its call only if it follows it. Small models reuse the ids of calls."""
    current: Exchange | None = None
    for at in range(len(messages))[window.range if window else slice(None)]:
        said = _said(messages, at)
        if current and said.turn and said.turn.role == "tool" and _answer(current, said, said.turn):
            continue
        if current:
            yield current
        current = Exchange(said, [(call, None) for call in (said.turn.calls if said.turn else ())])
    if current:
        yield current


def _answer(exchange: Exchange, said: Said, result: Turn) -> bool:
    for at, (call, answer) in enumerate(exchange.calls):
        if answer is None and call.id == result.answers:
            exchange.calls[at] = call, said
            return True
    return False


def _said(messages: list[Value], at: int) -> Said:
    value = plain.decode(messages[at], keep_bytes=True)
    return Said(at, turns.turn_of(value) if turns.is_turn(value) else None, value)
