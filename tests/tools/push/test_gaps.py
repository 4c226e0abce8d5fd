"""Catching up when history was pruned before the target had it, and whose thread that is."""

import shutil
from contextlib import closing, suppress
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from edgeckpt import EdgeError, EdgeSaver, Retention, push, restore
from edgeckpt.tools.push import postgres as postgres_target
from edgeckpt.tools.push import send_thread
from tests.fixtures import scenes
from tests.support import graphs, versions
from tests.support.graphs import config
from tests.tools.push import support
from tests.tools.push.support import adapted, is_unchanged, latest, reasons, states, workshop


def device(path, keep_last=3):
    return EdgeSaver(path, flush_interval=9, retention=Retention(keep_last=keep_last))


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param("plain", marks=pytest.mark.slow),
        pytest.param("delta", marks=versions.needs("delta")),
    ],
)
def test_a_push_catches_up_after_each_gap_and_says_so(tmp_path, target, kind):
    there, sent = graphs.chat(target, kind, size=20), []
    with device(tmp_path) as edge:
        here = graphs.chat(edge, kind, size=20)
        for turns in (range(2), [2], range(3, 15), [15]):  # the second gap holds a snapshot
            graphs.talk(here, turns)
            if 3 in turns:
                edge.sweep()  # so that one gap is of checkpoints that are really gone
            assert adapted(push(tmp_path, target)) == ({"gap"} if len(turns) > 1 else set())
            sent = states(here) + sent
            assert states(there) == sent
            assert is_unchanged(push(tmp_path, target))
        if versions.HAS["transcript"]:  # which the wrapper forwards
            assert states(graphs.chat(graphs.Wrapper(target), kind)) == sent
        assert graphs.messages(graphs.talk(there, [16])) == graphs.messages(graphs.talk(here, [16]))


@versions.needs("delta")
def test_history_that_the_target_has_lost_is_made_up_for(tmp_path, far):
    with device(tmp_path) as edge:
        graph = graphs.talk(graphs.chat(edge, "delta"), 1)
        push(edge.path, far)
        far.conn.execute("DELETE FROM checkpoint_writes")
        graphs.talk(graph, [1])
        assert adapted(push(edge.path, far)) == {"gap"}
        assert latest(graphs.chat(far, "delta")) == latest(graph)


@pytest.mark.slow
def test_paused_subgraphs_and_their_memory_resume_after_a_gap(tmp_path, url, far):
    with device(tmp_path, keep_last=1) as edge:
        for orders in ("a", ["b", "c", "d?"]):
            for order in orders:
                workshop(edge).invoke({"order": order}, config())
            assert adapted(push(tmp_path, url)) == {"gap"}
        assert latest(workshop(far)) == latest(workshop(edge))
        for given in (Command(resume="x"), Command(resume="y"), {"order": "e"}):
            ends = [workshop(saver).invoke(given, config()) for saver in (far, edge)]
        assert ends[0] == ends[1] and ends[0]["done"] == ["a", "b", "c", "d?", "e"]


@pytest.mark.slow
@versions.needs("transcript")  # as new a LangGraph as deepagents needs
def test_a_deep_agent_that_was_pruned_before_its_first_push_goes_on(tmp_path, far, monkeypatch):
    pytest.importorskip("deepagents")
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    from deepagents import create_deep_agent
    from scripted import ScriptedModel, call

    def script(messages):
        verb, _, name = messages[-1].text.partition(" ")
        if messages[-1].type == "tool":
            return messages[-1].text
        if verb == "delegate":
            return call("task", description=f"write {name}", subagent_type="general-purpose")
        content = {"content": f"about {name}"} if verb == "write" else {}
        return call(f"{verb}_file", file_path=f"/{name}", **content)

    there = create_deep_agent(ScriptedModel(script=script), checkpointer=far)
    with device(tmp_path, keep_last=4) as edge:
        here = create_deep_agent(ScriptedModel(script=script), checkpointer=edge)
        for names in (range(3), range(3, 20), [20]):
            for name in names:
                here.invoke({"messages": f"{('write', 'delegate')[name % 2]} {name}"}, config())
            assert adapted(push(tmp_path, far)) == {"gap"}
            assert states(there)[:4] == states(here)
    assert len(there.get_state(config()).values["files"]) == 21
    assert "about 1" in there.invoke({"messages": "read 1"}, config())["messages"][-1].text


