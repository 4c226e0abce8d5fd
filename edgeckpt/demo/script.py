"""What the user asks and the model answers. It is seeded, so that two processes agree on it."""

from dataclasses import dataclass
from typing import Any

from langchain_core.messages import HumanMessage

from edgeckpt.demo.text import Text

CHAT_TURNS = 100


@dataclass(frozen=True)
class Turn:
    question: str
    calls: list[tuple[str, dict[str, Any]]]
    """The name and arguments of each tool that the model calls, one a step, before it answers."""
    answer: str

    @property
    def input(self) -> dict[str, Any]:
        return {"messages": [HumanMessage(self.question)]}


class Script:
    def __init__(self) -> None:
        self._text = Text()
        self.pages: list[str] = []
        self.opening = self._reading("How does this library begin?", pages=1)
        self.survey = self._reading("Read on for six pages, and sum them up.", pages=6)
        self.detour = self._reading("Skip the summary. What comes after it?", pages=1)
        self.release = Turn(
            "Publish your notes.", [("publish", {"title": "Notes on the library"})], "Published."
        )
        self.chat = [self._reading(self._text.prose(200), pages=1) for _ in range(CHAT_TURNS)]

    @property
    def turns(self) -> list[Turn]:
        return [self.opening, self.survey, self.detour, self.release, *self.chat]

    def _reading(self, question: str, pages: int) -> Turn:
        calls = []
        for _ in range(pages):
            self.pages.append(self._text.code(2000))
            calls.append(("read_page", {"number": len(self.pages)}))
        return Turn(question, calls, self._text.prose(600))
