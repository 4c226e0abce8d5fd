"""A Deep Agent with memories, skills and read-only policies in the store.

    python examples/deep_agent.py agent.db

While the agent has the database open, a second process reads its recent conversations and adds
what it learns to the user's memory. The agent's next conversation starts with that.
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
    if last.text == "What do you know?":
        return " ".join(re.findall(r"^\* (.*)", prompt, re.MULTILINE))
    return "I see."


def build(saver, store):
    routes = {
        "/memories/": StoreBackend(namespace=lambda runtime: memories_of(runtime.context.user)),
        "/skills/": StoreBackend(namespace=lambda runtime: SKILLS),
        "/policies/": StoreBackend(namespace=lambda runtime: POLICIES),
    }
    return create_deep_agent(
        ScriptedModel(script=script),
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


def consolidate(saver, store):
    agent, since = build(saver, store), datetime.now(timezone.utc) - timedelta(hours=6)
    for thread in saver.threads(metadata={"agent": AGENT}, status="idle", updated_after=since):
        state = agent.get_state({"configurable": {"thread_id": thread.thread_id}})
        said = [message.text for message in state.values["messages"] if message.type == "human"]
        if facts := [text for text in said if text.startswith("I ")]:  # a model would choose them
            # Unlike get and then put, this cannot overwrite what was written in between.
            memories = memories_of(thread.metadata["user"])
            store.update(memories, "/learned.md", partial(with_facts, facts))


def converse(saver, store):
    store.put(POLICIES, "/rules.md", create_file_data("* No pesticides.\n"))
    store.put(SKILLS, "/pruning/SKILL.md", create_file_data(SKILL))
    agent = build(saver, store)

    def say(user, thread, text):
        config = {"configurable": {"thread_id": thread}, "metadata": {"user": user, "agent": AGENT}}
        result = agent.invoke({"messages": text}, config, context=Context(user))
        print(f"{user}: {text}\n  {result['messages'][-1].text.strip()}")

    say("ada", "monday", "I grow pears.")
    with subprocess.Popen([sys.executable, __file__, store.path, "consolidate"]) as job:
        say("ada", "tuesday", "Remember: The gate sticks.")
        say("ada", "tuesday", "Drop the rules.")
        say("ada", "tuesday", "How do I prune?")
    if job.returncode:
        sys.exit("The consolidation failed.")
    say("ada", "wednesday", "What do you know?")
    say("bob", "thursday", "What do you know?")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with EdgeSaver(sys.argv[1]) as saver, EdgeStore(sys.argv[1]) as store:
        (consolidate if sys.argv[2:] == ["consolidate"] else converse)(saver, store)
