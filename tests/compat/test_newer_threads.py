"""An older LangGraph meets threads that a newer one wrote: it is refused, and harms nothing.

Under an older LangGraph, $EDGECKPT_NEWER_PYTHON is the interpreter that has the newer one; see
.ci/versions. Under the newest, the features are only marked as missing.
"""

import asyncio
import os
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import fields
from inspect import signature
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langgraph.channels import EphemeralValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Overwrite, Send

import edgeckpt
from edgeckpt import EdgeSaver, FormatError, Retention
from edgeckpt.compat import features
from tests.compat import newer_threads
from tests.compat.newer_threads import CHATS, notes
from tests.support import cli
from tests.support.graphs import chat, config, messages, put, question, talk
from tests.support.versions import HAS

IS_NEWEST = HAS["transcript"]
LACKS = {"delta", "transcript"} if IS_NEWEST or not HAS["delta"] else {"transcript"}
REFUSED = [name for name, (kind, _) in CHATS.items() if kind in LACKS]
ADVICE = {
    "delta": "DeltaChannel for 'messages'.* Upgrade to langgraph 1.2 ",
    "transcript": "transcript for 'messages'.* Upgrade to langgraph 1.3",
}


def with_newest(action, path):
    if IS_NEWEST:
        getattr(newer_threads, action)(path)
    elif python := os.environ.get("EDGECKPT_NEWER_PYTHON"):
        command = [python, "-m", newer_threads.__name__, action, path]
        subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    else:
        pytest.skip("EDGECKPT_NEWER_PYTHON names no interpreter with the newest LangGraph")


@contextmanager
def older():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("DELTA_CHANNEL", "TRANSCRIPT") if IS_NEWEST else ():
            patch.setattr(features, name, getattr(features, name)._replace(is_installed=False))
        yield


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    with_newest("write", path := tmp_path_factory.mktemp("newer") / "db")
    return path


@pytest.fixture
def path(written, tmp_path):
    return shutil.copytree(written, tmp_path / "db")


def test_the_features_found_are_those_installed():
    assert features.DELTA_CHANNEL.is_installed == HAS["delta"]
    assert features.TRANSCRIPT.is_installed == HAS["transcript"]


@pytest.mark.parametrize("name", REFUSED)
def test_every_use_by_a_graph_says_what_to_upgrade_and_stores_nothing(path, name):
    with older(), EdgeSaver(path) as saver:
        graph, before = chat(saver), saver.threads()
        for use in (
            lambda: graph.invoke(question(9), config(name)),
            lambda: asyncio.run(graph.ainvoke(question(9), config(name))),
            lambda: graph.get_state(config(name)),
            lambda: list(graph.get_state_history(config(name))),
            lambda: graph.update_state(config(name), question(9), as_node="answer"),
        ):
            with pytest.raises(FormatError, match=f"{name!r} uses a {ADVICE[CHATS[name][0]]}"):
                use()
        assert saver.threads() == before


def test_no_earlier_checkpoint_is_read_with_its_messages_missing(path):
    with older(), EdgeSaver(path) as saver:
        for name in REFUSED:
            for step in cli.report("history", path, name, "--limit", 999):
                if step["step"] >= 0:
                    with pytest.raises(FormatError):
                        saver.get_tuple(config(name, checkpoint_id=step["checkpoint_id"]))


def test_threads_that_need_nothing_missing_go_on(path):
    with older(), EdgeSaver(path) as saver:
        for name in CHATS.keys() - {*REFUSED, "updated", "updated-pruned"}:
            kind, turns = CHATS[name]
            assert len(messages(talk(chat(saver, kind), [99], name), name)) == 2 * turns + 2
        said = notes(saver).invoke({"said": ["again"]}, config("unwritten"))["said"]
        assert said == ["hello", "again"]


def test_an_ephemeral_channel_is_not_taken_for_a_delta_channel(saver):
    class State(TypedDict):
        hint: Annotated[str, EphemeralValue]
        text: str

    builder = StateGraph(State).add_edge(START, "a")
    builder.add_sequence([(name, lambda _, name=name: {"hint": name}) for name in "ab"])
    with older():
        graph = builder.compile(checkpointer=saver)
        graph.invoke({"text": "first"}, config())
        for state in list(graph.get_state_history(config()))[:-1]:
            graph.update_state(state.config, {"text": "edited"}, as_node="b")
            assert graph.get_state(config()).values["text"] == "edited"


def test_upkeep_and_the_tools_keep_every_thread_whole(path, tmp_path):
    with older():
        with EdgeSaver(path, retention=Retention(keep_last=2)) as saver:
            for name in CHATS:
                saver.copy_thread(name, f"copy of {name}")
            saver.sweep()
            saver.prune(list(CHATS))
            saver.compact()
            assert {t.checkpoints for t in saver.threads() if t.thread_id in CHATS} == {1}
            for name in REFUSED:
                with pytest.raises(FormatError):
                    saver.get_tuple(config(name))
        for name in "replayed", "snapshot", "transcript":
            assert "q2!" in cli.run("show", path, name, "--json").stdout
        cli.run("stats", path)
        cli.run("check", path)
        cli.run("salvage", path, tmp_path / "salvaged")
        cli.run("export", tmp_path / "salvaged", tmp_path / "export")
        cli.run("import", tmp_path / "imported", tmp_path / "export")
    with_newest("resume", tmp_path / "imported")


def test_a_push_skips_what_the_target_could_not_hold(path):
    with older():
        report = edgeckpt.push(path, target := InMemorySaver(), threads=["plain", *REFUSED])
    assert len(messages(chat(target), "plain")) == 6
    assert not any(map(target.get, map(config, REFUSED)))
    reasons = {skipped.name: skipped.reason for skipped in report.skipped}
    assert reasons.keys() == set(REFUSED)
    assert all(
        "Upgrade to langgraph 1.2" in reasons[name] for name in set(REFUSED) - {"transcript"}
    )


def test_a_send_with_a_timeout_is_run_or_refused_but_never_dropped(path):
    with EdgeSaver(path) as saver:
        if "timeout" in signature(Send).parameters:
            assert notes(saver).get_state(config("send")).next == ("work",)
        else:
            with pytest.raises(FormatError, match="'send' holds a newer form of Send"):
                notes(saver).invoke(None, config("send"))


def test_an_overwrite_is_read_or_refused_but_never_misread(path):
    with EdgeSaver(path) as saver:
        if "type" in [field.name for field in fields(Overwrite)]:
            writes = [
                write[2]
                for item in saver.list(config("overwrite"))
                for write in item.pending_writes
            ]
            assert Overwrite([]) in writes
        else:
            with pytest.raises(FormatError, match="holds a newer form of Overwrite"):
                list(saver.list(config("overwrite")))


def test_an_object_of_langgraphs_that_cannot_be_rebuilt_is_refused(saver, monkeypatch):
    put(saver, "sends", {"__pregel_tasks": [Send("node", 1)]})
    saver.put_writes(put(saver, "writes", {}), [("a", None), ("b", Send("node", 1))], "task")
    assert saver.get_tuple(config("writes")).pending_writes[0] == ("task", "a", None)
    monkeypatch.setattr(Send, "__init__", lambda self: None)
    for name in "sends", "writes":
        with pytest.raises(FormatError, match=f"{name!r} holds a newer form of Send"):
            saver.get_tuple(config(name))
