"""The user's serializer, with its cipher split off so that deltas and zstd see plain bytes."""

from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from edgeckpt import serde as fast
from edgeckpt.errors import InputError
from edgeckpt.storage import Cipher


def cipher_of(serde: SerializerProtocol | None) -> Cipher | None:
    return serde.cipher if isinstance(serde, EncryptedSerializer) else None


class Serializer:
    """Values to and from plain bytes, for the database at `path` that `cipher` encrypts.

    Making one costs more than a call does, so keep it for as long as `serde` is in use.
    """

    __slots__ = ("_serde", "_try_dumps", "_try_loads", "path")

    def __init__(self, serde: SerializerProtocol, path: str, cipher: Cipher | None) -> None:
        # A subclass that does more than encrypt is used whole, and so is a serializer with
        # another cipher: its output does not compress, but it stays as secret as it was.
        kind = type(serde)
        if (
            cipher is not None
            and cipher_of(serde) is cipher
            and kind.dumps_typed is EncryptedSerializer.dumps_typed
            and kind.loads_typed is EncryptedSerializer.loads_typed
        ):
            serde = serde.serde  # type: ignore[attr-defined]
        self._serde, self.path = serde, path
        self._try_dumps, self._try_loads = fast.shortcuts(serde)

    def dumps(self, value: Any, name: object) -> tuple[str, bytes]:
        """`name` says in an error which value this is."""
        packed = self._try_dumps(value)
        if type(packed) is tuple:
            return packed
        try:
            return fast.dumps(self._serde, value, None if packed is NotImplemented else packed)
        except InputError as error:
            raise InputError(f"{self.path}: {name!r}: {error}") from error.__cause__

    def loads(self, value: tuple[str, bytes]) -> Any:
        loaded = self._try_loads(value)
        return fast.loads(self._serde, *value) if loaded is NotImplemented else loaded
