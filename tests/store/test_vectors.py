import asyncio
import sys
import tracemalloc

import numpy as np
import pytest
from langgraph.store.base import PutOp

from edgeckpt import EdgeError, EdgeStore, InputError, StorageFullError
from edgeckpt.items import nearest, raw, reading
from tests.support.internals import database_of, refusing_disk
from tests.support.stores import index_of, keys_of, rows_in, vector_of


def table_index(vectors):
    return {
        "dims": vectors.shape[1],
        "embed": lambda texts: vectors[[int(text) for text in texts]],
        "fields": ["n"],
    }


def spread(rng, shape):
    return rng.standard_normal(shape)


def closer_than_a_sketch_can_tell(rng, shape):
    return rng.standard_normal(shape[1]) + 0.01 * rng.standard_normal(shape)


def lopsided(rng, shape):
    return rng.standard_cauchy(shape) * 10.0 ** rng.integers(-30, 30, (shape[0], 1))


@pytest.mark.parametrize("make", [spread, closer_than_a_sketch_can_tell, lopsided])
@pytest.mark.parametrize("dims", [3, 96])
def test_search_ranks_exactly_as_a_full_scan_does(open_store, monkeypatch, make, dims):
    monkeypatch.setattr(nearest, "_WINDOW", 250)
    vectors = make(np.random.default_rng(dims), (610, dims)).astype(np.float32)
    store = open_store(index=table_index(vectors))
    store.batch([PutOp(("v", str(n % 3)), str(n), {"n": n, "odd": n % 2}) for n in range(600)])
    units = vectors / np.linalg.norm(vectors.astype(float), axis=1, keepdims=True)
    for query in range(600, 605):
        for prefix, conditions, among in [
            (("v",), None, range(600)),
            (("v", "1"), {"odd": 1}, range(1, 600, 6)),
        ]:
            scores = {str(n): units[n] @ units[query] for n in among}
            found = store.search(prefix, query=str(query), filter=conditions, offset=2, limit=7)
            best = sorted(scores.values(), reverse=True)[2:9]
            assert [item.score for item in found] == pytest.approx(best, abs=1e-12)
            assert [scores[item.key] for item in found] == pytest.approx(best, abs=1e-12)


def test_a_search_reads_few_exact_vectors_and_holds_little(open_store, monkeypatch):
    vectors = spread(np.random.default_rng(0), (3000, 384))
    store = open_store(index=table_index(vectors))
    store.batch([PutOp(("v",), str(n), {"n": n}) for n in range(3000)])
    read, vectors_of = [], reading.vectors_of
    monkeypatch.setattr(reading, "vectors_of", lambda *args: read.append(1) or vectors_of(*args))
    tracemalloc.start()
    found = store.search(("v",), query="5")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found[0].key == "5"
    assert 10 <= len(read) < 50
    assert peak < 1_000_000  # the vectors are 4.6 MB


def test_equal_and_zero_vectors_page_in_a_steady_order(open_store):
    store = open_store(index=table_index(np.array([[0.0, 0.0], [1.0, 2.0]])))
    store.batch([PutOp(("v",), str(n), {"n": n % 2}) for n in range(6)])
    pages = [store.search((), query="1", offset=start, limit=2) for start in (0, 2, 4)]
    assert [keys_of(page) for page in pages] == [["5", "3"], ["1", "4"], ["2", "0"]]
    assert [item.score for item in store.search((), query="0")] == [0.0] * 6


def test_an_item_counts_once_by_its_best_field(open_store):
    store = open_store(index=index_of(64, ["title", "parts[*]"]))
    store.put(("a",), "long", {"title": "t", "parts": [f"part {n}" for n in range(400)]})
    store.put(("a",), "own fields", {"title": "part 7", "note": "n"}, index=["note"])
    store.put(("a",), "not indexed", {"title": "part 7"}, index=False)
    store.put(("a",), "no text", {})
    found = store.search(("a",), query="part 7")
    assert keys_of(found) == ["long", "own fields"]
    assert found[0].score == pytest.approx(1) and found[1].score < 0.9


