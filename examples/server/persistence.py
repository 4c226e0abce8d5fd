"""What `checkpointer.path` and `store.path` in langgraph.json name: two async context managers.

The server enters them as it starts and leaves them as it stops. Both settings are alpha.
"""

import asyncio
import os
from contextlib import asynccontextmanager

from edgeckpt import EdgeSaver, EdgeStore

PATH = os.environ.get("AGENT_DB", "agent.db")


@asynccontextmanager
async def checkpointer():
    # Opening touches the disk, so it is kept off the server's event loop.
    async with await asyncio.to_thread(EdgeSaver, PATH) as saver:
        yield saver


@asynccontextmanager
async def store():
    async with await asyncio.to_thread(EdgeStore, PATH) as memory:
        yield memory
