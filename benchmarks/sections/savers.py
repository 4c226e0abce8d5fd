"""Wall time is the whole run, LangGraph included. Disk is allocated blocks after closing, with no
compaction. Written is the bytes handed to write calls. Resume is the median `get_state` at the
end. Cold resume is opening the database and one `get_state` in a new process, after its imports,
with the files dropped from the page cache. Peak memory is the rise in resident memory during the
run, mapped files included. Latencies include waiting for Python's global lock. The backend
`nothing` keeps references and does nothing else, so it is the limit for any saver. To save minutes,
three peers run once, without repeats: sqlite-normal, swarmstate, and memory except on `chat`.
"""

from benchmarks.backends import PRODUCTS
from benchmarks.harness import Bench
from benchmarks.results import Section
from benchmarks.trials import COSTS, compare

TITLE = "Every workload on every saver"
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

# Against SqliteSaver as shipped.
_FASTER = {
    "chat": 2.3,
    "coder": 2.2,
    "rag": 1.4,
    "frames": 1.2,
    "delta_chat": 1.2,
    "sensor": 1.2,
    "window": 1.2,
    "crowd": 1.2,
    "create_agent": 1.2,
    "documents": 1,
}
_LESS_DISK = {"chat": 200, "coder": 150, "rag": 28, "frames": 1.9, "delta_chat": 2.5, "sensor": 2.5}


def run(bench: Bench, section: Section) -> None:
    backends = bench.chosen_backends(section, PRODUCTS)
    for workload, faster in _FASTER.items():
        once = ["sqlite-normal", "swarmstate", *([] if workload == "chat" else ["memory"])]
        compare(bench, section, workload, backends, cold=True, once=once)
        if less_disk := _LESS_DISK.get(workload):
            _judge(section, workload, "disk_bytes", "times less disk than", "sqlite", less_disk)
        _judge(section, workload, "wall_seconds", "times faster than", "sqlite", faster)
        _judge(section, workload, "wall_seconds", "times faster than", "lmdb", 1)
    _judge(section, "chat", "resume_seconds", "times faster resume than", "sqlite", 5)
    _judge(section, "chat", "resume_seconds", "times faster resume than", "lmdb", 1)
    _judge(section, "chat", "written_bytes", "times fewer bytes written than", "sqlite", 15)
    _judge(section, "chat", "wall_seconds", "times faster than", "memory", 1.3)
    for name, backend in (("edgeckpt", "edgeckpt"), ("the limit", "nothing")):
        pairs = section.pairs("wall_seconds", "sqlite", backend)
        section.summary[f"{name}, times as fast as sqlite"] = pairs


def _judge(section: Section, case: str, figure: str, claim: str, peer: str, bound: float) -> None:
    section.at_least(f"{case}: {claim} {peer}", section.gain(figure, case, peer), bound)
