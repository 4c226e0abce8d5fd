import asyncio
import random
import re
import subprocess
import sys
from datetime import datetime, timezone
from types import MappingProxyType

import pytest
from langgraph.graph import START, StateGraph
from langgraph.store.base import (
    GetOp,
    InvalidNamespaceError,
    ListNamespacesOp,
    MatchCondition,
    PutOp,
    SearchOp,
)

from edgeckpt import EdgeError, EdgeStore, InputError, ReadOnlyError
from edgeckpt.items import layout, raw
from edgeckpt.storage.lmdb import rows
from tests.support.internals import database_of, write_count
from tests.support.stores import index_of, keys_of, rows_in


@pytest.mark.parametrize("size", [0, 390, 700, 5_000, 2_000_000])
def test_a_value_of_any_size_survives_reopening(open_store, size):
    value = {
        "data": random.Random(size).randbytes(size),
        "at": datetime(2020, 1, 1, tzinfo=timezone.utc),
    }
    with open_store() as store:
        store.put(("a",), "k", value)
    assert open_store().get(("a",), "k").value == value


def test_an_empty_value_and_any_mapping_are_items(store):
    store.put(("a",), "", {})
    store.put(["a"], 7, MappingProxyType({"n": 1}))
    assert {item.key: item.value for item in store.search(("a",))} == {"": {}, "7": {"n": 1}}


def test_values_are_copied_in_and_out(store):
    value = {"list": [1]}
    store.put(("a",), "k", value)
    value["list"].append(2)
    store.get(("a",), "k").value["list"].append(3)
    assert store.get(("a",), "k").value == {"list": [1]}


def test_a_prefix_matches_whole_labels_literally(store):
    labels = ["1", "10", "a_c", "abc", "ABC", "*", "a%"]
    for label in labels:
        store.put(("u", label), label, {})
    for label in labels:
        assert keys_of(store.search(("u", label))) == [label]
    assert store.list_namespaces(prefix=("u", "1")) == [("u", "1")]
    assert store.search(("u", "a")) == []
    assert store.delete_namespace(("u", "*")) == store.delete_namespace(("u", "1")) == 1
    assert len(store.search(("u",))) == 5


def test_only_namespaces_with_items_are_listed(store):
    assert store.get(("unknown",), "k") is None
    store.delete(("other",), "k")
    store.put(("a",), "k", {})
    store.delete(("a",), "k")
    assert store.list_namespaces() == []
    assert rows_in(database_of(store)) == [layout.STATE]


@pytest.mark.parametrize("length", [197, 198, 199, 200, 3000])
def test_long_labels_and_keys_stay_apart_and_in_order(store, length):
    names = ["x" * length + end for end in ("", "a", "b", "c", "\udc80")]
    for name in names:
        for key in names:
            store.put((name, "sub"), key, {"is": [name[-1], key[-1]]})
        store.put((name,), "top", {})
    assert store.list_namespaces() == sorted([(n,) for n in names] + [(n, "sub") for n in names])
    assert store.get((names[1], "sub"), names[2]).value == {"is": ["a", "b"]}
    assert keys_of(store.search((names[1],))) == ["top", *reversed(names)]
    assert store.delete_namespace((names[1],)) == 6
    assert store.list_namespaces(max_depth=1) == [(n,) for n in names if n != names[1]]


@pytest.mark.parametrize("length", range(layout.CLIP - 7, layout.CLIP + 1))
def test_a_long_prefix_finds_nothing_of_its_parent_or_its_siblings(open_store, length):
    store, top = open_store(index=index_of()), ("u", "x" * length)
    namespaces = [top, (*top, "a"), (*top, "a", "b"), (*top, "ab"), ("u", top[1] + "x")]
    store.batch([PutOp(namespace, "k", {"text": "t"}) for namespace in namespaces])
    for prefix in (*namespaces, (*top, "none")):
        expected = [namespace for namespace in namespaces if namespace[: len(prefix)] == prefix]
        exported, _ = database_of(store).read(lambda txn, prefix=prefix: raw.page(txn, prefix))
        for found in store.search(prefix), store.search(prefix, query="t"), exported:
            assert sorted(item.namespace for item in found) == expected
        assert store.list_namespaces(prefix=prefix) == expected


def test_overwriting_keeps_the_creation_date(store, machine):
    store.put(("a",), "k", {"n": 1})
    machine.wait(1)
    store.put(("a",), "k", {"n": 2})
    item = store.get(("a",), "k")
    assert item.created_at == datetime.fromtimestamp(machine.date - 60, timezone.utc)
    assert item.updated_at == datetime.fromtimestamp(machine.date, timezone.utc)


