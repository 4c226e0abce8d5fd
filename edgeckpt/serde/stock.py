"""The stock serializer's own code, with a bound on nesting and a shortcut for messages."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NoReturn

from ormsgpack import Ext, MsgpackEncodeError, packb

from edgeckpt import langgraph_names
from edgeckpt.langgraph_names import ExtHook
from edgeckpt.limits import MAX_CONTAINER_DEPTH, MAX_OBJECT_DEPTH
from edgeckpt.serde import messages

Dumps = Callable[[Any, Any], tuple[str, bytes]]

# ormsgpack replaces whatever its `default` raises with an error that names only the outermost
# object. The real one waits here, for the `encode` that is about to fail in the same thread.
_hidden = threading.local()


class NestingError(TypeError):
    """A `TypeError`, as are the errors that the stock `pickle_fallback` answers."""


def dumper(kinds: Sequence[messages.Kind]) -> Dumps:
    """Make a `dumps_typed(serde, value)` with a shortcut for messages of `kinds`."""
    pack_message = messages.packer(kinds)
    # One encoder for each depth, so that nothing has to be counted while a value is packed.
    encode = _encoder(lambda _: None, _too_deep)
    for _ in range(MAX_OBJECT_DEPTH):
        encode = _encoder(pack_message, langgraph_names.default_with(encode))
    classes = {kind.cls for kind in kinds}

    def encode_outermost(value: Any) -> bytes:
        if type(value) is list and value and type(value[-1]) in classes:
            value = [pack_message(item) or item for item in value]  # cheaper than being called back
        return encode(value)

    return langgraph_names.dumps_typed_with(encode_outermost)


def _too_deep(obj: object) -> Any:
    raise NestingError(f"objects are nested over the limit of {MAX_OBJECT_DEPTH} deep")


def _encoder(
    pack_message: Callable[[Any], Ext | None], pack_object: Callable[[Any], Any]
) -> Callable[[Any], bytes]:
    options = langgraph_names.pack_options()

    def default(obj: object) -> Any:
        try:
            return pack_message(obj) or pack_object(obj)
        except BaseException as error:
            _hidden.error = error
            raise

    def encode(value: Any) -> bytes:
        try:
            return packb(value, default, options)
        except MsgpackEncodeError as error:
            cause = vars(_hidden).pop("error", error)
        _raise_clearly(cause)

    return encode


def _raise_clearly(cause: BaseException) -> NoReturn:
    if not isinstance(cause, Exception):
        raise cause  # Ctrl-C is no fault of the value.
    # ormsgpack's words, and pydantic's.
    if str(cause) == "Recursion limit reached" or "Circular reference detected" in str(cause):
        raise NestingError(
            f"lists and dicts are nested over the limit of {MAX_CONTAINER_DEPTH} deep"
        ) from cause
    if isinstance(cause, MsgpackEncodeError):
        raise cause
    raise MsgpackEncodeError(f"{type(cause).__name__}: {cause}") from cause


def hooks(kinds: Sequence[messages.Kind]) -> Callable[[ExtHook], ExtHook]:
    """Make a function that gives a stock hook a shortcut for messages of `kinds`."""

    # There is a stock hook for each serializer, and so one for each allowlist.
    @lru_cache(maxsize=64)
    def with_shortcut(stock_hook: ExtHook) -> ExtHook:
        others = langgraph_names.ext_hook_with(stock_hook, lambda code, data: hook(code, data))
        hook = messages.ext_hook(kinds, others)
        return hook

    return with_shortcut
