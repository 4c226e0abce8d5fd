"""One long chat on `EdgeSaver` and on `SqliteSaver`, both durable at every call."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.sqlite import SqliteSaver

import edgeckpt
from edgeckpt.demo import agent
from edgeckpt.demo.script import Script

_TIME_LIMIT = 10.0  # seconds; a slow board gets a shorter chat instead of a longer wait
_FEWEST_TURNS = 5
_THREAD = agent.thread("chat")


@dataclass
class Runner:
    name: str
    directory: Path
    open: Callable[[Path], AbstractContextManager[BaseCheckpointSaver[Any]]]
    seconds: float = 0.0

    @property
    def disk_bytes(self) -> int:
        """Allocated blocks, so that a sparse file counts for what it occupies."""
        return sum(file.stat().st_blocks * 512 for file in self.directory.iterdir())

    @contextmanager
    def timed(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - start

    def stored_chat(self, script: Script) -> list[dict[str, Any]]:
        with self.open(self.directory) as saver:
            return agent.conversation(agent.build(script, saver), _THREAD)


def run(scratch: Path, script: Script, on_turn: Callable[[], None]) -> tuple[int, Runner, Runner]:
    """Return the number of turns, our runner and SQLite's. A time runs from opening to closing."""
    ours = Runner("EdgeSaver", scratch / "edgeckpt", edgeckpt.EdgeSaver)
    peer = Runner("SqliteSaver", scratch / "sqlite", _sqlite)
    with _racing(ours, script) as our_graph, _racing(peer, script) as peer_graph:
        # They take turns, so that whatever else the machine is doing slows both alike.
        for turns, turn in enumerate(script.chat, 1):
            for runner, graph in ((ours, our_graph), (peer, peer_graph)):
                with runner.timed():
                    graph.invoke(turn.input, _THREAD)
            on_turn()
            if turns >= _FEWEST_TURNS and ours.seconds + peer.seconds > _TIME_LIMIT:
                break
    chat = ours.stored_chat(script)
    agent.require(
        len(chat) == 4 * turns and chat == peer.stored_chat(script),
        "both savers hold the whole chat",
    )
    return turns, ours, peer


@contextmanager
def _racing(runner: Runner, script: Script) -> Iterator[agent.Agent]:
    runner.directory.mkdir()
    with ExitStack() as stack:
        with runner.timed():
            saver = stack.enter_context(runner.open(runner.directory))
        yield agent.build(script, saver)
        with runner.timed():
            stack.close()


def _sqlite(directory: Path) -> AbstractContextManager[SqliteSaver]:
    return SqliteSaver.from_conn_string(str(directory / "chat.sqlite"))