def test_search_lists_the_last_written_first_whatever_the_date(store, machine):
    for number, key in enumerate("abcdb"):
        store.put(("n", str(number % 3)), key, {})
        machine.date -= 3600
    assert keys_of(store.search(("n",))) == list("bdca")
    assert keys_of(store.search(("n",), offset=1, limit=2)) == list("dc")
    assert store.search(("n",), limit=0) == []
    item = store.get(("n", "1"), "b")
    assert item.updated_at >= item.created_at


def test_a_search_reads_no_rows_of_other_namespaces(store, monkeypatch):
    store.batch([PutOp((f"user{n % 50}",), str(n), {"n": n}) for n in range(1000)])
    checked, check = [], rows.checked_link
    monkeypatch.setattr(rows, "checked_link", lambda *args: checked.append(1) or check(*args))
    assert keys_of(store.search(("user7",), filter={"n": 7})) == ["7"]
    assert 20 <= len(checked) < 30


FILTERED = {
    "nine": {"n": 9, "tags": ["a", "b"], "pos": {"x": 1, "y": 2}},
    "ten": {"n": 10, "tags": ["a"], "pos": {"x": 1}, "a.b": 1},
    "broken": {"n": "broken", "tags": "a", "pos": 1},
    "none": {"flag": True},
    "big": {"id": 2**53 + 1, "flag": 1},
    "even": {"id": 2**53},
}


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({"n": {"$lt": 10}}, "nine"),
        ({"n": {"$gte": 9, "$lte": 9.5}}, "nine"),
        ({"n": {"$gt": "a"}}, "broken"),
        ({"n": {"$ne": 9}, "flag": None, "id": None}, "broken ten"),
        ({"tags": {"$eq": ["a"]}}, "ten"),
        ({"tags": ("a", "b")}, "nine"),
        ({"tags": ["b", "a"]}, ""),
        ({"pos": {"$eq": {"y": 2, "x": 1}}}, "nine"),
        ({"pos": {"$eq": {"x": 1}}}, "ten"),
        ({"pos": {"x": 1}}, "nine ten"),
        ({"pos": {"y": {"$gt": 1}}}, "nine"),
        ({"pos.y": 2}, "nine"),
        ({"a.b": 1}, "ten"),
        ({"id": {"$gt": 2**53}}, "big"),
        ({"id": float(2**53)}, "even"),
        ({"flag": True}, "none"),
        ({"flag": {"$gt": 0}}, "big"),
    ],
    ids=str,
)
def test_filters_are_exact_and_skip_values_of_another_kind(store, conditions, expected):
    store.batch([PutOp(("f",), key, value) for key, value in FILTERED.items()])
    assert sorted(keys_of(store.search(("f",), filter=conditions))) == expected.split()


def test_a_batch_reads_the_state_before_it_and_its_last_put_wins(store):
    store.put(("a",), "k", {"n": 0})
    ops = [PutOp(("a",), "k", None), PutOp(("a",), "k", {"n": 2}), GetOp(("a",), "k")]
    writes = write_count(store)
    assert store.batch(iter([*ops, PutOp(("b",), "k", {})]))[2].value == {"n": 0}
    assert write_count(store) == writes + 1
    assert store.get(("a",), "k").value == {"n": 2}


@pytest.mark.parametrize(
    ("op", "error"),
    [
        (PutOp((), "k", {}), InvalidNamespaceError),
        (PutOp(("a.b",), "k", {}), InvalidNamespaceError),
        (PutOp(("langgraph",), "k", {}), InvalidNamespaceError),
        (PutOp("users", "k", {}), InvalidNamespaceError),
        (GetOp(("a\0b",), "k"), InvalidNamespaceError),
        (PutOp(("a",), "k", "text"), InputError),
        (PutOp(("a",), "k", {"f": object()}), InputError),
        (PutOp(("a",), "k", {}, index="text"), InputError),
        (PutOp(("a",), "k", {}, ttl=float("nan")), InputError),
        (PutOp(("a",), "k", {}, ttl=-1), InputError),
        (SearchOp(("empty",), {"n": {"$in": [1]}}), InputError),
        (SearchOp(("empty",), {"$or": []}), InputError),
        (SearchOp(("empty",), {"n": {"$gt": None}}), InputError),
        (SearchOp(("a",), limit=-1), InputError),
        (ListNamespacesOp((MatchCondition("infix", ("a",)),)), InputError),
        ("get", InputError),
    ],
)
def test_one_bad_operation_stores_nothing_of_its_batch(store, op, error):
    with pytest.raises(error, match=re.escape(store.path)) as caught:
        store.batch([PutOp(("good",), "k", {}), op])
    assert isinstance(caught.value, EdgeError)
    assert store.list_namespaces() == []