def test_text_fields_is_another_name_for_fields(open_store):
    store = open_store(index={"dims": 8, "embed": index_of()["embed"], "text_fields": ["a"]})
    store.put(("a",), "k", {"a": "x", "b": "y"})
    assert store.search((), query="x")[0].score == pytest.approx(1)


@pytest.mark.parametrize("through", ["index", "index=False", "no index"])
def test_overwriting_drops_the_old_vectors(open_store, through):
    store = open_store(index=index_of())
    store.put(("a",), "k", {"text": "old"})
    writer = open_store() if through == "no index" else store
    writer.put(("a",), "k", {"text": "new"}, index=False if through == "index=False" else None)
    scores = [item.score for item in store.search((), query="old")]
    assert len(scores) == (through == "index") and all(score < 0.99 for score in scores)


def test_overwriting_again_and_again_takes_no_more_pages(open_store):
    store = open_store(index=index_of(384), flush_interval=10)
    counts = []
    for keys in range(100), range(0, 100, 3), range(99, 0, -2):
        for key in keys:
            store.put(("a",), str(key), {"text": f"{key} {len(counts)}"})
        counts.append(len(rows_in(database_of(store))))
    assert len(set(counts)) == 1


def test_embedding_is_batched_and_outside_any_transaction(open_store):
    calls = []

    def embed(texts):
        calls.append(len(texts))
        store.put(("log",), "k", {}, index=False)  # would hang inside a write
        return [vector_of(text) for text in texts]

    store = open_store(index={**index_of(), "embed": embed})
    store.batch([PutOp(("a",), str(n), {"text": str(n % 100)}) for n in range(200)])
    assert calls == [64, 36]


def fail(texts):
    raise ConnectionError


@pytest.mark.parametrize(
    ("embed", "error"),
    [
        (fail, ConnectionError),
        (lambda texts: [[1.0] * 7], InputError),
        (lambda texts: [[float("nan")] * 8], InputError),
        (lambda texts: [[1e300] * 8], InputError),
        (lambda texts: [["1"] * 8], InputError),
        (lambda texts: [None], InputError),
    ],
)
def test_a_failing_embedder_or_a_bad_vector_stores_nothing(open_store, embed, error):
    store = open_store(index={**index_of(), "embed": embed})
    ops = [PutOp(("a",), "plain", {}), PutOp(("a",), "k", {"text": "x"})]
    for call in (
        lambda: store.batch(ops),
        lambda: asyncio.run(store.abatch(ops)),
        lambda: store.search((), query="x"),
    ):
        with pytest.raises(error):
            call()
    assert rows_in(database_of(store)) == []


def test_too_few_vectors_and_a_value_with_no_text_form_are_refused(open_store):
    store = open_store(index={"dims": 8, "embed": lambda texts: []})
    with pytest.raises(InputError, match="1 vectors"):
        store.put(("a",), "k", {})
    with pytest.raises(InputError, match="index=False"):
        store.put(("a",), "k", {"image": b"\xff"})


def test_an_async_embedder_serves_the_async_methods(open_store):
    async def embed(texts):
        return [vector_of(text) for text in texts]

    async def main(store):
        await store.aput(("a",), "k", {"text": "x"})
        assert await store.areindex() == 1
        return await store.asearch(("a",), query="x")

    found = asyncio.run(main(open_store(index={**index_of(), "embed": embed})))
    assert found[0].score == pytest.approx(1)


