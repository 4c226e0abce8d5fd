"""The time, wear and space of one long chat on `EdgeSaver` and on `SqliteSaver`, both durable."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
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
from edgeckpt.demo import agent, wear
from edgeckpt.demo.agent import Script
from edgeckpt.system.platforms import host

_TIME_LIMIT = 10.0  # seconds; a slow board gets a shorter chat instead of a longer wait
_MIN_TURNS = 5
_THREAD = agent.thread("chat")


@dataclass
class _Measured:
    """One saver, and the time that it took to open, to chat and to close."""

    directory: Path
    open: Callable[[Path], AbstractContextManager[BaseCheckpointSaver[Any]]]
    meter: wear.Meter | None = None
    seconds: float = 0.0

    @property
    def disk_bytes(self) -> int:
        """Allocated blocks, so that a sparse file counts for what it occupies."""
        return sum(host.allocated_size(file.stat()) for file in self.directory.iterdir())

    @contextmanager
    def timed(self) -> Iterator[None]:
        with self.meter.counting(older_threads=False) if self.meter else nullcontext():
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
    # EdgeSaver may write from its own threads during SQLite's turn, so its wear is all the rest.
    all_wear, sqlite_wear = wear.Meter(), wear.Meter()
    # Inside the database's directory, so that a PATH on an SD card measures that card.
    with TemporaryDirectory(prefix="race-", dir=directory) as scratch:
        ours = _Measured(Path(scratch, "edgeckpt"), EdgeSaver)
        sqlite = _Measured(Path(scratch, "sqlite"), _open_sqlite, sqlite_wear)
        try:
            with all_wear.counting(older_threads=True):
                turns = _chat(ours, sqlite, script, console)
            _verify(ours, sqlite, script, turns)
        except sqlite3.OperationalError as error:
            raise EdgeError(
                f"{directory}: SqliteSaver failed ({error}). It needs about 120 MB for this "
                "chat. Free some space, or give a PATH on another disk."
            ) from error
        columns = {"time": _cells(sqlite.seconds, ours.seconds, "s")}
        if all_wear.total and sqlite_wear.total and all_wear.total > sqlite_wear.total:
            our_wear = all_wear.total - sqlite_wear.total
            columns["wear"] = _cells(sqlite_wear.total / 1e6, our_wear / 1e6, "MB")
        columns["space"] = _cells(sqlite.disk_bytes / 1e6, ours.disk_bytes / 1e6, "MB")
    console.print(f"   {turns} turns, every step durable; the times include LangGraph's own")
    console.print(Padding(_table(columns), (0, 0, 0, 2), expand=False))
    if "wear" in columns:
        console.print("   wear is the kernel's count of the bytes that each sent to storage")
    console.print("   checked: reopened, both savers hold the same chat", style="green")


def _cells(sqlite: float, ours: float, unit: str) -> list[str]:
    ratio = sqlite / ours
    return [f"{sqlite:.2f} {unit}", f"{ours:.2f} {unit}", f"{ratio:.{2 if ratio < 10 else 0}f}x"]


def _table(columns: dict[str, list[str]]) -> Table:
    table = Table("", *(Column(heading, justify="right") for heading in columns), box=None)
    sqlite, ours, ratios = zip(*columns.values(), strict=True)
    table.add_row("SqliteSaver", *sqlite)
    table.add_row("EdgeSaver", *ours)
    table.add_row("SqliteSaver / EdgeSaver", *ratios, style="bold")
    return table


def _chat(ours: _Measured, sqlite: _Measured, script: Script, console: Console) -> int:
    """Run the chat on both savers, and return the number of turns."""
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
    return turns


def _verify(ours: _Measured, sqlite: _Measured, script: Script, turns: int) -> None:
    chat = ours.stored_chat(script)
    whole = len(chat) == 4 * turns  # a question, a tool call, its result and an answer
    agent.require(whole and chat == sqlite.stored_chat(script), "both savers hold the whole chat")


def _open_sqlite(directory: Path) -> AbstractContextManager[SqliteSaver]:
    return SqliteSaver.from_conn_string(str(directory / "chat.sqlite"))
