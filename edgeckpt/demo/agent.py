"""An ordinary tool-calling agent. Only its model is scripted, and nothing in it knows edgeckpt."""

from collections.abc import Callable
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

from edgeckpt.demo.script import Script, Turn
from edgeckpt.errors import EdgeError

Agent = CompiledStateGraph[Any, Any, Any, Any]


class ScriptedModel(BaseChatModel):
    """Takes its cue from the messages alone, so it goes on from any checkpoint in any process."""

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
    script: Script, saver: BaseCheckpointSaver[Any], on_work: Callable[[str], None] | None = None
) -> Agent:
    """`on_work` hears of each thing that a tool is about to do."""
    model = ScriptedModel(turns={turn.question: turn for turn in script.turns})
    announce = on_work or (lambda work: None)

    def read_page(number: int) -> str:
        """Read one page of the standard library's source."""
        announce(f"read_page({number})")
        return script.pages[number - 1]

    def publish(title: str) -> str:
        """Publish the notes, if a person approves."""
        if not interrupt(f"Publish {title!r}?"):
            return "Refused."
        announce(f"publish({title!r})")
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
    """The stored messages, without the ids that each run draws at random."""
    messages = agent.get_state(config).values.get("messages", [])
    return [message.model_dump(exclude={"id"}) for message in messages]


def require(holds: bool, claim: str) -> None:
    if not holds:
        raise EdgeError(f"The demo found this to be false, which is a fault to report: {claim}.")
