"""Images, sounds and files inside plain data, in the forms that LangChain and the providers use."""

import re
from base64 import b64decode
from typing import Any, NamedTuple

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?(?:;[\w.+-]+=[\w.+-]+)*;base64,", re.ASCII)
_BASE64 = re.compile(r"[\w+/\r\n-]*={0,2}\s*", re.ASCII)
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

    @property
    def size(self) -> int:
        if isinstance(self.payload, bytes):
            return len(self.payload)
        return (len(self.payload) - sum(map(self.payload.count, "=\r\n"))) * 3 // 4

    def data(self) -> bytes:
        """Raises `ValueError` if the base64 is cut off."""
        if isinstance(self.payload, bytes):
            return self.payload
        return b64decode(self.payload + "==", altchars=b"-_")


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
            return _media("file", {}, content)
        case {"type": str(kind)} if kind in _KINDS and value.get("source_type") != "text":
            return _in_block(_KINDS[kind], value, value.get("source", value.get(kind)))
    return None


def _in_block(kind: str, block: dict[str, Any], inner: Any) -> Media | None:
    """Some providers wrap the payload in a dict of its own."""
    fields = block | inner if isinstance(inner, dict) else block
    if fields["type"] == "text":
        return None
    for key in _PAYLOADS:
        payload = fields.get(key)
        if isinstance(payload, str) and (declared := _DATA_URL.match(payload)):
            return _media(kind, fields | {"mime_type": declared[1]}, payload[declared.end() :])
        if payload and isinstance(payload, str | bytes) and not key.endswith("url"):
            media = _media(kind, fields, payload)
            # Any word is valid base64, and any dict may have a "type" and "data".
            is_doubtful = key == "data" and len(payload) < _SHORTEST_BARE
            return None if media and is_doubtful and not media.mime_type else media
    return None


def _media(kind: str, fields: dict[str, Any], payload: str | bytes) -> Media | None:
    if isinstance(payload, str) and not _BASE64.fullmatch(payload):
        return None
    mime_type = _text(fields, "mime_type", "media_type", "mimeType")
    if mime_type is None and (ending := _text(fields, "format")):
        mime_type = f"{kind}/{ending}"
    family = (mime_type or "").partition("/")[0]
    kind = family if family in ("image", "audio", "video") else kind
    extras = fields.get("extras", fields.get("metadata"))
    name = _text(fields, "filename", "name", "title") or _text(extras, "filename")
    return Media(kind, mime_type, name, payload)


def _text(fields: Any, *keys: str) -> str | None:
    found = map(fields.get, keys) if isinstance(fields, dict) else ()
    return next((text for text in found if text and isinstance(text, str)), None)
