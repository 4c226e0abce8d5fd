"""The report of `stats.gather` in Prometheus's text format.

No label holds a thread's id, which may be private, and would make a new series for each thread.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from edgeckpt.admin.stats import Thresholds

_LABEL_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def render(report: dict[str, Any]) -> bytes:
    # Bytes of a path that are not UTF-8 become escapes, so that two such paths stay apart.
    path = report["path"].encode(errors="backslashreplace").decode().translate(_LABEL_ESCAPES)
    lines = []
    for name, meaning, samples in _gauges(report):
        lines += [f"# HELP edgeckpt_{name} {meaning}", f"# TYPE edgeckpt_{name} gauge"]
        lines += [
            f'edgeckpt_{name}{{path="{path}"{labels}}} {value}' for labels, value in samples.items()
        ]
    return "".join(f"{line}\n" for line in lines).encode()


def _gauges(report: dict[str, Any]) -> Iterator[tuple[str, str, dict[str, float]]]:
    """Each one's name, meaning, and values by their further labels."""
    largest = max((thread["bytes"] for thread in report["largest_threads"]), default=0)
    for name, meaning, value in (
        ("file_bytes", "Size of the database's files.", report["file_bytes"]),
        ("live_bytes", "Part of the files that is in use.", report["live_bytes"]),
        ("max_bytes", "The size cap.", report["max_bytes"]),
        ("logical_bytes", "Size of the checkpoints, each counted whole.", report["logical_bytes"]),
        ("store_bytes", "Size of the store's values and vectors.", report["store_bytes"]),
        ("largest_thread_bytes", "What the largest thread takes on disk.", largest),
        ("threads", "Number of threads.", report["threads"]),
        ("damaged_threads", "Threads found to be damaged.", len(report["damaged_threads"])),
        ("checkpoints", "Number of checkpoints.", report["checkpoints"]),
        ("store_items", "Number of items in the store.", report["store_items"]),
        ("cache_entries", "Number of entries in the cache.", report["cache_entries"]),
        ("cache_bytes", "Size of the cache's values.", report["cache_bytes"]),
        ("daily_growth_ratio", "Growth in a day, as a share.", report["growth"]["per_day"]),
    ):
        if value is not None:
            yield name, meaning, {"": value}
    warnings = Counter(warning["kind"] for warning in report["warnings"])
    kinds = [kind for kind in ("damage", *Thresholds._fields) if kind != "call_seconds"]
    yield "warnings", "Warnings, by kind.", {f',kind="{kind}"': warnings[kind] for kind in kinds}
