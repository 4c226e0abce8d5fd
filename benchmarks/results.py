"""What a run found: rows of figures, and targets set beside them. Units are seconds and bytes."""

from dataclasses import dataclass, field
from typing import Any

Figures = dict[str, Any]


@dataclass(frozen=True)
class Row:
    case: str
    backend: str
    durable: bool | None
    medians: Figures
    samples: list[Figures]


@dataclass(frozen=True)
class Target:
    what: str
    measured: float
    relation: str
    bound: float
    met: bool


@dataclass(frozen=True)
class Pair:
    """One figure of a backend, and the same figure of the peer that it is compared with."""

    figure: str
    ours: float
    peer: float


@dataclass
class Section:
    title: str
    method: str
    tables: list[dict[str, str]]
    """For each table, its figures' headings. A figure's unit is the last word of its name."""
    rows: list[Row] = field(default_factory=list)
    summary: dict[str, dict[str, Pair]] = field(default_factory=dict)
    """A table of gains, by heading and then by case, that is printed before the rows."""
    targets: list[Target] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    seconds: float = 0
    """How long the whole section took."""

    def figure(self, name: str, case: str, backend: str = "edgeckpt") -> Any:
        """A median, or None if it was not measured."""
        rows = (row for row in self.rows if (row.case, row.backend) == (case, backend))
        return next((row.medians.get(name) for row in rows), None)

    def ratio(self, name: str, above: tuple[str, str], below: tuple[str, str]) -> float | None:
        """One row's figure over another's. Each row is named by its case and backend."""
        return divide(self.figure(name, *above), self.figure(name, *below))

    def gain(self, name: str, case: str, peer: str, ours: str = "edgeckpt") -> float | None:
        """How many times smaller our figure is than the peer's."""
        return self.ratio(name, (case, peer), (case, ours))

    def pairs(self, name: str, peer: str, ours: str = "edgeckpt") -> dict[str, Pair]:
        """A column for a summary: each case where both backends have this figure."""
        pairs = {}
        for row in self.rows:
            if row.backend == ours and self.gain(name, row.case, peer, ours) is not None:
                pairs[row.case] = Pair(name, row.medians[name], self.figure(name, row.case, peer))
        return pairs

    def at_least(self, what: str, measured: float | None, bound: float) -> None:
        """Judge a target, unless its rows were left out of this run."""
        if measured is not None:
            self.targets.append(Target(what, measured, "at least", bound, measured >= bound))

    def at_most(self, what: str, measured: float | None, bound: float) -> None:
        if measured is not None:
            self.targets.append(Target(what, measured, "at most", bound, measured <= bound))


def divide(above: float | None, below: float | None) -> float | None:
    return None if above is None or not below else above / below
