"""Batches and updates. Operations are validated first, so that a bad one stores nothing."""

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from langgraph.store.base import (
    NOT_PROVIDED,
    GetOp,
    InvalidNamespaceError,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchOp,
)

from edgeckpt.errors import InputError
from edgeckpt.items import layout, reading
from edgeckpt.items.editor import Editor
from edgeckpt.items.filters import compile_filter
from edgeckpt.items.layout import Body, IndexChoice, Namespace
from edgeckpt.search import words
from edgeckpt.serde.serializer import Serializer
from edgeckpt.store.index import Index, field_paths
from edgeckpt.store.keywords import WHOLE_VALUE, Keywords
from edgeckpt.store.reads import Reader, Value
from edgeckpt.store.ttl import checked_minutes


class NamespaceError(InvalidNamespaceError, InputError):
    """A bad namespace. It can be caught as LangGraph's error or as edgeckpt's."""


def checked_prefix(prefix: Any, path: str) -> Namespace:
    if fault := layout.label_fault(prefix):
        raise NamespaceError(f"{path}: {prefix!r} is not a valid namespace: {fault}.")
    return tuple(prefix)


def checked_target(namespace: Any, path: str) -> Namespace:
    """A namespace that items may be put into."""
    labels = checked_prefix(namespace, path)
    if not labels or labels[0] == "langgraph":
        raise NamespaceError(
            f"{path}: the namespace {labels!r} cannot be empty or start with 'langgraph'."
        )
    return labels


class _Write(NamedTuple):
    body: Body
    texts: list[str]
    ttl: float | None