@versions.needs("delta")
@pytest.mark.parametrize("was_pushed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_push_cut_at_any_call_leaves_a_real_state_and_is_finished_later(tmp_path, was_pushed):
    with device(tmp_path / "db", keep_last=2) as edge:
        for turn in range(2):
            state = scenes.fan(edge).invoke({"letters": [str(turn)]}, config())
            if not turn:
                real = [state if was_pushed else {"letters": []}]
                edge.backup(tmp_path / "early")
        scenes.fan(edge).update_state(config(), {"letters": ["!"]}, as_node="rest")
        real += (state[1] for state in states(scenes.fan(edge)))
        for calls in range(99):
            far = support.Failing()
            if was_pushed:
                push(tmp_path / "early", far)
            far.left[0] = calls
            with suppress(EdgeError):
                push(edge.path, far)
                break
            assert (scenes.fan(far).get_state(config()).values or {"letters": []}) in real
            far.left[0] = 99
            assert adapted(push(edge.path, far)) <= {"gap"}
            assert states(scenes.fan(far))[:2] == states(scenes.fan(edge))
        assert 3 < calls < 98


@pytest.mark.slow
def test_a_link_cut_anywhere_keeps_a_subgraphs_memory_in_step(
    tmp_path, url, postgres, far, monkeypatch
):
    monkeypatch.setattr(postgres_target, "RETRY_DELAYS", ())
    with device(tmp_path / "db", keep_last=1) as edge:
        for order in "abc":
            workshop(edge).invoke({"order": order}, config())
            if order == "a":
                edge.backup(tmp_path / "early")
    for allowance in range(2000, 99_000, 1000):
        far.delete_thread("t")
        push(tmp_path / "early", far)
        with (
            closing(support.Flaky(postgres, allowance, connections=2)) as proxy,
            suppress(EdgeError),
        ):
            push(tmp_path / "db", proxy.url(url, postgres), store=False)
        state = workshop(far).invoke({"order": "z"}, config())
        assert state["log"][-3] == 2 * len(state["done"])  # the memory has two notes a turn
        if len(state["done"]) == 4:
            break
    assert 4000 < allowance < 98_000


@pytest.mark.slow
def test_a_run_that_was_cut_short_ends_at_the_target_as_it_did_here(edge):
    workshop(edge).invoke({"order": "a"}, config())
    expected = workshop(edge).invoke({"order": "b"}, config())
    edge.delete_thread("t")
    workshop(edge).invoke({"order": "a"}, config())
    for calls in range(3, 99):
        far = support.Failing()
        far.left[0] = calls
        with suppress(EdgeError):
            push(edge.path, far)
            break
        far.left[0] = float("inf")
        workshop(far).invoke(None, config())
        assert workshop(far).invoke({"order": "b"}, config()) == expected
    assert 20 < calls < 98


def test_history_pruned_in_the_middle_of_a_push_becomes_a_gap(edge, monkeypatch):
    class Slow(InMemorySaver):
        def put(self, *arguments):
            edge.prune(["t"])
            return super().put(*arguments)

    monkeypatch.setattr(send_thread, "BATCH_BYTES", 1)
    kind = versions.or_plain("delta")
    graph, far = graphs.talk(graphs.chat(edge, kind), 3), Slow()
    report = push(edge.path, far)
    assert (report.checkpoints, adapted(report)) == (2, {"gap"})
    assert latest(graphs.chat(far, kind)) == latest(graph)


def test_a_fork_that_outlives_its_start_is_no_run_at_the_target(tmp_path, target):
    with device(tmp_path, keep_last=5) as edge:
        graph = graphs.talk(graphs.chat(edge, kind := versions.or_plain("delta")), 3)
        push(tmp_path, target)
        graph.invoke(graphs.question(7), list(graph.get_state_history(config()))[3].config)
        for turn in (8, 9):
            assert adapted(push(tmp_path, target)) == set()
            assert latest(graphs.chat(target, kind)) == latest(graph)
            graphs.talk(graph, [turn])


def test_a_turn_at_the_target_in_the_middle_of_a_first_push_is_not_deleted(edge, monkeypatch):
    class Interrupted(InMemorySaver):
        def put(self, where, checkpoint, metadata, new_versions):
            stored = super().put(where, checkpoint, metadata, new_versions)
            if metadata["step"] == 1:
                graphs.talk(graphs.chat(far), ["there"])
                edge.prune(["t"])  # so that the push plans again
            return stored

    monkeypatch.setattr(send_thread, "BATCH_BYTES", 1)
    graphs.talk(graphs.chat(edge), 3)
    far = Interrupted()
    assert "gone on differently" in reasons(push(edge.path, far))["t"]
    assert graphs.messages(graphs.chat(far))[-1].id == "qthere!"


def assert_refused(path, target, why):
    before = list(target.list(None))
    assert why in reasons(push(path, target))["t"]
    assert list(target.list(None)) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "whose", ["another device", "a card from the same image", "an earlier thread"]
)
def test_a_thread_of_the_same_id_is_not_taken_for_a_gap(tmp_path, target, whose):
    ours, theirs = tmp_path / "ours", tmp_path / ("ours" if "earlier" in whose else "theirs")
    device(ours).close()
    if "image" in whose:
        shutil.copytree(ours, theirs)
    for path in (theirs, ours):
        with device(path) as edge:
            edge.delete_thread("t")
            graph = graphs.talk(graphs.chat(edge), 2)
            expected = latest(graph)
        if not list(target.list(None)):
            push(path, target)
    assert_refused(ours, target, "shares no checkpoint")
    assert push(ours, target, prefix="again/").threads == 1
    target.delete_thread("t")
    assert push(ours, target).threads == 1
    assert latest(graphs.chat(target)) == latest(graphs.chat(target), "again/t") == expected


