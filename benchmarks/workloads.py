"""Ten seeded LangGraph graphs, each with the calls that drive it.

    graph = build("chat", turns=20).run(saver)

Text is drawn when a workload is built, so a run times only LangGraph and the saver. Nodes depend
on nothing but the state: one workload may run on any number of savers, with equal states in each.
"""

import operator
import random
import time
import uuid
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Protocol, TypedDict

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Durability

from edgeckpt.demo.text import Text

# A turn is one invoke. Each turn of `rag` and of `documents` has a thread to itself. The threads
# of `crowd` have 20 turns each, and those of `create_agent` have 10.
TURNS = {
    "chat": 200,
    "coder": 100,
    "rag": 20,
    "frames": 20,
    "delta_chat": 200,
    "sensor": 100,
    "window": 200,
    "crowd": 400,
    "create_agent": 100,
    "documents": 10,
}
NEEDS = {"create_agent": "langchain"}  # a module without which a workload cannot be built
AGENT_CHAT_TURNS = 10
CROWD_THREADS = 20
SENSOR_STEPS = 10
FRAME_BYTES = 200_000


class Call(NamedTuple):
    input: dict[str, Any]
    config: RunnableConfig


class Builder(Protocol):
    def compile(self, checkpointer: BaseCheckpointSaver | None = None) -> CompiledStateGraph: ...


@dataclass(frozen=True)
class Workload:
    builder: Builder
    script: list[Call]
    durability: Durability | None = None

    @property
    def config(self) -> RunnableConfig:
        """Names the thread of the last turn."""
        return self.script[-1].config

    @property
    def threads(self) -> list[RunnableConfig]:
        names = dict.fromkeys(call.config["configurable"]["thread_id"] for call in self.script)
        return [thread(name) for name in names]

    def compile(self, saver: BaseCheckpointSaver) -> CompiledStateGraph:
        return self.builder.compile(checkpointer=saver)

    def calls(self) -> list[Call]:
        """The arguments of each invoke: copies, since a graph may change its input."""
        return deepcopy(self.script)

    def run(self, saver: BaseCheckpointSaver, **options: Any) -> CompiledStateGraph:
        graph = self.compile(saver)
        for call in self.calls():
            graph.invoke(*call, **{"durability": self.durability, **options})
        return graph


def build(name: str, turns: int | None = None, seed: int = 0, pause: float = 0) -> Workload:
    """The workload called `name`, at its standard length unless `turns` is given.

    Each node first sleeps for `pause` seconds, as if it waited for a model.
    """

    def wait(state: Any) -> Any:
        time.sleep(pause)
        return state

    workload = _BUILDERS[name](TURNS[name] if turns is None else turns, seed)
    if pause:
        if not isinstance(workload.builder, StateGraph):
            raise ValueError(f"{name} builds its own nodes, so it cannot pause")
        for node in workload.builder.nodes.values():
            node.runnable = RunnableLambda(wait) | node.runnable
    return workload


def thread(name: str) -> RunnableConfig:
    return {"configurable": {"thread_id": name}}


def _extend(messages: list[AnyMessage], batches: Sequence[list[AnyMessage]]) -> list[AnyMessage]:
    return [*messages, *(message for batch in batches for message in batch)]


class Chat(TypedDict):
    messages: Annotated[list[AnyMessage], add_messages]


class DeltaChat(TypedDict):
    messages: Annotated[list[AnyMessage], DeltaChannel(_extend)]


