"""Images, sounds and files inside plain data, in the forms that LangChain and the providers use."""

import re
from base64 import b64decode
from typing import Any, NamedTuple

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?(?:;[\w.+-]+=[\w.+-]+)*;base64,", re.ASCII)
_BASE64 = re.compile(r"[\w+/\r\n-]*(?:={1,2}[\r\n]*)?", re.ASCII)
_SHORTEST_BARE = 64
# How the base64 of these formats begins, for a text that nothing else describes.
_BARE = {"iVBORw0KGgo": "image/png", "/9j/": "image/jpeg", "R0lGOD": "image/gif"}
_KINDS = {
    **dict.fromkeys(("image", "image_url", "input_image"), "image"),
    **dict.fromkeys(("audio", "input_audio"), "audio"),
    **dict.fromkeys(("file", "input_file", "document", "media"), "file"),
    "video": "video",
}
_PAYLOADS = "base64", "data", "file_data", "bytes", "url", "image_url"


class Media(NamedTuple):
    kind: str  # "image", "audio", "video" or "file"
    mime_type: str | None  # as it is declared, which may be wrong
    name: str | None
    payload: str | bytes  # base64, or the bytes themselves
    rest: dict[str, Any]  # the other fields of its dict, such as a caption or a path

    @property
    def size(self) -> int:
        return len(self.payload) if isinstance(self.payload, bytes) else self._digits() * 3 // 4

    @property
    def is_cut_off(self) -> bool:
        return isinstance(self.payload, str) and self._digits() % 4 == 1

    def data(self, length: int | None = None) -> bytes:
        """All its bytes, or about the first `length`. It must not be cut off."""
        if isinstance(self.payload, bytes):
            return self.payload[:length]
        digits = "".join(self.payload[: length and 2 * length].split())
        whole = digits if length is None else digits[: len(digits) // 4 * 4]
        return b64decode(whole + "==", altchars=b"-_")

    def _digits(self) -> int:
        text = str(self.payload)
        return len(text) - sum(map(text.count, "=\r\n"))


def media_of(value: Any) -> Media | None:
    """None unless the value is, or is a content block of, embedded media. A link is none."""
    match value:
        case bytes():
            return _media("file", {}, value)
        case str() if declared := _DATA_URL.match(value):
            return _media("file", {"mime_type": declared[1]}, value[declared.end() :])
        case str() if len(value) >= _SHORTEST_BARE:
            known = (mime_type for start, mime_type in _BARE.items() if value.startswith(start))
            mime_type = next(known, None)
            return _media("file", {"mime_type": mime_type}, value) if mime_type else None
        case {"encoding": "base64", "content": str(content)}:  # a Deep Agent's file
            return _media("file", _without(value, "encoding", "content"), content)
        case {"type": str(kind)} if kind in _KINDS:
            return _in_block(_KINDS[kind], value)
    return None


def _in_block(kind: str, block: dict[str, Any]) -> Media | None:
    """Some providers wrap the payload in a dict of its own."""
    wrapper = "source" if "source" in block else block["type"]
    inner = block.get(wrapper)
    fields = _without(block, wrapper) | inner if isinstance(inner, dict) else block
    forms = fields["type"], fields.get("source_type")
    for key in _PAYLOADS if "text" not in forms else ():
        payload, others = fields.get(key), _without(fields, key, "type", "source_type")
        if isinstance(payload, str) and (declared := _DATA_URL.match(payload)):
            return _media(kind, others | {"mime_type": declared[1]}, payload[declared.end() :])
        if payload and isinstance(payload, str | bytes) and not key.endswith("url"):
            # Any word is valid base64, and any dict may have a "type" and "data".
            is_word = isinstance(payload, str) and len(payload) < _SHORTEST_BARE
            is_doubtful = is_word and key == "data" and "base64" not in forms
            return None if is_doubtful else _media(kind, others, payload)
    return None


def _media(kind: str, fields: dict[str, Any], payload: str | bytes) -> Media | None:
    if isinstance(payload, str) and not _BASE64.fullmatch(payload):
        return None
    rest = {key: value for key, value in fields.items() if value is not None}
    mime_type = _take(rest, "mime_type", "media_type", "mimeType")
    if mime_type is None and (ending := _take(rest, "format")):
        mime_type = f"{kind}/{ending}"
    family = (mime_type or "").partition("/")[0]
    kind = family if family in ("image", "audio", "video") else kind
    return Media(kind, mime_type, _take(rest, "filename", "name", "title"), payload, rest)


def _take(fields: dict[str, Any], *keys: str) -> str | None:
    """Remove the first of these fields that is a text."""
    key = next((key for key in keys if isinstance(fields.get(key), str)), None)
    return key and fields.pop(key)


def _without(fields: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in keys}
