"""An ordinary tool-calling agent that works with any saver, and the script for its model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.messages.tool import tool_call
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import interrupt

from edgeckpt.demo.text import Text
from edgeckpt.errors import EdgeError

Agent = CompiledStateGraph[Any, Any, Any, Any]
_CHAT_TURNS = 100


@dataclass(frozen=True)
class Turn:
    question: str
    calls: list[tuple[str, dict[str, Any]]]  # each tool's name and arguments, one call in a step
    answer: str

    @property
    def input(self) -> dict[str, Any]:
        return {"messages": [HumanMessage(self.question)]}


class Script:
    """What the user asks and the model answers. It is seeded, so two processes agree on it."""

    def __init__(self) -> None:
        self._text = Text()
        self.pages: list[str] = []
        self.opening = self._read_pages("How does this library begin?", pages=1)
        self.summary = self._read_pages("Read on for six pages, and sum them up.", pages=6)
        self.alternative = self._read_pages("Skip the summary. What comes after it?", pages=1)
        self.release = Turn(
            "Publish your notes.", [("publish", {"title": "Notes on the library"})], "Published."
        )
        self.chat = [self._read_pages(self._text.prose(200), pages=1) for _ in range(_CHAT_TURNS)]

    @property
    def turns(self) -> list[Turn]:
        return [self.opening, self.summary, self.alternative, self.release, *self.chat]

    def _read_pages(self, question: str, pages: int) -> Turn:
        calls = []
        for _ in range(pages):
            self.pages.append(self._text.code(2000))
            calls.append(("read_page", {"number": len(self.pages)}))
        return Turn(question, calls, self._text.prose(600))


class ScriptedModel(BaseChatModel):
    """Its reply depends only on the messages, so it resumes from any checkpoint in any process."""

    turns: dict[str, Turn]

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        asked = max(at for at, message in enumerate(messages) if isinstance(message, HumanMessage))
        turn = self.turns[messages[asked].text]
        calls_made = (len(messages) - asked) // 2
        if calls_made < len(turn.calls):
            name, arguments = turn.calls[calls_made]
            call = tool_call(name=name, args=arguments, id=f"call_{len(messages)}")
            reply = AIMessage("", tool_calls=[call])
        else:
            reply = AIMessage(turn.answer)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def build(
    script: Script,
    saver: BaseCheckpointSaver[Any],
    on_call: Callable[[str], None] = lambda call: None,
) -> Agent:
    """`on_call` is given the text of each tool call, just before the tool does its work."""
    model = ScriptedModel(turns={turn.question: turn for turn in script.turns})

    def read_page(number: int) -> str:
        """Read one page of the standard library's source."""
        on_call(f"read_page({number})")
        return script.pages[number - 1]

    def publish(title: str) -> str:
        """Publish the notes, if a person approves."""
        if not interrupt(f"Publish {title!r}?"):
            return "Refused."
        on_call(f"publish({title!r})")
        return "Done."

    def ask_model(state: MessagesState) -> dict[str, Any]:
        return {"messages": [model.invoke(state["messages"])]}

    builder = StateGraph(MessagesState)
    builder.add_node("model", ask_model).add_node("tools", ToolNode([read_page, publish]))
    builder.add_edge(START, "model").add_edge("tools", "model")
    builder.add_conditional_edges("model", tools_condition)
    return builder.compile(checkpointer=saver)


def thread(name: str) -> RunnableConfig:
    return {"configurable": {"thread_id": name}}


def conversation(agent: Agent, config: RunnableConfig) -> list[dict[str, Any]]:
    """The stored messages, without the ids that are random in each run."""
    messages = agent.get_state(config).values.get("messages", [])
    return [message.model_dump(exclude={"id"}) for message in messages]


def require(holds: bool, claim: str) -> None:
    if not holds:
        raise EdgeError(f"The demo found this to be false, which is a fault to report: {claim}.")
