"""The demo's four parts, in order."""

import sqlite3
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from langsmith import tracing_context
from rich.console import Console
from rich.padding import Padding
from rich.progress import Progress
from rich.table import Column, Table

import edgeckpt
from edgeckpt.demo import race
from edgeckpt.demo.scenes import Scenes
from edgeckpt.demo.script import Script
from edgeckpt.errors import EdgeError
from edgeckpt.values import delta


def show(directory: Path, *, kept: bool) -> None:
    edgeckpt.EdgeSaver(directory).close()  # An unusable path is refused here, not in the child.
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.print("A LangGraph agent with real tools and a scripted model, compiled with")
    console.print(f"checkpointer=EdgeSaver({str(directory)!r})", style="cyan")
    script = Script()
    scenes = Scenes(directory, script, console)
    parts: dict[str, Callable[[], None]] = {
        "Killed in mid-run, and resumed by another process": scenes.crash,
        "A pause for approval": scenes.approval,
        "A fork from an earlier checkpoint": scenes.fork,
        "A long chat, beside SqliteSaver": lambda: _compare(directory, script, console),
    }
    with tracing_context(enabled=False):  # The demo stays offline whatever the environment says.
        for number, (title, part) in enumerate(parts.items(), 1):
            console.print(f"\n{number}. {title}", style="bold")
            part()
    console.print(f"\nDelta encoder: {delta.ENCODER}")
    if kept:
        console.print(f"The threads of parts 1 to 3 are kept in {directory}")


def _compare(directory: Path, script: Script, console: Console) -> None:
    table = Table("", Column("disk", justify="right"), Column("time", justify="right"), box=None)
    # Inside the database's directory, so that a PATH on a card measures that card.
    with TemporaryDirectory(prefix="race-", dir=directory) as scratch:
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task("   chatting", total=len(script.chat))
            try:
                turns, ours, peer = race.run(Path(scratch), script, lambda: bar.advance(task))
            except sqlite3.OperationalError as error:
                raise EdgeError(
                    f"{directory}: SqliteSaver failed ({error}). It needs about 120 MB for this "
                    "chat. Free some space, or give a PATH on another disk."
                ) from error
        for runner in (peer, ours):
            table.add_row(
                runner.name, f"{runner.disk_bytes / 1e6:.2f} MB", f"{runner.seconds:.2f} s"
            )
        disk, time = peer.disk_bytes / ours.disk_bytes, peer.seconds / ours.seconds
    table.add_row("SqliteSaver / EdgeSaver", f"{disk:.1f}x", f"{time:.2f}x", style="bold")
    console.print(f"   {turns} turns, every step durable; the times include LangGraph's own")
    console.print(Padding(table, (0, 0, 0, 2), expand=False))
    console.print("   checked: reopened, both savers hold the same chat", style="green")
