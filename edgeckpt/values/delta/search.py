"""How the Python twin finds copies, with no loop over single bytes of a large input.

It first walks along the target and the first source together, which finds appends and edits. The
gaps that remain are sampled every q bytes and each source every p bytes. With p and q coprime, a
shared run of p * q + WINDOW - 1 bytes holds a window that both sides sampled.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, compress, count
from math import gcd, isqrt
from struct import Struct
from typing import Literal, NamedTuple

from edgeckpt.values.delta.pieces import MIN_COPY

WINDOW = 64
# The largest p * q that finds every run of 200 bytes.
PERIOD = 200 - WINDOW + 1
# What a match this long covers is not searched again. Shorter ones are often mere boilerplate.
LONG_MATCH = 256
# Bounds on memory and time. Once gaps and sources both pass about 4 MB, the strides widen to keep
# within them, and only longer runs are sure to be found.
MAX_GAP_SAMPLES = 1 << 17
MAX_SOURCE_SAMPLES = 1 << 20
# What the walk has matched gets at most one sample for this many bytes of the gaps, so that the
# samples for an append grow only with the append.
BYTES_PER_THIN_SAMPLE = 4

_BATCH = 64
_Gap = tuple[int, int]
_Region = tuple[int, int, int]  # The start and end of a part of a source, and its stride.


class Match(NamedTuple):
    """target[start:end] is also in sources[source], `shift` bytes further on."""

    start: int
    end: int
    source: int
    shift: int


def find_copies(target: bytes, sources: Sequence[bytes]) -> list[Match]:
    """Return ascending, disjoint matches of at least MIN_COPY bytes."""
    if len(target) < MIN_COPY or not sources:
        return []
    followed = list(_follow(_Pair(target, sources[0], 0)))
    matches = [*_whole_sources(target, sources), *followed]
    gaps = _gaps(matches, len(target))
    if gaps:
        gap_bytes = sum(end - start for start, end in gaps)
        gap_stride, source_stride = _strides(gap_bytes, sum(map(len, sources)))
        wanted: set[bytes] = set()
        for start, end in gaps:
            wanted.update(_gap_windows(target, start, end, gap_stride))
        for number, source in enumerate(sources):
            regions = [(0, len(source), source_stride)]
            if number == 0:
                regions = _thinned(regions[0], followed, gap_bytes, gap_stride)
            if shared := _shared_windows(source, regions, wanted):
                matches += _probe(_Pair(target, source, number), gaps, gap_stride, shared)
                if not (gaps := _gaps(matches, len(target))):
                    break
    return _fewest(matches)


class _Pair:
    """Grows matches between the target and one source, from left to right."""

    def __init__(self, target: bytes, source: bytes, number: int) -> None:
        self.target = target
        self.source = source
        self.covered = 0
        self._number = number
        self._view = memoryview(source)
        # How much more may be compared again behind `covered`. This keeps the work linear.
        self._credit = 2 * len(target)

    def grow(self, position: int, offset: int, shortest: int) -> Match | None:
        """Extend target[position] and source[offset] both ways, to the exact byte."""
        room = min(len(self.target) - position, len(self.source) - offset)
        end = position + self._common_length(position, offset, room, backwards=False)
        if end <= self.covered:
            return None
        floor = max(0, min(position, self.covered - self._credit))
        room = min(position - floor, offset)
        start = position - self._common_length(position, offset, room, backwards=True)
        if end - start < shortest:
            return None
        self._credit -= max(0, self.covered - start)
        self.covered = end
        return Match(start, end, self._number, offset - position)

    def _common_length(self, position: int, offset: int, limit: int, *, backwards: bool) -> int:
        """Count equal bytes, up to `limit`: a galloping search, then an XOR of the last 256."""
        target, view = self.target, self._view
        same, step, growing = 0, 256, True
        while step >= 256:
            at = -same - step if backwards else same
            low = offset + at
            if same + step <= limit and target.startswith(view[low : low + step], position + at):
                same += step
            else:
                growing = False
            step = step * 2 if growing else step // 2
        rest = min(256, limit - same)
        at = -same - rest if backwards else same
        order: Literal["little", "big"] = "little" if backwards else "big"
        ours = int.from_bytes(target[position + at : position + at + rest], order)
        theirs = int.from_bytes(view[offset + at : offset + at + rest], order)
        return same + rest - ((ours ^ theirs).bit_length() + 7) // 8


def _whole_sources(target: bytes, sources: Sequence[bytes]) -> Iterator[Match]:
    """Find a source that the target holds whole, and that makes up at least half of it."""
    for number, source in enumerate(sources):
        slack = len(target) - len(source)
        if 0 <= slack <= len(source) >= MIN_COPY:
            start = target.find(source[:WINDOW], 0, slack + WINDOW)
            if start >= 0 and target.startswith(source, start):
                yield Match(start, start + len(source), number, -start)


def _follow(pair: _Pair) -> Iterator[Match]:
    """Walk along the source. After an edit, look near by, then ever further on and wider."""
    target, source = pair.target, pair.source
    shift = skip = 0
    while (position := pair.covered + skip) + MIN_COPY <= len(target):
        needle = target[position : position + MIN_COPY]
        offset = position + shift
        if not source.startswith(needle, offset):
            reach = 8 * skip + 512
            offset = source.find(needle, max(0, offset - skip - reach), offset + reach)
        if offset >= 0 and (match := pair.grow(position, offset, LONG_MATCH)):
            yield match
            # Past the source's end start again at its front, where repetitive data has most room.
            shift = match.shift if match.end + match.shift < len(source) else -match.end
            skip = 32
        else:
            skip = 2 * skip + 32


def _gaps(matches: list[Match], size: int) -> list[_Gap]:
    """Return the parts of the target that no long match covers, and that have room for a copy."""
    gaps = []
    done = 0
    for start, end, _, _ in sorted(matches):
        if end - start >= LONG_MATCH:
            if start - done >= MIN_COPY:
                gaps.append((done, start))
            done = max(done, end)
    if size - done >= MIN_COPY:
        gaps.append((done, size))
    return gaps


def _strides(gap_bytes: int, source_bytes: int) -> tuple[int, int]:
    """Choose coprime strides for the gaps and the sources that take few samples in all."""
    balanced = isqrt(PERIOD * gap_bytes // max(1, source_bytes))
    gap_stride = max(1, min(balanced, PERIOD), -(-gap_bytes // MAX_GAP_SAMPLES))
    source_stride = max(1, PERIOD // gap_stride, min(PERIOD, source_bytes // MAX_SOURCE_SAMPLES))
    step = -1 if gap_stride * source_stride <= PERIOD else 1
    while gcd(gap_stride, source_stride) > 1:
        source_stride += step
    return gap_stride, source_stride


def _thinned(
    whole: _Region, followed: list[Match], gap_bytes: int, gap_stride: int
) -> list[_Region]:
    """Sample the followed source thinly where it is matched already, and fully elsewhere."""
    _, size, stride = whole
    thin = size * BYTES_PER_THIN_SAMPLE // gap_bytes // gap_stride * gap_stride + 1
    if thin <= stride:
        return [whole]
    used = [Match(start + shift, end + shift, 0, 0) for start, end, _, shift in followed]
    regions = [(start, end, stride) for start, end in _gaps(used, size)]
    return [*regions, (0, size, thin)] if thin <= gap_bytes else regions


@lru_cache(maxsize=64)
def _cutter(stride: int) -> Struct:
    return Struct(f"{WINDOW}s{stride - WINDOW}x" * _BATCH)


def _windows(data: bytes, start: int, end: int, stride: int) -> Iterable[bytes]:
    """Cut out a window every `stride` bytes (WINDOW or more), in batches so that C does it."""
    cutter = _cutter(stride)
    batched = start + max(0, end - start) // cutter.size * cutter.size
    return chain(
        chain.from_iterable(cutter.iter_unpack(memoryview(data)[start:batched])),
        [data[at : at + WINDOW] for at in range(batched, end - WINDOW + 1, stride)],
    )


def _phases(start: int, stride: int) -> tuple[range, int]:
    """Split the multiples of `stride` from `start` on into series whose windows do not overlap."""
    wide = -(-WINDOW // stride) * stride
    first = start + -start % stride
    return range(first, first + wide, stride), wide


def _gap_windows(target: bytes, start: int, end: int, stride: int) -> Iterable[bytes]:
    firsts, wide = _phases(start, stride)
    if end - start < wide * _BATCH:
        return [target[at : at + WINDOW] for at in range(firsts[0], end - WINDOW + 1, stride)]
    return chain.from_iterable(_windows(target, first, end, wide) for first in firsts)


def _shared_windows(source: bytes, regions: list[_Region], wanted: set[bytes]) -> dict[bytes, int]:
    """Map each wanted window that is among the source's samples to an early offset of it."""
    shared: dict[bytes, int] = {}
    for start, end, stride in regions:
        firsts, wide = _phases(start, stride)
        for first in firsts:
            hits = map(wanted.__contains__, _windows(source, first, end, wide))
            for offset in compress(count(first, wide), hits):
                shared.setdefault(source[offset : offset + WINDOW], offset)
    return shared


def _probe(pair: _Pair, gaps: list[_Gap], stride: int, shared: dict[bytes, int]) -> Iterator[Match]:
    """Grow a match from each window of the gaps that the source shares."""
    target = pair.target
    for start, end in gaps:
        while True:
            start = max(start, pair.covered - WINDOW + 1)
            for at in range(start + -start % stride, end - WINDOW + 1, stride):
                offset = shared.get(target[at : at + WINDOW])
                if offset is not None and (match := pair.grow(at, offset, MIN_COPY)):
                    yield match
                    break
            else:
                break


def _fewest(matches: list[Match]) -> list[Match]:
    """Cover what the matches cover with few of them, trimmed so that none overlap."""
    chosen: list[Match] = []
    for match in sorted(matches, key=lambda match: (match.start, -match.end, match.source)):
        if chosen and match.end <= chosen[-1].end:
            continue
        start = match.start
        if chosen and start <= chosen[-1].start:
            # The last one was trimmed to begin where this one can begin too.
            start = chosen.pop().start
        elif chosen and start < chosen[-1].end:
            start = chosen[-1].end
            if match.end - start < MIN_COPY:
                continue
        chosen.append(match if start == match.start else match._replace(start=start))
    return chosen