def test_other_dimensions_are_refused_until_a_reindex(open_store):
    early, old = open_store(index=index_of(4)), open_store(index=index_of(8))
    old.put(("a",), "k", {"text": "x"})
    old.put(("a",), "own", {"note": "y"}, index=["note"])
    old.put(("a",), "never", {"text": "x"}, index=False)
    open_store().put(("a",), "later", {"text": "z"})
    before = old.search(())
    for call in (
        lambda: open_store(index=index_of(4)),
        lambda: early.put(("b",), "k", {"text": "x"}),
        lambda: early.search((), query="x"),
    ):
        with pytest.raises(InputError, match=r"8 dimensions.*reindex"):
            call()

    assert open_store().reindex(index_of(4)) == 3
    new = open_store(index=index_of(4))
    assert [new.search((), query=text)[0].key for text in "xyz"] == ["k", "own", "later"]
    assert new.search(()) == before
    with pytest.raises(InputError, match="4 dimensions"):
        old.put(("a",), "k", {"text": "x"})


def test_dimensions_bind_only_while_there_are_vectors(open_store):
    open_store(index=index_of(8)).put(("a",), "k", {"text": "x"})
    open_store().delete(("a",), "k")
    store = open_store(index=index_of(4))
    store.put(("a",), "k", {"text": "x"})
    assert database_of(store).read(raw.dimensions) == 4


def test_a_reindex_that_is_cut_short_says_so_and_can_be_finished(open_store):
    store = open_store(index=index_of(8))
    store.batch([PutOp(("a",), f"{n:03}", {"text": str(n)}) for n in range(300)])
    with pytest.raises(ConnectionError):
        store.reindex({**index_of(4), "embed": fail})
    assert store.search((), query="7")[0].key == "007"

    def fail_late(texts):
        return fail(texts) if "299" in texts else [vector_of(text, 4) for text in texts]

    with pytest.raises(ConnectionError):
        store.reindex({**index_of(4), "embed": fail_late})
    reopened = open_store(index=index_of(4))
    with pytest.raises(InputError, match="cut short"):
        reopened.search((), query="7")
    assert reopened.reindex() == 300
    assert reopened.search((), query="299")[0].key == "299"


def test_a_put_during_a_reindex_keeps_its_own_vectors(open_store):
    store = open_store(index=index_of())
    store.put(("a",), "k", {"text": "old"})

    def embed(texts):
        if texts == ["old"]:
            store.put(("a",), "k", {"text": "new"})
        return [vector_of(text) for text in texts]

    store.reindex({**index_of(), "embed": embed})
    assert store.search((), query="new")[0].score == pytest.approx(1)


@pytest.mark.parametrize("dims", [8, 4])
@pytest.mark.parametrize("how", ["put", "aput", "update", "aupdate"])
def test_a_write_that_a_reindex_overtakes_is_embedded_by_the_new_model(open_store, how, dims):
    def overtaken(texts):
        store.reindex(index_of(dims))
        return [vector_of("by the old model") for _ in texts]

    store, value = open_store(index={**index_of(8), "embed": overtaken}), {"text": "x"}
    result = getattr(store, how)(("a",), "k", value if "put" in how else lambda _: value)
    if asyncio.iscoroutine(result):
        asyncio.run(result)
    assert store.search((), query="x")[0].score == pytest.approx(1)


def test_a_reindex_that_cannot_begin_leaves_the_old_index(open_store):
    store = open_store(index=index_of(8))
    store.put(("a",), "k", {"text": "x"})
    with refusing_disk(), pytest.raises(StorageFullError):
        store.reindex(index_of(4))
    assert keys_of(store.search((), query="x")) == ["k"]


def test_a_reindex_names_the_item_that_has_no_text_form(open_store):
    store = open_store()
    store.put(("users", "ada"), "photo", {"data": b"\xff"})
    with pytest.raises(InputError, match=r"'photo' of \('users', 'ada'\)"):
        store.reindex(index_of(fields=["$"]))


def test_only_an_index_needs_numpy(open_store, tmp_path, monkeypatch):
    open_store(index=index_of()).put(("a",), "k", {"text": "x"})
    monkeypatch.setitem(sys.modules, "numpy", None)
    monkeypatch.delitem(sys.modules, "edgeckpt.items.nearest")
    with pytest.raises(EdgeError, match=r"edgeckpt\[vectors\]"):
        EdgeStore(tmp_path / "new", index=index_of())
    assert keys_of(open_store().search((), query="x")) == ["k"]