@pytest.mark.parametrize(
    "options",
    [
        {"ttl": 5},
        {"ttl": {"default_tll": 5}},
        {"ttl": {"default_ttl": "5"}},
        {"ttl": {"refresh_on_read": "false"}},
        {"ttl": {"omit_expired": "false"}},
        {"index": {"dims": 0, "embed": len}},
        {"index": {"dims": 3}},
        {"index": {"dims": 3, "embed": 3}},
        {"index": {"dims": 3, "embed": len, "field": ["text"]}},
        {"index": {"dims": 3, "embed": len, "distance_type": "l2"}},
    ],
    ids=str,
)
def test_bad_options_create_no_database(tmp_path, options):
    with pytest.raises(InputError):
        EdgeStore(tmp_path / "db", **options)
    assert not (tmp_path / "db").exists()


@pytest.mark.parametrize("prefix", [(), "users"])
def test_delete_namespace_refuses_a_prefix_that_names_nothing(store, prefix):
    store.put(("u", "s", "e", "r", "s"), "k", {})
    with pytest.raises(InvalidNamespaceError):
        store.delete_namespace(prefix)
    assert len(store.search(())) == 1


def writes_to(namespace):
    return [
        lambda s: s.put(namespace, "k", {"n": 2}),
        lambda s: s.delete(namespace, "k"),
        lambda s: s.batch([PutOp(("mine",), "new", {}), PutOp(namespace, "k", None)]),
        lambda s: s.update(namespace, "k", lambda value: {"n": 2}),
        lambda s: s.delete_namespace(namespace),
        lambda s: s.delete_namespace(namespace[:1]),
        lambda s: asyncio.run(s.aput(namespace, "k", {"n": 2})),
        lambda s: asyncio.run(s.aupdate(namespace, "k", lambda value: {"n": 2})),
        lambda s: asyncio.run(s.adelete_namespace(namespace)),
    ]


def test_a_readonly_store_and_a_view_read_but_refuse_every_write(open_store):
    store, namespace = open_store(), ("org", "acme", "policies", "hr")
    store.put(namespace, "k", {"n": 1}, ttl=5)
    readonly = open_store(readonly=True)
    wildcard = store.with_readonly(("org", "*", "policies")).with_readonly(("other",))
    for guarded in readonly, store.with_readonly(("x",), ("org",)), wildcard:
        for write in writes_to(namespace):
            with pytest.raises(ReadOnlyError):
                write(guarded)
        assert [item.value for item in guarded.search(())] == [{"n": 1}]
    with pytest.raises(ReadOnlyError):
        readonly.sweep_ttl()


def test_a_view_writes_elsewhere(store):
    view = store.with_readonly(("org", "policies"))
    view.put(("org",), "k", {"n": 1})
    view.put(("org", "policies2"), "k", {"n": 1})
    assert view.update(("org",), "k", lambda value: {"n": value["n"] + 1}) == {"n": 2}
    assert view.delete_namespace(("org", "policies2")) == 1
    assert [item.value for item in store.search(())] == [{"n": 2}]


def test_a_closed_store_says_so_and_leaves_others_open(open_store):
    first, second = open_store(), open_store()
    first.close()
    second.put(("a",), "k", {})
    for call in (lambda: first.get(("a",), "k"), lambda: first.put(("a",), "k", {}), first.flush):
        with pytest.raises(EdgeError, match="closed"):
            call()


def test_one_store_serves_a_graph_in_sync_and_async_runs(store):
    def visit(state, runtime):
        return runtime.store.update(("a",), "k", lambda old: {"n": old["n"] + 1 if old else 1})

    graph = StateGraph(dict).add_node(visit).add_edge(START, "visit").compile(store=store)
    runs = [graph.invoke({}), asyncio.run(graph.ainvoke({})), asyncio.run(graph.ainvoke({}))]
    assert runs == [{"n": 1}, {"n": 2}, {"n": 3}]


HOLD_THE_LOCK = """
import sys
from edgeckpt.storage import Database
Database(sys.argv[1]).write(lambda txn: (print(flush=True), sys.stdin.read()))
"""


def test_the_loop_runs_on_while_another_process_holds_the_writers_lock(store):
    async def main(holder):
        writes = asyncio.gather(
            store.aput(("a",), "k", {}),
            store.aupdate(("a",), "u", lambda value: {}),
            store.adelete_namespace(("b",)),
            store.asweep_ttl(),
        )
        await asyncio.sleep(0.05)
        assert await store.asearch(("a",)) == []
        holder.stdin.close()
        await writes
        assert sorted(keys_of(await store.asearch(("a",)))) == ["k", "u"]

    command = [sys.executable, "-c", HOLD_THE_LOCK, store.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        asyncio.run(main(holder))
