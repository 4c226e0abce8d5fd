"""An append-only run of bytes, cut into compressed blocks. An address is never used twice.

The last block is still open. It is kept as small fragments, so that an append rewrites little,
and is compressed as a whole when it closes. A closed block may have holes where bytes were dropped.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter

from edgeckpt.storage import Packed, Transaction, encoding
from edgeckpt.storage.tables import BLOCKS

FRAGMENT = 8112  # with its framing, even one that does not compress fits in two pages
BLOCK = 16 * FRAGMENT  # the addresses of a block; those that it closes without using are skipped
USUAL_BLOCK = 8 * FRAGMENT  # a block closes with the append that takes it this far
_LONG_APPEND = 4 * FRAGMENT  # closes its last block at once, rather than write those bytes twice
_SLACK = 0.25  # of a block or a fragment, that may be dead before it is rewritten
_UNITS_HELD = 48  # decompressed blocks that one transaction keeps at hand

Span = tuple[int, int]  # address, length
Segment = tuple[int, bytes]  # address, bytes

_address = itemgetter(0)


class Stream:
    """One stream inside one transaction. Its owner stores `end` and `closed_bytes`."""

    __slots__ = ("_name", "_owner", "_txn", "_units", "closed_bytes", "end")

    def __init__(
        self, txn: Transaction, owner: bytes, name: bytes, end: int, closed_bytes: int
    ) -> None:
        self._txn, self._owner, self._name = txn, owner, name
        self.end = end
        self.closed_bytes = closed_bytes  # what the closed blocks take on disk
        self._units: dict[int, Sequence[Segment]] = {}  # blocks and fragments, by first address

    def append(self, data: bytes) -> Span:
        span = self.end, len(data)
        closes_at = FRAGMENT if len(data) >= _LONG_APPEND else USUAL_BLOCK
        rest = memoryview(data)
        while rest:
            used = self.end % BLOCK
            if used + len(rest) >= closes_at:
                taken = BLOCK - used
                self._close_block(rest[:taken])
            else:
                taken = FRAGMENT - used % FRAGMENT
                self._extend_fragment(rest[:taken])
            rest = rest[taken:]
        return span

    def read(self, span: Span) -> bytes:
        address, length = span
        parts = []
        while length > 0:
            segments = self._unit(self._unit_at(address))
            start, data = segments[max(0, bisect_right(segments, address, key=_address) - 1)]
            part = data[address - start : address - start + length] if address >= start else b""
            if not part:
                raise self._missing(address)
            parts.append(part)
            address += len(part)
            length -= len(part)
        return b"".join(parts)

    def segments(self, spans: Iterable[Span]) -> list[Segment]:
        """All that is held in the blocks and fragments which `spans` touch, in order."""
        touched: set[int] = set()
        for address, length in spans:
            first, last = address // FRAGMENT, (address + length - 1) // FRAGMENT
            if first == last:
                touched.add(first)
            else:
                touched.update(range(first, last + 1))
        starts = sorted({self._unit_at(number * FRAGMENT) for number in touched})
        return [segment for start in starts for segment in self._unit(start)]

    def held(self) -> Iterator[Span]:
        """Every range that is stored, in order."""
        closed = [start for start, _ in self._closed_blocks()]
        for start in (*closed, *self._open_fragments()):
            yield from ((address, len(data)) for address, data in self._unit(start))

    def disk_bytes(self) -> int:
        rows = (self._txn.get_packed(BLOCKS, self._key(start)) for start in self._open_fragments())
        return self.closed_bytes + sum(len(row or b"") for row in rows)

    def keep_only(self, spans: Iterable[Span], *, thorough: bool, budget: int) -> tuple[int, bool]:
        """Drop the bytes outside `spans`. Returns the budget left, and whether it was enough.

        No rewriting begins once it has taken `budget` bytes on disk. `thorough` leaves not one
        dead byte. Otherwise only what is worth it is rewritten, and no row is added or grows,
        since that could take more pages than the dead bytes did.
        """
        just_closed = None
        if thorough and self.end % BLOCK and budget > 0:
            just_closed = self.end - self.end % BLOCK
            self._close_block(memoryview(b""))
        live, enough = _by_block(spans), not (thorough and self.end % BLOCK)
        share = 1 if thorough else 1 - _SLACK
        self.closed_bytes = 0
        for start, size in self._closed_blocks():
            wanted = live.get(start)
            if wanted is None:
                self._txn.delete(BLOCKS, self._key(start))
                continue
            needed = sum(length for _, length in wanted)
            if needed < BLOCK * share and needed < self._held(start) * share:
                if budget > 0 or start == just_closed:
                    packed = self._packed([(span[0], self.read(span)) for span in wanted])
                    if thorough or len(packed) < size:
                        self._txn.put(BLOCKS, self._key(start), packed)
                        budget, size = budget - len(packed), len(packed)
                else:
                    enough = False
            self.closed_bytes += size
        for start in self._open_fragments():
            if packed_fragment := self._blanked(start, live.get(start - start % BLOCK, ())):
                if budget > 0:
                    self._txn.put(BLOCKS, self._key(start), packed_fragment)
                    budget -= len(packed_fragment)
                else:
                    enough = False
        self._units.clear()
        return budget, enough

    def _blanked(self, start: int, wanted: Iterable[Span]) -> Packed | None:
        """A fragment can have no holes. This one has zeros for dead bytes, if that saves enough."""
        content = self._unit(start)[0][1]
        kept = bytearray(len(content))
        for address, length in wanted:
            part = slice(max(0, address - start), max(0, address + length - start))
            kept[part] = content[part]
        if kept == content:
            return None
        packed = self._txn.codec.pack(encoding.number(start) + kept)
        stored = self._txn.get_packed(BLOCKS, self._key(start)) or b""
        return packed if len(packed) < len(stored) * (1 - _SLACK) else None

    def _held(self, start: int) -> int:
        return sum(len(data) for _, data in self._unit(start))

    def _extend_fragment(self, data: memoryview) -> None:
        start = self.end - self.end % FRAGMENT
        content = (self._unit(start)[0][1] if start < self.end else b"") + data
        self._txn.put(BLOCKS, self._key(start), encoding.number(start) + content)
        self._units[start] = [(start, content)]
        self.end += len(data)

    def _close_block(self, last_part: memoryview) -> None:
        start = self.end - self.end % BLOCK
        fragments = self._open_fragments()
        content = b"".join([*(self._unit(fragment)[0][1] for fragment in fragments), last_part])
        for fragment in fragments:
            self._txn.delete(BLOCKS, self._key(fragment))
            self._units.pop(fragment, None)
        self.end = start + BLOCK
        packed = self._packed([(start, content)])
        self._txn.put(BLOCKS, self._key(start), packed)
        self.closed_bytes += len(packed)

    def _packed(self, segments: Sequence[Segment]) -> Packed:
        return self._txn.codec.pack(encoding.pack(segments))

    def _open_fragments(self) -> range:
        return range(self.end - self.end % BLOCK, self.end, FRAGMENT)

    def _closed_blocks(self) -> list[Span]:
        """The first address of each, and its size on disk."""
        prefix = self._owner + self._name
        return [
            (encoding.split_number(key[len(prefix) :])[0] * BLOCK, len(row or b""))
            for key, row in self._txn.scan_unverified(BLOCKS, prefix)
        ]

    def _is_open(self, address: int) -> bool:
        return address >= self.end - self.end % BLOCK

    def _unit_at(self, address: int) -> int:
        return address - address % (FRAGMENT if self._is_open(address) else BLOCK)

    def _key(self, start: int) -> bytes:
        if self._is_open(start):  # the fragments of all streams lie together, mostly in one page
            return self._owner + b"~" + self._name + bytes([start % BLOCK // FRAGMENT])
        return self._owner + self._name + encoding.number(start // BLOCK)

    def _unit(self, start: int) -> Sequence[Segment]:
        segments = self._units.get(start)
        if segments is None:
            row = self._txn.get(BLOCKS, self._key(start)) if start < self.end else None
            if row is None:
                raise self._missing(start)
            if self._is_open(start):
                # A fragment's key is used again for each block, so it must say which it is.
                segments = [encoding.split_number(row)]
                if segments[0][0] != start or len(segments[0][1]) != min(
                    FRAGMENT, self.end - start
                ):
                    raise self._missing(start)
            else:
                segments = encoding.unpack(row)
            if len(self._units) >= _UNITS_HELD:
                del self._units[next(iter(self._units))]
            self._units[start] = segments
        return segments

    def _missing(self, address: int) -> Exception:
        return self._txn.damage(f"the bytes at {self._name.decode()}{address} are missing")


def merged(spans: Iterable[Span]) -> list[Span]:
    """The same addresses as the fewest ranges, in order."""
    ranges: list[list[int]] = []
    for address, length in sorted(spans):
        if ranges and address <= ranges[-1][1]:
            ranges[-1][1] = max(ranges[-1][1], address + length)
        elif length:
            ranges.append([address, address + length])
    return [(start, end - start) for start, end in ranges]


def _by_block(spans: Iterable[Span]) -> dict[int, list[Span]]:
    blocks: dict[int, list[Span]] = {}
    for address, length in merged(spans):
        end = address + length
        for start in range(address - address % BLOCK, end, BLOCK):
            low = max(address, start)
            blocks.setdefault(start, []).append((low, min(end, start + BLOCK) - low))
    return blocks
