"""Ranking the store's items by their words."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from langgraph.store.base import get_text_at_path

from edgeckpt.compat import ext, messages
from edgeckpt.items import reading
from edgeckpt.items.layout import Namespace, Row, Serialized
from edgeckpt.search import bm25, fusion, words
from edgeckpt.storage import Transaction

Ranking = list[tuple[float, Row]]  # best first

WHOLE_VALUE = ("$",)


class Keywords(NamedTuple):
    """A query, and the fields that are searched in an item that names none itself."""

    terms: Sequence[bytes]
    fields: Sequence[str]

    def best(
        self,
        txn: Transaction,
        prefix: Namespace,
        count: int,
        admit: Callable[[Row], bool],
        loads: Callable[[Serialized], Any],
    ) -> Ranking:
        """The best `count` (one or more) admitted items. Of equal scores, the newer comes first."""

        def documents() -> Iterator[bm25.Document[Row]]:
            for _, row in reading.newest_under(txn, prefix):
                if admit(row) and (body := reading.body_of(txn, row))[2] is not False:
                    fields = self.fields if body[2] is None else body[2]
                    text = "\n".join(_texts(_plain(body[:2], loads), fields))
                    yield words.without_base64(text), row.address, row.order, row

        found = bm25.best(documents, self.terms, count)[0] if self.terms else []
        return [(score, document[3]) for score, document in found]


def fused(*rankings: Ranking) -> Ranking:
    rows = {row.address: row for ranking in rankings for _, row in ranking}
    scores = fusion.fuse([row.address for _, row in ranking] for ranking in rankings)
    scored = [(score, rows[address]) for address, score in scores.items()]
    return sorted(scored, key=lambda one: (one[0], one[1].order), reverse=True)


def _plain(value: Serialized, loads: Callable[[Serialized], Any]) -> Any:
    try:
        return messages.parse(value)
    except ext.MALFORMED:
        return loads(value)


def _texts(value: Any, fields: Sequence[str]) -> Iterator[str]:
    if any(path in ("$", "") for path in fields):
        yield messages.text_in(value)
    else:  # LangGraph gives a nested dict or list as JSON
        value = _text_only(value)
        yield from (messages.without_keys(t) for f in fields for t in get_text_at_path(value, f))


def _text_only(value: Any) -> Any:
    """With None for whatever is no string or number, so that JSON can hold it."""
    if isinstance(value, dict):
        return {str(key): _text_only(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_text_only, value))
    return value if isinstance(value, str | int | float) and type(value) is not bool else None
