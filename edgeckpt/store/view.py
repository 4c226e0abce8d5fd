"""A view of a store in which some namespaces refuse writes."""

from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Any

from langgraph.store.base import BaseStore, Op, PutOp, Result

from edgeckpt.errors import ReadOnlyError
from edgeckpt.items.layout import Namespace
from edgeckpt.store.batch import checked_prefix
from edgeckpt.store.reads import matches
from edgeckpt.store.update import Value

if TYPE_CHECKING:
    from edgeckpt.store import EdgeStore


class StoreView(BaseStore):
    """Made by `EdgeStore.with_readonly`. It lives as long as its store, and needs no closing."""

    supports_ttl = True

    def __init__(self, store: "EdgeStore", prefixes: Iterable[Namespace]) -> None:
        self._store = store
        self._prefixes = tuple(checked_prefix(prefix, store.path) for prefix in prefixes)
        self.ttl_config = store.ttl_config

    def with_readonly(self, prefix: Namespace, *more: Namespace) -> "StoreView":
        return StoreView(self._store, (*self._prefixes, prefix, *more))

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return self._store.batch(self._allowed(ops))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await self._store.abatch(self._allowed(ops))

    def update(
        self, namespace: Namespace, key: str, fn: Callable[[Value], Value], **options: Any
    ) -> Value:
        self._require_writable(namespace)
        return self._store.update(namespace, key, fn, **options)

    async def aupdate(
        self,
        namespace: Namespace,
        key: str,
        fn: Callable[[Value], Value | Awaitable[Value]],
        **options: Any,
    ) -> Value:
        self._require_writable(namespace)
        return await self._store.aupdate(namespace, key, fn, **options)

    def delete_namespace(self, prefix: Namespace) -> int:
        self._require_writable(prefix, and_below=True)
        return self._store.delete_namespace(prefix)

    async def adelete_namespace(self, prefix: Namespace) -> int:
        self._require_writable(prefix, and_below=True)
        return await self._store.adelete_namespace(prefix)

    def _allowed(self, ops: Iterable[Op]) -> list[Op]:
        ops = list(ops)
        for op in ops:
            if isinstance(op, PutOp):
                self._require_writable(op.namespace)
        return ops

    def _require_writable(self, namespace: Namespace, *, and_below: bool = False) -> None:
        labels = checked_prefix(namespace, self._store.path)
        for prefix in self._prefixes:
            if matches(prefix[: len(labels)] if and_below else prefix, labels):
                raise ReadOnlyError(
                    f"{self._store.path}: {prefix!r} is read-only in this view, so {labels!r} "
                    "cannot be changed. Write to another namespace, or through the store itself."
                )