@pytest.mark.parametrize(
    "there", [{"order": "there"}, Command(resume="there")], ids=["ran", "answered"]
)
def test_what_the_target_did_during_a_gap_is_not_buried(tmp_path, target, there):
    with device(tmp_path, keep_last=2) as edge:
        workshop(edge).invoke({"order": "a?"}, config())
        push(tmp_path, target)
        workshop(target).invoke(there, config())
        for given in (Command(resume="x"), Command(resume="y"), {"order": "b"}):
            workshop(edge).invoke(given, config())
        edge.sweep()
    assert_refused(tmp_path, target, "gone on differently")


@pytest.mark.slow
def test_answers_that_were_pushed_are_not_taken_for_the_targets(tmp_path, target):
    with device(tmp_path, keep_last=2) as edge:
        for given in ({"order": "a?"}, Command(resume="x")):
            workshop(edge).invoke(given, config())
            push(tmp_path, target)
        for given in (Command(resume="y"), {"order": "b"}):
            workshop(edge).invoke(given, config())
        assert adapted(push(tmp_path, target)) == {"gap"}
        assert latest(workshop(target)) == latest(workshop(edge))


@pytest.mark.parametrize("is_proved", [False, True])
def test_a_thread_without_a_record_gains_one_when_it_is_proved_ours(tmp_path, far, is_proved):
    with device(tmp_path) as edge:
        graph = graphs.talk(graphs.chat(edge), 1)
        push(tmp_path, far)
        far.conn.execute("UPDATE checkpoints SET checkpoint = checkpoint - 'edgeckpt'")
        assert not is_proved or is_unchanged(push(tmp_path, far))
        graphs.talk(graph, range(1, 4))
        if is_proved:
            assert adapted(push(tmp_path, far)) == {"gap"}
        else:
            assert_refused(tmp_path, far, "shares no checkpoint")


@pytest.mark.slow
@pytest.mark.parametrize("how", ["on a new card", "one thread", "in place"])
def test_turns_that_a_restore_undid_are_not_buried(tmp_path, far, how):
    with device(path := tmp_path / "db", keep_last=9) as edge:
        graph = graphs.talk(graphs.chat(edge), 1)
        edge.backup(tmp_path / "backup")
        graphs.talk(graph, [1])
        push(path, far)
    path = tmp_path / "new" if how == "on a new card" else path
    restore(path, tmp_path / "backup", threads=["t"] if how == "one thread" else None)
    assert is_unchanged(push(path, far))
    with device(path, keep_last=9) as edge:
        for turns in ([7], range(8, 12)):  # without a gap, and with one
            graph = graphs.talk(graphs.chat(edge), turns)
            assert_refused(path, far, "restored")
        assert push(path, far, prefix="again/").threads == 1
        assert latest(graphs.chat(far), "again/t") == latest(graph)


@pytest.mark.parametrize("place", ["new", "db"])
def test_a_restore_that_undid_nothing_of_the_targets_is_no_obstacle(tmp_path, far, place):
    with device(path := tmp_path / "db") as edge:
        graph = graphs.talk(graphs.chat(edge), 1)
        push(path, far)
        edge.backup(tmp_path / "backup")
        graphs.talk(graph, [1])
    restore(path := tmp_path / place, tmp_path / "backup")
    with device(path) as edge:
        graph = graphs.talk(graphs.chat(edge), range(2, 5))
        assert adapted(push(path, far)) == {"gap"}
        assert latest(graphs.chat(far)) == latest(graph)


@pytest.mark.parametrize("puts", [0, 1], ids=["perhaps landed", "landed"])
def test_a_gap_is_logged_if_the_push_then_fails(tmp_path, caplog, puts):
    far = support.Failing()
    with device(tmp_path, keep_last=2) as edge:
        graphs.put(edge, graphs.put(edge, graphs.put(edge, "t", {}), {}), {})
    far.left[0] = puts
    with pytest.raises(EdgeError):
        push(tmp_path, far)
    assert "gap" in caplog.text
