"""The stock serializer's own code, with a bound on nesting and a shortcut for messages.

The stock code calls ormsgpack for an object from inside the call for whatever holds it. One call
takes up to 140 KB of C stack, so a deep value overflows a small stack. Past the first few levels we
work from the inside out: the objects that an object holds are done first, between ormsgpack calls.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from ormsgpack import OPT_NON_STR_KEYS, Ext, MsgpackDecodeError, MsgpackEncodeError, packb, unpackb

from edgeckpt.compat import stock_serializer
from edgeckpt.compat.stock_serializer import Encode, ExtHook
from edgeckpt.limits import MAX_CONTAINER_DEPTH, MAX_OBJECT_DEPTH
from edgeckpt.serde import messages, native
from edgeckpt.serde.kinds import Kind
from edgeckpt.serde.native import Shortcut

Default = Callable[[Any], Any]

# Working inside out takes a second pass, so the value itself and two levels of objects, which is
# all that usual state has, are done the stock way. At most one more call then runs inside these.
_NESTED_CALLS = 3

# ormsgpack replaces whatever its `default` raises with an error that names only the outermost
# object. The real one waits here, for the `encode` that is about to fail in the same thread.
_swallowed = threading.local()


class NestingError(TypeError):
    """A `TypeError`, so that the stock `pickle_fallback` catches it."""


class FastPath:
    """The stock `dumps_typed` and `loads_typed`, with a shortcut for messages of `kinds`."""

    def __init__(self, kinds: Sequence[Kind], *, in_c: bool = False) -> None:
        self.kinds = kinds
        self.codec = codec = native.Codec(kinds) if in_c else None
        self._encode = encode = _outermost_encoder(kinds, codec)
        self.dumps = stock_serializer.dumps_typed_with(
            codec.encoder(encode) if codec else _with_messages_first(kinds, encode)
        )
        # There is a stock hook for each serializer, and so one for each allowlist.
        shortcut = codec.ext_hook if codec else partial(messages.ext_hook, kinds)
        self._hook_for = lru_cache(maxsize=64)(partial(_outermost_hook, shortcut))

    def loads(self, stock_hook: ExtHook, data: bytes | memoryview) -> Any:
        return unpackb(data, ext_hook=self._hook_for(stock_hook), option=OPT_NON_STR_KEYS)

    def shortcuts(self, serde: Any, limit: int) -> tuple[Shortcut, Shortcut]:
        """`serde`'s two methods as one C call each. They decline once `serde` is patched."""
        dumps: Shortcut = native.decline
        loads: Shortcut = native.decline
        if self.codec and stock_serializer.dumps_unchanged(serde):
            dumps = self.codec.dumps_typed(stock_serializer.dumps_guards(serde), limit)
        if self.codec and (hook := stock_serializer.stock_ext_hook(serde)):
            guards = stock_serializer.loads_guards(serde, hook)
            loads = self.codec.loads_typed(guards, self._hook_for(hook))
        return dumps, loads

    def finish(self, parts: native.Parts) -> tuple[str, bytes]:
        """Pack the objects that a shortcut has left."""
        return "msgpack", native.join(parts, self._encode)


def _outermost_encoder(kinds: Sequence[Kind], codec: native.Codec | None) -> Encode:
    """It starts in ormsgpack, and has `codec` pack what the first levels of objects hold."""
    pack_message = messages.packer(kinds)
    # One encoder for each depth, so that nothing has to be counted while a value is packed.
    encode = _encoder(lambda _: None, _too_deep)
    for depth in reversed(range(MAX_OBJECT_DEPTH)):
        encoder = _encoder if depth < _NESTED_CALLS else _inside_out_encoder
        encode = encoder(pack_message, stock_serializer.default_with(encode))
        if codec and 0 < depth < _NESTED_CALLS:
            encode = codec.encoder(encode)
    return encode


def _with_messages_first(kinds: Sequence[Kind], encode: Encode) -> Encode:
    pack_message, classes = messages.packer(kinds), {kind.cls for kind in kinds}

    def encode_outermost(value: Any) -> bytes:
        if type(value) is list and value and type(value[-1]) in classes:
            value = [pack_message(item) or item for item in value]  # cheaper than being called back
        return encode(value)

    return encode_outermost


def _too_deep(obj: object) -> Any:
    raise NestingError(f"objects are nested over the limit of {MAX_OBJECT_DEPTH} deep")


def _encoder(pack_message: Callable[[Any], Ext | None], pack_object: Default) -> Encode:
    options = stock_serializer.pack_options()

    def default(obj: object) -> Any:
        try:
            return pack_message(obj) or pack_object(obj)
        except BaseException as error:
            _swallowed.error = error
            raise

    def encode(value: Any) -> bytes:
        try:
            return packb(value, default, options)
        except MsgpackEncodeError as error:
            cause = vars(_swallowed).pop("error", error)
        if not isinstance(cause, Exception):
            raise cause  # Ctrl-C is no fault of the value.
        # These are ormsgpack's message, and pydantic's.
        if str(cause) == "Recursion limit reached" or "Circular reference detected" in str(cause):
            raise NestingError(
                f"lists and dicts are nested over the limit of {MAX_CONTAINER_DEPTH} deep"
            ) from cause
        if isinstance(cause, MsgpackEncodeError):
            raise cause
        raise MsgpackEncodeError(f"{type(cause).__name__}: {cause}") from cause

    return encode


def _inside_out_encoder(pack_message: Callable[[Any], Ext | None], pack_object: Default) -> Encode:
    def encode(value: Any) -> bytes:
        held: list[Any] = []
        data = _encoder(lambda _: None, held.append)(value)  # a first pass, to find the objects
        if not held:
            return data
        packed = {}
        for obj in held:
            packed[id(obj)] = pack_message(obj) or pack_object(obj)
        # By identity, and with a fallback, since another thread may change `value` meanwhile.
        return _encoder(lambda obj: packed.get(id(obj)), pack_object)(value)

    return encode


def _outermost_hook(shortcut: Callable[[ExtHook], ExtHook], stock_hook: ExtHook) -> ExtHook:
    hook = _inside_out_hook(shortcut, stock_hook)
    for _ in range(_NESTED_CALLS - 1):
        hook = shortcut(stock_serializer.ext_hook_with(stock_hook, hook))
    return hook


def _inside_out_hook(shortcut: Callable[[ExtHook], ExtHook], stock_hook: ExtHook) -> ExtHook:
    def load_object(code: int, data: bytes) -> Any:
        held: list[tuple[int, bytes]] = []
        with suppress(MsgpackDecodeError):  # the stock hook meets the same error, and handles it
            unpackb(data, ext_hook=lambda *ext: held.append(ext), option=OPT_NON_STR_KEYS)
        if not held:
            return stock_hook(code, data)
        loaded = []
        with suppress(Exception):  # the stock hook then finds `loaded` short, and handles that
            for inner_code, inner_data in held:
                loaded.append(hook(inner_code, inner_data))
        in_order = iter(loaded)
        return stock_serializer.ext_hook_with(stock_hook, lambda *_: next(in_order))(code, data)

    hook = shortcut(load_object)
    return hook
