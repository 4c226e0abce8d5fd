"""History goes as the policy says, and what remains never changes."""

import json
import threading
import time
from datetime import timedelta

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command

from edgeckpt import EdgeError, InputError, Retention, SweepReport
from tests.support import disk
from tests.support.graphs import (
    KINDS,
    chat,
    chat_state,
    config,
    delegating,
    history,
    listed_parent,
    messages,
    noise,
    put,
    question,
    state_of,
    talk,
)
from tests.support.internals import empty_the_wal
from tests.support.marks import slow

DAY = timedelta(days=1)


def count(saver, thread="t"):
    return len(list(saver.list(config(thread))))


def names(saver):
    return sorted(info.thread_id for info in saver.threads())


def test_without_a_policy_nothing_goes(saver, clocks):
    talk(chat(saver), 3)
    clocks.wait(days=9999)
    assert saver.sweep() == SweepReport()
    assert count(saver) == 9


@pytest.mark.parametrize("keep", [1, 4])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("durability", ["async", *slow("exit")])
def test_keep_last_leaves_the_newest_as_they_were(open_saver, kind, keep, durability):
    saver = open_saver(retention=Retention(keep_last=keep), flush_interval=60)
    options = {"kind": kind, "window": 30, "size": 5000}
    expected = history(talk(chat(InMemorySaver(), **options), 30, durability=durability))[:keep]
    graph = talk(chat(saver, **options), 30, durability=durability)
    assert history(graph) == expected
    oldest = list(saver.list(config()))[-1]
    assert (listed_parent(saver, oldest) if kind == "delta" else oldest.parent_config) is None
    saver.compact()
    saver.close()
    assert history(chat(open_saver(), **options)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("build", ["plain", "delta", "transcript", "subgraph"])
def test_a_bounded_state_takes_bounded_disk(open_saver, tmp_path, build):
    saver = open_saver(retention=Retention(keep_last=5), flush_interval=0.05)
    if build == "subgraph":
        builder = StateGraph(chat_state("plain")).add_node("inner", chat(None, size=2000))
        builder.add_node("trim", chat(None, window=8)).add_edge("inner", "trim")
        graph = builder.add_edge(START, "inner").compile(checkpointer=saver)
        run = lambda turns: [graph.invoke(restart(t), config()) for t in turns]  # noqa: E731
    else:
        graph = chat(saver, build, window=8, size=4000)
        run = lambda turns: talk(graph, turns)  # noqa: E731
    sizes = []
    for turns in (range(20), range(20, 200)):
        run(turns)
        while_open = disk.size(tmp_path / "db")
        empty_the_wal(saver)
        sizes.append(disk.size(tmp_path / "db"))
        assert while_open <= sizes[-1] + 1_300_000  # the log, and the room for folding it
    assert sizes[1] <= 1.5 * sizes[0]
    assert count(saver) <= 20


def restart(turn):
    from langchain_core.messages import RemoveMessage

    return {"messages": [RemoveMessage(id="__remove_all__"), *question(turn)["messages"]]}


def test_finished_subgraph_runs_go_also_when_their_caller_was_never_stored(open_saver):
    saver = open_saver(retention=Retention(keep_last=1))
    talk(delegating(saver), 6, durability="exit")
    saver.sweep()
    assert count(saver) == 1


def test_a_subgraph_with_its_own_memory_keeps_it(open_saver):
    saver = open_saver(retention=Retention(keep_last=1))
    graph = talk(delegating(saver, memory=True), 5)
    saver.sweep()
    assert messages(talk(graph, [5]))[-1].content == "6: done"
    assert count(saver) == 2


@pytest.mark.parametrize("kind", KINDS)
def test_pruning_leaves_a_paused_subgraph_able_to_resume(saver, kind):
    graph = talk(delegating(saver, kind, pause_on="q9"), 10)
    before = graph.get_state(config())
    saver.prune(["t"])
    assert count(saver) == 2
    after = graph.get_state(config())
    assert listed_parent(saver, after) is None
    assert after == before._replace(parent_config=after.parent_config if kind == "delta" else None)
    answered = graph.invoke(Command(resume="yes"), config())["messages"]
    assert (len(answered), answered[-1].content) == (20, "1: yes")


def test_a_deep_agent_keeps_every_message_and_file(open_saver):
    create_deep_agent = pytest.importorskip("deepagents").create_deep_agent
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    def script():
        for turn in range(8):
            if turn in (2, 5):
                arguments = {"file_path": f"/{turn}.txt", "content": noise(turn, 900)}
                yield AIMessage(
                    "", tool_calls=[{"name": "write_file", "args": arguments, "id": f"c{turn}"}]
                )
            yield AIMessage(f"answer {turn}")

    saver = open_saver(retention=Retention(keep_last=1))
    agent = create_deep_agent(Scripted(messages=script()), checkpointer=saver)
    for turn in range(8):
        live = agent.invoke(question(turn), config())
        saver.sweep()
    state = agent.get_state(config()).values
    assert state["messages"] == live["messages"] and len(state["messages"]) == 20
    assert state["files"] == live["files"] and sorted(state["files"]) == ["/2.txt", "/5.txt"]
    assert count(saver) == 1


def waiting_chat(saver, entered, go):
    def wait(state):
        entered.set()
        go.wait(30)
        return question("slow!")

    builder = StateGraph(chat_state("delta")).add_node(wait).add_edge(START, "wait")
    return builder.compile(checkpointer=saver)


@pytest.fixture
def in_flight():
    """Starts a turn that stops inside its node. Calling the result lets it end."""

    def start(saver):
        entered, go, outcome = threading.Event(), threading.Event(), []

        def run():
            try:
                graph = waiting_chat(saver, entered, go)
                outcome.append(graph.invoke(question("slow"), config(), durability="sync"))
            except EdgeError as error:
                outcome.append(error)

        thread = threading.Thread(target=run)
        thread.start()
        assert entered.wait(30)
        return lambda: (go.set(), thread.join(), outcome[0])[-1]

    return start


def test_a_run_in_flight_keeps_its_history_when_another_run_overtakes_it(open_saver, in_flight):
    saver = open_saver(retention=Retention(keep_last=1))
    graph = talk(chat(saver, "delta"), 3)
    start = graph.get_state(config()).config
    other = open_saver()  # without a policy, so that both runs can start from one checkpoint
    finish = in_flight(other)
    chat(other, "delta").invoke(question("rival"), start)
    assert saver.sweep().checkpoints_removed > 0
    assert finish()["messages"] == messages(graph)
    assert len(messages(graph)) == 8


def test_a_run_in_flight_outlives_a_short_ttl(open_saver, clocks, in_flight):
    saver = open_saver(retention=Retention(ttl=timedelta(minutes=1)))
    graph = talk(chat(saver, "delta"), 3)
    finish = in_flight(saver)
    clocks.wait(minutes=5)
    assert saver.sweep() == SweepReport()
    assert finish()["messages"] == messages(graph)


def test_a_run_whose_history_is_deleted_under_it_fails_rather_than_forget(saver, in_flight):
    graph = talk(chat(saver, "delta"), 3)
    finish = in_flight(saver)
    saver.delete_thread("t")
    assert "was removed while a run built on it" in str(finish())
    assert messages(graph) == []


def test_a_reader_overtaken_by_pruning_is_not_given_an_empty_history(saver):
    graph = talk(chat(saver, "delta"), 2)
    read = saver.get_tuple(config()).config
    talk(graph, [2])
    saver.prune(["t"])
    with pytest.raises(EdgeError, match="has been removed"):
        saver.get_delta_channel_history(config=read, channels=["messages"])


def test_ttl_counts_from_the_last_write_and_covers_older_threads(open_saver, clocks):
    with open_saver() as saver:
        for thread in ("old", "revived"):
            talk(chat(saver), 2, thread)
    clocks.wait(hours=20)
    saver = open_saver(retention=Retention(ttl=DAY))
    talk(chat(saver), [2], "revived")
    assert saver.sweep() == SweepReport()
    clocks.wait(hours=5)
    preview = saver.sweep(dry_run=True)
    assert names(saver) == ["old", "revived"]
    report = saver.sweep()
    assert (report.threads_deleted, report.checkpoints_removed) == (("old",), 6)
    assert preview == SweepReport(("old",), (), 6, report.bytes_freed, dry_run=True)
    assert names(saver) == ["revived"] and report.bytes_freed > 0


def test_an_expired_thread_can_keep_its_latest_state(open_saver, clocks):
    saver = open_saver(retention=Retention(ttl=DAY, on_expiry="keep_latest"))
    graph = chat(saver, "delta")
    for turns in (range(3), range(3, 6)):
        before = messages(talk(graph, turns))
        clocks.wait(days=2)
        assert saver.sweep(dry_run=True).threads_pruned == ("t",) and count(saver) > 1
        assert saver.sweep().threads_pruned == ("t",)
        assert (messages(graph), count(saver)) == (before, 1)
        assert saver.sweep() == SweepReport()


def test_a_sweep_frees_all_of_a_history_that_takes_several_commits(open_saver):
    saver = open_saver(retention=Retention(keep_last=1, max_bytes=4_000_000))
    parent, kept, other = "t", [], open_saver(flush_interval=60)
    for step in range(40):
        kept.append(noise(step, 16_000))
        parent = put(other, parent, {"kept": kept, "gone": noise(-1 - step, 16_000)})
    saver.sweep()
    assert saver.threads()[0].bytes < 1.3 * 41 * 8000


def test_a_sweep_lets_no_more_expire_than_its_limit(open_saver, clocks):
    saver = open_saver(retention=Retention(ttl=DAY, sweep_limit=30), flush_interval=60)
    for thread in range(70):
        put(saver, thread, {})
    clocks.wait(days=2)
    deleted = [saver.sweep().threads_deleted for _ in range(4)]
    assert [len(each) for each in deleted] == [30, 30, 10, 0]
    assert deleted[0][0] == "0"


def test_the_limit_on_expiry_holds_beside_keep_last(open_saver, clocks):
    with open_saver() as saver:
        for thread in "abc":
            put(saver, put(saver, thread, {}), {})
    saver = open_saver(retention=Retention(ttl=DAY, sweep_limit=1, keep_last=1))
    clocks.wait(days=2)
    report = saver.sweep()
    assert (report.threads_deleted, report.threads_pruned) == (("a",), ("b", "c"))
    assert [saver.sweep().threads_deleted for _ in range(3)] == [("b",), ("c",), ()]


@pytest.mark.parametrize("jump", [{"days": 7}, {"days": 20_000}, {"days": -7}, {"days": -20_000}])
@pytest.mark.parametrize("reboot", [False, True])
def test_a_jump_of_the_date_expires_nothing_and_stops_nothing(open_saver, clocks, jump, reboot):
    saver = open_saver(retention=Retention(ttl=DAY))
    put(saver, "before", {})
    if reboot:
        clocks.reboot()
    clocks.set_date_by(**jump)
    put(saver, "after", {})
    assert saver.sweep() == SweepReport()
    assert [info.thread_id for info in saver.threads()] == ["after", "before"]
    clocks.wait(hours=25)
    assert saver.sweep().threads_deleted == ("before", "after")


def test_uptime_adds_up_across_reboots_with_no_writes(open_saver, clocks):
    saver = open_saver(retention=Retention(ttl=DAY))
    put(saver, "t", {})
    deleted = []
    for _ in range(3):
        clocks.wait(hours=9)
        deleted.append(saver.sweep().threads_deleted)
        clocks.reboot()
    assert deleted == [(), (), ("t",)]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_background_sweeper_works_and_ends_with_its_saver(open_saver):
    brief = timedelta(milliseconds=20)
    with open_saver(retention=Retention(ttl=brief, sweep_interval=brief)) as saver:
        put(saver, "t", {})
        (sweeper,) = (thread for thread in threading.enumerate() if thread.name == "edgeckpt-sweep")
        until(lambda: state_of(saver, "t") is None)
    assert sweeper.daemon and not sweeper.is_alive()


def test_a_program_that_never_lives_a_whole_interval_is_swept_too(open_saver, clocks):
    policy = Retention(ttl=DAY, sweep_interval=DAY)
    with open_saver(retention=policy) as saver:
        put(saver, "t", {})
    clocks.wait(days=2)
    saver = open_saver(retention=policy)
    until(lambda: state_of(saver, "t") is None)


@pytest.mark.parametrize(
    "nonsense",
    [
        {"keep_last": 0},
        {"keep_last": True},
        {"keep_last": 1.5},
        {"ttl": -DAY},
        {"ttl": 60},
        {"on_expiry": "archive"},
        {"max_bytes": 100_000},
        {"max_bytes": "1GB"},
        {"sweep_interval": timedelta(0)},
        {"sweep_limit": 0},
    ],
)
def test_nonsense_is_refused(nonsense):
    with pytest.raises(InputError, match=next(iter(nonsense))):
        Retention(**nonsense)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_policy_from_langgraph_json(tmp_path, encoding):
    ttl = {"strategy": "keep_latest", "default_ttl": 1440, "sweep_interval_minutes": 0.5}
    text = json.dumps({"graphs": {}, "checkpointer": {"ttl": ttl | {"sweep_limit": 9}}}, indent=2)
    (tmp_path / "langgraph.json").write_text(text, encoding, newline="\r\n")
    assert Retention.from_langgraph_json(tmp_path / "langgraph.json") == Retention(
        ttl=DAY, on_expiry="keep_latest", sweep_interval=timedelta(seconds=30), sweep_limit=9
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "line 1"),
        ("[]", "object"),
        ('{"checkpointer": {"ttl": {"default_ttl": "60"}}}', "default_ttl"),
        ('{"checkpointer": {"ttl": {"default_tll": 60}}}', "default_tll"),
        ('{"checkpointer": {"ttl": {"strategy": "archive"}}}', "archive"),
    ],
)
def test_a_bad_langgraph_json_is_named(tmp_path, text, cause):
    (tmp_path / "langgraph.json").write_text(text)
    with pytest.raises(InputError, match=f"langgraph.json.*{cause}"):
        Retention.from_langgraph_json(tmp_path / "langgraph.json")
