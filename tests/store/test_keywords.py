"""Searching the store by words, alone and together with vectors."""

import asyncio

import pytest
from langchain_core.documents import Document
from langgraph.store.base import PutOp

from edgeckpt import InputError
from tests.support.encryption import encrypted
from tests.support.stores import index_of, keys_of


def test_words_are_found_under_a_prefix_and_a_filter(open_store):
    store = open_store(keywords=True, serde=encrypted())
    store.put(("ada", "home"), "code", {"text": "Boiler error F28", "stars": 5})
    store.put(("ada", "work"), "long", {"notes": [{"a": "The café's boiler is old"}], "stars": 1})
    store.put(("ada", "work"), "page", {"found": Document("锅炉坏了"), "raw": b"boiler"})
    store.put(("ada", "home"), "private", {"text": "boiler"}, index=False)
    store.put(
        ("ada", "home"), "titled", {"title": {"en": "Gate"}, "text": "boiler"}, index=["title"]
    )
    store.put(("bob",), "other", {"text": "boiler"})

    def found(query, **options):
        return keys_of(store.search(("ada",), query=query, **options))

    assert found("BOILER") == ["code", "long"]
    assert found("boiler", offset=1) == found("boiler", filter={"stars": 1}) == ["long"]
    assert [found(query) for query in ("cafe", "锅炉", "gate")] == [["long"], ["page"], ["titled"]]
    assert found("text notes stars en") == found("?") == found("boiler", limit=0) == []
    assert found("") == found(None) == ["titled", "private", "page", "long", "code"]
    (item,) = asyncio.run(store.asearch(("ada",), query="f28"))
    assert (item.namespace, item.value["stars"]) == (("ada", "home"), 5) and item.score > 0
    assert keys_of(open_store(serde=encrypted()).search(("ada",), query="f28")) == found(None)


def test_deleted_replaced_and_expired_items_are_not_found(open_store, machine):
    store = open_store(keywords=True, ttl={"omit_expired": True})
    for key, ttl in ("deleted", None), ("replaced", None), ("expired", 10), ("refreshed", 10):
        store.put(("a",), key, {"text": f"boiler {key}"}, ttl=ttl)
    store.delete(("a",), "deleted")
    store.put(("a",), "replaced", {"text": "gate"})
    machine.wait(8)
    assert keys_of(store.search(("a",), query="refreshed")) == ["refreshed"]
    machine.wait(8)
    assert keys_of(store.search(("a",), query="boiler")) == ["refreshed"]


def test_two_rankings_are_fused(open_store):
    vectors = {"heating F28": [1, 0], "The radiator is cold": [1, 0.1], "F28 on the boiler": [1, 1]}
    vectors |= {"Cold tea": [1, 0.5], "Pears": [-1, 0]}
    index = {"dims": 2, "embed": lambda texts: [vectors[t] for t in texts], "fields": ["text"]}
    open_store().put(("a",), "no vector", {"text": "F28, as is written in the manual"})
    store = open_store(keywords=True, index=index)
    for text in list(vectors)[1:]:
        store.put(("a",), text, {"text": text, "unindexed": "heating"})
    found = {item.key: item.score for item in store.search(("a",), query="heating F28")}
    assert list(found.items()) == [
        ("F28 on the boiler", 1 / 63 + 1 / 61),
        ("The radiator is cold", 1 / 61),
        ("Cold tea", 1 / 62),
        ("no vector", 1 / 62),
        ("Pears", 1 / 64),
    ]


def test_the_pages_of_a_fused_search_fit_together(open_store):
    store = open_store(keywords=True, index=index_of())
    store.batch(
        PutOp(("a",), str(n), {"text": f"{n} boiler" + " x" * (n % 37)}) for n in range(260)
    )
    pages = [store.search(("a",), query="boiler", offset=at, limit=40) for at in range(0, 280, 40)]
    whole = keys_of(store.search(("a",), query="boiler", limit=300))
    assert [key for page in pages for key in keys_of(page)] == whole and len(set(whole)) == 260


def test_keywords_takes_no_list_of_fields(open_store):
    with pytest.raises(InputError, match="True or False"):
        open_store(keywords=["text"])