def _chat(
    turns: int, seed: int, state: type = Chat, threads: Sequence[str] = ("chat",)
) -> Workload:
    """A question, a tool call, 2 KB of code as its result and an answer, on every turn."""
    text, rng = Text(seed), random.Random(seed)

    def new_id() -> str:
        return str(uuid.UUID(int=rng.getrandbits(128), version=4))

    def from_model(content: str, tool_calls: list[dict[str, Any]]) -> AIMessage:
        read, written = rng.randrange(500, 90_000), rng.randrange(20, 300)
        return AIMessage(
            content,
            id=new_id(),
            tool_calls=tool_calls,
            response_metadata={
                "model_name": "scripted-8b-instruct",
                "finish_reason": "tool_calls" if tool_calls else "stop",
            },
            usage_metadata={
                "input_tokens": read,
                "output_tokens": written,
                "total_tokens": read + written,
            },
        )

    script, reply_to = [], {}
    for turn in range(turns):
        call_id = f"call_{rng.getrandbits(96):024x}"
        question = HumanMessage(text.prose(200), id=new_id())
        request = from_model(
            "", [{"name": "search", "args": {"query": text.prose(30)}, "id": call_id}]
        )
        result = ToolMessage(text.code(2000), id=new_id(), name="search", tool_call_id=call_id)
        answer = from_model(text.prose(600), [])
        reply_to |= {question.id: request, request.id: result, result.id: answer}
        script.append(Call({"messages": [question]}, thread(threads[turn % len(threads)])))

    # Unannotated, or LangGraph would take the annotation for a second state schema.
    def reply(state):
        return {"messages": [reply_to[state["messages"][-1].id].model_copy()]}

    def route(state):
        return "tools" if state["messages"][-1].tool_calls else END

    builder = StateGraph(state).add_node("model", reply).add_node("tools", reply)
    builder.add_edge(START, "model").add_edge("tools", "model")
    builder.add_conditional_edges("model", route, ["tools", END])
    return Workload(builder, script)


def _crowd(turns: int, seed: int) -> Workload:
    """Chats on threads of their own, which take turns."""
    return _chat(turns, seed, threads=[f"chat-{number}" for number in range(CROWD_THREADS)])


def _create_agent(turns: int, seed: int) -> Workload:
    """Short chats with a real `create_agent`, one after another."""
    from benchmarks.scripted_agent import ScriptedAgent  # Only this workload needs langchain.

    agent = ScriptedAgent(turns, seed)
    script = [
        Call({"messages": [question]}, thread(f"agent-{turn // AGENT_CHAT_TURNS}"))
        for turn, question in enumerate(agent.questions)
    ]
    return Workload(agent, script)


def trimmed_chat(turns: int, window: int, *, nested: bool = False, seed: int = 0) -> Workload:
    """`chat` with only its last `window` messages kept, perhaps as a subgraph of a single node."""

    def add_and_trim(old: list[AnyMessage], new: list[AnyMessage]) -> list[AnyMessage]:
        return add_messages(old, new)[-window:]

    class Trimmed(TypedDict):
        messages: Annotated[list[AnyMessage], add_and_trim]

    chat = _chat(turns, seed, Trimmed)
    if not nested:
        return chat
    outer = StateGraph(Trimmed).add_node("agent", chat.builder.compile())
    return Workload(outer.add_edge(START, "agent"), chat.script)


class Coder(TypedDict):
    files: Annotated[dict[str, str], operator.or_]
    log: Annotated[list[str], operator.add]
    turn: int


def _coder(turns: int, seed: int) -> Workload:
    """Forty files of 12 KB. A turn replaces 150 B inside one of them with 300 B."""
    text, rng = Text(seed), random.Random(seed)
    files = {f"src/module_{number:02}.py": text.code(12_000) for number in range(40)}
    edits = [
        (rng.choice(list(files)), rng.random(), rng.randint(75, 225), text.code(300))
        for _ in range(turns)
    ]

    def edit(state: Coder) -> dict[str, Any]:
        name, place, removed, added = edits[state["turn"]]
        old = state["files"][name]
        at = int(place * (len(old) - removed))
        return {
            "files": {name: old[:at] + added + old[at + removed :]},
            "log": [f"edited {name} at offset {at}"],
        }

    script = [Call({"turn": turn}, thread("coder")) for turn in range(turns)]
    script[0].input["files"] = files
    return Workload(StateGraph(Coder).add_node(edit).add_edge(START, "edit"), script)


