"""A crash, an approval and a fork, each checked against an undisturbed run in memory."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from rich.console import Console

import edgeckpt
from edgeckpt.demo import agent, victim
from edgeckpt.demo.agent import Agent, conversation, require
from edgeckpt.demo.script import Script


class Scenes:
    def __init__(self, directory: Path, script: Script, console: Console) -> None:
        self._directory = directory
        self._script = script
        self._console = console
        self._work: list[str] = []

    def crash(self) -> None:
        before = self._kill_in_mid_run()
        with self._opened() as graph:
            state = graph.get_state(victim.THREAD)
            require(state.next == ("tools",), "the stored thread stops at the killed tool call")
            self._say(f"process {os.getpid()} finds {len(state.values['messages'])} messages")
            graph.invoke(None, victim.THREAD)
            self._say(f"and goes on with {', '.join(self._work)}")
            resumed = conversation(graph, victim.THREAD)
        expected, all_work = _undisturbed(
            self._script, self._script.opening.input, self._script.survey.input
        )
        self._check(before + self._work == all_work, "no finished tool call ran again")
        self._check(
            resumed == expected, f"all {len(resumed)} messages equal those of an undisturbed run"
        )

    def approval(self) -> None:
        config, turn = agent.thread("release"), self._script.release
        with self._opened() as graph:
            graph.invoke(turn.input, config)
        with self._opened() as graph:
            questions = [pause.value for pause in graph.get_state(config).interrupts]
            require(len(questions) == 1, "the agent waits for approval")
            self._say(f"the agent asks: {questions[0]}")
            self._check(not self._work, "nothing is published, and the question outlives a reopen")
            graph.invoke(Command(resume=True), config)
            self._say(f"once approved, it runs {', '.join(self._work)}")
            approved = conversation(graph, config), self._work
        expected = _undisturbed(self._script, turn.input, Command(resume=True))
        self._check(approved == expected, "the tool ran once, and the turn ended as it should")

    def fork(self) -> None:
        script = self._script
        with self._opened() as graph:
            history = list(graph.get_state_history(victim.THREAD))
            ends_of_turns = [state for state in history if not state.next]
            require(len(ends_of_turns) == 2, "the history holds both turns")
            head, past = ends_of_turns
            self._say(f"back from checkpoint {len(history)} to {history[::-1].index(past) + 1}")
            self._say(f"this time the user asks: {script.detour.question}")
            graph.invoke(script.detour.input, past.config)
        with self._opened() as graph:
            branch, original = conversation(graph, victim.THREAD), graph.get_state(head.config)
        expected, _ = _undisturbed(script, script.opening.input, script.detour.input)
        self._check(
            branch == expected,
            f"the new branch has {len(branch)} messages: the first turn and the new one",
        )
        self._check(
            original.values == head.values,
            f"the old branch still has its {len(head.values['messages'])}, unchanged",
        )

    def _kill_in_mid_run(self) -> list[str]:
        """Return the tool calls that the killed process finished."""
        finished = []
        with victim.started(self._directory) as process:
            for work in map(str.strip, process.stdout or ()):
                if work == victim.STALLS_IN:
                    break
                finished.append(work)
            else:
                process.wait()
        require(
            process.returncode == -signal.SIGKILL,
            f"the first process runs until it is killed (it ended with {process.returncode})",
        )
        self._say(f"process {process.pid} finishes {', '.join(finished)}")
        self._say(f"kill -9 {process.pid}, in the middle of {victim.STALLS_IN}", "yellow")
        return finished

    @contextmanager
    def _opened(self) -> Iterator[Agent]:
        """The agent on a newly opened database, so that what it reads comes from the disk."""
        self._work = []
        with edgeckpt.EdgeSaver(self._directory) as saver:
            yield agent.build(self._script, saver, self._work.append)

    def _check(self, holds: bool, claim: str) -> None:
        require(holds, claim)
        self._say(f"checked: {claim}", "green")

    def _say(self, text: str, style: str | None = None) -> None:
        self._console.print(f"   {text}", style=style)


def _undisturbed(script: Script, *inputs: Any) -> tuple[list[dict[str, Any]], list[str]]:
    """The messages and the tool calls that these inputs lead to on `InMemorySaver`."""
    work: list[str] = []
    graph, config = agent.build(script, InMemorySaver(), work.append), agent.thread("reference")
    for given in inputs:
        graph.invoke(given, config)
    return conversation(graph, config), work
