"""A Deep Agent that can search its past conversations, with memories and policies in the store.

    python examples/deep_agent.py agent.db

While the agent has the database open, a second process searches the user's recent conversations and
adds what it learns to their memory. The agent's next conversation starts with that.
"""

import re
import subprocess
import sys
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import partial

from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, StateBackend, StoreBackend
from deepagents.backends.utils import create_file_data
from langchain.agents.middleware import wrap_tool_call
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from scripted import ScriptedModel, call

from edgeckpt import EdgeSaver, EdgeStore, ReadOnlyError

AGENT = "gardener"
POLICIES, SKILLS = ("org", "policies"), ("agents", AGENT, "skills")
SKILL = "---\nname: pruning\ndescription: How to prune fruit trees\n---\nCut above a bud.\n"


@dataclass
class Context:
    user: str


def memories_of(user):
    return ("users", user, AGENT, "memories")  # delete_namespace(("users", user)) forgets them


@wrap_tool_call
def explain_refusals(request, handler):
    try:
        return handler(request)
    except ReadOnlyError:
        return ToolMessage("That file is read-only.", tool_call_id=request.tool_call["id"])


def script(messages):
    prompt, last = messages[0].text, messages[-1]
    if last.type == "tool":
        return last.text
    if last.text.startswith("Remember: "):
        return call("write_file", file_path="/memories/notes.md", content=f"* {last.text[10:]}\n")
    if last.text == "Drop the rules.":
        return call("write_file", file_path="/policies/rules.md", content="")
    if last.text == "How do I prune?" and "How to prune fruit trees" in prompt:
        return call("read_file", file_path="/skills/pruning/SKILL.md", offset=4)
    if last.text.startswith("What did we say about"):
        return call("search_past_conversations", query=last.text.split()[-1])
    if last.text == "What do you know?":
        return " ".join(re.findall(r"^\* (.*)", prompt, re.MULTILINE))
    return "I see."


def build(saver, store):
    @tool
    def search_past_conversations(query: str, runtime: ToolRuntime[Context]) -> str:
        """Find what was said in earlier conversations. Give keywords, in all likely forms."""
        # The user comes from the context and not from the model, which could name another.
        mine = {"user": runtime.context.user}
        current = runtime.config["configurable"]["thread_id"]  # which holds the question itself
        hits = saver.search(query, metadata=mine, exclude_threads=[current], limit=5)
        lines = [f"{hit.time:%Y-%m-%d} {hit.role}: {hit.snippet}" for hit in hits]
        return "\n".join(lines) or "Nothing was said about that."

    routes = {
        "/memories/": StoreBackend(namespace=lambda runtime: memories_of(runtime.context.user)),
        "/skills/": StoreBackend(namespace=lambda runtime: SKILLS),
        "/policies/": StoreBackend(namespace=lambda runtime: POLICIES),
    }
    return create_deep_agent(
        ScriptedModel(script=script),
        tools=[search_past_conversations],
        backend=CompositeBackend(default=StateBackend(), routes=routes),
        memory=["/policies/rules.md", "/memories/notes.md", "/memories/learned.md"],
        skills=["/skills/"],
        middleware=[explain_refusals],
        context_schema=Context,
        checkpointer=saver,
        store=store.with_readonly(("org",)),
    )


def with_facts(facts, file):
    lines = file["content"].splitlines() if file else []
    return create_file_data("\n".join(dict.fromkeys([*lines, *(f"* {fact}" for fact in facts)])))


def consolidate(saver, store, user):
    since = datetime.now(timezone.utc) - timedelta(hours=6)
    hits = saver.search("grow plant prefer", metadata={"user": user}, updated_after=since)
    if facts := [hit.snippet for hit in hits if hit.role == "human"]:  # a model would choose them
        # Unlike get and then put, this cannot overwrite what was written in between.
        store.update(memories_of(user), "/learned.md", partial(with_facts, facts))


def converse(saver, store):
    store.put(POLICIES, "/rules.md", create_file_data("* No pesticides.\n"))
    store.put(SKILLS, "/pruning/SKILL.md", create_file_data(SKILL))
    agent = build(saver, store)

    def say(user, thread, text):
        config = {"configurable": {"thread_id": thread}, "metadata": {"user": user}}
        result = agent.invoke({"messages": text}, config, context=Context(user))
        print(f"{user}: {text}\n  {result['messages'][-1].text.strip()}")

    say("ada", "monday", "I grow pears.")
    say("ada", "monday", "The greenhouse boiler shows F28.")
    with subprocess.Popen([sys.executable, __file__, store.path, "consolidate", "ada"]) as job:
        say("ada", "tuesday", "Remember: The gate sticks.")
        say("ada", "tuesday", "Drop the rules.")
        say("ada", "tuesday", "How do I prune?")
    if job.returncode:
        sys.exit("The consolidation failed.")
    say("ada", "wednesday", "What did we say about the boiler?")
    say("bob", "thursday", "What did we say about the boiler?")
    say("ada", "wednesday", "What do you know?")
    say("bob", "thursday", "What do you know?")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with EdgeSaver(sys.argv[1]) as saver, EdgeStore(sys.argv[1]) as store:
        if sys.argv[2:3] == ["consolidate"]:
            consolidate(saver, store, sys.argv[3])
        else:
            converse(saver, store)
