"""Changing items, with every index that refers to them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

from edgeckpt.errors import InputError
from edgeckpt.items import ballast, layout, pages, reading, sketches
from edgeckpt.items.layout import ITEM, Body, Namespace, Row, Summary
from edgeckpt.storage import Transaction, encoding, timeline
from edgeckpt.storage.tables import BLOBS, ITEMS
from edgeckpt.system import clock

_PLAIN_BYTES = 400  # below this, zstd saves a few dozen bytes and doubles the cost of decoding
_INLINE_BYTES = 800  # a larger body goes to a blob, so that a page of rows holds several


def other_dimensions(path: str, stored: int, given: int) -> InputError:
    return InputError(
        f"{path} holds vectors of {stored} dimensions, not {given}. Use the index that they were "
        "made with, or embed everything anew with EdgeStore(path).reindex(new_index)."
    )


class Editor:
    """A context manager. Records that many items share are written once, as it ends.

    It only looks rows up, because a scan costs more with each change that a transaction holds.
    """

    def __init__(self, txn: Transaction) -> None:
        self._txn = txn
        self._state = self._first_state = layout.read_state(txn)
        self._summaries: dict[bytes, Summary] = {}
        self._sketches = pages.Pages(txn, pages.SKETCHES)
        self._vectors = pages.Pages(txn, pages.VECTORS)
        self._has_vectors = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error is not None:
            return
        txn = self._txn
        self._sketches.write()
        self._vectors.write()
        if self._has_vectors:
            ballast.keep(txn)
        for stem, summary in self._summaries.items():
            if summary.items:
                txn.put(ITEMS, layout.NAMESPACE + stem, encoding.pack(summary))
            else:
                txn.delete(ITEMS, layout.NAMESPACE + stem)
        if self._state != self._first_state:
            txn.put(ITEMS, layout.STATE, encoding.pack(self._state))

    @cached_property
    def _age(self) -> float:
        """Recorded, because an expiry that is set from it must mean the same after a reboot."""
        moment = timeline.now(self._txn)
        timeline.record(self._txn, moment)
        return moment.age

    def _born(self, ttl: float, life: float | None) -> float:
        """The age from which an item has `life` seconds left of `ttl`, or more, by either clock."""
        age = self._age
        if life is None:
            return age
        downtime = timeline.stopwatch(self._txn, "calendar").downtime
        if life <= 0 or not downtime.gaps:
            return age + life - ttl
        return downtime.age_before(age, ttl - life) + 0.002  # an expiry is cut to milliseconds

    def put(
        self,
        namespace: Namespace,
        key: str,
        old: Row | None,
        body: Body,
        vectors: Sequence[bytes],
        ttl: float | None,
        *,
        dates: tuple[int, int] | None = None,
        order: int | None = None,
        life: float | None = None,
    ) -> None:
        """Store an item in place of `old`: as written now, or with given dates, order and life."""
        txn, stem = self._txn, layout.stem_of(namespace)
        now = max(0, int(clock.wall() * 1e6))
        created, updated = dates or ((old.created, max(now, old.updated)) if old else (now, now))
        if order is None:
            order = max(now, self._state.order + 1)
        else:
            while reading.row_if_any(txn, stem, order):
                order += 1
        if order > self._state.order:
            self._state = self._state._replace(order=order)
        if old:
            self.remove(old)

        expires = None
        if ttl is not None:
            expires = layout.milliseconds(self._born(ttl * 60, life) + ttl * 60)
        record = encoding.pack(body)
        plain = txn.codec.cipher is None and len(record) < _PLAIN_BYTES
        if not plain:
            record = txn.codec.pack(record)
        inline = body if plain else bytes(record) if len(record) <= _INLINE_BYTES else None
        row = Row(stem, order, key, created, updated, ttl, expires, 0, 0, len(record), 0, inline)
        if inline is None:
            txn.put(BLOBS, layout.value_key(row), record)
        if expires is not None:
            txn.put(ITEMS, layout.expiry_key(row), b"")
        txn.put(ITEMS, layout.name_key(stem, key), order.to_bytes(8))
        summary = self._summary(stem)
        self._summaries[stem] = summary._replace(
            newest=max(summary.newest, order),
            items=summary.items + 1,
            size=summary.size + row.value_bytes,
            labels=namespace if layout.is_clipped(stem) else None,
        )
        self._write(self._add_vectors(row, vectors))

    def remove(self, row: Row) -> None:
        txn = self._txn
        self._drop_vectors(row)
        txn.delete(ITEMS, ITEM + row.address)
        txn.delete(ITEMS, layout.name_key(row.stem, row.key))
        if row.expires is not None:
            txn.delete(ITEMS, layout.expiry_key(row))
        if row.body is None:
            txn.delete(BLOBS, layout.value_key(row))
        summary = self._summary(row.stem)
        if not summary.items:
            raise txn.damage("one of the store's namespaces has lost its record")
        self._summaries[row.stem] = summary._replace(
            items=summary.items - 1, size=summary.size - row.value_bytes
        )

    def extend_life(self, row: Row, expires: int) -> None:
        if row.expires is not None and row.expires < expires:
            _ = self._age
            self._txn.delete(ITEMS, layout.expiry_key(row))
            row = row._replace(expires=expires)
            self._txn.put(ITEMS, layout.expiry_key(row), b"")
            self._write(row)

    def replace_vectors(self, row: Row, vectors: Sequence[bytes]) -> None:
        if row.vector_page or vectors:
            self._write(self._add_vectors(self._drop_vectors(row), vectors))

    def set_dimensions(self, dims: int) -> None:
        """From now on only vectors of this length are taken, whatever is stored."""
        self._state = self._state._replace(dims=dims)

    def _write(self, row: Row) -> None:
        self._txn.put(ITEMS, ITEM + row.address, encoding.pack(row[2:]))

    def _summary(self, stem: bytes) -> Summary:
        return self._summaries.get(stem) or reading.summary_of(self._txn, stem) or Summary()

    def _require_dimensions(self, dims: int) -> None:
        if dims != self._state.dims:
            if self._has_vectors or reading.dimensions(self._txn):
                raise other_dimensions(self._txn.codec.path, self._state.dims, dims)
            self.set_dimensions(dims)
        self._has_vectors = True

    def _add_vectors(self, row: Row, vectors: Sequence[bytes]) -> Row:
        if not vectors:
            return row
        for vector in vectors:
            self._require_dimensions(len(vector) // 4)
        summary, rough = self._summary(row.stem), list(map(sketches.sketch, vectors))
        size = sum(map(len, (*rough, *vectors)))
        self._summaries[row.stem] = summary = summary._replace(
            size=summary.size + size,
            sketch_ends=self._sketches.add(row.stem, row.order, rough, summary.sketch_ends),
            vector_ends=self._vectors.add(row.stem, row.order, list(vectors), summary.vector_ends),
        )
        return row._replace(
            sketch_page=summary.sketch_ends[0],
            vector_page=summary.vector_ends[0],
            vector_bytes=size,
        )

    def _drop_vectors(self, row: Row) -> Row:
        if not row.vector_page:
            return row
        self._sketches.remove(row.stem, row.order, row.sketch_page)
        self._vectors.remove(row.stem, row.order, row.vector_page)
        summary = self._summary(row.stem)
        self._summaries[row.stem] = summary._replace(
            size=summary.size - row.vector_bytes,
            sketch_ends=(row.sketch_page, summary.sketch_ends[1]),
            vector_ends=(row.vector_page, summary.vector_ends[1]),
        )
        return row._replace(sketch_page=0, vector_page=0, vector_bytes=0)
