"""Results as Markdown."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from benchmarks.results import Pair, Row, Section, Target

_UNITS = {
    "seconds": [(1, "s"), (1e-3, "ms"), (1e-6, "µs")],
    "bytes": [(1e9, "GB"), (1e6, "MB"), (1e3, "KB"), (1, "B")],
    "rate": [(1e9, "GB/s"), (1e6, "MB/s")],
    "count": [(1, "")],
}


def markdown(
    setup: Mapping[str, Any], sections: Iterable[Section], headline: Section | None = None
) -> str:
    blocks = ["# Benchmark results"]
    if headline and (table := _summary(headline.summary)):
        blocks += [f"## {headline.title}", table, headline.method]
    blocks += ["## Set-up", "\n".join(f"- {k}: {v}" for k, v in setup.items())]
    judged = setup["scale"] >= 1
    if not judged:
        blocks.append(
            "The targets are set for the full sizes, so this shorter run has no verdicts."
        )
    blocks.append(
        '"Survives a power cut" says whether a call that has returned does, going by the '
        "backend's documented settings. A target's backend is edgeckpt."
    )
    for section in sections:
        if section.rows or section.skipped or section.failed:
            blocks += _section(section, judged)
    return "\n\n".join(blocks) + "\n"


def _section(section: Section, judged: bool) -> list[str]:
    blocks = [f"## {section.title}", section.method]
    if table := _summary(section.summary):
        blocks.append(table)
    for headings in section.tables:
        if rows := [row for row in section.rows if not headings.keys().isdisjoint(row.medians)]:
            blocks.append(_figures(headings, rows))
    if section.targets:
        blocks.append(_targets(section.targets, judged))
    blocks += (f"Skipped {reason}." for reason in section.skipped)
    blocks += (f"FAILED {reason}" for reason in section.failed)
    return blocks


def _summary(summary: Mapping[str, Mapping[str, Pair]]) -> str | None:
    cases = list(dict.fromkeys(case for pairs in summary.values() for case in pairs))
    columns = {"case": cases}
    for heading, pairs in summary.items():
        columns[heading] = [_gain(pairs[case]) if case in pairs else "-" for case in cases]
    return _table(columns) if cases else None


def _gain(pair: Pair) -> str:
    ours, peer = _quantity(pair.figure, pair.ours), _quantity(pair.figure, pair.peer)
    return f"**{_number(pair.peer / pair.ours)}** ({ours} against {peer})"


def _figures(headings: Mapping[str, str], rows: Sequence[Row]) -> str:
    columns = {"case": [row.case for row in rows], "backend": [row.backend for row in rows]}
    if any(row.durable is not None for row in rows):
        columns["survives a power cut"] = ["yes" if row.durable else "no" for row in rows]
    for name, heading in headings.items():
        columns[heading] = [_quantity(name, row.medians.get(name)) for row in rows]
    return _table(columns)


def _targets(targets: Sequence[Target], judged: bool) -> str:
    columns = {
        "target": [target.what for target in targets],
        "measured": [_number(target.measured) for target in targets],
        "wanted": [f"{target.relation} {target.bound:g}" for target in targets],
    }
    if judged:
        columns["verdict"] = ["met" if target.met else "MISSED" for target in targets]
    return _table(columns)


def _quantity(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    units = _UNITS[name.rpartition("_")[2]]
    size, unit = next((step for step in units if abs(value) >= step[0]), units[-1])
    return f"{_number(value / size)} {unit}".strip()


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _table(columns: Mapping[str, Sequence[str]]) -> str:
    padded = []
    for heading, cells in columns.items():
        width = max(map(len, [heading, *cells]))
        padded.append([cell.ljust(width) for cell in [heading, "-" * width, *cells]])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*padded, strict=True))
