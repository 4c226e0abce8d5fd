"""A stand-in for ormsgpack, which has no wheel for i386: its bytes, made with msgpack.

It has what LangGraph and edgeckpt use. Whatever ormsgpack could pass through is always passed.
"""

from dataclasses import dataclass
from enum import Enum

import msgpack

OPT_NON_STR_KEYS, OPT_PASSTHROUGH_SUBCLASS, OPT_REPLACE_SURROGATES = 1, 2, 4
OPT_PASSTHROUGH_DATACLASS = OPT_PASSTHROUGH_DATETIME = 0
OPT_PASSTHROUGH_ENUM = OPT_PASSTHROUGH_UUID = 0
MsgpackEncodeError, MsgpackDecodeError = TypeError, ValueError

_MAX_DEPTH = 255
_SCALARS = {type(None), bool, int, float, str, bytes, bytearray, memoryview}


@dataclass
class Ext:
    tag: int
    data: bytes


def packb(value, default=None, option=None):
    option = option or 0

    def plain(item, depth):
        kind = type(item)
        if kind in _SCALARS:
            return item
        if kind is Ext:
            return msgpack.ExtType(item.tag, item.data)
        if not option & OPT_PASSTHROUGH_SUBCLASS and not isinstance(item, Enum):
            kind = next((base for base in (dict, list, str, int) if isinstance(item, base)), kind)
        if kind in (str, int):
            return item
        if depth >= _MAX_DEPTH:
            raise TypeError("Recursion limit reached")
        if kind in (list, tuple):
            return [plain(each, depth + 1) for each in item]
        if kind is dict:
            if not option & OPT_NON_STR_KEYS and any(type(key) is not str for key in item):
                raise TypeError("Dict key must be str")
            return {key: plain(each, depth + 1) for key, each in item.items()}
        try:
            replacement = default(item)
        except BaseException:
            raise TypeError(f"Type is not msgpack serializable: {kind.__name__}") from None
        return plain(replacement, depth)

    errors = "replace" if option & OPT_REPLACE_SURROGATES else "strict"
    try:
        return msgpack.packb(plain(value, 0), unicode_errors=errors)
    except (OverflowError, ValueError) as error:
        raise TypeError(str(error)) from None


def unpackb(data, *, ext_hook=None, option=None):
    any_keys = (option or 0) & OPT_NON_STR_KEYS

    def as_dict(pairs):
        return {tuple(key) if type(key) is list else key: item for key, item in pairs}

    try:
        return msgpack.unpackb(
            data, ext_hook=ext_hook, strict_map_key=not any_keys, object_pairs_hook=as_dict
        )
    except msgpack.ExtraData as error:
        return error.unpacked
    except Exception as error:
        raise ValueError(str(error)) from None
