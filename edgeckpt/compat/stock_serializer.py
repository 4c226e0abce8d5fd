"""The private parts of LangGraph's stock serializer, which `serde` builds its fast path from.

We run its own code for every type but messages, in copies of its functions whose nested calls come
back to us. LangGraph's module is never changed. No private name is needed to import this module:
if one is missing, the self-check fails at worst, and the serializer is then used as it is.
"""

from collections.abc import Callable
from inspect import signature
from types import CellType, FunctionType
from typing import Any

from langgraph.checkpoint.serde import jsonplus

Encode = Callable[[Any], bytes]
ExtHook = Callable[[int, bytes], Any]
# An object or a dict, a name in it, and the value that it has while nothing is patched.
Guard = tuple[object, str, object]

_Stock = jsonplus.JsonPlusSerializer
_DUMPS, _LOADS = _Stock.dumps_typed, _Stock.loads_typed
_NAMES = vars(jsonplus)
_DEFAULT, _ENCODE = _NAMES.get("_msgpack_default"), _NAMES.get("_msgpack_enc")
_HOOK_CODE = getattr(_NAMES.get("_msgpack_ext_hook"), "__code__", object())


def strictest() -> jsonplus.JsonPlusSerializer:
    """A stock serializer with the shortest allowlist. langgraph-checkpoint 4.0.0 has none."""
    if "allowed_msgpack_modules" in signature(_Stock).parameters:
        return _Stock(allowed_msgpack_modules=None)
    return _Stock()


def snapshot_of(value: Any) -> Any:
    """`value` as a `DeltaChannel`'s snapshot, or in a list if LangGraph has no such type."""
    return _NAMES["_DeltaSnapshot"](value) if "_DeltaSnapshot" in _NAMES else [value]


def pack_options() -> int:
    return int(_NAMES["_option"])


def dumps_unchanged(serde: Any) -> bool:
    """Whether `serde` dumps with the stock code, neither overridden nor patched."""
    return (
        getattr(serde.dumps_typed, "__func__", None) is _DUMPS
        and _NAMES.get("_msgpack_default") is _DEFAULT
        and _NAMES.get("_msgpack_enc") is _ENCODE
    )


def stock_ext_hook(serde: Any) -> ExtHook | None:
    """The hook that holds `serde`'s allowlist, if `serde` loads with nothing but stock code."""
    if getattr(serde.loads_typed, "__func__", None) is _LOADS:
        hook = getattr(serde, "_unpack_ext_hook", None)
        if type(hook) is FunctionType and hook.__code__ is _HOOK_CODE:
            return hook
    return None


def dumps_guards(serde: Any) -> list[Guard]:
    """While these hold, `dumps_unchanged(serde)` stays true."""
    return [
        (serde, "dumps_typed", serde.dumps_typed),
        (_NAMES, "_msgpack_default", _DEFAULT),
        (_NAMES, "_msgpack_enc", _ENCODE),
    ]


def loads_guards(serde: Any, hook: ExtHook) -> list[Guard]:
    """While these hold, `stock_ext_hook(serde)` stays `hook`."""
    return [(serde, "loads_typed", serde.loads_typed), (serde, "_unpack_ext_hook", hook)]


def dumps_typed_with(encode: Encode) -> Callable[[Any, Any], tuple[str, bytes]]:
    """The stock `dumps_typed(serde, value)`, with `encode` to make its msgpack."""
    return _copy(_DUMPS, {**_NAMES, "_msgpack_enc": encode}, _DUMPS.__closure__)


def default_with(encode: Encode) -> Callable[[Any], Any]:
    """The stock packer of one object, with `encode` to pack what the object holds."""
    return _copy(_DEFAULT, {**_NAMES, "_msgpack_enc": encode}, None)


def ext_hook_with(hook: Any, nested: ExtHook) -> ExtHook:
    """A stock `hook`, with its allowlist, and with `nested` to load what an object holds."""
    if hook.__closure__ is None:  # In 4.0.0 it is a plain function, which calls itself by name.
        return _copy(hook, {**hook.__globals__, "_msgpack_ext_hook": nested}, None)
    cells = (CellType(nested) if cell.cell_contents is hook else cell for cell in hook.__closure__)
    return _copy(hook, hook.__globals__, tuple(cells))


def _copy(function: Any, names: dict[str, Any], cells: tuple[CellType, ...] | None) -> FunctionType:
    copy = FunctionType(function.__code__, names, None, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
