"""A chat service whose workers share one database. agent.service runs it under systemd.

cd examples && uvicorn service:app --workers 2
curl localhost:8000/threads/42 --json '{"text": "Hi."}'
"""

import asyncio
import fcntl
import os
import time
import zlib
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated

from fastapi import Body, FastAPI, Request
from langchain.agents import create_agent
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from scripted import ScriptedModel

from edgeckpt import EdgeSaver, Retention

PATH = os.environ.get("AGENT_DB", "agent.db")
LOCKS = Path(f"{PATH}.locks")
LOCKS.mkdir(parents=True, exist_ok=True)


def script(messages):
    time.sleep(0.1)  # a model takes a while
    return f"Worker {os.getpid()} heard: {messages[-1].text}"


@asynccontextmanager
async def lifespan(app):
    """Each worker enters this, and leaves it after its last request has been answered."""
    retention = Retention(max_bytes=500_000_000)
    has_key = os.environ.get("LANGGRAPH_AES_KEY")
    serde = EncryptedSerializer.from_pycryptodome_aes() if has_key else None
    async with EdgeSaver.from_conn_string(PATH, serde=serde, retention=retention) as saver:
        yield {"agent": create_agent(ScriptedModel(script=script), checkpointer=saver)}


@asynccontextmanager
async def one_run_at_a_time(thread_id):
    """Two runs at once would fork the thread, and its latest state would lack one of them.

    A file lock holds across workers, and the kernel frees it if its worker dies.
    """
    path = LOCKS / str(zlib.crc32(thread_id.encode()) % 1024)  # a bounded number of files
    with await asyncio.to_thread(open, path, "w") as file:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            await asyncio.sleep(0.02)  # waiting in threads could use up those that the run needs
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/threads/{thread_id}")
async def say(thread_id: str, text: Annotated[str, Body(embed=True)], request: Request):
    config = {"configurable": {"thread_id": thread_id}}
    async with one_run_at_a_time(thread_id):
        # It returns once the run's checkpoints are on disk, so the reply cannot be lost.
        state = await request.state.agent.ainvoke({"messages": [("user", text)]}, config)
    return {"reply": state["messages"][-1].text}
