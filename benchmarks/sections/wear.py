"""A preloaded library counts flushes and wear from opening to after closing, and adds no delay. A
flush is an `fsync`, an `fdatasync` or a write to a synchronous descriptor. Wear is the distinct
4 KiB pages of a file that were written since its last flush, added up at each flush. A synchronous
write flushes only its own pages. Pages that are dirty at the end count once, unless they were
deleted or truncated away. The library does not see writes through a memory map (SQLite's `-shm`
file, LMDB's lock file), the file system's own journal and metadata, pages that the kernel writes
back early, or what a card does inside. The runs have their full length, and are not repeated.
"""

from benchmarks.flush_trials import COUNTS, Case, compare_flushes
from benchmarks.harness import Bench
from benchmarks.results import Section, divide
from benchmarks.workloads import FRAME_BYTES, SENSOR_STEPS, TURNS

TITLE = "Flushes and wear"
TABLES = [{**COUNTS, "written_bytes": "written", "disk_bytes": "disk"}]

# Times less wear than SqliteSaver as shipped.
_LESS_WEAR = {"sensor": 3, "window": 10, "crowd": 3}


def run(bench: Bench, section: Section) -> None:
    cases = {name: Case(name, bench.turns(name)) for name in TURNS}
    compare_flushes(bench, section, cases, once=True)
    judge_against_sqlite(section)
    frames = cases["frames"].turns * SENSOR_STEPS * FRAME_BYTES
    for figure, what in (("wear_bytes", "wear"), ("written_bytes", "bytes written")):
        copies = divide(section.figure(figure, "frames"), frames)
        section.at_most(f"frames: {what}, times the bytes of the frames", copies, 1.5)


def judge_against_sqlite(section: Section) -> None:
    for case, bound in _LESS_WEAR.items():
        flushes = section.ratio("flush_count", (case, "edgeckpt"), (case, "sqlite"))
        section.at_most(f"{case}: flushes, times those of sqlite", flushes, 0.6)
        less_wear = section.gain("wear_bytes", case, "sqlite")
        section.at_least(f"{case}: times less wear than sqlite", less_wear, bound)
