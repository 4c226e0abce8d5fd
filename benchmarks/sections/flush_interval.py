"""`sensor` where calls do not wait for the disk. Wall time includes the last flush and closing."""

from benchmarks.harness import Bench
from benchmarks.results import Section
from benchmarks.trials import COSTS, compare

TITLE = "flush_interval=1 against SQLite with synchronous=NORMAL and LMDB with sync=False"
TABLES = [COSTS]

_OURS, _PEER, _LMDB = "edgeckpt:flush_interval=1", "sqlite:synchronous=NORMAL", "lmdb:sync=False"


def run(bench: Bench, section: Section) -> None:
    compare(bench, section, "sensor", bench.chosen_backends(section, [_OURS, _PEER, _LMDB]))
    faster = section.gain("wall_seconds", "sensor", _PEER, _OURS)
    fewer = section.gain("written_bytes", "sensor", _PEER, _OURS)
    section.at_least(f"sensor: times faster than {_PEER}", faster, 1.15)
    section.at_least(f"sensor: times fewer bytes written than {_PEER}", fewer, 10)
    faster = section.gain("wall_seconds", "sensor", _LMDB, _OURS)
    section.at_least(f"sensor: times faster than {_LMDB}", faster, 1)
