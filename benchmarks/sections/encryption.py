"""`chat` with LangGraph's `EncryptedSerializer` (AES, a 256-bit key) and without it, once each."""

from benchmarks.harness import Bench
from benchmarks.results import Section
from benchmarks.trials import COSTS, compare

TITLE = "Encryption"
TABLES = [{**COSTS, "resume_seconds": "resume", "cold_seconds": "cold resume"}]

_ENCRYPTED = "edgeckpt:encrypted"


def run(bench: Bench, section: Section) -> None:
    backends = bench.chosen_backends(section, ["edgeckpt", _ENCRYPTED])
    compare(bench, section, "chat", backends, cold=True, once=backends)  # The target is a size.
    larger = section.ratio("disk_bytes", ("chat", _ENCRYPTED), ("chat", "edgeckpt"))
    section.at_most("chat: encrypted, times the plain disk", larger, 1.5)
