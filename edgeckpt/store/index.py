"""The semantic index: its settings, turning values into validated vectors, and reindexing."""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import partial
from importlib import import_module
from itertools import chain
from typing import Any

from langgraph.store.base import IndexConfig, ensure_embeddings, get_text_at_path

from edgeckpt.errors import EdgeError, InputError
from edgeckpt.items import layout, raw, reading, sketches
from edgeckpt.items.editor import Editor
from edgeckpt.items.layout import IndexChoice, Namespace
from edgeckpt.serde.serializer import Serializer
from edgeckpt.storage import Database, Transaction

# The texts to embed for some items, by each item's namespace, key and version.
Texts = dict[tuple[Namespace, str, int | None], list[str]]

_BATCH = 64  # texts in one call to the embedder, whose memory grows with them
_SETTINGS = {"dims", "embed", "fields", "text_fields", "distance_type"}


def field_paths(fields: object, path: str) -> tuple[str, ...]:
    if not isinstance(fields, list | tuple) or not all(isinstance(one, str) for one in fields):
        raise InputError(
            f"{path}: the fields to index are {fields!r}. Give a list of paths, such as ['text']."
        )
    return tuple(fields)


class Index:
    def __init__(self, config: IndexConfig, path: str) -> None:
        self._path = path
        if not isinstance(config, Mapping) or config.keys() - _SETTINGS:
            raise InputError(f"{path}: index takes a dict of 'dims', 'embed' and 'fields' only.")
        settings: dict[str, Any] = dict(config)
        dims, embed = settings.get("dims"), settings.get("embed")
        if not isinstance(dims, int) or isinstance(dims, bool) or dims < 1:
            raise InputError(f"{path}: the index's dims is {dims!r}. Give its vectors' length.")
        if settings.get("distance_type", "cosine") != "cosine":
            raise InputError(f"{path}: the index ranks by cosine only. Leave distance_type out.")
        fields = settings.get("fields") or settings.get("text_fields") or ["$"]
        self.fields = field_paths([fields] if isinstance(fields, str) else fields, path)
        try:
            import_module("numpy")
        except ImportError as error:
            raise EdgeError(
                f"{path}: semantic search needs numpy. Install it with the extra edgeckpt[vectors]."
            ) from error
        try:
            self.embeddings = ensure_embeddings(embed)
        except ValueError as error:
            raise InputError(f"{path}: the index has no usable 'embed': {error}") from error
        if not (callable(embed) or isinstance(embed, str) or embed is self.embeddings):
            raise InputError(f"{path}: the index's embed must be an Embeddings or a function.")
        self.dims = dims
        self.config = config.copy()

    def texts(self, value: Any, choice: IndexChoice, namespace: Namespace, key: str) -> list[str]:
        if choice is False:
            return []
        fields = self.fields if choice is None else choice
        try:
            return list(dict.fromkeys(t for one in fields for t in get_text_at_path(value, one)))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{self._path}: item {key!r} of {namespace} cannot be turned into text to embed "
                f"({error}). Index only its text fields, or put it with index=False."
            ) from error

    def embed(self, texts: Iterable[list[str]]) -> dict[str, bytes]:
        vectors: dict[str, bytes] = {}
        for batch in _batches(texts):
            vectors.update(self._paired(batch, self.embeddings.embed_documents(list(batch))))
        return vectors

    async def aembed(self, texts: Iterable[list[str]]) -> dict[str, bytes]:
        vectors: dict[str, bytes] = {}
        for batch in _batches(texts):
            vectors.update(self._paired(batch, await self.embeddings.aembed_documents(list(batch))))
        return vectors

    def embed_queries(self, queries: Iterable[str]) -> dict[str, bytes]:
        return {query: self._checked(self.embeddings.embed_query(query)) for query in queries}

    async def aembed_queries(self, queries: Iterable[str]) -> dict[str, bytes]:
        return {q: self._checked(await self.embeddings.aembed_query(q)) for q in queries}

    def _paired(self, texts: list[str], vectors: Any) -> Iterator[tuple[str, bytes]]:
        if not isinstance(vectors, Sized) or len(vectors) != len(texts):
            raise self._bad_output(f"something other than {len(texts)} vectors for as many texts")
        return zip(texts, map(self._checked, vectors), strict=True)  # type: ignore[call-overload]

    def _checked(self, vector: Any) -> bytes:
        try:
            if len(vector) != self.dims:
                raise self._bad_output(f"a vector of {len(vector)} dimensions, not {self.dims}")
            packed = sketches.to_bytes(vector)
        except InputError:  # it is a TypeError too
            raise
        except (TypeError, OverflowError, struct.error) as error:
            raise self._bad_output("a vector that is not a list of float32 numbers") from error
        if not sketches.is_finite(packed):
            raise self._bad_output("a vector with NaN or infinity")
        return packed

    def _bad_output(self, what: str) -> InputError:
        return InputError(
            f"{self._path}: the embedder returned {what}. Check the index's 'embed' and 'dims'."
        )


def _batches(texts: Iterable[list[str]]) -> Iterator[list[str]]:
    distinct = list(dict.fromkeys(chain.from_iterable(texts)))
    return (distinct[start : start + _BATCH] for start in range(0, len(distinct), _BATCH))


def pages_to_embed(db: Database, serializer: Serializer, index: Index) -> Iterator[Texts]:
    """Every item's texts. Each page is read in its own transaction, so writers may go on."""
    after: bytes | None = b""
    while after is not None:
        items, after = db.read(partial(raw.page, after=after))
        page: Texts = {}
        for item in items:
            texts = index.texts(serializer.loads(item.value), item.fields, item.namespace, item.key)
            page[item.namespace, item.key, item.order] = texts
        yield page


def replace_vectors(page: Texts, vectors: dict[str, bytes], txn: Transaction) -> int:
    """Returns how many items got vectors. One that was put again meanwhile keeps that put's."""
    count = 0
    with Editor(txn) as editor:
        for (namespace, key, order), texts in page.items():
            row = reading.find(txn, layout.stem_of(namespace), key)
            if row and row.order == order:
                editor.replace_vectors(row, [vectors[text] for text in texts])
                count += bool(texts)
    return count
