"""A Deep Agent whose files stay in their thread, but for those under /memories/ in the store.

It understands "Write PATH TEXT" and "Read PATH". See docs/deployment.md for how to serve it.
"""

from deepagents import create_deep_agent
from deepagents.backends import CompositeBackend, StateBackend, StoreBackend
from scripted import ScriptedModel, call


def script(messages):
    if messages[-1].type == "tool":
        return messages[-1].text
    match messages[-1].text.split(maxsplit=2):
        case ["Write", path, text]:
            return call("write_file", file_path=path, content=text)
        case ["Read", path]:
            return call("read_file", file_path=path)
    return "I see."


memories = StoreBackend(namespace=lambda runtime: ("memories",))

# The server adds the checkpointer and the store.
graph = create_deep_agent(
    ScriptedModel(script=script),
    backend=CompositeBackend(default=StateBackend(), routes={"/memories/": memories}),
)
