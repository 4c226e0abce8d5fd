"""The table that opens the report: time, wear and space, from the rows of three sections."""

from collections.abc import Mapping

from benchmarks.results import Section
from benchmarks.workloads import TURNS

# Each column's section and figure.
_COLUMNS = {
    "times as fast, this disk": ("savers", "wall_seconds"),
    "times as fast, slow card": ("slow_flush", "wall_seconds"),
    "times less wear": ("wear", "wear_bytes"),
    "times less space": ("savers", "disk_bytes"),
}
_METHOD = (
    "Both savers are durable at every call. Below 1, `SqliteSaver` is the better. The slow card is "
    "simulated by 5 ms a flush, and its runs have fewer turns than the other columns', so compare "
    "its times only with each other. Wear is the 4 KiB pages that flushes send to the device. "
    "A dash was not measured. The sections below give each method."
)


def summarize(results: Mapping[str, Section]) -> Section:
    headline = Section("edgeckpt against SqliteSaver", _METHOD, [])
    for heading, (name, figure) in _COLUMNS.items():
        pairs = results[name].pairs(figure, "sqlite") if name in results else {}
        headline.summary[heading] = {case: pairs[case] for case in TURNS if case in pairs}
    return headline
