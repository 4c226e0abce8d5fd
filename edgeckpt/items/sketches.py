"""Vectors, and the sketches of them that a search reads first.

A sketch is a unit vector rounded to one byte per dimension. It is a quarter of the size, and
bounds the cosine closely enough that a search needs the exact vectors of only a few items.
"""

import math
from array import array
from collections.abc import Sequence
from struct import Struct, pack, unpack

STEP = Struct("<f")  # a sketch starts with its quantization step: the value of a byte of 1


def to_bytes(vector: Sequence[float]) -> bytes:
    return pack(f"<{len(vector)}f", *vector)


def to_floats(vector: bytes) -> tuple[float, ...]:
    return unpack(f"<{len(vector) // 4}f", vector)


def is_finite(vector: bytes) -> bool:
    return math.isfinite(sum(to_floats(vector)))


def sketch(vector: bytes) -> bytes:
    """Plain Python, so that moving and checking a store need no numpy."""
    floats = to_floats(vector)
    peak = max(max(floats), -min(floats))
    if not peak:
        return STEP.pack(0.0) + bytes(len(floats))
    steps = 127 / peak
    floor = math.floor
    rounded = array("b", [floor(number * steps + 0.5) for number in floats])
    return STEP.pack(1 / (steps * math.hypot(*floats))) + rounded.tobytes()


def is_sketch_of(stored: bytes, vector: bytes) -> bool:
    """The steps need only be close, because another machine may round the norm differently."""
    own = sketch(vector)
    steps = STEP.unpack_from(stored)[0], STEP.unpack_from(own)[0]
    return stored[STEP.size :] == own[STEP.size :] and math.isclose(*steps, rel_tol=1e-6)
