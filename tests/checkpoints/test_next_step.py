"""A write goes on from what the last one kept of its thread, and still stores exactly the same."""

import operator
from contextlib import nullcontext
from random import Random
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from edgeckpt import EdgeError, EdgeSaver, Retention
from edgeckpt.checkpoints import catalog, latest_rows, next_step
from edgeckpt.checkpoints.catalog import Thread
from edgeckpt.checkpoints.trash import THREAD_TABLES
from edgeckpt.compat.private import DeltaSnapshot
from edgeckpt.saver import translate
from edgeckpt.serde.serializer import Serializer
from edgeckpt.storage import Transaction
from edgeckpt.storage.lmdb.snapshot import Snapshot
from edgeckpt.storage.tables import CATALOG
from tests.support.children import in_child
from tests.support.graphs import config, noise, put, state_of
from tests.support.internals import database_of, empty_the_wal, refusing_disk
from tests.support.marks import slow
from tests.support.twins import assert_no_leak, needs

METADATA = [
    {"run_id": "run"},
    {"note": noise(0, 3000)},
    {"parents": {"": "a0001"}},
    {"parents": {"": "a0002"}},
    {"counters_since_delta_snapshot": {"v": (1, 1)}},
]


def act(saver, rng, stored):
    """One call, mostly near the end of a namespace, in any order. `stored` has the ids so far."""
    thread, namespace = rng.choice("aab"), rng.choice(["", "", "", f"sub:{rng.randrange(12)}"])
    ids = stored.setdefault((thread, namespace), [None])
    near = rng.choice([ids[-1]] * 4 + ids[-3:] + [rng.choice(ids)])
    following = f"a{len(ids):04}"
    value = rng.choice([1, noise(rng.randrange(5), 300), noise(rng.randrange(50), 3000)])
    kind = rng.randrange(100)
    if kind < 40:
        id_ = rng.choice([following] * 20 + [near or following, f"a0000{len(ids)}"])
        values = rng.choice([{"v": value}] * 8 + [{}, {"v": DeltaSnapshot(value)}])
        checkpoint = {"id": id_, "channel_values": values, "channel_versions": {"v": 1}}
        checkpoint |= rng.choice([{}] * 19 + [{"pending_sends": []}])
        at = config(thread, checkpoint_ns=namespace, checkpoint_id=near)
        saver.put(at, checkpoint, rng.choice([{}] * 9 + METADATA), {})
        ids.append(id_)
    elif kind < 96:
        at = config(thread, checkpoint_ns=namespace, checkpoint_id=near or following)
        writes = [(rng.choice(["v", "__error__"]), value)] * rng.randint(1, 2)
        saver.put_writes(at, writes, f"task {rng.randrange(rng.choice([2, 30]))}")
    elif kind < 97:
        saver.delete_thread(thread)
    elif kind < 98:
        saver.prune([thread])
    else:
        empty_the_wal(saver)


def rows_of(txn):
    tables = CATALOG, *THREAD_TABLES
    rows = {(t.name, key): row for t in tables for key, row in txn.scan_unverified(t, b"")}
    return rows | {("catalog", b"!growth"): None}  # it counts pages


@pytest.mark.parametrize(("keep_last", "calls"), [(3, 300), *slow((3, 3000), (None, 3000))])
def test_the_rows_are_those_of_a_writer_that_keeps_nothing(
    open_saver, clocks, monkeypatch, keep_last, calls
):
    def run(name):
        vars(clocks).update(start)
        retention = Retention(keep_last=keep_last)
        saver, rng, stored = open_saver(name, flush_interval=99, retention=retention), Random(1), {}
        refused = []
        for call in range(calls):
            clocks.wait(seconds=rng.choice([0, 0.01, 0.01, 0.01, 2]))
            clocks.set_date_by(seconds=rng.choice([0] * 40 + [-9, 9]))
            if rng.random() < 0.01:
                clocks.reboot()
            try:
                with refusing_disk() if rng.random() < 0.03 else nullcontext():
                    act(saver, rng, stored)
            except EdgeError:  # also for a checkpoint that needs a removed parent's history
                refused.append(call)
        assert 0 < len(refused) < calls / 5
        with saver:
            return database_of(saver).read(rows_of), refused

    start = vars(clocks).copy()
    monkeypatch.setattr(catalog, "_NAMESPACES_KEPT", 4)
    monkeypatch.setattr(latest_rows, "_MOST_TASKS", 2)
    with_kept = run("kept")
    for name in "_usual_checkpoint", "_usual_writes":
        monkeypatch.setattr(next_step, name, lambda txn, new: None)
    assert run("in Python") == with_kept
    monkeypatch.setattr(Thread, "keep", lambda self: None)
    assert run("afresh") == with_kept


