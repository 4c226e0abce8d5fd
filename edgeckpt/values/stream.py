"""An append-only byte stream, stored in compressed blocks. An address is never used twice.

The last block is still open. It is kept as small fragments, so that an append rewrites little,
and is compressed as a whole when it closes. A closed block may have holes where bytes were dropped.
Each closed block and each fragment is one row, known by its first address.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, takewhile
from operator import itemgetter

from edgeckpt.storage import Encoded, Transaction, encoding
from edgeckpt.storage.tables import BLOCKS

FRAGMENT = 8112  # with its framing, even one that does not compress fits in two pages
BLOCK_SPAN = 16 * FRAGMENT  # addresses in a block; those still unused when it closes are skipped
BLOCK_CLOSE_SIZE = 8 * FRAGMENT  # a block closes with the append that takes it this far
_LONG_APPEND = 4 * FRAGMENT  # closes its last block at once, rather than write those bytes twice
_MAX_DEAD = 0.25  # the share of a row that may be dead bytes before GC rewrites it
_ROWS_CACHED = 48  # decompressed rows that a stream keeps during its transaction

Span = tuple[int, int]  # address, length
Segment = tuple[int, bytes]  # address, bytes

_address = itemgetter(0)


class Stream:
    """One stream inside one transaction. Its owner stores `end` and `closed_bytes`."""

    __slots__ = ("_fragment_prefix", "_name", "_owner", "_txn", "closed_bytes", "end", "rows")

    def __init__(
        self, txn: Transaction, owner: bytes, name: bytes, end: int, closed_bytes: int
    ) -> None:
        self._txn, self._owner, self._name = txn, owner, name
        # The fragments of all streams lie together, mostly in one page.
        self._fragment_prefix = owner + b"~" + name
        self.end = end
        self.closed_bytes = closed_bytes  # what the closed blocks take on disk
        self.rows: dict[int, Sequence[Segment]] = {}  # a cache of decompressed rows

    def append(self, data: bytes | memoryview) -> Span:
        span = self.end, len(data)
        if 0 < len(data) < FRAGMENT - self.end % FRAGMENT:  # as most do, it fits the last fragment
            self._extend_fragment(data)
            return span
        close_size = FRAGMENT if len(data) >= _LONG_APPEND else BLOCK_CLOSE_SIZE
        rest = memoryview(data)
        while rest:
            used = self.end % BLOCK_SPAN
            if used + len(rest) >= close_size:
                taken = BLOCK_SPAN - used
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
            start, data = self._segment(address)
            part = data[address - start : address - start + length] if address >= start else b""
            if not part:
                raise self._missing(address)
            parts.append(part)
            address += len(part)
            length -= len(part)
        return b"".join(parts)

    def reader(self) -> Callable[[Span], bytes]:
        """`read`, but quicker for spans that lie close together. The stream must not change."""
        start, data = 0, b""

        def read(span: Span) -> bytes:
            nonlocal start, data
            address, length = span
            if not start <= address <= start + len(data) - length:
                start, data = self._segment(address)
                if not start <= address <= start + len(data) - length:
                    return self.read(span)
            return data[address - start : address - start + length]

        return read

    def segments(self, spans: Iterable[Span]) -> list[Segment]:
        """The whole content of the rows that `spans` touch, in order."""
        touched: set[int] = set()
        for address, length in spans:
            first, last = address // FRAGMENT, (address + length - 1) // FRAGMENT
            if first == last:
                touched.add(first)
            else:
                touched.update(range(first, last + 1))
        starts = sorted({self._row_start(number * FRAGMENT) for number in touched})
        return [segment for start in starts for segment in self._row(start)]

    def held(self) -> Iterator[Span]:
        """Every range that is stored, in order."""
        closed = [start for start, _ in self._closed_blocks()]
        for start in (*closed, *self._open_fragments()):
            yield from ((address, len(data)) for address, data in self._row(start))

    def fragment_keys(self) -> Iterator[bytes]:
        return map(self._key, self._open_fragments())

    def disk_bytes(self) -> int:
        rows = (self._txn.get_encoded(BLOCKS, key) for key in self.fragment_keys())
        return self.closed_bytes + sum(len(row or b"") for row in rows)

    def block_after(self, start: int, count: int) -> int:
        """The address of the stored block that is `count` blocks on from `start`, or the end."""
        return next(islice(self._closed_blocks(start), count, None), (self.end, 0))[0]

    def drop_all_but(
        self, live: list[Span], *, thorough: bool, budget: int, within: range | None = None
    ) -> tuple[int, bool]:
        """Drop the bytes outside `live`. Returns the budget left, and whether it was enough.

        Rewriting stops once it has written `budget` bytes. `thorough` drops every dead byte.
        Otherwise only rows with many dead bytes are rewritten, and no row is added or grows,
        since that could take more pages than the dead bytes did. `within` limits it to the blocks
        that start at those addresses.
        """
        just_closed = None
        if thorough and self.end % BLOCK_SPAN and budget > 0:  # only a closed block can have holes
            just_closed = self.end - self.end % BLOCK_SPAN
            self._close_block(memoryview(b""))
        by_block, enough = _by_block(live), not (thorough and self.end % BLOCK_SPAN)
        share = 1 if thorough else 1 - _MAX_DEAD
        if within is None:
            within, blocks, self.closed_bytes = range(self.end), list(self._closed_blocks()), 0
        else:
            blocks = list(takewhile(lambda b: b[0] in within, self._closed_blocks(within.start)))
            self.closed_bytes -= sum(size for _, size in blocks)
        for start, size in blocks:
            wanted = by_block.get(start)
            if wanted is None:
                self._txn.delete(BLOCKS, self._key(start))
                continue
            needed = sum(length for _, length in wanted)
            # The first test saves decompressing a block that is clearly full enough.
            if (
                needed < BLOCK_SPAN * share
                and needed < sum(len(s[1]) for s in self._row(start)) * share
            ):
                if budget > 0 or start == just_closed:
                    encoded = self._encoded([(span[0], self.read(span)) for span in wanted])
                    if thorough or len(encoded) < size:
                        self._txn.put(BLOCKS, self._key(start), encoded)
                        budget, size = budget - len(encoded), len(encoded)
                else:
                    enough = False
            self.closed_bytes += size
        for start in self._open_fragments() if self.end - self.end % BLOCK_SPAN in within else ():
            if zeroed := self._zero_dead_bytes(start, by_block.get(start - start % BLOCK_SPAN, ())):
                if budget > 0:
                    self._txn.put(BLOCKS, self._key(start), zeroed)
                    budget -= len(zeroed)
                else:
                    enough = False
        self.rows.clear()
        return budget, enough

    def _zero_dead_bytes(self, start: int, wanted: Iterable[Span]) -> Encoded | None:
        """A fragment can have no holes, but zeros compress away. None if that saves too little."""
        content = self._row(start)[0][1]
        kept = bytearray(len(content))
        for address, length in wanted:
            part = slice(max(0, address - start), max(0, address + length - start))
            kept[part] = content[part]
        if kept == content:
            return None
        encoded = self._txn.codec.encode(encoding.number(start) + kept)
        stored = self._txn.get_encoded(BLOCKS, self._key(start)) or b""
        return encoded if len(encoded) < len(stored) * (1 - _MAX_DEAD) else None

    def _extend_fragment(self, data: bytes | memoryview) -> None:
        length = self.end % FRAGMENT
        start = self.end - length
        key, address = self._key(start), encoding.number(start)
        row = self._txn.get(BLOCKS, key) if length else address
        if row is None or len(row) != len(address) + length or not row.startswith(address):
            raise self._missing(start)
        self._txn.put(BLOCKS, key, row + data)
        self.rows.pop(start, None)
        self.end += len(data)

    def _close_block(self, last_part: memoryview) -> None:
        start = self.end - self.end % BLOCK_SPAN
        fragments = self._open_fragments()
        content = b"".join([*(self._row(fragment)[0][1] for fragment in fragments), last_part])
        for fragment in fragments:
            self._txn.delete(BLOCKS, self._key(fragment))
            self.rows.pop(fragment, None)
        self.end = start + BLOCK_SPAN
        encoded = self._encoded([(start, content)])
        self._txn.put(BLOCKS, self._key(start), encoded)
        self.closed_bytes += len(encoded)

    def _encoded(self, segments: Sequence[Segment]) -> Encoded:
        return self._txn.codec.encode(encoding.pack(segments))

    def _open_fragments(self) -> range:
        return range(self.end - self.end % BLOCK_SPAN, self.end, FRAGMENT)

    def _closed_blocks(self, start: int = 0) -> Iterator[Span]:
        """The first address of each from `start` on, and its size on disk."""
        prefix = self._owner + self._name
        first = prefix + encoding.number(start // BLOCK_SPAN)
        return (
            (encoding.split_number(key[len(prefix) :])[0] * BLOCK_SPAN, len(row or b""))
            for key, row in self._txn.scan_unverified(BLOCKS, prefix, start=first)
        )

    def _is_open(self, address: int) -> bool:
        return address >= self.end - self.end % BLOCK_SPAN

    def _row_start(self, address: int) -> int:
        return address - address % (FRAGMENT if self._is_open(address) else BLOCK_SPAN)

    def _key(self, start: int) -> bytes:
        if start >= self.end - self.end % BLOCK_SPAN:
            return self._fragment_prefix + (start % BLOCK_SPAN // FRAGMENT).to_bytes(1, "big")
        return self._owner + self._name + encoding.number(start // BLOCK_SPAN)

    def _segment(self, address: int) -> Segment:
        """The one that has `address`, if any has."""
        segments = self._row(self._row_start(address))
        return segments[max(0, bisect_right(segments, address, key=_address) - 1)]

    def _row(self, start: int) -> Sequence[Segment]:
        segments = self.rows.get(start)
        if segments is None:
            row = self._txn.get(BLOCKS, self._key(start)) if start < self.end else None
            if row is None:
                raise self._missing(start)
            if self._is_open(start):
                # A fragment's key is used again for each block, so its row starts with its address.
                address, data = encoding.split_number(row)
                if address != start or len(data) != min(FRAGMENT, self.end - start):
                    raise self._missing(start)
                segments = [(start, data)]
            else:
                segments = encoding.unpack(row)
            if len(self.rows) >= _ROWS_CACHED:
                del self.rows[next(iter(self.rows))]
            self.rows[start] = segments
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
        for start in range(address - address % BLOCK_SPAN, end, BLOCK_SPAN):
            low = max(address, start)
            blocks.setdefault(start, []).append((low, min(end, start + BLOCK_SPAN) - low))
    return blocks