class Rag(TypedDict):
    topic: int
    step: int
    documents: list[str]
    note: str


def _rag(turns: int, seed: int) -> Workload:
    """Threads of 15 steps. The first fetches 30 documents of 3.3 KB; each changes a note."""
    text, steps = Text(seed), 15
    documents, notes = [], []
    for _ in range(turns):
        documents.append([text.prose(3300) for _ in range(30)])
        notes.append([text.prose(200) for _ in range(steps)])

    def research(state: Rag) -> dict[str, Any]:
        topic, step = state["topic"], state["step"]
        update = {"step": step + 1, "note": notes[topic][step]}
        return update if step else {**update, "documents": list(documents[topic])}

    script = [Call({"topic": turn, "step": 0}, thread(f"rag-{turn}")) for turn in range(turns)]
    return Workload(_loop(Rag, research, lambda state: state["step"] == steps), script)


class Collection(TypedDict):
    topic: int
    step: int
    documents: Annotated[list[Document], operator.add]


def _documents(turns: int, seed: int) -> Workload:
    """Threads of 30 steps. Each adds three `Document`s of 1 KB, and waits for its checkpoint."""
    text, rng, steps = Text(seed), random.Random(seed), 30

    def document() -> Document:
        return Document(
            text.prose(1000),
            id=str(uuid.UUID(int=rng.getrandbits(128), version=4)),
            metadata={
                "source": f"manuals/volume-{rng.randrange(40)}.pdf",
                "page": rng.randrange(500),
                "score": rng.random(),
            },
        )

    found = [[[document() for _ in range(3)] for _ in range(steps)] for _ in range(turns)]

    def retrieve(state: Collection) -> dict[str, Any]:
        batch = found[state["topic"]][state["step"]]
        return {"step": state["step"] + 1, "documents": [each.model_copy() for each in batch]}

    script = [Call({"topic": turn, "step": 0}, thread(f"topic-{turn}")) for turn in range(turns)]
    builder = _loop(Collection, retrieve, lambda state: state["step"] == steps)
    return Workload(builder, script, durability="sync")


class Sensor(TypedDict):
    reading: list[float]
    count: int


class Frames(Sensor):
    frame: bytes


def _sensor(turns: int, seed: int, frame_bytes: int = 0) -> Workload:
    """Ten readings a turn of three floats and a counter, perhaps with a frame of random bytes."""

    def sample(state):
        rng = random.Random(seed << 32 | state["count"])
        update = {"reading": [rng.gauss(0, 1) for _ in range(3)], "count": state["count"] + 1}
        return {**update, "frame": rng.randbytes(frame_bytes)} if frame_bytes else update

    builder = _loop(
        Frames if frame_bytes else Sensor, sample, lambda state: state["count"] % SENSOR_STEPS == 0
    )
    script = [Call({"count": turn * SENSOR_STEPS}, thread("sensor")) for turn in range(turns)]
    return Workload(builder, script)


def _loop(state: type, node: Callable[..., Any], done: Callable[[Any], bool]) -> StateGraph:
    name = node.__name__
    builder = StateGraph(state).add_node(name, node).add_edge(START, name)
    return builder.add_conditional_edges(name, lambda now: END if done(now) else name, [name, END])


_BUILDERS: dict[str, Callable[[int, int], Workload]] = {
    "chat": _chat,
    "coder": _coder,
    "rag": _rag,
    "frames": lambda turns, seed: _sensor(turns, seed, FRAME_BYTES),
    "delta_chat": lambda turns, seed: _chat(turns, seed, DeltaChat),
    "sensor": _sensor,
    "window": lambda turns, seed: trimmed_chat(turns, window=60, seed=seed),
    "crowd": _crowd,
    "create_agent": _create_agent,
    "documents": _documents,
}
