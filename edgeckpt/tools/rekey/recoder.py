"""Converting rows from one cipher to another, in memory. Compressed rows are not unpacked."""

from collections import Counter
from collections.abc import Iterator

from edgeckpt.cached import layout as cache_layout
from edgeckpt.checkpoints import catalog
from edgeckpt.checkpoints.catalog import ThreadRecord
from edgeckpt.items import layout
from edgeckpt.storage import Codec, Transaction, encoding
from edgeckpt.storage.rewriting import Row
from edgeckpt.storage.tables import BLOBS, BLOCKS, CATALOG, ITEMS, Table, is_cache_row


class Recoder:
    """A row's size may change, and with it the totals in other rows, which come later."""

    def __init__(self, txn: Transaction, new: Codec, *, keep_cache: bool) -> None:
        self._old, self._new, self._keep_cache = txn.codec, new, keep_cache
        self._stream_growth: Counter[tuple[int, bytes]] = Counter()  # by thread number and stream
        self._blob_sizes: dict[bytes, int] = {}
        self._namespace_growth: Counter[bytes] = Counter()  # by stem

    def __call__(self, table: Table, rows: Iterator[Row]) -> Iterator[Row]:
        ways = {BLOCKS: self._block, CATALOG: self._catalog, BLOBS: self._blob, ITEMS: self._items}
        if not self._keep_cache:
            rows = (row for row in rows if not is_cache_row(table, row[0]))
        if convert := ways.get(table):
            return ((key, convert(key, payload)) for key, payload in rows)
        return rows

    def _block(self, key: bytes, payload: bytes) -> bytes:
        recoded = self._new.recode(payload, self._old)
        number, rest = encoding.split_number(key)
        self._stream_growth[number, rest[:1]] += len(recoded) - len(payload)
        return recoded

    def _catalog(self, key: bytes, payload: bytes) -> bytes:
        if not catalog.is_thread_key(key):
            return payload
        record = ThreadRecord(*encoding.unpack(payload))
        record.log = record.log[0], record.log[1] + self._stream_growth[record.number, b"L"]
        record.data = record.data[0], record.data[1] + self._stream_growth[record.number, b"D"]
        return encoding.pack(catalog.thread_fields(record))

    def _blob(self, key: bytes, payload: bytes) -> bytes:
        recoded = self._new.recode(payload, self._old)
        self._blob_sizes[key] = len(recoded)
        return recoded

    def _items(self, key: bytes, payload: bytes) -> bytes:
        kind, rest = key[:1], key[1:]
        if key == cache_layout.SECRET:
            return self._new.recode(payload, self._old)
        if key.startswith(cache_layout.ENTRY):
            entry = cache_layout.Entry.parse(key, payload)
            size = self._blob_sizes.pop(cache_layout.VALUE + entry.number, entry.size)
            return entry._replace(size=size).pack()
        if kind == layout.ITEM:
            return self._item(layout.decode_row(*layout.split_address(rest), payload))
        if kind == layout.NAMESPACE:
            summary = layout.Summary(*encoding.unpack(payload))
            summary.size += self._namespace_growth[rest]
            return summary.pack()
        if kind == layout.SKETCHES:  # which only an encrypted database encodes
            is_encoded = self._old.cipher is not None
            return self._new.recode(payload, self._old) if is_encoded else self._new.encode(payload)
        return payload

    def _item(self, row: layout.Row) -> bytes:
        body = None
        if isinstance(row.body, tuple):
            body = bytes(self._new.encode(encoding.pack(row.body)))
        elif row.body is not None:
            body = bytes(self._new.recode(row.body, self._old))
        size = len(body) if body else self._blob_sizes.pop(layout.value_key(row), row.value_bytes)
        self._namespace_growth[row.stem] += size - row.value_bytes
        return encoding.pack(row._replace(value_bytes=size, body=body)[2:])
