"""What a search of real graphs' threads finds, and what it must not."""

import asyncio
import base64
import json
import logging
import operator
import subprocess
import sys
from datetime import datetime, timedelta, timezone
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import (
    AIMessage,
    ChatMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Overwrite, interrupt
from pydantic import BaseModel, SecretStr

from edgeckpt import EdgeSaver, InputError, Inspector, Retention
from edgeckpt.compat import messages
from edgeckpt.search import memo, said
from edgeckpt.storage.tables import BLOCKS
from tests.support import graphs
from tests.support.cli import KEY, encrypted, report, run
from tests.support.integrity import keys_in, spoil
from tests.support.pickler import Pickler
from tests.support.stepping import between_transactions

kinds = pytest.mark.parametrize("kind", graphs.KINDS)


def say(graph, text, thread="t", id=None, **metadata):
    config = graphs.config(thread) | {"metadata": metadata}
    graph.invoke({"messages": [HumanMessage(text, id=id or text)]}, config)


def ids(saver, query, **options):
    return sorted(hit.message_id for hit in saver.search(query, **{"limit": 1000} | options))


def says(graph, numbers, thread="t"):
    for number in numbers:
        say(graph, f"boiler n{number} {graphs.noise(number, 40)}", thread, f"q{number:02}")


@pytest.fixture
def decoded(monkeypatch):
    """The ids of the messages that are decoded, each as often as it is."""
    found, parse = [], messages.parse

    def watched(value):
        found.extend(message.id for message in messages.messages_in(parse(value), None))
        return parse(value)

    monkeypatch.setattr(messages, "parse", watched)
    return found


@kinds
@pytest.mark.parametrize("window", [None, 4])
@pytest.mark.parametrize("page", [2, 256])
def test_each_message_is_one_hit_at_the_first_checkpoint_that_has_it(
    open_saver, monkeypatch, kind, window, page
):
    monkeypatch.setattr(said, "PAGE_CHECKPOINTS", page)
    saver = open_saver(flush_interval=60)
    graph = graphs.chat(saver, kind, window=window)
    says(graph, range(15))
    first = {}
    for state in graph.get_state_history(graphs.config()):
        first |= {message.id: state for message in state.values.get("messages", [])}
    hits = saver.search("BOILER", limit=100)
    assert sorted(hit.message_id for hit in hits) == [f"q{n:02}" for n in range(15)]
    for hit in hits:
        state = first[hit.message_id]
        assert (hit.config, hit.time.isoformat()) == (state.config, state.created_at)
        assert (hit.thread_id, hit.role, hit.snippet[:8]) == ("t", "human", "boiler n")


@kinds
def test_a_message_is_decoded_once_and_only_for_its_own_user(open_saver, decoded, kind):
    saver = open_saver(flush_interval=60)
    graph = graphs.chat(saver, kind, window=12 if kind == "plain" else None)
    for turn in range(12):
        for user in "ada", "bob":
            say(graph, f"boiler {graphs.noise(turn, 200)}", user, f"{user}{turn}", user_id=user)
    assert {hit.thread_id for hit in saver.search("boiler", metadata={"user_id": "ada"})} == {"ada"}
    assert sorted(decoded) == sorted(f"ada{turn}{end}" for turn in range(12) for end in ("", "!"))
    assert saver.search("boiler", metadata={"user_id": "eve"}) == []


@kinds
def test_a_later_search_decodes_only_the_threads_that_have_changed(saver, decoded, kind):
    graph = graphs.chat(saver, kind)
    for user in "ada", "bob":
        say(graph, f"boiler {user}", user, user, user_id=user)
    hits = saver.search("boiler")
    assert ids(saver, "boiler", metadata={"user_id": "bob"}) == ["bob"]
    decoded.clear()
    assert saver.search("boiler") == hits and not decoded
    say(graph, "boiler", "bob", "later")
    assert ids(saver, "boiler") == ["ada", "bob", "later"] and "ada" not in decoded


@kinds
def test_a_later_search_sees_what_another_process_removed(saver, kind):
    graph = graphs.chat(saver, kind, window=2)
    for thread in "pruned", "deleted":
        for turn in "12":
            say(graph, "boiler", thread, thread + turn)
    assert len(saver.search("boiler")) == 4
    code = "s.prune(['pruned']); s.delete_thread('deleted'); s.close()"
    code = f"import sys, edgeckpt; s = edgeckpt.EdgeSaver(sys.argv[1]); {code}"
    subprocess.run([sys.executable, "-c", code, saver.path], check=True)
    assert ids(saver, "boiler") == ["pruned2"]


def test_a_memo_stays_in_its_budget_and_drops_what_is_deleted(saver, decoded, monkeypatch):
    monkeypatch.setattr(memo, "BUDGET", 2000)
    for number in range(10):
        says(graphs.chat(saver), [number], f"t{number}")
    for _ in range(2):
        decoded.clear()
        assert len(saver.search("boiler")) == 10
    assert "q00" not in decoded and "q09" in decoded
    for number in range(9):
        saver.delete_thread(f"t{number}")
    for _ in range(3):  # to find them gone, to use their room, and to profit
        decoded.clear()
        assert ids(saver, "boiler") == ["q09"]
    assert not decoded


@kinds
def test_forks_are_searched_and_an_edited_message_is_one_hit(saver, kind):
    graph = graphs.chat(saver, kind)
    say(graph, "boiler one")
    fork = graph.get_state(graphs.config()).config
    say(graph, "boiler two")
    graph.invoke({"messages": [HumanMessage("boiler three", id="boiler three")]}, fork)
    say(graph, "boiler, edited", id="boiler one")
    assert ids(saver, "boiler") == ["boiler one", "boiler three", "boiler two"]
    assert [hit.snippet for hit in saver.search("one")] == ["boiler one"]
    assert [hit.snippet for hit in saver.search("edited")] == ["boiler, edited"]


def test_a_subgraph_s_own_messages_are_found_in_it_and_shared_ones_outside(saver, decoded):
    def reply(state):
        return {"messages": [AIMessage("shared reply", id=state["messages"][-1].id + "!")]}

    def ponder(state):
        thought = AIMessage("private thought", id=state["messages"][-1].id + "?")
        private.invoke({"messages": [thought]})

    shared = StateGraph(MessagesState).add_node(reply).add_edge(START, "reply").compile()
    private = StateGraph(MessagesState).add_node("n", lambda _: None).add_edge(START, "n").compile()
    builder = StateGraph(MessagesState).add_sequence([("shared", shared), ponder])
    says(builder.add_edge(START, "shared").compile(checkpointer=saver), range(12))
    assert [hit.namespace for hit in saver.search("reply", limit=99)] == [""] * 12
    assert len(decoded) < 3 * len(set(decoded))
    thoughts = saver.search("thought", limit=99)
    assert len(thoughts) == 12 and all(hit.namespace.startswith("ponder:") for hit in thoughts)
    held = graphs.state_of(saver, thoughts[0].config)["messages"]
    assert [message.id for message in held] == [thoughts[0].message_id]


@kinds
def test_a_task_s_message_is_found_while_its_sibling_waits(saver, kind):
    builder = StateGraph(graphs.chat_state(kind)).add_edge(START, "tell").add_edge(START, "ask")
    builder.add_node("tell", lambda _: {"messages": [AIMessage("the boiler is hot", id="told")]})
    graph = builder.add_node("ask", lambda _: interrupt("?")).compile(checkpointer=saver)
    say(graph, "hello")
    (hit,) = saver.search("boiler")
    results = [task.result for task in graph.get_state(hit.config).tasks if task.name == "tell"]
    assert [message.id for message in results[0]["messages"]] == [hit.message_id]


@kinds
def test_what_a_run_redacts_before_its_only_checkpoint_is_not_found(saver, kind):
    def redact(state):
        return {"messages": [HumanMessage("mail redacted", id=state["messages"][-1].id)]}

    graph = StateGraph(graphs.chat_state(kind)).add_node(redact).add_edge(START, "redact")
    for turn in "ab":
        said = {"messages": [HumanMessage("mail zorro", id=turn)]}
        graph.compile(checkpointer=saver).invoke(said, graphs.config(), durability="exit")
    assert (ids(saver, "zorro"), ids(saver, "mail")) == ([], ["a", "b"])


@kinds
def test_a_list_that_a_subgraph_takes_and_returns_is_not_read_on_every_turn(
    open_saver, decoded, kind
):
    saver = open_saver(flush_interval=60)
    builder = StateGraph(graphs.chat_state(kind)).add_node("inner", graphs.chat(None, kind))
    says(builder.add_edge(START, "inner").compile(checkpointer=saver), range(24))
    assert [hit.namespace for hit in saver.search("boiler", limit=99)] == [""] * 24
    assert len(decoded) < 5 * 48


def test_a_thread_stays_its_user_s_when_a_checkpoint_has_no_metadata(saver):
    graph = graphs.chat(saver)
    say(graph, "boiler of ada", "a", user_id="ada", site="home")
    graph.update_state(graphs.config("a"), {"messages": [AIMessage("fixed")]})
    say(graph, "boiler of nobody", "n")
    say(graph, "boiler now", "now", user_id="ada")
    assert ids(saver, "boiler", metadata={"user_id": None}) == []
    assert ids(saver, "boiler", metadata={"user_id": "ada", "site": "home"}) == ["boiler of ada"]
    mine = {"metadata": {"user_id": "ada"}, "limit": 1}
    assert ids(saver, "boiler", **mine) == ["boiler now"]
    assert ids(saver, "boiler", **mine, exclude_threads=["now"]) == ["boiler of ada"]


@pytest.mark.parametrize("size", [1, 100])
def test_a_value_that_is_itself_a_message_is_found_at_any_size(saver, size):
    many = {f"key{n}": "boiler" for n in range(20)}
    text = "boiler " + "and so on " * size
    graphs.put(saver, "pair", {"messages": ("assistant", text)})
    graphs.put(saver, "dict", {"last": many | {"role": "Model", "content": text}})
    graphs.put(saver, "none", {"messages": many, "roles": ["user", text], "error_messages": [text]})
    hits = saver.search("boiler assistant key1")
    assert sorted((hit.thread_id, hit.role) for hit in hits) == [("dict", "ai"), ("pair", "ai")]


@kinds
def test_pruning_leaves_only_what_the_remaining_checkpoints_hold(open_saver, kind):
    saver = open_saver(retention=Retention(keep_last=4), serde=encrypted(), flush_interval=60)
    graph = graphs.chat(saver, kind, window=4)
    for turns in range(5), range(5, 16):  # before a DeltaChannel's snapshot, and after
        says(graph, turns)
        states = graph.get_state_history(graphs.config())
        held = {m.id for state in states for m in state.values["messages"] if m.type == "human"}
        assert ids(saver, "boiler") == sorted(held) and len(held) == 3
        saver.compact()
        assert ids(saver, "boiler") == sorted(held)


@pytest.mark.parametrize("kind", ["plain", "delta"])
def test_an_overwritten_message_goes_with_its_checkpoints(saver, kind):
    builder = StateGraph(graphs.chat_state(kind)).add_edge(START, "sum")
    builder.add_node("sum", lambda _: {"messages": Overwrite([AIMessage("summary", id="s")])})
    say(builder.compile(checkpointer=saver), "boiler")
    assert ids(saver, "boiler summary") == ["boiler", "s"]
    saver.prune(["t"])
    assert ids(saver, "boiler summary") == ["s"]


@kinds
def test_deleted_and_expired_text_is_not_found(open_saver, clocks, kind):
    saver = open_saver(retention=Retention(ttl=timedelta(days=30)))
    graph = graphs.chat(saver, kind)
    say(graph, "boiler expired", "old")
    clocks.wait(days=31)
    say(graph, "boiler deleted", "gone")
    say(graph, "boiler kept", "kept")
    graph.invoke({"messages": "boiler undone"}, graphs.config("kept", run_id="run"))
    assert len(saver.search("boiler")) == 4
    saver.delete_thread("gone")
    saver.delete_for_runs(["run"])
    saver.sweep()
    assert ids(saver, "boiler expired deleted undone") == ["boiler kept"]


@kinds
@pytest.mark.parametrize("change", ["prune", "delete", "talk"])
def test_a_thread_may_change_between_the_pages_of_a_search(open_saver, monkeypatch, kind, change):
    saver = open_saver(flush_interval=60)
    graph, reads = graphs.chat(saver, kind, window=8), []
    says(graph, range(10))

    def act(_):
        reads.append(1)
        if len(reads) != 3:
            return
        if change == "talk":
            says(graph, [10])
        else:
            saver.prune(["t"], strategy="keep_latest" if change == "prune" else "delete")
            saver.compact()

    monkeypatch.setattr(said, "PAGE_CHECKPOINTS", 3)
    between_transactions(monkeypatch, saver, act)
    expected = {"prune": [0, 1, 2, 6, 7, 8, 9], "delete": [0, 1, 2], "talk": range(11)}[change]
    assert ids(saver, "boiler") == [f"q{number:02}" for number in expected]


def test_a_thread_that_changes_hands_during_a_search_is_read_no_further(open_saver, monkeypatch):
    saver = open_saver(flush_interval=60)
    graph, reads = graphs.chat(saver), []
    for turn in range(4):
        say(graph, f"boiler {turn}", user_id="ada")

    def act(_):
        reads.append(1)
        if len(reads) == 2:
            say(graph, "boiler of bob", user_id="bob")

    monkeypatch.setattr(said, "PAGE_CHECKPOINTS", 3)
    between_transactions(monkeypatch, saver, act)
    found = ids(saver, "boiler", metadata={"user_id": "ada"})
    assert "boiler 0" in found and "boiler of bob" not in found


@kinds
def test_a_message_that_one_write_undoes_is_found_when_the_next_repeats_it(saver, kind):
    batch = [AIMessage(f"boiler {graphs.noise(n, 200)}", id=f"m{n}") for n in range(6)]
    writes = [[*batch, RemoveMessage(id="m0")], batch]
    builder = StateGraph(graphs.chat_state(kind)).add_node(
        "n", lambda _: {"messages": writes.pop(0)}
    )
    graph = builder.add_edge(START, "n").compile(saver)
    say(graph, "one")
    say(graph, "two")
    assert ids(saver, "boiler") == [f"m{n}" for n in range(6)]


def test_only_what_was_said_is_matched(saver):
    picture = base64.b64encode(bytes(range(198))).decode() + "/hidden+AAAA"
    blocks = [
        {"type": "reasoning", "reasoning": "hidden"},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{picture}"}},
        {"type": "text", "text": f"block {picture}"},
    ]
    call = {"name": "hidden", "args": {"room": "argument", "degrees": 21}, "id": "hidden"}
    found = {"type": "search_result", "content": [{"type": "text", "text": "cited"}]}
    result = ["\n" + json.dumps({"room": ["résultat"], "ok": True}), '{"price": 1.50}', found]
    said = [
        SystemMessage("prompt", name="hidden"),
        AIMessage(blocks, tool_calls=[call], response_metadata={"model": "hidden"}),
        ToolMessage(result, tool_call_id="hidden", artifact={"role": "user", "content": "hidden"}),
        ChatMessage("verdict", role="critic"),
        RemoveMessage(id="hidden"),
    ]
    graphs.put(saver, "t", {"messages": said, "notes": ["hidden"], "raw": b"hidden"}, why="hidden")
    assert saver.search("hidden content type text room ok true langchain_core png ai") == []
    roles = {"prompt": "system", "block": "ai", "argument": "ai", "21": "ai", "resultat": "tool"}
    for word, role in (roles | {"50": "tool", "cited": "tool", "verdict": "critic"}).items():
        assert [hit.role for hit in saver.search(word)] == [role]


def test_messages_are_found_in_any_form_and_without_their_classes(saver):
    class Note(HumanMessage):
        pass

    class Case(BaseModel):
        history: list
        token: SecretStr

    call = {"function": {"name": "heat", "arguments": '{"where": "boiler call"}'}}
    values = {
        "messages": [Note("boiler subclass"), "boiler string"],
        "chat": [("user", "boiler pair"), {"role": "assistant", "tool_calls": [call]}],
        "last": AIMessage("boiler alone"),
        "case": Case(history=[{"role": "user", "content": "boiler nested"}], token="boiler"),
        "by_number": {n: [HumanMessage("boiler keyed" if n == 19 else "x")] for n in range(20)},
        "by_pair": {(1, 2): HumanMessage("boiler odd")},
    }
    graphs.put(saver, "t", values)
    with Inspector(saver.path) as inspector:
        hits = inspector.search("boiler", limit=99)
    assert hits == saver.search("boiler", limit=99)
    assert " ".join(sorted(hit.snippet[7:] for hit in hits)) == (
        "alone call keyed nested odd pair string subclass"
    )


def test_messages_without_ids_and_a_workflow_s_memory_are_found_once(saver):
    class State(TypedDict):
        chat: Annotated[list, operator.add]

    graph = StateGraph(State).add_node("n", lambda _: None).add_edge(START, "n").compile(saver)

    @entrypoint(checkpointer=saver)
    def workflow(text, *, previous=None):
        return [*(previous or []), {"role": "user", "content": text}]

    for turn in range(12):
        graph.invoke({"chat": [{"role": "user", "content": f"boiler {turn}"}]}, graphs.config())
        workflow.invoke(f"boiler {turn}", graphs.config("workflow"))
    assert len(saver.search("boiler", limit=99)) == 24


def test_a_serializer_of_the_user_s_own_is_used_by_the_saver_alone(open_saver, caplog):
    saver = open_saver(serde=Pickler())
    say(graphs.chat(saver), "boiler")
    assert ids(saver, "boiler") == ["boiler"] and not caplog.records
    with Inspector(saver.path) as inspector:
        assert inspector.search("boiler") == inspector.search("boiler") == []
    assert caplog.text.count("thread 't' has values that need their own serializer") == 2


def test_dates_choose_threads_and_the_newer_wins_a_tie(saver, clocks):
    graph, start = graphs.chat(saver), datetime.fromtimestamp(clocks.date, timezone.utc)
    for thread in "abc":
        say(graph, "boiler", thread)
        clocks.wait(days=2)

    def threads(**options):
        return "".join(hit.thread_id for hit in asyncio.run(saver.asearch("boiler", **options)))

    assert (threads(), threads(limit=2), threads(limit=0)) == ("cba", "cb", "")
    assert threads(updated_after=start + timedelta(days=1)) == "cb"
    assert threads(updated_before=start + timedelta(days=3)) == "ba"


def test_any_text_is_a_query_and_other_arguments_are_checked(saver):
    assert saver.search("boiler") == []
    say(graphs.chat(saver), "boiler")
    for query in "", " ", "?!", "\0\ud800", "🔥":
        assert saver.search(query) == []
    for query in '"boiler', "NOT boiler*", "(boiler:", " ".join(map(str, range(9999))) + " boiler":
        assert ids(saver, query) == ["boiler"]
    for wrong in {"query": None}, {"limit": -1}, {"metadata": "ada"}, {"exclude_threads": "t"}:
        with pytest.raises(InputError):
            saver.search(**{"query": "boiler"} | wrong)


def test_a_damaged_thread_is_named_and_the_others_are_searched(tmp_path, caplog):
    with EdgeSaver(tmp_path) as saver:
        for thread in "old", "hurt", "new":
            say(graphs.chat(saver), "boiler", thread)
    spoil(tmp_path, BLOCKS, keys_in(tmp_path, BLOCKS, "hurt")[-1])
    with Inspector(tmp_path) as inspector, caplog.at_level(logging.WARNING):
        assert [hit.thread_id for hit in inspector.search("boiler")] == ["new", "old"]
    assert "thread 'hurt' has damaged data" in caplog.text


def test_the_command_searches_an_encrypted_database_beside_its_agent(open_saver):
    saver = open_saver(serde=encrypted())
    say(graphs.chat(saver), "The boiler \x1b[2J shows F28", "monday", user_id=42)
    say(graphs.chat(saver), "A new boiler", "tuesday", user_id=7)
    (hit,) = report("search", saver.path, "boiler f28", "--metadata", "user_id=42", key=KEY)
    assert " ".join(hit) == "thread_id checkpoint_id namespace message_id role time snippet score"
    heading, line = run("search", saver.path, "f28", "boiler", "--limit=1", key=KEY).stdout.split(
        "\n", 1
    )
    assert heading.startswith(f"monday  {hit['checkpoint_id']}  ")
    assert line == "  human: The boiler \\x1b[2J shows F28\n"
    assert "No messages" in run("search", saver.path, "boiler", "--older-than=1d", key=KEY).stderr
    run("search", saver.path, "boiler", code=7)
