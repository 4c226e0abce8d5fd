"""Wall time is the whole run, LangGraph included. Disk is allocated blocks after closing, with no
compaction. Written is the bytes handed to write calls. Resume is the median `get_state` at the
end. Cold resume is opening the database and one `get_state` in a new process, after its imports,
with the files dropped from the page cache. Peak memory is the rise in resident memory during the
run, mapped files included. Latencies include waiting for Python's global lock. To save
minutes, sqlite-normal, lmdb and swarmstate run the two chats once, without repeats.
"""

from benchmarks.backends import PRODUCTS
from benchmarks.harness import Bench
from benchmarks.results import Section
from benchmarks.trials import COSTS, compare

TITLE = "Six workloads on every saver"
TABLES = [
    {
        **COSTS,
        "resume_seconds": "resume",
        "cold_seconds": "cold resume",
        "peak_bytes": "peak memory",
    },
    {
        f"{method}_p{rank}_seconds": f"{method} p{rank}"
        for method in ("put", "put_writes", "get_tuple")
        for rank in (50, 99)
    },
]

# Times less disk and times faster than SqliteSaver as shipped.
_TARGETS = {
    "chat": (200, 2.2),
    "coder": (150, 2),
    "rag": (28, 1.1),
    "frames": (1.9, 1),
    "delta_chat": (2.5, 1),
    "sensor": (2.5, 0.9),
}
_LONG = ("chat", "delta_chat")
_WITHOUT_TARGETS = ("sqlite-normal", "lmdb", "swarmstate")


def run(bench: Bench, section: Section) -> None:
    backends = bench.chosen_backends(section, PRODUCTS)
    for workload, (less_disk, faster) in _TARGETS.items():
        once = _WITHOUT_TARGETS if workload in _LONG else ()
        compare(bench, section, workload, backends, cold=True, once=once)
        _judge(section, workload, "disk_bytes", "times less disk than", "sqlite", less_disk)
        _judge(section, workload, "wall_seconds", "times faster than", "sqlite", faster)
    _judge(section, "chat", "resume_seconds", "times faster resume than", "sqlite", 3)
    _judge(section, "chat", "written_bytes", "times fewer bytes written than", "sqlite", 15)
    _judge(section, "chat", "wall_seconds", "times faster than", "memory", 1.25)


def _judge(section: Section, case: str, figure: str, claim: str, peer: str, bound: float) -> None:
    section.at_least(f"{case}: {claim} {peer}", section.gain(figure, case, peer), bound)
