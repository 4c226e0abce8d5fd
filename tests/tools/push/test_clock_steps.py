"""Threads whose ids are out of order, on a target that takes the highest for the latest."""

import pytest
from langgraph.func import entrypoint, task
from langgraph.types import Command, interrupt

from edgeckpt import EdgeSaver, Retention, push
from tests.support import graphs
from tests.support.graphs import config
from tests.tools.push.support import adapted, is_unchanged, latest, reasons, states, workshop


def latest_id(saver):
    return saver.get_tuple(config()).checkpoint["id"]


@pytest.mark.parametrize(
    "days",
    [(0, -20_000), pytest.param((2, 0), marks=pytest.mark.slow)],
    ids=["to 1970", "from the future"],
)
def test_the_latest_keeps_its_id_if_the_older_ones_can_move(edge, target, reboot, days):
    for off, order in zip(days, ("a", "b?"), strict=True):
        reboot(off)
        workshop(edge).invoke({"order": order}, config())
    assert adapted(push(edge.path, target)) == {"ids"}
    assert latest_id(target) == latest_id(edge)
    assert states(workshop(target)) == states(workshop(edge))
    assert is_unchanged(push(edge.path, target))
    reboot(0)
    for answer in "xy":
        workshop(target).invoke(Command(resume=answer), config())
    assert latest(workshop(target))[1]["done"] == ["a", "b?"]
    assert is_unchanged(push(edge.path, target))


@pytest.mark.parametrize("keep_last", [pytest.param(None, marks=pytest.mark.slow), 1])
def test_a_paused_run_resumes_under_new_ids_and_repeats_nothing(tmp_path, far, reboot, keep_last):
    with EdgeSaver(tmp_path, flush_interval=9, retention=Retention(keep_last=keep_last)) as edge:
        workshop(edge).invoke({"order": "a"}, config())
        push(tmp_path, far)
        reboot(-7)
        workshop(edge).invoke({"order": "b?"}, config())
        assert adapted(push(tmp_path, far)) == {"ids", *["gap"] * bool(keep_last)}
        workshop(edge).invoke(Command(resume="x"), config())
        assert push(tmp_path, far).threads == 1 and is_unchanged(push(tmp_path, far))
        assert latest_id(far) != latest_id(edge)
        assert latest(workshop(far)) == latest(workshop(edge))
        assert states(workshop(far))[: keep_last or 99] == states(workshop(edge))
        expected = workshop(edge, here := []).invoke(Command(resume="y"), config())
    reboot(0)
    graph = workshop(far, there := [])
    (question,) = graph.get_state(config()).interrupts
    assert graph.invoke(Command(resume={question.id: "y"}), config()) == expected
    assert there == here == ["work", "relay", "ask", "close"]
    assert graph.get_state(config()).values == expected


def test_a_clock_that_is_ahead_does_not_hide_a_run_at_the_target(edge, target, reboot):
    for turn, off in enumerate((3, 3, 0, 5 / 1440)):
        reboot(off)
        graphs.talk(graphs.chat(edge), [turn])
        assert adapted(push(edge.path, target)) == ({"ids"} if off else set())
    assert states(graphs.chat(target)) == states(graphs.chat(edge))
    reboot(0)
    assert len(graphs.messages(graphs.talk(graphs.chat(target), [4]))) == 10


def test_a_run_at_the_target_is_still_noticed_after_a_step_back(edge, far, reboot):
    graphs.talk(graphs.chat(edge), 1)
    push(edge.path, far)
    graphs.talk(graphs.chat(far), [1])
    reboot(-1)
    graphs.talk(graphs.chat(edge), [2, 3])
    edge.prune(["t"])
    assert "gone on differently" in reasons(push(edge.path, far))["t"]


def test_ids_of_another_form_are_put_in_order_too(edge, far):
    where = graphs.put(edge, graphs.put(edge, "t", {"x": 1}, id="9"), {"x": 2}, id="1")
    assert adapted(push(edge.path, far)) == {"ids"}
    graphs.put(edge, where, {"x": 3}, id="2")
    assert adapted(push(edge.path, far)) == {"ids"}
    assert [one.checkpoint["channel_values"]["x"] for one in far.list(None)] == [3, 2, 1]


def flow(saver, calls):
    @task
    def pay(amount):
        calls.append(amount)
        return amount

    @entrypoint(checkpointer=saver)
    def order(amount, *, previous=None):
        return [*(previous or ()), pay(amount).result(), interrupt("sure?")]

    return order


def test_a_paused_function_that_would_lose_its_tasks_waits_for_its_run_to_end(edge, far, reboot):
    here, there = flow(edge, []), flow(far, calls := [])
    reboot(2)  # a clock that is only ahead is no reason to hold it back
    here.invoke(1, config())
    assert adapted(push(edge.path, far, prefix="ahead/")) == set()
    edge.delete_thread("t")

    reboot(0)
    here.invoke(1, config())
    here.invoke(Command(resume="yes"), config())
    push(edge.path, far)
    reboot(-1)
    here.invoke(2, config())
    assert "once this run has ended" in reasons(push(edge.path, far))["t"]
    here.invoke(Command(resume="no"), config())
    assert adapted(push(edge.path, far)) == {"ids"}
    reboot(0)
    there.invoke(3, config())
    assert there.invoke(Command(resume="ok"), config()) == [1, "yes", 2, "no", 3, "ok"]
    assert calls == [3]
