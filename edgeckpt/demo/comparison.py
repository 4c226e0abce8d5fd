"""The time and disk use of one long chat on `EdgeSaver` and on `SqliteSaver`, both durable."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from rich.console import Console
from rich.padding import Padding
from rich.progress import Progress
from rich.table import Column, Table

from edgeckpt import EdgeError, EdgeSaver
from edgeckpt.demo import agent
from edgeckpt.demo.agent import Script

_TIME_LIMIT = 10.0  # seconds; a slow board gets a shorter chat instead of a longer wait
_MIN_TURNS = 5
_THREAD = agent.thread("chat")


@dataclass
class _Measured:
    """One saver, and the time that it took to open, to chat and to close."""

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

    @contextmanager
    def new_agent(self, script: Script) -> Iterator[agent.Agent]:
        self.directory.mkdir()
        with ExitStack() as stack:
            with self.timed():
                saver = stack.enter_context(self.open(self.directory))
            yield agent.build(script, saver)
            with self.timed():
                stack.close()

    def stored_chat(self, script: Script) -> list[dict[str, Any]]:
        with self.open(self.directory) as saver:
            return agent.conversation(agent.build(script, saver), _THREAD)


def run(directory: Path, script: Script, console: Console) -> None:
    table = Table("", Column("disk", justify="right"), Column("time", justify="right"), box=None)
    # Inside the database's directory, so that a PATH on an SD card measures that card.
    with TemporaryDirectory(prefix="race-", dir=directory) as scratch:
        ours = _Measured(Path(scratch, "edgeckpt"), EdgeSaver)
        sqlite = _Measured(Path(scratch, "sqlite"), _open_sqlite)
        try:
            turns = _chat(ours, sqlite, script, console)
        except sqlite3.OperationalError as error:
            raise EdgeError(
                f"{directory}: SqliteSaver failed ({error}). It needs about 120 MB for this "
                "chat. Free some space, or give a PATH on another disk."
            ) from error
        for name, saver in (("SqliteSaver", sqlite), ("EdgeSaver", ours)):
            table.add_row(name, f"{saver.disk_bytes / 1e6:.2f} MB", f"{saver.seconds:.2f} s")
        disk, duration = sqlite.disk_bytes / ours.disk_bytes, sqlite.seconds / ours.seconds
    table.add_row("SqliteSaver / EdgeSaver", f"{disk:.1f}x", f"{duration:.2f}x", style="bold")
    console.print(f"   {turns} turns, every step durable; the times include LangGraph's own")
    console.print(Padding(table, (0, 0, 0, 2), expand=False))
    console.print("   checked: reopened, both savers hold the same chat", style="green")


def _chat(ours: _Measured, sqlite: _Measured, script: Script, console: Console) -> int:
    """Run the chat on both savers, verify what they stored, and return the number of turns."""
    bar = Progress(console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task("   chatting", total=len(script.chat))
    with bar, ours.new_agent(script) as our_graph, sqlite.new_agent(script) as sqlite_graph:
        # The savers alternate, so that other load on the machine slows both alike.
        for turns, turn in enumerate(script.chat, 1):
            for saver, graph in ((ours, our_graph), (sqlite, sqlite_graph)):
                with saver.timed():
                    graph.invoke(turn.input, _THREAD)
            bar.advance(task)
            if turns >= _MIN_TURNS and ours.seconds + sqlite.seconds > _TIME_LIMIT:
                break
    chat = ours.stored_chat(script)
    whole = len(chat) == 4 * turns  # a question, a tool call, its result and an answer
    agent.require(whole and chat == sqlite.stored_chat(script), "both savers hold the whole chat")
    return turns


def _open_sqlite(directory: Path) -> AbstractContextManager[SqliteSaver]:
    return SqliteSaver.from_conn_string(str(directory / "chat.sqlite"))
