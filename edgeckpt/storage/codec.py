"""Compression and encryption of one record."""

from typing import Protocol

import zstandard

from edgeckpt.errors import EncryptionError, damaged, needs_key
from edgeckpt.limits import MAX_VALUE_BYTES

_RAW, _ZSTD = b"\x00", b"\x01"
_WORTH_COMPRESSING = 96  # below this, zstd's frame costs more than it saves
_KEY_CHECK = b"edgeckpt key check"


class Cipher(Protocol):
    """LangGraph's `CipherProtocol`, repeated so that this layer imports no LangChain."""

    def encrypt(self, plaintext: bytes) -> tuple[str, bytes]: ...

    def decrypt(self, ciphername: str, ciphertext: bytes) -> bytes: ...


class Encoded(bytes):
    """The result of `Codec.encode`. A transaction stores it as it is.

    It is a subclass, so `type(value) is bytes` is the test for a value that is still plain.
    """

    __slots__ = ()


class _Zstd:
    """Compresses and decompresses. A context crashes the process when two threads use it.

    So idle ones wait in pools. One for each thread would cost more, since LangGraph starts new
    threads for each run, and a context is slow to set up.
    """

    def __init__(self, level: int) -> None:
        self._level = level
        self._compressors: list[zstandard.ZstdCompressor] = []
        self._decompressors: list[zstandard.ZstdDecompressor] = []

    def compress(self, plain: bytes) -> bytes:
        try:
            context = self._compressors.pop()
        except IndexError:
            context = zstandard.ZstdCompressor(level=self._level)
        frame = context.compress(plain)
        self._compressors.append(context)
        return frame

    def decompress(self, frame: bytes | memoryview) -> bytes:
        try:
            context = self._decompressors.pop()
        except IndexError:
            context = zstandard.ZstdDecompressor()
        plain = context.decompress(frame)
        self._decompressors.append(context)
        return plain


THOROUGH = _Zstd(3)
QUICK = _Zstd(-1)  # without entropy coding, whose tables are most of the time for a short record


class Codec:
    """Encodes records for one database: zstd where it helps, then the cipher if there is one."""

    def __init__(self, path: str, cipher: Cipher | None) -> None:
        self.path = path
        self.cipher = cipher

    def encode(self, plain: bytes, zstd: _Zstd | None = THOROUGH) -> Encoded:
        frame = zstd.compress(plain) if zstd and len(plain) >= _WORTH_COMPRESSING else plain
        return self._encrypt(_ZSTD + frame if len(frame) < len(plain) else _RAW + plain)

    def recode(self, encoded: bytes, source: "Codec") -> Encoded:
        """What `source` has encoded, with this cipher in place of its own."""
        body = encoded if source.cipher is None else source._decrypt(source.cipher, encoded)
        return self._encrypt(body)

    def decode(self, encoded: bytes | memoryview) -> bytes:
        """The result never shares memory with `encoded`, which may be a view of the map."""
        body = encoded if self.cipher is None else self._decrypt(self.cipher, encoded)
        if body[:1] == _RAW:
            return bytes(body[1:])
        frame = body[1:]
        try:
            # zstd allocates whatever size a frame states, so look at that first.
            if body[:1] == _ZSTD and 0 <= zstandard.frame_content_size(frame) < 2 * MAX_VALUE_BYTES:
                return THOROUGH.decompress(frame)
        except zstandard.ZstdError:
            pass
        raise damaged(self.path, "a record does not decompress")

    def key_check(self) -> bytes | None:
        """What a database keeps in order to recognize this key. None without encryption."""
        return None if self.cipher is None else bytes(self.encode(_KEY_CHECK))

    def require_key(self, key_check: bytes | None) -> None:
        """Refuse to go on unless this codec is the one that `key_check` was made with."""
        if key_check is None and self.cipher is not None:
            raise EncryptionError(
                f"{self.path} is not encrypted, and encryption holds for a whole database. "
                "Open it without a key, or encrypt it with `edgeckpt rekey`."
            )
        if key_check is not None and self.cipher is None:
            raise needs_key(self.path)
        if (
            key_check is not None
            and self.cipher is not None
            and self._decrypt(self.cipher, key_check) != _RAW + _KEY_CHECK
        ):
            raise self._wrong_key()

    def _encrypt(self, body: bytes) -> Encoded:
        if self.cipher is None:
            return Encoded(body)
        try:
            name, ciphertext = self.cipher.encrypt(body)
            label = name.encode()
            return Encoded(bytes([len(label)]) + label + ciphertext)
        except Exception as error:
            raise EncryptionError(
                f"{self.path}: the cipher could not encrypt ({error!r}). Check its key."
            ) from error

    def _decrypt(self, cipher: Cipher, encoded: bytes | memoryview) -> bytes:
        try:
            start = 1 + encoded[0]
            return cipher.decrypt(bytes(encoded[1:start]).decode(), bytes(encoded[start:]))
        except Exception as error:
            raise self._wrong_key() from error

    def _wrong_key(self) -> EncryptionError:
        return EncryptionError(
            f"{self.path}: the key is wrong. Use the one that it was created or last rekeyed with."
        )
