"""A graph writes threads of 10 messages for 100 users: three questions of 200 B and answers of
600 B, and two tool calls with results of 2 KB. A new process opens the database and searches it
once for a rare word, and once for a question whose common words are in most messages. "Again" is
the same search after the same saver has searched for something else. SqliteSaver's history is read
with the graph's `get_state_history`, and also with the saver's bare `list`, which misses delta and
transcript channels. Each message is tested once for the word, with no ranking. "One user" is a
first search with a filter on the metadata. Heap is the most that Python allocates for the question.
The long threads are the `chat` workload. With four times the messages, the targets take "linear" as
5 times the time, and "bounded" as 32 MB.
"""

import random
import time
import tracemalloc
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langgraph.graph import END, START, StateGraph

import edgeckpt
from benchmarks import workloads
from benchmarks.backends import BACKENDS
from benchmarks.harness import Bench, in_child
from benchmarks.results import Figures, Section, divide
from edgeckpt.demo.text import Text

TITLE = "Search by words"
TABLES = [
    {
        "word_seconds": "a word",
        "question_seconds": "a question",
        "word_again_seconds": "a word, again",
        "question_again_seconds": "a question, again",
        "user_seconds": "one user",
        "list_seconds": "a word, by `list`",
        "heap_bytes": "heap",
    }
]

_WORD, _QUESTION = "radiator", "What did we say about the radiator?"
_USERS, _MENTION_EVERY = 100, 50
# These store the same rows, sooner.
_UNFLUSHED = {"edgeckpt": "edgeckpt:flush_interval=1", "sqlite": "sqlite:synchronous=NORMAL"}


def run(bench: Bench, section: Section) -> None:
    backends = bench.chosen_backends(section, ["edgeckpt", "sqlite"])
    threads, turns = bench.scaled(2000, least=2), bench.turns("chat")
    few, many = f"{threads:,} threads", f"{4 * threads:,} threads"
    short, long = f"a thread of {turns:,} turns", f"a thread of {4 * turns:,} turns"
    plan = [(few, backend, _fill_threads, threads) for backend in backends]
    if "edgeckpt" in backends:
        plan.append((many, "edgeckpt", _fill_threads, 4 * threads))
        plan += [(short, "edgeckpt", _fill_chat, turns), (long, "edgeckpt", _fill_chat, 4 * turns)]

    trials = {}
    with bench.scratch() as scratch:
        for number, (case, backend, fill, size) in enumerate(plan):
            directory = scratch / str(number)
            directory.mkdir()
            mentions = bench.prepare(f"{case}, {backend}", fill, backend, directory, size)
            search = _search if backend == "edgeckpt" else partial(_read_history, threads)
            trials[case, backend] = partial(in_child, search, directory, mentions)
        bench.measure(section, trials)

    peers = {"get_state_history": "word_seconds", "list": "list_seconds"}
    for figure in list(TABLES[0])[:4]:
        ours, name = section.figure(figure, few), TABLES[0][figure]
        for way, theirs in peers.items():
            faster = divide(section.figure(theirs, few, "sqlite"), ours)
            section.at_least(f"{name}: times faster than sqlite's {way}", faster, 20)
        section.at_most(f"{name}: seconds for {few}", ours, 0.5)
    for large, small in ((many, few), (long, short)):
        slower = section.ratio("word_seconds", (large, "edgeckpt"), (small, "edgeckpt"))
        section.at_most(f"a word: times the time with {large}", slower, 5)
    section.at_most(f"MB of heap with {many}", divide(section.figure("heap_bytes", many), 1e6), 32)


def _graph(saver: Any, replies: list[AnyMessage]) -> Any:
    builder = StateGraph(workloads.Chat).add_edge(START, "reply")
    builder.add_node("reply", lambda _: {"messages": [replies.pop(0)]})
    builder.add_conditional_edges("reply", lambda _: "reply" if replies else END)
    return builder.compile(checkpointer=saver)


def _config(number: int) -> dict[str, Any]:
    return workloads.thread(f"thread-{number}")


