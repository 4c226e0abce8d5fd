"""The delta encoders alone, with no zstd and no disk. A rate is bytes of new value a second. The
source is 1 MB of code; an append adds 2 KB, and each scattered edit replaces 150 B with 300 B.
Awkward inputs are timed at two sizes, one eight times the other: a quadratic encoder would take 64
times as long, and the target allows 24. Every delta is decoded and compared.
"""

import random
import statistics
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec

from benchmarks import meters
from benchmarks.harness import Bench, in_child
from benchmarks.results import Figures, Section, divide
from edgeckpt.demo.text import Text
from native.fuzz.cases import with_literals

TITLE = "The encoders alone"
TABLES = [
    {"encode_rate": "encode", "decode_rate": "decode", "delta_bytes": "delta"},
    {"small_seconds": "encode 128 KB", "large_seconds": "encode 1 MB"},
]

_MODULES = {"C": "edgeckpt.values.delta.native", "Python": "edgeckpt.values.delta.pure"}
_SIZE, _SMALL = 1_024_000, 128_000
_APPEND, _SCATTERED = "an append", "100 scattered edits"
_EDITS = {_APPEND: 0, _SCATTERED: 100, "1,000 scattered edits": 1000}


def _blemished(period: bytes, size: int, rng: random.Random) -> bytes:
    """Repeats with a stray byte every 500 or so: everywhere a match, and nowhere a long one."""
    data = bytearray(period * (size // len(period)))
    for at in rng.sample(range(len(data)), size // 500):
        data[at] ^= rng.randrange(1, 256)
    return bytes(data)


# Each makes a source, and then a slightly longer value to encode against it.
_AWKWARD: dict[str, Callable[[int, random.Random], bytes]] = {
    "zeros": lambda size, rng: bytes(size),
    "zeros with stray bytes": partial(_blemished, b"\0"),
    "a period of 7 with stray bytes": partial(_blemished, b"abcdefg"),
    "random bytes": lambda size, rng: rng.randbytes(size),
}


def run(bench: Bench, section: Section) -> None:
    if not bench.chosen_backends(section, ["edgeckpt"]):
        return
    encoders = list(_MODULES)
    if not find_spec("edgeckpt.values.delta._native"):
        encoders.remove("C")
        bench.skip(section, "the C encoder: it is not built; `pip install -e '.[bench]'` builds it")
    budget = min(0.2, bench.scale / 2)
    bench.measure(
        section,
        {
            (case, encoder): partial(in_child, trial, encoder, case, budget)
            for trial, cases in ((_rates, _EDITS), (_scaling, _AWKWARD))
            for case in cases
            for encoder in encoders
        },
    )

    for case, bound in ((_APPEND, 2), (_SCATTERED, 1)):
        rate = divide(section.figure("encode_rate", case, "C"), 1e9)
        section.at_least(f"C: GB/s on {case}", rate, bound)
    faster = section.ratio("encode_rate", (_SCATTERED, "C"), (_SCATTERED, "Python"))
    section.at_least(f"C: times faster than Python on {_SCATTERED}", faster, 5)
    for encoder in encoders:
        for case in _AWKWARD:
            small, large = (section.figure(name, case, encoder) for name in TABLES[1])
            what = f"{encoder}: times the time for 8 times the size, on {case}"
            section.at_most(what, divide(large, small), 24)


def _rates(encoder: str, case: str, budget: float) -> Figures:
    text, rng = Text(), random.Random(0)
    source = text.code(2 * _SIZE).encode()[:_SIZE]
    value = bytearray(source if _EDITS[case] else source + text.code(2000).encode())
    for at in sorted(rng.sample(range(_SIZE - 150), _EDITS[case]), reverse=True):
        value[at : at + 150] = text.code(300).encode()
    encode, decode, size = _time(encoder, source, bytes(value), budget)
    return {
        "encode_rate": len(value) / encode,
        "decode_rate": len(value) / decode,
        "delta_bytes": size,
    }


def _scaling(encoder: str, case: str, budget: float) -> Figures:
    make, rng = _AWKWARD[case], random.Random(0)
    return {
        name: _time(encoder, make(size - size // 16, rng), make(size, rng), budget / 2)[0]
        for name, size in (("small_seconds", _SMALL), ("large_seconds", _SIZE))
    }


def _time(encoder: str, source: bytes, value: bytes, budget: float) -> tuple[float, float, int]:
    """The seconds to encode and to decode, and the size of the delta."""
    module = import_module(_MODULES[encoder])
    encode = partial(module.encode, value, [source])
    delta = with_literals(encode(), value)
    decode = partial(module.decode, delta, [(0, source)], len(value))
    if decode() != value:
        raise RuntimeError("the delta does not decode to its value")
    return _median_within(budget, encode), _median_within(budget / 4, decode), len(delta)


def _median_within(budget: float, function: Callable[[], bytes]) -> float:
    samples, end = [], time.perf_counter() + budget
    while len(samples) < 3 or time.perf_counter() < end:
        samples.append(meters.seconds(function))
    return statistics.median(samples)
