"""Writing and removing items, together with every index row that refers to them."""

from collections.abc import Sequence
from functools import cached_property

from typing_extensions import Self

from edgeckpt.errors import InputError
from edgeckpt.items import layout, reading, reserved_pages, sketches, vector_pages
from edgeckpt.items.layout import ITEM, Body, Namespace, Row, Summary
from edgeckpt.storage import Transaction, encoding, timeline
from edgeckpt.storage.tables import BLOBS, ITEMS
from edgeckpt.system import clock

_PLAIN_BYTES = 400  # below this, zstd saves a few dozen bytes and doubles the cost of decoding
_INLINE_BYTES = 800  # a larger body goes to a blob, so that a page of rows holds several


def dimension_mismatch(path: str, stored: int, given: int) -> InputError:
    return InputError(
        f"{path} holds vectors of {stored} dimensions, not {given}. Use the index that they were "
        "made with, or embed everything anew with EdgeStore(path).reindex(new_index)."
    )


class Editor:
    """Changes items in a `with` block. Rows that many items share are written once, at its end.

    It uses lookups and no scans, because a scan gets slower with each change in the transaction.
    """

    def __init__(self, txn: Transaction) -> None:
        self._txn = txn
        self._state = self._first_state = layout.read_state(txn)
        self._summaries: dict[bytes, Summary] = {}
        self._sketches = vector_pages.PageWriter(txn, vector_pages.SKETCHES)
        self._vectors = vector_pages.PageWriter(txn, vector_pages.VECTORS)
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
            reserved_pages.ensure(txn)
        for stem, summary in self._summaries.items():
            if summary.items:
                txn.put(ITEMS, layout.NAMESPACE + stem, summary.pack())
            else:
                txn.delete(ITEMS, layout.NAMESPACE + stem)
        if self._state != self._first_state:
            txn.put(ITEMS, layout.STATE, encoding.pack(self._state))

    @cached_property
    def _age(self) -> float:
        """The database's age. It is recorded, so that an expiry set from it survives a reboot."""
        moment = timeline.now(self._txn)
        timeline.record(self._txn, moment)
        return moment.age

    def _ttl_start(self, seconds: float, remaining: float | None) -> float:
        """When a TTL begins. A copied item's is backdated to leave `remaining` by both clocks."""
        age = self._age
        if remaining is None:
            return age
        downtime = timeline.stopwatch(self._txn, "calendar").downtime
        if remaining <= 0 or not downtime.gaps:
            return age + remaining - seconds
        # The margin is because an expiry is cut to milliseconds.
        return downtime.age_before(age, seconds - remaining) + 0.002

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
        remaining: float | None = None,
    ) -> None:
        """Store an item in place of `old`. The keyword arguments preserve a copied item's times."""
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
            expires = layout.milliseconds(self._ttl_start(ttl * 60, remaining) + ttl * 60)
        record = encoding.pack(body)
        inline: Body | bytes | None = body  # what the row itself holds of the value
        if txn.codec.cipher is not None or len(record) >= _PLAIN_BYTES:
            record = txn.codec.encode(record)
            inline = bytes(record) if len(record) <= _INLINE_BYTES else None
        row = Row(stem, order, key, created, updated, ttl, expires, 0, 0, len(record), 0, inline)
        if inline is None:
            txn.put(BLOBS, layout.value_key(row), record)
        if expires is not None:
            txn.put(ITEMS, layout.expiry_key(row), b"")
        txn.put(ITEMS, layout.name_key(stem, key), order.to_bytes(8, "big"))
        summary = self._summary(stem)
        summary.newest = max(summary.newest, order)
        summary.items += 1
        summary.size += row.value_bytes
        summary.labels = namespace if layout.is_clipped(stem) else None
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
        summary.items -= 1
        summary.size -= row.value_bytes

    def extend_expiry(self, row: Row, expires: int) -> None:
        if row.expires is not None and row.expires < expires:
            _ = self._age  # records it
            self._txn.delete(ITEMS, layout.expiry_key(row))
            row = row._replace(expires=expires)
            self._txn.put(ITEMS, layout.expiry_key(row), b"")
            self._write(row)

    def replace_vectors(self, row: Row, vectors: Sequence[bytes]) -> None:
        if row.vector_page or vectors:
            self._write(self._add_vectors(self._drop_vectors(row), vectors))

    def set_dimensions(self, dims: int) -> None:
        """Accept only vectors of this length from here on, even while others are still stored."""
        self._state = self._state._replace(dims=dims)

    def _write(self, row: Row) -> None:
        self._txn.put(ITEMS, ITEM + row.address, encoding.pack(row[2:]))

    def _summary(self, stem: bytes) -> Summary:
        if stem not in self._summaries:
            self._summaries[stem] = reading.summary_of(self._txn, stem) or Summary()
        return self._summaries[stem]

    def _require_dimensions(self, dims: int) -> None:
        if dims != self._state.dims:
            if self._has_vectors or reading.dimensions(self._txn):
                raise dimension_mismatch(self._txn.codec.path, self._state.dims, dims)
            self.set_dimensions(dims)
        self._has_vectors = True

    def _add_vectors(self, row: Row, vectors: Sequence[bytes]) -> Row:
        if not vectors:
            return row
        for vector in vectors:
            self._require_dimensions(len(vector) // 4)
        stem, order, summary = row.stem, row.order, self._summary(row.stem)
        sketched = list(map(sketches.sketch, vectors))
        size = sum(map(len, (*sketched, *vectors)))
        summary.size += size
        summary.sketch_hint = self._sketches.add(stem, order, sketched, summary.sketch_hint)
        summary.vector_hint = self._vectors.add(stem, order, list(vectors), summary.vector_hint)
        sketch_page, vector_page = summary.sketch_hint[0], summary.vector_hint[0]
        return row._replace(sketch_page=sketch_page, vector_page=vector_page, vector_bytes=size)

    def _drop_vectors(self, row: Row) -> Row:
        if not row.vector_page:
            return row
        self._sketches.remove(row.stem, row.order, row.sketch_page)
        self._vectors.remove(row.stem, row.order, row.vector_page)
        summary = self._summary(row.stem)
        summary.size -= row.vector_bytes
        summary.sketch_hint = row.sketch_page, summary.sketch_hint[1]
        summary.vector_hint = row.vector_page, summary.vector_hint[1]
        return row._replace(sketch_page=0, vector_page=0, vector_bytes=0)


def remove_all(txn: Transaction, rows: list[Row]) -> int:
    with Editor(txn) as editor:
        for row in rows:
            editor.remove(row)
    return len(rows)
