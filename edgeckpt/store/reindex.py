"""Embedding everything in a store anew, a page at a time, while others read and write."""

from langgraph.store.base import IndexConfig

from edgeckpt.errors import InputError
from edgeckpt.items import layout, raw, reading
from edgeckpt.items.editor import Editor
from edgeckpt.serde.serializer import Serializer
from edgeckpt.storage import Database, Transaction
from edgeckpt.store.index import Index

PROBE = ("probe",)  # embedded first, so that an embedder that does not work changes nothing


class Reindexing:
    """The steps between which the caller embeds, be it with sync or async calls."""

    def __init__(
        self, db: Database, serializer: Serializer, own: Index | None, given: IndexConfig | None
    ) -> None:
        db.require_writable()
        index = own if given is None else Index(given, db.path)
        if index is None:
            raise InputError(f"{db.path} was opened without an index. Pass one to reindex().")
        self._db, self._serializer, self.index = db, serializer, index
        self._page: list[tuple[raw.RawItem, list[str]]] = []
        self._position: bytes | None = None
        self._more = True
        self.count = 0

    def begin(self, txn: Transaction) -> None:
        """From here on every put has vectors of the new length, so none of the old is missed."""
        with Editor(txn) as editor:
            editor.set_dimensions(self.index.dims)

    def read_page(self) -> list[str] | None:
        """The next texts to embed, or None at the end."""
        if not self._more:
            return None
        items, self._position = self._db.read(lambda txn: raw.page(txn, (), self._position))
        self._more = self._position is not None
        self._page = [(item, self._texts(item)) for item in items]
        return [text for _, texts in self._page for text in texts]

    def _texts(self, item: raw.RawItem) -> list[str]:
        value = self._serializer.loads(item.value)
        return self.index.texts(value, item.fields, item.namespace, item.key)

    def write_page(self, vectors: dict[str, bytes]) -> None:
        """An item that was put again meanwhile keeps the vectors of that put."""

        def write(txn: Transaction) -> int:
            count = 0
            with Editor(txn) as editor:
                for item, texts in self._page:
                    row = reading.find(txn, layout.stem_of(item.namespace), item.key)
                    if row and row.order == item.order:
                        editor.replace_vectors(row, [vectors[text] for text in texts])
                        count += bool(texts)
            return count

        self.count += self._db.write(write)
