"""A batch of operations: checked and serialized first, so that a bad one stores nothing."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from langgraph.store.base import (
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
from edgeckpt.items.filters import Predicate, compile_filter
from edgeckpt.items.layout import Body, IndexChoice, Namespace
from edgeckpt.serde.serializer import Serializer
from edgeckpt.storage import Transaction
from edgeckpt.store.index import Index, field_paths
from edgeckpt.store.reads import Reader
from edgeckpt.store.ttl import minutes


class NamespaceError(InvalidNamespaceError, InputError):
    """LangGraph's error for a bad namespace, and one of ours too."""


def checked_prefix(prefix: Any, path: str) -> Namespace:
    if fault := layout.label_fault(prefix):
        raise NamespaceError(f"{path}: {prefix!r} is not a valid namespace: {fault}.")
    return tuple(prefix)


def checked_target(namespace: Any, path: str) -> Namespace:
    """A namespace to put into."""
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
        self, ops: Iterable[Op], path: str, serializer: Serializer, index: Index | None
    ) -> None:
        self._path, self._serializer, self.index = path, serializer, index
        self._ops: list[tuple[Op, Predicate | None]] = []
        self.writes: dict[tuple[Namespace, str], _Write | None] = {}
        self.has_reads = False
        self._queries: dict[str, bytes] = {}
        self._vectors: dict[str, bytes] = {}
        for op in ops:
            if isinstance(op, PutOp):
                self._add_write(op)
                self._ops.append((op, None))
            else:
                self._ops.append(self._checked_read(op))
                self.has_reads = True

    @property
    def only_removes(self) -> bool:
        return not any(self.writes.values())

    def embed(self) -> None:
        if self.index and (self._queries or self.writes):
            self._queries = self.index.embed_queries(self._queries)
            self._vectors = self.index.embed(self._texts())

    async def aembed(self) -> None:
        if self.index and (self._queries or self.writes):
            self._queries = await self.index.aembed_queries(self._queries)
            self._vectors = await self.index.aembed(self._texts())

    def read(self, reader: Reader) -> list[Result]:
        results: list[Result] = []
        for op, test in self._ops:
            if isinstance(op, GetOp):
                results.append(reader.get(op.namespace, op.key, op.refresh_ttl))
            elif isinstance(op, SearchOp):
                results.append(reader.search(op, test, self._queries.get(op.query or "")))
            elif isinstance(op, ListNamespacesOp):
                results.append(reader.list_namespaces(op))
            else:
                results.append(None)
        return results

    def write(self, txn: Transaction, reader: Reader) -> None:
        with Editor(txn) as editor:
            for (namespace, key), write in self.writes.items():
                old = reading.find(txn, layout.stem_of(namespace), key)
                if old and (write is None or not reader.shows(old)):  # hidden is as good as gone
                    editor.remove(old)
                    old = None
                if write is not None:
                    vectors = [self._vectors[text] for text in write.texts]
                    editor.put(namespace, key, old, write.body, vectors, write.ttl)

    def _texts(self) -> Iterable[str]:
        return (text for write in self.writes.values() if write for text in write.texts)

    def _add_write(self, op: PutOp) -> None:
        key, write = str(op.key), None
        if op.value is None:
            namespace = checked_prefix(op.namespace, self._path)
        else:
            namespace = checked_target(op.namespace, self._path)
            write = self._serialized(op, namespace, key)
        self.writes.pop((namespace, key), None)  # so that it is stored in its last place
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
        return _Write((*serialized, choice), texts, minutes(op.ttl, "ttl", path))

    def _checked_read(self, op: Op) -> tuple[Op, Predicate | None]:
        path = self._path
        if isinstance(op, GetOp):
            return GetOp(checked_prefix(op.namespace, path), str(op.key), op.refresh_ttl), None
        if isinstance(op, SearchOp):
            if op.query is not None and not isinstance(op.query, str):
                raise InputError(f"{path}: the query is {op.query!r}. Give a string.")
            if op.query and self.index:
                self._queries[op.query] = b""
            prefix = checked_prefix(op.namespace_prefix, path)
            limit, offset = self._count(op.limit, "limit"), self._count(op.offset, "offset")
            test = compile_filter(op.filter, path) if op.filter else None
            return SearchOp(prefix, None, limit, offset, op.query, op.refresh_ttl), test
        if isinstance(op, ListNamespacesOp):
            for kind, pattern in op.match_conditions or ():
                checked_prefix(pattern, path)
                if kind not in ("prefix", "suffix"):
                    raise InputError(f"{path}: match_type is {kind!r}. Give 'prefix' or 'suffix'.")
            depth = None if op.max_depth is None else self._count(op.max_depth, "max_depth")
            limit, offset = self._count(op.limit, "limit"), self._count(op.offset, "offset")
            return ListNamespacesOp(op.match_conditions, depth, limit, offset), None
        raise InputError(
            f"{path}: a {type(op).__name__} is not an operation. "
            "Give GetOp, PutOp, SearchOp or ListNamespacesOp."
        )

    def _count(self, value: object, name: str) -> int:
        if not isinstance(value, int) or value < 0:
            raise InputError(f"{self._path}: {name} is {value!r}. Give a whole number, 0 or more.")
        return min(value, sys.maxsize // 2)
