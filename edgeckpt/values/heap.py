"""Storing a value as a delta against others of its thread, and reading it back."""

from collections.abc import Callable, Iterable, Iterator
from io import BytesIO
from itertools import accumulate
from typing import Any

from edgeckpt.limits import MAX_VALUE_BYTES
from edgeckpt.storage import Transaction, Value, encoding
from edgeckpt.values import rope, splicing
from edgeckpt.values.delta import decode
from edgeckpt.values.rope import Loaded
from edgeckpt.values.stream import BLOCK_SPAN, Span, Stream

# How a record holds a value. A small one is inline: the Ref is the Value itself. For one that is
# in the stream, it is (type name, size, the root of its rope as msgpack).
Ref = tuple[Any, ...]

INLINE = 128  # below this, a value repeated in each header costs less than pointing to it
_SEARCH_PER_BYTE = 256  # bytes of source worth searching for each byte that might be saved
_EXTRA_SOURCE_BYTES = 8_000_000  # sources are held in memory: four times the value, and this
_MIN_UNMATCHED = 512  # bytes that make it worth searching the `fallback` values too

_LARGE_VALUE = 8_000_000
_PIECE_MEMORY = 150  # bytes that the cache counts for one piece


def in_stream(ref: Ref) -> bool:
    return len(ref) == 3


def size_of(ref: Ref) -> int:
    return ref[1] if in_stream(ref) else len(ref[1])


class Heap:
    """One thread's values in a transaction: `store` turns one into a `Ref`, and `load` back."""

    __slots__ = ("_txn", "owner", "stream")

    def __init__(self, txn: Transaction, owner: bytes, stream: Stream) -> None:
        self._txn, self.owner, self.stream = txn, owner, stream  # `owner` prefixes the cache keys

    def load(self, ref: Ref, *, remember: bool = False) -> Value:
        """`remember` keeps the bytes in the cache, for a value that the next put will build on."""
        return (ref[0], self._load(ref, remember)[0]) if in_stream(ref) else ref

    def store(
        self,
        value: Value,
        likely: Iterable[Ref] = (),
        fallback: Callable[[], Iterable[Ref]] = tuple,
    ) -> Ref:
        """Append what is new in `value`.

        It is compared with the `likely` values in order, and with the `fallback` ones only if much
        of it is still unmatched. All of those must be stored in this thread now.
        """
        kind, data = value
        if len(data) < INLINE:
            return value
        roots: set[bytes] = set()
        sources: list[Loaded] = []
        if root := self._add_sources(roots, sources, likely, data, len(data)):
            return kind, len(data), root
        delta, unmatched = splicing.compare(data, sources)
        if unmatched >= _MIN_UNMATCHED:
            known = len(sources)
            if root := self._add_sources(roots, sources, fallback(), data, unmatched):
                return kind, len(data), root
            if len(sources) > known:
                delta, _ = splicing.compare(data, sources)
        root, pieces, leaves = splicing.store(data, delta, sources, self.stream)
        self._remember(root, (data, pieces), leaves)
        return kind, len(data), root

    def forget(self, ref: Ref) -> None:
        """Drop a superseded value from the cache."""
        if in_stream(ref):
            self._txn.cache.discard(self.owner + ref[2])

    def spans(self, refs: Iterable[Ref]) -> Iterator[Span]:
        """The ranges of the stream that these values need."""
        seen: set[Span] = set()
        for root in {ref[2] for ref in refs if in_stream(ref)}:
            yield from rope.spans(root, self.stream, seen)

    def _add_sources(
        self, roots: set[bytes], sources: list[Loaded], refs: Iterable[Ref], data: bytes, gain: int
    ) -> bytes | None:
        """Load those of `refs` that are worth searching in order to save up to `gain` bytes.

        It stops at one that equals `data`, and returns its root.
        """
        budget = min(gain * _SEARCH_PER_BYTE, 4 * len(data) + _EXTRA_SOURCE_BYTES)
        for ref in refs:
            if len(ref) == 3 and ref[1] <= budget and ref[2] not in roots:
                budget -= ref[1]
                roots.add(ref[2])
                sources.append(source := self._load(ref, True))
                if source[0] == data:
                    return ref[2]  # type: ignore[no-any-return]
        return None

    def _load(self, ref: Ref, remember: bool) -> Loaded:
        _, size, root = ref
        # Neither thread numbers nor addresses are used twice, so a cached value is never stale.
        loaded: Loaded | None = self._txn.cache.get(self.owner + root)
        if loaded is None:
            if size > MAX_VALUE_BYTES:
                raise self._txn.damage(f"a value claims to have {size:,} bytes")
            pieces = rope.unpack(root, self.stream)
            leaves = rope.flatten(pieces, [])
            loaded = self._join(leaves, size), pieces
            if remember:
                self._remember(root, loaded, len(leaves))
        return loaded

    def _join(self, leaves: list[bytes | Span], size: int) -> bytes:
        if size > _LARGE_VALUE:
            return self._join_block_by_block(leaves, size)
        segments = self.stream.segments([leaf for leaf in leaves if type(leaf) is tuple])
        try:
            return decode(encoding.pack(leaves), segments, size)
        except ValueError as error:
            raise self._txn.damage(f"a value cannot be put together ({error})") from error

    def _join_block_by_block(self, leaves: list[bytes | Span], size: int) -> bytes:
        """Slower, but the blocks are not all in memory beside the value."""
        lengths = [len(leaf) if isinstance(leaf, bytes) else leaf[1] for leaf in leaves]
        if sum(lengths) != size:
            raise self._txn.damage("the pieces of a value do not add up to its size")
        value, parts = BytesIO(), []
        for leaf, offset in zip(leaves, accumulate(lengths, initial=0), strict=False):
            if isinstance(leaf, bytes):
                value.seek(offset)
                value.write(leaf)
            else:
                for done in range(0, leaf[1], BLOCK_SPAN):
                    parts.append((leaf[0] + done, min(BLOCK_SPAN, leaf[1] - done), offset + done))
        for address, length, offset in sorted(parts):
            value.seek(offset)
            value.write(self.stream.read((address, length)))
        return value.getvalue()

    def _remember(self, root: bytes, loaded: Loaded, leaves: int) -> None:
        memory = len(loaded[0]) + len(root) + _PIECE_MEMORY * leaves
        self._txn.cache.put(self.owner + root, loaded, memory)