def test_another_process_s_writes_are_noticed(saver):
    def elsewhere():
        with EdgeSaver(saver.path) as other:
            other.put_writes(at, [("v", "theirs")], "second")
            put(other, first, {"v": noise(3, 500)}, id=at["configurable"]["checkpoint_id"])

    at = put(saver, first := put(saver, "t", {"v": noise(1, 500)}), {"v": noise(2, 500)})
    saver.put_writes(at, [("v", "ours")], "first")
    in_child(elsewhere)
    saver.put_writes(at, [("v", "too late")], "second")
    last = put(saver, at, {"v": noise(2, 500) + "1"})
    assert [write[2] for write in saver.get_tuple(at).pending_writes] == ["ours", "theirs"]
    assert state_of(saver, at) == {"v": noise(3, 500)}
    assert state_of(saver, last) == {"v": noise(2, 500) + "1"}


def test_a_value_that_is_changed_in_place_is_stored_as_it_then_is(saver):
    value, at, seen = [noise(0, 500)], "t", []
    for step in range(5):
        value[0] = value[0][:step] + "-" + value[0][step + 1 :]
        seen.append((at := put(saver, at, {"v": value}), value.copy()))
    assert all(state_of(saver, where) == {"v": then} for where, then in seen)


@needs("edgeckpt.storage._rows")
def test_the_usual_step_reads_nothing_from_lmdb(saver, clocks, monkeypatch):
    def step(at, number):
        saver.put_writes(at, [("v", noise(number, 200))], "task")
        return put(saver, at, {"v": noise(number, 200)})

    at = put(saver, "t", {})
    for number in range(3):
        at = step(at, number)
    with monkeypatch.context() as patch:
        patch.setattr(Snapshot, "txn", property(lambda _: pytest.fail("LMDB was read")))
        for number in range(3, 9):
            at = step(at, number)
    assert state_of(saver, "t") == {"v": noise(8, 200)}


def test_a_failed_call_s_rows_are_freed_at_once(saver):
    at, transactions = put(saver, "t", {}), []
    database_of(saver).write(transactions.append)
    with refusing_disk(), pytest.raises(EdgeError):
        put(saver, at, {"v": noise(0, 300)})
    assert not transactions[0].changes and not transactions[0].kept


@needs("edgeckpt.checkpoints._next_step")
@pytest.mark.parametrize("value", [1, noise(0, 300)], ids=["inline", "in the stream"])
def test_the_c_code_takes_the_usual_step_and_leaks_nothing(saver, value):
    serializer, taken = Serializer(saver.serde, "", None), 0
    first = put(saver, put(saver, "t", {}, id="a"), {"v": value}, id="b")
    checkpoint = {"id": "c", "channel_values": {"v": value}}
    new = translate.new_checkpoint(serializer, first, checkpoint, {}, {})
    writes = translate.new_writes(serializer, first, [("v", value)], "task", "")

    def step(txn):
        nonlocal taken
        next_step.put_checkpoint(txn, new._replace(id="bb"))[0].keep()
        next_step.put_writes(txn, writes)
        taken += bool(next_step._usual_writes(txn, writes._replace(checkpoint_id="bb")))
        taken += bool(next_step._usual_checkpoint(txn, new._replace(parent="bb")))
        txn.rollback()

    watched = new.thread, new.id, new.fields, new.metadata, new.values, *writes.writes[0][1:]
    database_of(saver).read(step)
    assert taken == 2
    assert_no_leak(database_of(saver).read, step, watched=watched)


class Parts(TypedDict):
    parts: Annotated[list, operator.add]


def test_the_rows_read_for_a_send_to_many_subgraphs_grow_linearly(saver, monkeypatch):
    def rows_read(count):
        inner = StateGraph(Parts).add_node("work", lambda s: {"parts": [noise(s["parts"], 1500)]})
        outer = StateGraph(Parts).add_node("sub", inner.add_edge(START, "work").compile())
        outer.add_conditional_edges(
            START, lambda _: [Send("sub", {"parts": [n]}) for n in range(count)]
        )
        reads.clear()
        state = outer.compile(saver).invoke({}, config(str(count)) | {"max_concurrency": 1})
        assert len(state["parts"]) == 2 * count
        return reads.count(CATALOG)

    reads, get = [], Transaction.get
    monkeypatch.setattr(Transaction, "get", lambda *call: reads.append(call[1]) or get(*call))
    assert rows_read(45) < 3.5 * rows_read(15)
