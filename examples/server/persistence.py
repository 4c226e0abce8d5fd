"""What `checkpointer.path` and `store.path` in langgraph.json name: two async context managers.

The server applies no TTL to a custom saver or store, so they get that file's `ttl` blocks here.
"""

import json
import os
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from edgeckpt import EdgeSaver, EdgeStore, Retention

PATH = os.environ.get("AGENT_DB", "agent.db")
CONFIG = Path(__file__).with_name("langgraph.json")
RETENTION = replace(Retention.from_langgraph_json(CONFIG), max_bytes=500_000_000)
STORE_TTL = json.loads(CONFIG.read_bytes())["store"].get("ttl")


@asynccontextmanager
async def checkpointer():
    async with EdgeSaver.from_conn_string(PATH, retention=RETENTION) as saver:
        yield saver


@asynccontextmanager
async def store():
    # `sweep_interval_minutes` starts the store's own sweeper.
    async with EdgeStore.from_conn_string(PATH, ttl=STORE_TTL) as memory:
        yield memory
