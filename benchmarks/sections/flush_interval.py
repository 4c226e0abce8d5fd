"""`sensor` where calls do not wait for the disk. Wall time includes the last flush and closing."""

from benchmarks.harness import Bench
from benchmarks.results import Section
from benchmarks.trials import COSTS, compare

TITLE = "flush_interval=1 against SQLite with synchronous=NORMAL"
TABLES = [COSTS]

_OURS, _PEER = "edgeckpt:flush_interval=1", "sqlite-normal"


def run(bench: Bench, section: Section) -> None:
    compare(bench, section, "sensor", bench.chosen_backends(section, [_OURS, _PEER]))
    faster = section.gain("wall_seconds", "sensor", _PEER, _OURS)
    fewer = section.gain("written_bytes", "sensor", _PEER, _OURS)
    section.at_least(f"sensor: times faster than {_PEER}", faster, 1.1)
    section.at_least(f"sensor: times fewer bytes written than {_PEER}", fewer, 10)
