"""An agent stops to ask for approval, and another process carries on from there.

python examples/approval.py agent.db ask
python examples/approval.py agent.db approve
"""

import sys

from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, before_model
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import RemoveMessage, ToolMessage, trim_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command
from scripted import ScriptedModel, call

from edgeckpt import EdgeSaver

THREAD = {"configurable": {"thread_id": "greenhouse"}}


class Greenhouse(AgentState):
    litres_left: int


@tool
def water(litres: int, runtime: ToolRuntime) -> Command:
    """Water the plants from the tank."""
    left = runtime.state["litres_left"] - litres
    report = ToolMessage(f"Watered; {left} litres left.", tool_call_id=runtime.tool_call_id)
    return Command(update={"litres_left": left, "messages": [report]})


@before_model
def keep_recent_messages(state, runtime):
    recent = trim_messages(state["messages"], max_tokens=4, token_counter=len, start_on="human")
    return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *recent]}


def script(messages):
    last = messages[-1]
    if last.type == "tool":
        return last.text
    return call("water", litres=5) if "water" in last.text else "Noted."


def ask(agent):
    agent.invoke({"messages": "The tank is full.", "litres_left": 40}, THREAD)
    for text in "The basil is new.", "It is hot today.", "Please water the plants.":
        result = agent.invoke({"messages": text}, THREAD)
    request = result["__interrupt__"][0].value["action_requests"][0]
    print(f"Waiting for approval: {request['name']} {request['args']}")


def approve(agent):
    if not agent.get_state(THREAD).interrupts:
        print("Nothing is waiting for approval.")
        return
    result = agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD)
    print(result["messages"][-1].text)
    print(f"State: {result['litres_left']} litres, {len(result['messages'])} messages")


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[2] not in ("ask", "approve"):
        sys.exit(__doc__)
    with EdgeSaver(sys.argv[1]) as saver:
        agent = create_agent(
            ScriptedModel(script=script),
            [water],
            state_schema=Greenhouse,
            middleware=[keep_recent_messages, HumanInTheLoopMiddleware({"water": True})],
            checkpointer=saver,
        )
        (ask if sys.argv[2] == "ask" else approve)(agent)
