"""Real prose and code that never repeat, taken from the standard library.

Random filler does not compress and repeated filler compresses to nothing, so neither would say
anything about a saver's disk use. The same seed on the same Python gives the same text.
"""

import random
import re
import sysconfig
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from pydoc_data.topics import topics

from edgeckpt.errors import EdgeError

# Generated tables, other people's packages, and parts that many installations leave out.
_LEFT_OUT = frozenset(
    {
        *("encodings", "pydoc_data", "site-packages", "dist-packages"),
        *("test", "tests", "idlelib", "lib2to3", "turtledemo"),
    }
)
_DOCSTRING_OR_COMMENT = re.compile(r'"""(.*?)"""|((?:^ *# [^\n]*\n){2,})', re.DOTALL | re.MULTILINE)


class Text:
    """Returns consecutive pieces from about 2.5 MB of prose and 8 MB of code."""

    def __init__(self, seed: int = 0) -> None:
        self._random = random.Random(seed)
        manual = [topics[name] for name in sorted(topics)]
        files = _source_files()
        self._random.shuffle(manual)
        self._random.shuffle(files)
        # Prose takes the files in reverse order, so that it does not repeat what the code holds.
        self._prose = _Stream("prose", chain(manual, _docstrings_and_comments(reversed(files))))
        self._code = _Stream("code", map(_read, files))

    def prose(self, about: int) -> str:
        """The next piece of prose, within 50% of `about` characters."""
        return self._prose.take(self._vary(about))

    def code(self, about: int) -> str:
        """The next piece of code, within 50% of `about` characters."""
        return self._code.take(self._vary(about))

    def _vary(self, size: int) -> int:
        return self._random.randint(size - size // 2, size + size // 2)


class _Stream:
    """Documents joined end to end, with each paragraph only at its first appearance."""

    def __init__(self, kind: str, documents: Iterable[str]) -> None:
        self._kind = kind
        self._paragraphs = (part for document in documents for part in document.split("\n\n"))
        self._seen: set[str] = set()
        self._rest = ""

    def take(self, size: int) -> str:
        parts, length = [self._rest], len(self._rest)
        while length < size:
            paragraph = next(self._paragraphs, None)
            if paragraph is None:
                raise EdgeError(
                    f"{sysconfig.get_path('stdlib')} holds too little {self._kind} for this run. "
                    "Ask for fewer turns, or use a Python that ships its library as source."
                )
            if paragraph.strip() not in self._seen:
                self._seen.add(paragraph.strip())
                parts.append(paragraph + "\n\n")
                length += len(parts[-1])
        text = "".join(parts)
        piece, self._rest = text[:size], text[size:]
        return piece


def _source_files() -> list[Path]:
    root = Path(sysconfig.get_path("stdlib"))
    files = [path for path in root.glob("*.py") if not path.name.startswith("_sysconfig")]
    for package in root.iterdir():
        if package.name not in _LEFT_OUT and (package / "__init__.py").is_file():
            files += (
                path
                for path in package.rglob("*.py")
                if _LEFT_OUT.isdisjoint(path.relative_to(root).parts)
            )
    return sorted(files)


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def _docstrings_and_comments(files: Iterable[Path]) -> Iterator[str]:
    """Without their indentation, which would make the text compress better than real prose."""
    for path in files:
        for docstring, comment in _DOCSTRING_OR_COMMENT.findall(_read(path)):
            yield "\n".join(line.strip(" #") for line in (docstring or comment).splitlines())
