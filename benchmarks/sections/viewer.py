"""A graph writes threads of one question and its answer, and one long thread that gains a message
of 300 B at each step, in a DeltaChannel. `edgeckpt view` is started in a new process, and each page
is fetched once over loopback. "One status" is a filter that nothing meets, so it reads as many
threads as a page may. A search takes the newest threads, the long one among them, until it is asked
for all. "Unpaged" is `Inspector.threads()` for the list, and the graph's `get_state` for the long
thread. The target takes "quick" as a second.
"""

import http.client
import json
import random
import subprocess
import sys
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import END, START, StateGraph

import edgeckpt
from benchmarks import workloads
from benchmarks.harness import Bench, in_child
from benchmarks.results import Figures, Section
from edgeckpt.demo.text import Text

TITLE = "The viewer"
_PAGES = {
    "threads_seconds": ("threads", "threads"),
    "status_seconds": ("one status", "threads?status=error"),
    "search_seconds": ("search", "search?q=radiator"),
    "search_all_seconds": ("search all", "search?q=radiator&all=1"),
    "search_again_seconds": ("all, again", "search?q=boiler&all=1"),
    "storage_seconds": ("storage", "storage"),
    "conversation_seconds": ("conversation", "conversation?thread=long"),
    "middle_seconds": ("an earlier step", "conversation?thread=long&ns=&checkpoint={middle}"),
    "changes_seconds": ("changes", "changes?thread=long"),
    "state_seconds": ("state", "state?thread=long"),
}
_LABELS = [(figure, label) for figure, (label, _) in _PAGES.items()]
TABLES = [
    dict(_LABELS[:6]) | {"listing_seconds": "unpaged"},
    dict(_LABELS[6:]) | {"get_state_seconds": "unpaged"},
]


def run(bench: Bench, section: Section) -> None:
    if not find_spec("waitress"):
        return bench.skip(section, "the viewer extra is not installed")
    if not bench.chosen_backends(section, ["edgeckpt"]):
        return
    threads, steps = bench.scaled(10_000, least=2), bench.scaled(20_000, least=4)
    case = f"{threads:,} threads, {steps:,} steps"
    with bench.scratch() as scratch:
        middle = bench.prepare(case, _fill, scratch / "db", threads, steps)
        trial = partial(in_child, _browse, scratch / "db", middle)
        bench.measure(section, {(case, "edgeckpt"): trial})
    for figure, label in _LABELS:
        section.at_most(f"{label}: seconds", section.figure(figure, case), 1)


def _graph(saver: Any, length: int) -> Any:
    """It answers until the conversation has `length` messages."""
    prose, rng = Text().prose(1_000_000), random.Random(0)

    def reply(state: Any) -> dict[str, Any]:
        start = rng.randrange(len(prose) - 300)
        return {"messages": [AIMessage(prose[start : start + 300], id=rng.randbytes(16).hex())]}

    builder = StateGraph(workloads.DeltaChat).add_node(reply).add_edge(START, "reply")
    builder.add_conditional_edges(
        "reply", lambda s: END if len(s["messages"]) >= length else "reply"
    )
    return builder.compile(checkpointer=saver)


def _fill(directory: Path, threads: int, steps: int) -> str:
    """Returns the id of the long thread's middle checkpoint."""
    with edgeckpt.EdgeSaver(directory, flush_interval=1) as saver:
        short = _graph(saver, 2)
        for number in range(threads):
            question = HumanMessage(f"Is radiator {number} warm?")
            short.invoke({"messages": [question]}, workloads.thread(f"thread-{number}"))
        config = workloads.thread("long") | {"recursion_limit": steps + 10}
        _graph(saver, steps).invoke({"messages": [HumanMessage("Go on.")]}, config)
    with edgeckpt.Inspector(directory) as inspector:
        return inspector.history("long", limit=steps // 2)[0]["checkpoint_id"]


def _browse(directory: Path, middle: str) -> Figures:
    def timed(function: Any, *arguments: Any) -> float:
        start = time.perf_counter()
        function(*arguments)
        return time.perf_counter() - start

    def fetch(page: str) -> None:
        connection.request("GET", url.path + page.format(middle=middle))
        if (response := connection.getresponse()).status != 200 or not response.read():
            raise RuntimeError(f"{page} failed with {response.status}")

    command = [sys.executable, "-m", "edgeckpt", "view", directory, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            url = urlsplit(json.loads(server.stdout.readline())["url"])
            connection = http.client.HTTPConnection(url.netloc)
            figures = {figure: timed(fetch, page) for figure, (_, page) in _PAGES.items()}
        finally:
            server.terminate()
    with edgeckpt.Inspector(directory) as inspector:
        figures["listing_seconds"] = timed(inspector.threads)
    with edgeckpt.EdgeSaver(directory, readonly=True) as saver:
        figures["get_state_seconds"] = timed(_graph(saver, 0).get_state, workloads.thread("long"))
    return figures
