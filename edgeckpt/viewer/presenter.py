"""Plain data in the shapes that the templates draw, cut to a size that a page can bear."""

import difflib
import json
import re
from base64 import b64encode
from collections.abc import Iterator
from copy import copy
from hashlib import blake2b
from itertools import count, islice
from typing import Any, Literal, NamedTuple, TypeVar

import filetype

from edgeckpt.compat.plain import OPAQUE, TYPE
from edgeckpt.tools.common import units
from edgeckpt.tools.inspect import turns
from edgeckpt.tools.inspect.media import Media, media_of
from edgeckpt.viewer.address import Address

T = TypeVar("T")

_CHARACTERS, _MEMBERS, _NODES = 10_000, 100, 500  # of a text, of a collection, and of a whole value
_SHORT = 100
_SIGNATURE_BYTES = 4096
# What a browser shows without running anything. The bytes decide, and never a declared type.
_ELEMENTS = {
    **dict.fromkeys(("png", "apng", "jpg", "gif", "webp", "bmp", "avif"), "img"),
    **dict.fromkeys(("wav", "mp3", "ogg", "flac", "m4a", "aac"), "audio"),
    **dict.fromkeys(("mp4", "webm"), "video"),
}


class Clipped(NamedTuple):
    text: str
    omitted: int


class Node(NamedTuple):
    kind: Literal["literal", "remark", "text", "media", "message", "members"]
    value: Any  # of "members", each one's label and node
    omitted: int = 0
    type: str | None = None


class Attachment(NamedTuple):
    digest: str
    media: Media
    element: str | None  # None is for download only
    mime_type: str
    file_name: str
    label: str


class Presenter:
    """For one page, at whose `address` its attachments are served. With None they are embedded."""

    def __init__(self, address: Address | None, *, full: bool) -> None:
        self.address, self._full = address, full
        self.attachments: dict[str, Attachment] = {}  # those that are served
        self._embedded: set[str] = set()

    def brief(self) -> "Presenter":
        """For a part of the same page in which long values are cut."""
        twin = copy(self)
        twin._full = False
        return twin

    def at(self, position: int) -> "Presenter":
        """For one message of a conversation, which is found sooner than its whole page."""
        twin = copy(self)
        twin.address = self.address and self.address.with_fields(start=str(position))
        return twin

    def few(self, members: list[T]) -> tuple[list[T], int]:
        """Those to draw, and the number of the others."""
        shown = members if self._full else members[:_MEMBERS]
        return shown, len(members) - len(shown)

    def clipped(self, text: str) -> Clipped:
        shown = text if self._full else text[:_CHARACTERS]
        return Clipped(shown, len(text) - len(shown))

    def tree(self, value: Any, *, messages: bool = True) -> Node:
        """Without `messages`, a message is drawn as its fields."""
        return self._node(value, messages, count())

    def patch(self, change: dict[str, Any]) -> tuple[list[str], int] | None:
        """A unified diff and its omitted lines, if a text of several lines has changed."""
        sides = change.get("before"), change.get("after")
        texts = [side.split("\n") for side in sides if isinstance(side, str) and not media_of(side)]
        if len(texts) < 2 or max(map(len, texts)) < 2:
            return None
        lines = list(difflib.unified_diff(texts[0], texts[1], lineterm=""))[2:]
        shown = lines if self._full else lines[:_NODES]
        return shown, len(lines) - len(shown)

    def attach(self, media: Media) -> Attachment | None:
        """None if its base64 is cut off. Only its first bytes are decoded."""
        if media.is_cut_off:
            return None
        payload = media.payload if isinstance(media.payload, bytes) else media.payload.encode()
        digest = blake2b(payload, digest_size=12).hexdigest()
        kind = filetype.guess(media.data(_SIGNATURE_BYTES))
        element = _ELEMENTS.get(kind.extension) if kind else None
        name = re.sub(r"[^\w .-]", "_", media.name or "")[-_SHORT:].strip(" .")
        name = name or f"{media.kind}.{kind.extension if kind else 'bin'}"
        about = media.name, kind.mime if kind else media.mime_type, units.size(media.size)
        return Attachment(
            digest,
            media,
            "audio" if element == "video" and media.kind == "audio" else element,
            kind.mime if element else "application/octet-stream",
            name,
            ", ".join(units.shortened(part, _SHORT) for part in about if part),
        )

    def source(self, attachment: Attachment) -> str | None:
        """None if the page has embedded it before."""
        if self.address is not None:
            self.attachments[attachment.digest] = attachment
            return self.address.but(attachment=attachment.digest)
        if attachment.digest in self._embedded:
            return None
        self._embedded.add(attachment.digest)
        return f"data:{attachment.mime_type};base64,{b64encode(attachment.media.data()).decode()}"

    def _node(self, value: Any, messages: bool, drawn: Iterator[int]) -> Node:
        if media := media_of(value):
            return Node("media", media)
        if messages and turns.is_message(value):
            return Node("message", turns.turn_of(value))
        if isinstance(value, str):
            is_short = len(value) <= _SHORT and "\n" not in value
            return Node("literal", f'"{value}"') if is_short else Node("text", *self.clipped(value))
        if (
            isinstance(value, dict)
            and OPAQUE in value
            and value.keys() <= {OPAQUE, "bytes", "digest"}
        ):
            size = f", {units.size(value['bytes'])}" if type(value.get("bytes")) is int else ""
            return Node("remark", f"{value[OPAQUE]}{size}")
        if not (value and isinstance(value, dict | list)) or _stays_inline(value):
            return Node("literal", *self.clipped(json.dumps(value, ensure_ascii=False)))
        kind = value.get(TYPE) if isinstance(value, dict) else None
        kind = kind if isinstance(kind, str) else None
        pairs = [pair for pair in members_of(value) if pair != (TYPE, kind)]
        members = []
        for label, member in islice(pairs, None if self._full else _MEMBERS):
            if next(drawn) >= _NODES and not self._full:
                break
            members.append((label, self._node(member, messages, drawn)))
        return Node("members", members, len(pairs) - len(members), kind and kind.rpartition(".")[2])


def members_of(value: dict[str, Any] | list[Any]) -> list[tuple[Any, Any]]:
    return list(value.items() if isinstance(value, dict) else enumerate(value))


def _stays_inline(value: object) -> bool:
    """A list of numbers, or of a few words."""
    if not isinstance(value, list) or not all(isinstance(one, int | float | str) for one in value):
        return False
    texts = [one for one in value if isinstance(one, str)]
    return sum(len(text) + 4 for text in texts) <= _SHORT and not any(map(media_of, texts))