def _fill_threads(backend: str, directory: Path, threads: int) -> int:
    """Returns how many messages have the word."""
    text, rng = Text(), random.Random(0)
    prose, code = text.prose(1_000_000), text.code(2_000_000)
    replies: list[AnyMessage] = []

    def some(source: str, about: int) -> str:
        start = rng.randrange(len(source) - 2 * about)
        return source[start : start + rng.randint(about // 2, about * 3 // 2)]

    def new_id() -> str:
        return str(uuid.UUID(int=rng.getrandbits(128), version=4))

    def from_model(content: str, *calls: dict[str, Any]) -> AIMessage:
        read, written = rng.randrange(500, 90_000), rng.randrange(20, 300)
        usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        about = {"model_name": "scripted-8b-instruct", "finish_reason": "stop"}
        return AIMessage(
            content, id=new_id(), tool_calls=calls, response_metadata=about, usage_metadata=usage
        )

    with BACKENDS[_UNFLUSHED[backend]].open(directory) as saver:
        graph = _graph(saver, replies)
        for number in range(threads):
            config = _config(number) | {"metadata": {"user_id": f"user-{number % _USERS}"}}
            for turn in range(3):
                if turn < 2:
                    call = {"name": "search", "args": {"query": some(prose, 30)}, "id": new_id()}
                    result = ToolMessage(some(code, 2000), id=new_id(), tool_call_id=call["id"])
                    replies += from_model("", call), result
                replies.append(from_model(some(prose, 600)))
                mention = f" {_WORD}" if turn == 0 and number % _MENTION_EVERY == 0 else ""
                question = HumanMessage(some(prose, 200) + mention, id=new_id())
                graph.invoke({"messages": [question]}, config)
    return len(range(0, threads, _MENTION_EVERY))


def _fill_chat(backend: str, directory: Path, turns: int) -> int:
    workload = workloads.build("chat", turns)
    workload.script[0].input["messages"][0].content += f" {_WORD}"
    with BACKENDS[_UNFLUSHED[backend]].open(directory) as saver:
        workload.run(saver)
    return 1


def _search(directory: Path, mentions: int) -> Figures:
    def timed(query: str, after: str = "", **options: Any) -> tuple[float, list[Any]]:
        with edgeckpt.EdgeSaver(directory) as saver:
            saver.search(after)  # an empty query reads nothing
            start = time.perf_counter()
            hits = saver.search(query, **options)
            return time.perf_counter() - start, hits

    word_seconds, hits = timed(_WORD, limit=mentions + 1)
    _require(len(hits), mentions)
    word_again_seconds, hits = timed(_WORD, after="boiler", limit=mentions + 1)
    _require(len(hits), mentions)
    figures = {
        "word_seconds": word_seconds,
        "question_seconds": timed(_QUESTION)[0],
        "word_again_seconds": word_again_seconds,
        "question_again_seconds": timed(_QUESTION, after="boiler")[0],
        "user_seconds": timed(_QUESTION, metadata={"user_id": "user-0"})[0],
    }
    tracemalloc.start()
    timed(_QUESTION)
    return figures | {"heap_bytes": tracemalloc.get_traced_memory()[1]}


def _read_history(threads: int, directory: Path, mentions: int) -> Figures:
    def timed(states: Iterator[dict[str, Any]]) -> float:
        start, seen, found = time.perf_counter(), set(), 0
        for state in states:
            for message in state.get("messages", ()):
                if message.id not in seen:
                    seen.add(message.id)
                    found += _WORD in message.content.casefold()
        _require(found, mentions)
        return time.perf_counter() - start

    with BACKENDS["sqlite"].open(directory) as saver:
        graph, configs = _graph(saver, []), (_config(number) for number in range(threads))
        history = (state.values for one in configs for state in graph.get_state_history(one))
        listed = (stored.checkpoint["channel_values"] for stored in saver.list(None))
        return {"word_seconds": timed(history), "list_seconds": timed(listed)}


def _require(found: int, mentions: int) -> None:
    if found != mentions:
        raise RuntimeError(f"the word is in {mentions} messages, and {found} were found")
