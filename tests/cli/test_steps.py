"""Which node did what: `history`, `--follow`, the names in errors, previews and short ids."""

import asyncio
import inspect
import json
import operator
import signal
import subprocess
import sys
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from edgeckpt import EdgeSaver, EdgeStore, Inspector, NotFoundError
from edgeckpt.cli.errors import Exit
from edgeckpt.storage.tables import WRITES
from tests.support import graphs
from tests.support.cli import COMMAND, environment, refusal, report, run
from tests.support.graphs import config
from tests.support.integrity import keys_in, spoil


class Steps(TypedDict):
    steps: Annotated[list, operator.add]


def dividing(saver, divisors):
    """Two nodes at once, then a Send for each divisor, and then a last node."""
    builder = StateGraph(Steps).add_node("divide", lambda n: {"steps": [1 // n]})
    for name in ("a", "b", "joined", "last"):
        builder.add_node(name, lambda state: {"steps": [1]})
    builder.add_edge(START, "a").add_edge(START, "b").add_edge(["a", "b"], "joined")
    builder.add_conditional_edges("joined", lambda state: [Send("divide", n) for n in divisors])
    return builder.add_edge("divide", "last").compile(checkpointer=saver)


def test_each_step_has_the_nodes_that_the_graph_ran_and_their_time(saver):
    graph = dividing(saver, [1, 2])
    for _ in range(2):  # older LangGraphs change a join while it is stored in the background
        graph.invoke({"steps": []}, config(), durability="sync")
    states, rows = list(graph.get_state_history(config()))[::-1], report("history", saver.path, "t")
    for before, state, row in zip(states, states[1:], rows[1:], strict=False):
        assert row["nodes"] == sorted(before.next)
        took = datetime.fromisoformat(state.created_at) - datetime.fromisoformat(before.created_at)
        assert row["seconds"] == (took.total_seconds() if before.next else None)
    text = run("history", saver.path, "t").stdout
    assert " a, b " in text and " divide x2 " in text and " (input) " in text


def test_the_wait_for_an_answer_or_for_the_next_run_is_no_duration(saver):
    graph = graphs.talk(graphs.delegating(saver, pause_on="q0"), 1)
    assert "paused in delegate\n" in run("history", saver.path, "t").stdout
    graph.invoke(Command(resume="yes"), config())
    rows = report("history", saver.path, "t", "--namespace", "")
    assert [rows[-1][key] for key in ("nodes", "resumed", "seconds")] == [["delegate"], True, None]
    assert not any(row["interrupts"] for row in rows)
    graphs.talk(graphs.chat(saver), 2, "exit", durability="exit")
    assert [(r["nodes"], r["seconds"]) for r in report("history", saver.path, "exit")] == 2 * [
        (["__start__", "answer"], None)
    ]


def test_a_clock_that_went_back_gives_no_duration(saver):
    graphs.talk(graphs.chat(saver), 1)
    last = saver.get_tuple(config())
    earlier = datetime.now(timezone.utc) - timedelta(days=1)
    checkpoint = last.checkpoint | {"id": "2", "ts": earlier.isoformat()}
    saver.put(last.config, checkpoint, {"source": "loop", "step": 2}, {})
    assert [row["seconds"] is None for row in report("history", saver.path, "t")[-2:]] == [
        False,
        True,
    ]


def test_a_failed_send_is_named_also_after_the_thread_went_on(saver):
    with pytest.raises(ZeroDivisionError):
        dividing(saver, [1, 0]).invoke({"steps": []}, config() | {"max_concurrency": 1})
    shown = report("show", saver.path, "t")
    assert [record["node"] for record in shown["errors"] + shown["writes"]] == ["divide", "divide"]
    assert "error in divide:" in run("show", saver.path, "t").stdout
    dividing(saver, [1]).invoke({"steps": []}, config())
    failed = [row["checkpoint_id"] for row in report("history", saver.path, "t") if row["errors"]]
    assert failed == [shown["checkpoint_id"]]
    assert "\nfailed in divide: ZeroDivisionError(" in run("history", saver.path, "t").stdout


def test_a_failed_task_function_is_named_after_its_entrypoint(saver):
    divide = task(lambda n: 1 // n, name="divide")

    @entrypoint(checkpointer=saver)
    def main(n):
        return divide(n).result()

    with pytest.raises(ZeroDivisionError):
        main.invoke(0, config())
    assert {error["node"] for error in report("show", saver.path, "t")["errors"]} == {"main"}


def test_a_failure_that_was_imported_is_named(tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "old")) as old, suppress(ZeroDivisionError):
        dividing(old, [0]).invoke({"steps": []}, config())
    run("import", tmp_path / "db", tmp_path / "old")
    assert "error in divide:" in run("show", tmp_path / "db", "t").stdout


def test_a_deep_agent_reads_as_its_conversation_files_and_subagents(saver):
    deep_agent = pytest.importorskip("tests.support.deep_agent", exc_type=ImportError)
    with EdgeStore(saver.path) as store:
        deep_agent.fill(saver, store)
    text = run("show", saver.path, "garden").stdout
    assert "messages (reconstructed):\n  human:\n    How are the beds?" in text
    files = text.partition("files (reconstructed):")[2].partition("\n\n")[0]
    assert "15 minutes" in files and "10 minutes" not in files and "write 1 of" not in text
    assert " (agent botanist)\n" in run("history", saver.path, "garden").stdout
    caller = next(row["caller"] for row in report("history", saver.path, "garden") if row["agent"])
    runs = report("show", saver.path, "garden", caller["checkpoint_id"])["subgraphs"]
    assert [each["agent"] for each in runs] == ["botanist"]


def test_the_config_resumes_from_its_checkpoint_even_in_a_subgraph(saver):
    graph = graphs.talk(graphs.delegating(saver, pause_on="q0"), 1)
    inner = graph.get_state(config(), subgraphs=True).tasks[0].state.config["configurable"]
    shown = report("show", saver.path, "t", inner["checkpoint_id"])["config"]
    assert shown == {"configurable": inner}
    assert graph.invoke(Command(resume="yes"), shown)["messages"][-1].content == "1: yes"


def test_following_gives_each_new_step_once_and_a_failure_when_it_comes(saver):
    graph = graphs.talk(graphs.delegating(saver), 1)
    with Inspector(saver.path) as inspector:
        batches = inspector.follow("t", limit=2)
        assert next(batches) == inspector.history("t", limit=2)
        known = len(inspector.history("t"))
        graphs.talk(graph, [1])
        assert next(batches) == inspector.history("t")[known:]
        head = graphs.put(saver, graph.get_state(config()).config, {"branch:to:work": None})
        assert [row["errors"] for row in next(batches)] == [[]]
        saver.put_writes(head, [("__error__", "no")], "task", "~__pregel_pull, work")
        assert [[e["node"] for e in row["errors"]] for row in next(batches)] == [["work"]]
        saver.delete_thread("t")
        with pytest.raises(NotFoundError):
            next(batches)


@pytest.mark.parametrize("as_json", [False, True])
def test_the_command_follows_another_process_until_ctrl_c(saver, as_json):
    graph = graphs.talk(graphs.chat(saver), 1)
    command = [*COMMAND, "history", saver.path, "t", "--follow", *as_json * ["--json"]]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment(), text=True, **pipes) as process:
        lines = [process.stdout.readline() for _ in range(3 if as_json else 4)][-3:]
        graphs.talk(graph, [1])
        lines += [process.stdout.readline() for _ in range(3)]
        process.send_signal(signal.SIGINT)
        assert (process.communicate(), process.wait()) == (("", ""), Exit.INTERRUPTED)
    steps = [json.loads(line)["step"] if as_json else int(line.split()[1]) for line in lines]
    assert steps == [-1, 0, 1, 2, 3, 4]


@pytest.mark.parametrize("kind", graphs.KINDS)
def test_a_preview_is_the_first_thing_that_a_person_said(saver, kind):
    graph = graphs.chat(saver, kind)
    opening = [("system", "Be brief."), {"role": "user", "content": "Is it\n dry?", "id": "q"}]
    graph.invoke({"messages": opening}, config())
    graphs.talk(graph, 2)
    assert run("threads", saver.path).stdout.endswith("  Is it dry?\n")
    saver.prune(["t"])
    assert report("threads", saver.path)[0]["preview"] == "Is it dry?"


def test_a_thread_with_no_messages_has_a_short_preview_of_its_input(saver):
    dividing(saver, [1]).invoke({"steps": ["survey the field"] * 100}, config())
    preview = report("threads", saver.path)[0]["preview"]
    assert preview.startswith("survey the field survey") and len(preview) < 130


def test_only_commands_that_look_take_the_start_of_a_threads_id(saver):
    for name in ("ab", "abc", "abd-1"):
        graphs.put(saver, name, {"name": name}, id="1")
    assert report("show", saver.path, "ab")["thread_id"] == "ab"
    assert report("show", saver.path, "abd")["thread_id"] == "abd-1"
    assert report("diff", saver.path, "abd", "1")["thread_id"] == "abd-1"
    assert run("history", saver.path, "abd").stderr == "thread abd-1\n"
    assert "'ab', 'abc', 'abd-1'" in refusal("show", saver.path, "a", code=Exit.NOT_FOUND)
    for command in ("rm", "prune"):
        refusal(command, saver.path, "abd", "--yes", code=Exit.NOT_FOUND)
    with Inspector(saver.path) as inspector, pytest.raises(NotFoundError):
        inspector.show("abd")


def test_the_latest_config_does_not_run_finished_tasks_again(saver):
    ran = []
    builder = StateGraph(Steps).add_node("pay", lambda state: ran.append("pay"))
    builder.add_node("ship", lambda state: ran.append("ship") or {"steps": [1 // (len(ran) - 2)]})
    graph = builder.add_edge(START, "pay").add_edge(START, "ship").compile(checkpointer=saver)
    with pytest.raises(ZeroDivisionError):
        graph.invoke({"steps": []}, config() | {"max_concurrency": 1})
    graph.invoke(None, report("show", saver.path, "t")["config"])
    assert ran == ["pay", "ship", "ship"]


def test_a_run_from_a_subgraphs_config_hangs_under_the_root(saver):
    inner = StateGraph(Steps).add_node("work", lambda state: {"steps": [1]}).add_edge(START, "work")
    builder = StateGraph(Steps).add_node("inner", inner.compile()).add_edge(START, "inner")
    (graph := builder.compile(checkpointer=saver)).invoke({"steps": []}, config())
    at = [row for row in report("history", saver.path, "t") if row["namespace"]][1]
    graph.invoke(None, report("show", saver.path, "t", at["checkpoint_id"])["config"])
    rows = report("history", saver.path, "t")
    assert {(bool(r["namespace"]), r["caller"] and r["caller"]["namespace"]) for r in rows} == {
        (False, None),
        (True, ""),
    }


def test_a_plain_subgraph_does_not_take_its_callers_name(saver):
    named = config() | {"metadata": {"lc_agent_name": "boss"}}
    graphs.delegating(saver).invoke(graphs.question(0), named)
    rows = report("history", saver.path, "t")
    assert {(bool(r["namespace"]), r["agent"]) for r in rows} == {(False, "boss"), (True, None)}


@pytest.mark.skipif(sys.version_info < (3, 11), reason="an async node cannot interrupt")
def test_a_question_that_was_answered_and_a_task_that_was_cancelled_are_told_apart(saver):
    async def ask(state):
        return {"steps": [1 // interrupt("by what?")]}

    async def wait(state):
        interrupt("ready?")
        await asyncio.Event().wait()

    builder = StateGraph(Steps).add_node(ask).add_edge(START, "ask")
    graph = builder.add_node(wait).add_edge(START, "wait").compile(checkpointer=saver)
    pauses = asyncio.run(graph.ainvoke({"steps": []}, config()))["__interrupt__"]
    assert [i["resolution"] for i in report("show", saver.path, "t")["interrupts"]] == [None, None]
    with pytest.raises(ZeroDivisionError):
        asyncio.run(graph.ainvoke(Command(resume={pause.id: 0 for pause in pauses}), config()))
    text = run("history", saver.path, "t").stdout
    assert "paused in ask (answered)\n" in text and "failed in ask: ZeroDivisionError" in text
    assert "failed in wait:" not in text


def test_an_error_that_was_handled_says_so(saver):
    if "error_handler" not in inspect.signature(StateGraph.add_node).parameters:
        pytest.skip("this LangGraph has no error handlers")
    builder = StateGraph(Steps).add_edge(START, "divide")
    builder.add_node("divide", lambda state: 1 // 0, error_handler=lambda state: {"steps": [0]})
    builder.compile(checkpointer=saver).invoke({"steps": []}, config())
    assert "failed in divide (handled): Zero" in run("history", saver.path, "t").stdout


def test_following_notes_the_failure_of_a_graph_that_the_limit_left_out(saver):
    outer = graphs.put(saver, "t", {"branch:to:outer": None})
    graphs.put(saver, config(checkpoint_ns="outer:1"), {})
    with Inspector(saver.path) as inspector:
        batches = inspector.follow("t", limit=1)
        assert [row["namespace"] for row in next(batches)] == ["outer:1"]
        saver.put_writes(outer, [("__error__", "no")], "task")
        graphs.put(saver, config(checkpoint_ns="outer:2"), {})
        assert [bool(row["errors"]) for row in next(batches)] == [True, False]


@pytest.mark.parametrize("kind", graphs.KINDS)
def test_a_thread_that_stores_only_at_exit_has_a_preview(saver, kind):
    graphs.chat(saver, kind).invoke(graphs.question(0), config(), durability="exit")
    assert report("threads", saver.path)[0]["preview"][:50] == graphs.noise(0, 200)[:50]


def test_damaged_writes_hide_no_checkpoint(tmp_path):
    with EdgeSaver(tmp_path) as saver:
        graphs.talk(graphs.chat(saver), 2)
    spoil(tmp_path, WRITES, keys_in(tmp_path, WRITES, "t")[1])
    rows = report("history", tmp_path, "t")
    assert (len(rows), rows[0]["status"], rows[-1]["status"]) == (6, "damaged", "idle")
    assert "\ndamaged: " in run("history", tmp_path, "t").stdout
