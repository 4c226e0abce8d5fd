"""Links that fail, and the means to compare a thread with its copy at a target."""

import operator
import socket
import threading
from contextlib import suppress
from typing import Annotated, TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send, interrupt

from tests.support import versions
from tests.support.graphs import config


def reasons(report):
    return {skipped.name: skipped.reason for skipped in report.skipped}


def adapted(report):
    """The kinds of change in a push that skipped nothing."""
    assert report.skipped == (), report.skipped
    return {one.kind for one in report.adapted}


def is_unchanged(report):
    return report.threads_unchanged and not (report.threads or report.skipped or report.adapted)


def _extend(items, batches):
    return [*items, *(item for batch in batches for item in batch)]


class Notes(TypedDict):
    notes: Annotated[list, versions.delta_or_plain(_extend, snapshot_frequency=4)]


class Task(TypedDict):
    task: str


class Order(TypedDict):
    order: str
    log: Annotated[list, versions.delta_or_plain(_extend, snapshot_frequency=7)]
    done: Annotated[list, operator.add]


def workshop(saver, calls=None):
    """Has a join, Sends, a subgraph with a memory, and two levels of subgraph that may pause.

    An order with "?" in it asks two questions. `calls` gains the name of each node that runs.
    """

    def node(name, function):
        def run(state):
            (calls if calls is not None else []).append(name)
            return function(state)

        return run

    def one_node(state, name, function, **options):
        builder = StateGraph(state).add_node(name, node(name, function))
        return builder.add_edge(START, name).compile(**options)

    def ask(state):
        asks = "?" in state["task"]
        return {"task": interrupt("first") + interrupt("second") if asks else state["task"]}

    inner = one_node(Task, "ask", ask)
    outer = one_node(Task, "relay", inner.invoke)
    memory = one_node(Notes, "note", lambda state: {"notes": ["."]}, checkpointer=True)
    nodes = {
        "plan": lambda state: {"log": [state["order"]]},
        "recall": lambda state: {"log": [len(memory.invoke({"notes": [state["order"]]})["notes"])]},
        "work": lambda state: {"log": [outer.invoke(state)["task"]]},
        "close": lambda state: {"done": [state["order"]]},
    }
    builder = StateGraph(Order)
    for name, function in nodes.items():
        builder.add_node(name, node(name, function))
    builder.add_edge(START, "plan").add_edge(START, "recall")
    builder.add_conditional_edges(
        "plan", lambda state: [Send("work", {"task": task}) for task in ("easy", state["order"])]
    )
    return builder.add_edge(["recall", "work"], "close").compile(checkpointer=saver)


def view(state):
    """A graph's state and those of its paused subgraphs, without any id."""
    tasks = [
        (
            task.name,
            task.result,
            [one.value for one in task.interrupts],
            view(task.state) if hasattr(task.state, "next") else None,
        )
        for task in state.tasks
    ]
    return state.created_at, state.values, state.next, tasks


def latest(graph, thread="t"):
    return view(graph.get_state(config(thread), subgraphs=True))


def states(graph, thread="t"):
    """Newest first, without the stand-ins for pruned history."""
    history = list(graph.get_state_history(config(thread)))
    return [view(state) for state in history if state.metadata.get("source") != "removed"]


class Failing(InMemorySaver):
    """Takes `left[0]` more puts and writes. A list, since push works on a shallow copy."""

    def __init__(self):
        super().__init__()
        self.left = [float("inf")]

    def put(self, *arguments):
        self._count()
        return super().put(*arguments)

    def put_writes(self, config, writes, task_id, task_path=""):
        self._count()
        super().put_writes(config, writes, task_id, task_path)

    def _count(self):
        self.left[0] -= 1
        if self.left[0] < 0:
            raise ConnectionError("the link is down")


class Flaky:
    """A proxy that cuts each connection after `allowance` bytes, and takes only so many."""

    def __init__(self, port, allowance, connections):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port, self.cuts = self._listener.getsockname()[1], 0
        arguments = port, allowance, connections
        threading.Thread(target=self._serve, args=arguments, daemon=True).start()

    def url(self, direct, port):
        return direct.replace(f":{port}/", f":{self.port}/")

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)

    def _serve(self, port, allowance, connections):
        with self._listener, suppress(OSError):
            for _ in range(connections):
                client, server = (
                    self._listener.accept()[0],
                    socket.create_connection(("127.0.0.1", port)),
                )
                for ends in ((client, server, allowance), (server, client, 1 << 60)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink, allowance):
        with source, suppress(OSError):
            while allowance > 0 and (data := source.recv(min(allowance, 4096))):
                sink.sendall(data)
                allowance -= len(data)
            self.cuts += not allowance
            sink.shutdown(socket.SHUT_RDWR)


class Link:
    """A proxy that is "up", "down" or "silent", and counts the bytes that come from the server."""

    def __init__(self, url, port, state="up"):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{port}/", f":{self._listener.getsockname()[1]}/")
        self.state, self.received, self.connections = state, 0, 0
        self.swallowed = threading.Event()
        self._ends = []
        threading.Thread(target=self._serve, args=(port,), daemon=True).start()

    def cut(self):
        self.state = "down"
        for end in self._ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)

    def _serve(self, port):
        with self._listener, suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                self.connections += 1
                if self.state == "down":
                    client.close()
                    continue
                server = socket.create_connection(("127.0.0.1", port))
                self._ends += client, server
                for ends in ((client, server, False), (server, client, True)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink, is_reply):
        with source, suppress(OSError):
            while data := source.recv(65536):
                self.received += len(data) * is_reply
                if self.state == "silent":
                    self.swallowed.set()
                else:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)
