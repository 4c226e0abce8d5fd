"""The demo's four parts: a crash, an approval, a fork, and a comparison with `SqliteSaver`."""

import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from langsmith import tracing_context
from rich.console import Console

import edgeckpt
from edgeckpt.demo import agent, comparison
from edgeckpt.demo.agent import Agent, Script, conversation, require
from edgeckpt.demo.killed_process import STALLS_IN, THREAD, run_and_kill
from edgeckpt.values import delta


def show(directory: Path, *, kept: bool) -> None:
    edgeckpt.EdgeSaver(directory).close()  # An unusable path is refused here, not in the child.
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    console.print("A LangGraph agent with real tools and a scripted model, compiled with")
    console.print(f"checkpointer=EdgeSaver({str(directory)!r})", style="cyan")
    script = Script()
    scenarios = Scenarios(directory, script, console)
    parts: dict[str, Callable[[], None]] = {
        "Killed in mid-run, and resumed by another process": scenarios.crash,
        "A pause for approval": scenarios.approval,
        "A fork from an earlier checkpoint": scenarios.fork,
        "A long chat, beside SqliteSaver": lambda: comparison.run(directory, script, console),
    }
    with tracing_context(enabled=False):  # The demo stays offline whatever the environment says.
        for number, (title, part) in enumerate(parts.items(), 1):
            console.print(f"\n{number}. {title}", style="bold")
            part()
    console.print(f"\nDelta encoder: {delta.ENCODER}")
    if kept:
        console.print(f"The threads of parts 1 to 3 are kept in {directory}")
        console.print("To look at them in a browser, with the viewer extra installed:")
        console.print(f"edgeckpt view {shlex.quote(str(directory))}", style="cyan")
    else:
        console.print("To keep the threads and look at them in a browser, with the viewer extra:")
        console.print("edgeckpt demo tour.db && edgeckpt view tour.db", style="cyan")


class Scenarios:
    """A crash, an approval and a fork, each checked against an undisturbed run in memory."""

    def __init__(self, directory: Path, script: Script, console: Console) -> None:
        self._directory = directory
        self._script = script
        self._console = console
        self._calls: list[str] = []  # the tool calls since the database was last opened

    def crash(self) -> None:
        script = self._script
        pid, finished = run_and_kill(self._directory)
        self._say(f"process {pid} finishes {', '.join(finished)}")
        self._say(f"kill -9 {pid}, in the middle of {STALLS_IN}", "yellow")
        with self._reopened() as graph:
            state = graph.get_state(THREAD)
            require(state.next == ("tools",), "the stored thread stops at the killed tool call")
            self._say(f"process {os.getpid()} finds {len(state.values['messages'])} messages")
            graph.invoke(None, THREAD)
            self._say(f"and goes on with {', '.join(self._calls)}")
            resumed = conversation(graph, THREAD)
        expected, all_calls = _reference_run(script, script.opening.input, script.summary.input)
        self._check(finished + self._calls == all_calls, "no finished tool call ran again")
        self._check(
            resumed == expected, f"all {len(resumed)} messages equal those of an undisturbed run"
        )

    def approval(self) -> None:
        config, turn = agent.thread("release"), self._script.release
        with self._reopened() as graph:
            graph.invoke(turn.input, config)
        with self._reopened() as graph:
            questions = [pause.value for pause in graph.get_state(config).interrupts]
            require(len(questions) == 1, "the agent waits for approval")
            self._say(f"the agent asks: {questions[0]}")
            self._check(not self._calls, "nothing is published, and the question outlives a reopen")
            graph.invoke(Command(resume=True), config)
            self._say(f"once approved, it runs {', '.join(self._calls)}")
            approved = conversation(graph, config), self._calls
        expected = _reference_run(self._script, turn.input, Command(resume=True))
        self._check(approved == expected, "the tool ran once, and the turn ended as it should")

    def fork(self) -> None:
        script = self._script
        with self._reopened() as graph:
            history = list(graph.get_state_history(THREAD))
            ends_of_turns = [state for state in history if not state.next]
            require(len(ends_of_turns) == 2, "the history holds both turns")
            head, past = ends_of_turns
            self._say(f"back from checkpoint {len(history)} to {history[::-1].index(past) + 1}")
            self._say(f"this time the user asks: {script.alternative.question}")
            graph.invoke(script.alternative.input, past.config)
        with self._reopened() as graph:
            branch, original = conversation(graph, THREAD), graph.get_state(head.config)
        expected, _ = _reference_run(script, script.opening.input, script.alternative.input)
        self._check(
            branch == expected,
            f"the new branch has {len(branch)} messages: the first turn and the new one",
        )
        self._check(
            original.values == head.values,
            f"the old branch still has its {len(head.values['messages'])}, unchanged",
        )

    @contextmanager
    def _reopened(self) -> Iterator[Agent]:
        """The agent on a newly opened database, so that what it reads comes from the disk."""
        self._calls = []
        with edgeckpt.EdgeSaver(self._directory) as saver:
            yield agent.build(self._script, saver, self._calls.append)

    def _check(self, holds: bool, claim: str) -> None:
        require(holds, claim)
        self._say(f"checked: {claim}", "green")

    def _say(self, text: str, style: str | None = None) -> None:
        self._console.print(f"   {text}", style=style)


def _reference_run(script: Script, *inputs: Any) -> tuple[list[dict[str, Any]], list[str]]:
    """The messages and the tool calls that these inputs lead to on `InMemorySaver`."""
    calls: list[str] = []
    graph, config = agent.build(script, InMemorySaver(), calls.append), agent.thread("reference")
    for given in inputs:
        graph.invoke(given, config)
    return conversation(graph, config), calls
