"""Pushing to a real Postgres, and to other savers."""

import threading
import traceback
from contextlib import closing

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.store.postgres import PostgresStore
from langgraph.types import Command

from edgeckpt import EdgeError, EdgeSaver, EdgeStore, EncryptionError, InputError, Retention
from edgeckpt.tools.push import postgres as postgres_target
from edgeckpt.tools.push.push import push
from tests.fixtures import scenes
from tests.fixtures.postgres import PASSWORD
from tests.fixtures.scenes import PORTABLE
from tests.support import graphs, versions
from tests.support.graphs import config
from tests.tools.push.support import Flaky, reasons


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """Tests only read it."""
    with EdgeSaver(tmp_path_factory.mktemp("full"), flush_interval=9) as saver:
        scenes.play(saver, PORTABLE)
        yield saver


def test_threads_arrive_whole_under_a_prefix_and_resume(full, url, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(scenes, "Reading")
        report = push(full.path, url, prefix="pi/")
    assert (report.threads, report.skipped, report.adapted) == (5, (), ())
    assert report.checkpoints == len(list(full.list(None)))
    with PostgresSaver.from_conn_string(url) as far:
        assert scenes.story(far, PORTABLE, "pi/") == scenes.story(full, PORTABLE)
        scenes.resume(far, "pi/")
        resumed = scenes.story(far, PORTABLE, "pi/")
        again = push(full.path, url, prefix="pi/")
        assert (again.threads, again.threads_unchanged, again.skipped) == (0, 5, ())
        assert scenes.story(far, PORTABLE, "pi/") == resumed


@pytest.mark.parametrize("kind", ["memory", "sqlite", "edge", "encrypted"])
def test_any_saver_gets_parallel_writes_in_their_order(full, tmp_path, kind):
    with SqliteSaver.from_conn_string(":memory:") as sqlite, EdgeSaver(tmp_path) as other:
        savers = {"memory": InMemorySaver(), "sqlite": sqlite, "edge": other}
        far = savers.get(kind) or InMemorySaver(serde=scenes.encrypted())
        assert push(full.path, far).skipped == ()
        assert scenes.story(far, PORTABLE) == scenes.story(full, PORTABLE)
        assert push(full.path, far).threads_unchanged == 5
        scenes.resume(far)
    if kind == "encrypted":
        assert {name for name, _ in far.blobs.values()} >= {"msgpack+aes", "bytes+aes"}


class Pathless(InMemorySaver):
    def put_writes(self, config, writes, task_id):
        super().put_writes(config, writes, task_id)


def test_the_order_of_tasks_does_not_matter_without_a_delta_channel(edge):
    where = graphs.put(edge, "t", {"x": 1})
    for task_id, task_path in ("b", "first"), ("a", "second"):
        edge.put_writes(where, [("x", task_path)], task_id, task_path)
    assert push(edge.path, far := Pathless(), store=False).skipped == ()
    assert sorted(far.get_tuple(where).pending_writes) == [
        ("a", "x", "second"),
        ("b", "x", "first"),
    ]


@versions.needs("delta")
def test_a_saver_that_loses_the_order_of_writes_is_found_out(full):
    far = Pathless()
    assert "back changed" in reasons(push(full.path, far, threads=["fan"]))["fan"]
    assert list(far.list(None)) == []


def test_a_checkpoint_that_came_back_changed_is_not_built_on(edge):
    class Forgetful(InMemorySaver):
        def put(self, config, checkpoint, metadata, versions):
            return super().put(config, checkpoint, {}, versions)

    far, where = Forgetful(), graphs.put(edge, "t", {})
    assert push(edge.path, far).threads == 1
    graphs.put(edge, graphs.put(edge, where, {}, user="me"), {})
    assert all("back changed" in reasons(push(edge.path, far))["t"] for _ in range(2))


def test_a_role_that_may_not_create_tables(edge, url, far):
    schema = far.conn.execute("SELECT current_schema").fetchone()["current_schema"]
    far.conn.execute(f"CREATE ROLE device LOGIN PASSWORD '{PASSWORD}'")
    far.conn.execute(f"GRANT USAGE ON SCHEMA {schema} TO device")
    graphs.put(edge, "t", {"x": [1]})
    with pytest.raises(EdgeError, match="permission denied"):
        push(edge.path, url.replace("edge:", "device:"))
    far.conn.execute(f"GRANT SELECT, INSERT, UPDATE ON ALL TABLES IN SCHEMA {schema} TO device")
    assert push(edge.path, url.replace("edge:", "device:")).threads == 1


def test_only_what_is_new_is_sent(edge, url, far, monkeypatch):
    graph = graphs.talk(graphs.talk(graphs.chat(edge, "delta"), 2), 1, "still")
    scenes.play(edge, ["form"])
    push(edge.path, far)
    graphs.talk(graph, [2])
    scenes.form(edge).invoke(Command(resume="two"), config("form"))  # adds no checkpoint
    puts, put = [], PostgresSaver.put
    monkeypatch.setattr(PostgresSaver, "put", lambda *call: puts.append(put(*call)))
    report = push(edge.path, url)
    assert (report.threads, report.checkpoints, report.threads_unchanged, len(puts)) == (2, 3, 1, 3)
    assert graphs.history(graphs.chat(far, "delta")) == graphs.history(graph)
    assert scenes.story(far, ["form"]) == scenes.story(edge, ["form"])


def test_a_replay_at_the_target_finds_each_write_in_its_slot(edge, far):
    where, writes = graphs.put(edge, "t", {}), [("__resume__", ["yes"]), ("x", 1), ("x", 2)]
    edge.put_writes(where, writes, "task")
    push(edge.path, far)
    far.put_writes(where, writes, "task")
    assert far.get_tuple(where).pending_writes == edge.get_tuple(where).pending_writes


@pytest.mark.parametrize("how", ["another device", "ran there", "answered there"])
def test_a_different_thread_at_the_target_is_left_alone(edge, far, how):
    if how == "answered there":
        scenes.play(edge, ["form"])
        push(edge.path, far)
        for saver, answer in ((far, "no"), (edge, "two"), (edge, "three")):
            scenes.form(saver).invoke(Command(resume=answer), config("form"))
    else:
        graphs.talk(graphs.chat(edge), 1, "form")
        if how == "ran there":
            push(edge.path, far)
        graphs.talk(graphs.chat(far), [1], "form")
        graphs.talk(graphs.chat(edge), [2], "form")
    before = list(far.list(None))
    assert "prefix" in reasons(push(edge.path, far))["form"]
    assert list(far.list(None)) == before


@pytest.mark.parametrize("kind", ["plain", "delta"])
def test_a_device_with_retention_builds_the_whole_history_at_the_target(tmp_path, far, kind):
    whole = graphs.talk(graphs.chat(InMemorySaver(), kind), 4)
    with EdgeSaver(tmp_path, flush_interval=9, retention=Retention(keep_last=3)) as edge:
        for turn in range(4):
            graphs.talk(graphs.chat(edge, kind), [turn])
            assert push(edge.path, far).checkpoints == 3
        assert graphs.history(graphs.chat(far, kind)) == graphs.history(whole)


def test_items_go_once_and_never_over_a_later_value(edge, url):
    with EdgeStore(edge.path) as store, PostgresStore.from_conn_string(url) as far:
        for key in ("same", "edited here", "edited there"):
            store.put(("a", "b"), key, {"v": [1, 1.5, None, {"Köln": True}]})
        store.put(("a",), "mortal", {"v": 1}, ttl=60)
        store.put(("a",), "expired", {"v": 1}, ttl=1e-9)
        store.put(("a",), "object", {"v": scenes.Reading(1.0)})
        store.put(("a",), "nan", {"v": float("nan")})
        store.put(("a",), long := graphs.noise(0, 9000), {"v": 1})
        report = push(edge.path, url)
        unfit = {"a/object", "a/nan", f"a/{long}"}
        assert (report.items, set(reasons(report))) == (4, unfit)
        assert far.get(("a", "b"), "same").value == store.get(("a", "b"), "same").value
        rows = far.conn.execute("SELECT key FROM store WHERE expires_at > now()").fetchall()
        assert rows == [{"key": "mortal"}]

        store.put(("a", "b"), "edited here", {"v": 2})
        far.put(("a", "b"), "edited there", {"v": 3})
        report = push(edge.path, url)
        assert (report.items, report.items_unchanged) == (1, 2)
        assert set(reasons(report)) == {*unfit, "a/b/edited there"}
        assert [far.get(("a", "b"), f"edited {at}").value["v"] for at in ("here", "there")] == [
            2,
            3,
        ]


def test_items_need_a_store_when_the_target_is_a_saver(edge):
    with EdgeStore(edge.path) as store:
        store.put(("a",), "k", {"v": 1})
        store.put(("a",), "mortal", {"v": 1}, ttl=60)
    assert [skipped.kind for skipped in push(edge.path, InMemorySaver()).skipped] == ["store"]
    assert push(edge.path, InMemorySaver(), store=False).skipped == ()
    far = InMemoryStore()
    assert "TTL" in reasons(push(edge.path, InMemorySaver(), store=far))["a/mortal"]
    assert far.get(("a",), "k").value == {"v": 1}


def test_an_encrypted_database_is_pushed_only_when_plaintext_is_asked_for(tmp_path, url, far):
    with EdgeSaver(tmp_path, serde=scenes.encrypted()) as edge:
        graphs.put(edge, "t", {"x": [1]})
        with pytest.raises(EncryptionError, match="plaintext"):
            push(edge.path, url, serde=edge.serde)
        assert list(far.list(None)) == []
        push(edge.path, url, serde=edge.serde, plaintext=True)
    assert graphs.state_of(far, "t") == {"x": [1]}


def test_a_connection_that_keeps_dropping_is_reopened(full, url, postgres, far, monkeypatch):
    monkeypatch.setattr(postgres_target, "RETRY_DELAYS", (0, 0))
    with closing(Flaky(postgres, 20_000, connections=99)) as proxy:
        assert push(full.path, proxy.url(url, postgres), store=False).skipped == ()
    assert proxy.cuts > 3
    assert scenes.story(far, PORTABLE) == scenes.story(full, PORTABLE)


def test_a_connection_that_stays_down_leaves_an_earlier_state(
    edge, url, postgres, far, monkeypatch
):
    monkeypatch.setattr(postgres_target, "RETRY_DELAYS", (0, 0))
    history = graphs.history(graphs.talk(graphs.chat(edge, "delta"), 8))
    proxy = Flaky(postgres, 20_000, connections=1)
    with pytest.raises(EdgeError, match="was lost"):
        push(edge.path, proxy.url(url, postgres), store=False)
    part = graphs.history(graphs.chat(far, "delta"))
    assert 0 < len(part) < len(history)
    assert [state[0] for state in part] == [state[0] for state in history[-len(part) :]]
    assert push(edge.path, url).checkpoints == len(history) - len(part)
    assert graphs.history(graphs.chat(far, "delta")) == history


@pytest.mark.parametrize("password", ["zebra", "zebra%zz", "zebra%ff", "zebra%40x"])
def test_no_error_shows_a_password(edge, url, password):
    with pytest.raises(EdgeError, match="URL") as caught:
        push(edge.path, url.replace(PASSWORD, password))
    assert "zebra" not in "".join(traceback.format_exception(caught.value))


def test_a_target_that_is_none_is_refused_before_any_connection(edge, monkeypatch):
    monkeypatch.setattr(postgres_target.psycopg, "connect", lambda **_: pytest.fail("it connected"))
    targets = ["", "zebra", "postgres://u:a@zebra@host/db", "postgres://u:1/zebra@host/db", None]
    for target in targets:
        with pytest.raises(InputError) as caught:
            push(edge.path, target)
        assert "zebra" not in "".join(traceback.format_exception(caught.value))


class Late(EdgeSaver):
    """Stores a checkpoint only once the next step has ended, as happens on a busy device."""

    joined = None

    def put(self, config, checkpoint, metadata, new_versions):
        if "branch:to:left" in checkpoint["channel_values"]:
            assert self.joined.wait(30)
        return super().put(config, checkpoint, metadata, new_versions)


def test_an_early_arrival_in_the_latest_checkpoint_is_reported(edge):
    where = config(checkpoint_ns="")
    for seen in ({"left"}, {"left", "right"}):
        checkpoint = empty_checkpoint() | {"channel_values": {"join:left+right:end": seen}}
        checkpoint["channel_versions"] = {"join:left+right:end": "1.1"}
        where = edge.put(where, checkpoint, {}, {})
    assert [one.kind for one in push(edge.path, InMemorySaver()).adapted] == ["join"]


@pytest.mark.parametrize("defer", [False, True])
def test_a_join_that_ran_ahead_of_its_checkpoint_does_not_keep_a_thread_back(tmp_path, far, defer):
    def joining(saver):
        def join(state):
            late.joined.set()
            return {"steps": ["join"]}

        builder = StateGraph(graphs.Errand).add_node(join, defer=defer)
        for side in ("left", "right"):
            builder.add_node(side, lambda state: {"steps": ["side"]}).add_edge(START, side)
        return builder.add_edge(["left", "right"], "join").compile(checkpointer=saver)

    unhurried = joining(InMemorySaver())
    with Late(tmp_path) as late:
        for _ in range(2):
            late.joined = threading.Event()
            joining(late).invoke({"task": "go"}, config())
            unhurried.invoke({"task": "go"}, config(), durability="sync")
        for target in (far, InMemorySaver()):
            assert push(late.path, target).skipped == ()
            assert graphs.history(joining(target)) == graphs.history(unhurried)
            assert joining(target).invoke({"task": "go"}, config())["steps"].count("join") == 3
