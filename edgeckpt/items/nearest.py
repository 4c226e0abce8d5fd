"""Exact cosine search. This is the only module that needs numpy.

The sketches give each item a *ceiling*, an upper bound on its score. Items are then scored exactly,
highest ceiling first, until no remaining ceiling is high enough to enter the results.
"""

import heapq
from bisect import bisect_right
from collections.abc import Callable, Iterator

import numpy as np

from edgeckpt.errors import InputError
from edgeckpt.items import layout, reading, vector_pages
from edgeckpt.items.layout import Namespace, Row
from edgeckpt.items.vector_pages import SKETCHES
from edgeckpt.storage import Transaction
from edgeckpt.storage.tables import ITEMS

_CHUNK_BYTES = 96_000  # of sketches multiplied at once; as floats they still fit a core's cache
_WINDOW = 50_000  # ceilings held at once, which bounds memory however many items there are
_FIRST = 100  # ceilings sorted before the rest, which a search seldom gets to
_HEAD = np.dtype([("order", "<u8"), ("step", "<f4")])  # of an entry in a page of sketches


class _Query:
    def __init__(self, vector: bytes) -> None:
        exact = np.frombuffer(vector, "<f4").astype(np.float64)
        self.dims = len(exact)
        self._unit = exact / (np.sqrt(exact @ exact) or 1.0)
        # Zeros in place of each entry's header let whole pages be multiplied without slicing.
        head = np.zeros(_HEAD.itemsize)
        self.padded = np.concatenate([head, self._unit]).astype(np.float32)
        # The worst error, in quantization steps: half a step for each byte, plus float32 rounding.
        self.margin = float(np.abs(self._unit).sum()) * (0.501 + 127 * self.dims * 2.0**-23)

    def score(self, vectors: tuple[bytes, ...]) -> float:
        best = -1.0
        for vector in vectors:
            exact = np.frombuffer(vector, "<f4").astype(np.float64)
            length = float(exact @ exact) ** 0.5
            best = max(best, float(exact @ self._unit) / length if length else 0.0)
        return min(best, 1.0)


class _Window:
    """Computes the ceilings of consecutive pages of sketches, up to about `_WINDOW` entries."""

    def __init__(self, query: _Query) -> None:
        self.count = 0
        self._query = query
        self._width = width = len(query.padded)
        self._stems: list[bytes] = []
        self._ends: list[int] = []  # the count after each page
        self._chunk: list[memoryview] = []
        self._multiplied = 0
        self._rows = max(1, _CHUNK_BYTES // width)
        # Reused, because the allocator would get memory of this size from the kernel each time.
        self._floats = np.empty((self._rows + SKETCHES.capacity // width, width), np.float32)
        self._products: list[np.ndarray] = []
        self._heads: list[bytes] = []

    def add(self, stem: bytes, page: bytes) -> None:
        entries = memoryview(page)[vector_pages.HEAD.size :]
        self.count += len(entries) // self._width
        self._stems.append(stem)
        self._ends.append(self.count)
        self._chunk.append(entries)
        if self.count - self._multiplied >= self._rows:
            self._multiply()

    def _multiply(self) -> None:
        matrix = np.frombuffer(b"".join(self._chunk), np.int8).reshape(-1, self._width)
        for start in range(0, len(matrix), len(self._floats)):
            part = matrix[start : start + len(self._floats)]
            floats = self._floats[: len(part)]
            np.copyto(floats, part)
            self._products.append(floats @ self._query.padded)
        self._heads.append(matrix[:, : _HEAD.itemsize].tobytes())
        self._chunk, self._multiplied = [], self.count

    def candidates(self) -> Iterator[tuple[float, bytes, int]]:
        """Each item once, as its ceiling, stem and order, highest ceiling first."""
        self._multiply()
        heads = np.frombuffer(b"".join(self._heads), _HEAD)
        ceilings = (np.concatenate(self._products) + self._query.margin) * heads["step"]
        orders, seen = heads["order"], set()
        positions = np.argpartition(-ceilings, _FIRST if self.count > _FIRST else -1)
        for some in positions[:_FIRST], positions[_FIRST:]:
            for position in some[np.argsort(-ceilings[some])]:
                item = self._stems[bisect_right(self._ends, int(position))], int(orders[position])
                if item not in seen:
                    seen.add(item)
                    yield float(ceilings[position]), *item


def _windows(txn: Transaction, prefix: Namespace, query: _Query) -> Iterator[_Window]:
    window, head = _Window(query), vector_pages.HEAD.pack(len(query.padded))
    shared = layout.stem_prefix(prefix)
    for key, record in txn.scan(ITEMS, SKETCHES.tag + shared):
        stem = key[1:-4]
        if len(shared) < layout.CLIP or reading.is_under(txn, stem, prefix):
            page = vector_pages.decrypt_sketches(txn, record)
            if not page.startswith(head):
                dims = vector_pages.width_of(page) - _HEAD.itemsize
                raise InputError(
                    f"{txn.codec.path} holds vectors of {dims} dimensions, and the index has "
                    f"{query.dims}. If a reindex() was cut short, run it again; if one has changed "
                    "the index, open the store with that."
                )
            window.add(stem, page)
            if window.count >= _WINDOW:
                yield window
                window = _Window(query)
    if window.count:
        yield window


def nearest(
    txn: Transaction, prefix: Namespace, vector: bytes, count: int, admit: Callable[[Row], bool]
) -> list[tuple[float, Row]]:
    """The best `count` (one or more) admitted items. Of equal scores, the newer comes first."""
    query = _Query(vector)
    best: list[tuple[float, int, bytes, Row]] = []
    for window in _windows(txn, prefix, query):
        for ceiling, stem, order in window.candidates():
            if len(best) == count and ceiling < best[0][0]:
                break
            row = reading.row_at(txn, stem, order)
            if admit(row):
                scored = query.score(reading.vectors_of(txn, row)), order, stem, row
                (heapq.heappushpop if len(best) == count else heapq.heappush)(best, scored)
    return [(score, row) for score, _, _, row in sorted(best, reverse=True)]