class Batch:
    """As in LangGraph's stores, reads see the state before the batch, and the last put wins."""

    def __init__(
        self,
        ops: Iterable[Op],
        path: str,
        serializer: Serializer,
        index: Index | None,
        by_keywords: bool,
    ) -> None:
        self._path, self._serializer, self.index = path, serializer, index
        self._by_keywords = by_keywords
        self.ops = list(ops)
        self.reads: dict[int, Callable[[Reader], Result]] = {}  # by position in `ops`
        self.writes: dict[tuple[Namespace, str], _Write | None] = {}  # None deletes
        self._queries: dict[str, bytes] = {}  # `embed` fills in the vectors
        self._vectors: dict[str, bytes] = {}
        for position, op in enumerate(self.ops):
            if isinstance(op, PutOp):
                self._add_write(op)
            else:
                self.reads[position] = self._checked_read(op)

    @property
    def only_removes(self) -> bool:
        return not any(self.writes.values())

    def embed(self) -> None:
        if self.index and (self._queries or self.writes):
            self._queries |= self.index.embed_queries(self._queries)
            self._vectors = self.index.embed(self._texts())

    async def aembed(self) -> None:
        if self.index and (self._queries or self.writes):
            self._queries |= await self.index.aembed_queries(self._queries)
            self._vectors = await self.index.aembed(self._texts())

    def read(self, reader: Reader) -> list[Result]:
        results: list[Result] = [None] * len(self.ops)
        for position, read in self.reads.items():
            results[position] = read(reader)
        return results

    def write(self, reader: Reader) -> None:
        with Editor(reader.txn) as editor:
            for (namespace, key), write in self.writes.items():
                old = reading.find(reader.txn, layout.stem_of(namespace), key)
                # An item that reads omit as expired counts as gone, and passes on no created_at.
                if old and (write is None or not reader.is_visible(old)):
                    editor.remove(old)
                    old = None
                if write is not None:
                    vectors = [self._vectors[text] for text in write.texts]
                    editor.put(namespace, key, old, write.body, vectors, write.ttl)

    def _texts(self) -> Iterable[list[str]]:
        return (write.texts for write in self.writes.values() if write)

    def _add_write(self, op: PutOp) -> None:
        key, write = str(op.key), None
        if op.value is None:
            namespace = checked_prefix(op.namespace, self._path)
        else:
            namespace = checked_target(op.namespace, self._path)
            write = self._serialized(op, namespace, key)
        self.writes.pop((namespace, key), None)  # items are stored in the order of their last puts
        self.writes[namespace, key] = write

    def _serialized(self, op: PutOp, namespace: Namespace, key: str) -> _Write:
        path = self._path
        if not isinstance(op.value, Mapping):
            raise InputError(
                f"{path}: the value of item {key!r} is a {type(op.value).__name__}. Give a dict."
            )
        choice: IndexChoice = (
            op.index if op.index is None or op.index is False else field_paths(op.index, path)
        )
        serialized = self._serializer.dumps(dict(op.value), key)
        try:  # one item that cannot be read would fail every search that meets it
            value = self._serializer.loads(serialized)
        except Exception as error:
            raise InputError(
                f"{path}: item {key!r} could be stored but not read back ({error}). "
                "Store plain data instead."
            ) from error
        texts = self.index.texts(value, choice, namespace, key) if self.index else []
        return _Write((*serialized, choice), texts, checked_minutes(op.ttl, "ttl", path))

    def _checked_read(self, op: Op) -> Callable[[Reader], Result]:
        path, queries = self._path, self._queries
        if isinstance(op, GetOp):
            namespace, key = checked_prefix(op.namespace, path), str(op.key)
            return lambda reader: reader.get(namespace, key, op.refresh_ttl)
        if isinstance(op, SearchOp):
            if op.query is not None and not isinstance(op.query, str):
                raise InputError(f"{path}: the query is {op.query!r}. Give a string.")
            if op.query and self.index:
                queries[op.query] = b""
            checked_prefix(op.namespace_prefix, path)
            page = self._page(op)
            test = compile_filter(op.filter, path) if op.filter else None
            keywords = None
            if op.query and self._by_keywords:
                fields = self.index.fields if self.index else WHOLE_VALUE
                keywords = Keywords(words.of_query(op.query), fields)
            return lambda reader: reader.search(
                op, test, queries.get(op.query or ""), keywords, page
            )
        if isinstance(op, ListNamespacesOp):
            conditions = op.match_conditions or ()
            for kind, pattern in conditions:
                checked_prefix(pattern, path)
                if kind not in ("prefix", "suffix"):
                    raise InputError(f"{path}: match_type is {kind!r}. Give 'prefix' or 'suffix'.")
            depth = None if op.max_depth is None else self._count(op.max_depth, "max_depth")
            page = self._page(op)
            return lambda reader: reader.list_namespaces(conditions, depth, page)
        raise InputError(
            f"{path}: a {type(op).__name__} is not an operation. "
            "Give GetOp, PutOp, SearchOp or ListNamespacesOp."
        )

    def _page(self, op: SearchOp | ListNamespacesOp) -> range:
        limit, offset = self._count(op.limit, "limit"), self._count(op.offset, "offset")
        return range(offset, offset + limit)

    def _count(self, value: object, name: str) -> int:
        if not isinstance(value, int) or value < 0:
            raise InputError(f"{self._path}: {name} is {value!r}. Give a whole number, 0 or more.")
        return min(value, sys.maxsize // 2)


class Update:
    """One attempt at an optimistic read-modify-write: an item's value and version, as read."""

    def __init__(self, reader: Reader, default: PutOp) -> None:
        """`default` names the item, and has the options that apply if it does not exist."""
        self._path, self._serializer, self._op = reader.txn.codec.path, reader.serializer, default
        self._version: int | None = None
        self._stored: layout.Serialized | None = None
        self.value: Value = None
        if row := reader.find(default.namespace, default.key):
            type_, data, fields = reading.body_of(reader.txn, row)
            self._version, self._stored = row.order, (type_, data)
            self._op = default._replace(index=fields and list(fields), ttl=row.ttl)  # type: ignore[arg-type]
            self.value = self._serializer.loads(self._stored)

    def as_put(self, value: Value, **options: Any) -> PutOp:
        if value is None and self._stored and self._differs_from(self._stored):
            raise InputError(
                f"{self._path}: `fn` changed item {self._op.key!r} in place and returned None, "
                "which would delete it. Return the value."
            )
        given = {name: option for name, option in options.items() if option is not NOT_PROVIDED}
        return self._op._replace(value=value, **given)

    def is_current(self, reader: Reader) -> bool:
        row = reader.find(self._op.namespace, self._op.key)
        return (row.order if row else None) == self._version

    def _differs_from(self, stored: layout.Serialized) -> bool:
        dumps, key = self._serializer.dumps, self._op.key
        return dumps(self.value, key) != dumps(self._serializer.loads(stored), key)
