"""Compares the C code, served by a sanitized harness.c, with its Python twin. See .ci/fuzz."""

import argparse
import struct
import subprocess
import sys
import time
from collections import Counter
from itertools import count
from random import Random

from edgeckpt.values.delta import pure
from native.fuzz import cases

_NO_MEMORY = 1


class Harness:
    """The C code in another process. A call gives a status of delta.h and the bytes."""

    def __init__(self, program: str) -> None:
        self.process = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.paths = self.process.stdout.readline().decode().split()

    def encode(self, path, target, sources, failing_allocation=0):
        return self._ask(b"e", path, failing_allocation, target, len(sources), *sources)

    def decode(self, delta, segments, size):
        fields = [field for segment in segments for field in segment]
        return self._ask(b"d", size, delta, len(segments), *fields)

    def _ask(self, request, *fields):
        for field in fields:
            is_number = isinstance(field, int)
            request += (
                struct.pack("Q", field) if is_number else struct.pack("Q", len(field)) + field
            )
        self.process.stdin.write(request)
        self.process.stdin.flush()
        header = self.process.stdout.read(16)
        assert len(header) == 16, "the harness died"
        status, size = struct.unpack("QQ", header)
        return status, self.process.stdout.read(size)


def try_encoders(c: Harness, rng: Random, tally: Counter[str]) -> None:
    target, sources = cases.encoder_case(rng, rng.choice([500] * 3 + [5000] * 6 + [80_000]))
    segments = cases.end_to_end(sources)
    (status, ours), *others = [c.encode(path, target, sources) for path in range(len(c.paths))]
    assert status == 0, f"the encoder failed with status {status}"
    assert all(other == (0, ours) for other in others), "the vector paths disagree"
    for outline in ours, pure.encode(target, sources):
        delta = cases.with_literals(outline, target)
        cases.check_delta(delta, target, sources)
        assert c.decode(delta, segments, len(target)) == (0, target)
        assert pure.decode(delta, segments, len(target)) == target
    starved = c.encode(0, target, sources, failing_allocation=rng.randint(1, 8))
    assert starved in [(0, ours), (_NO_MEMORY, b"")]
    tally["targets"] += 1
    tally["failed allocations"] += starved[0] == _NO_MEMORY


def try_decoders(c: Harness, rng: Random, tally: Counter[str]) -> None:
    case = cases.decoder_case(rng)
    status, value = c.decode(*case)
    try:
        expected = pure.decode(*case)
    except ValueError:
        assert status, "only Python refuses the delta"
        tally["deltas refused"] += 1
    else:
        assert (status, value) == (0, expected), "C reads the delta differently"
        tally["deltas read"] += 1


def main() -> None:
    parser = argparse.ArgumentParser(prog=".ci/fuzz")
    parser.add_argument("harness", help=argparse.SUPPRESS)
    parser.add_argument("seconds", type=float, nargs="?", default=20)
    parser.add_argument("seed", type=int, nargs="?", default=0, help="of the first round")
    options = parser.parse_args()

    c, tally = Harness(options.harness), Counter()
    deadline = time.monotonic() + options.seconds
    for seed in count(options.seed):
        rng = Random(seed)
        try:
            try_encoders(c, rng, tally)
            for _ in range(8):
                try_decoders(c, rng, tally)
        except Exception:
            print(f"To repeat this round: .ci/fuzz 0 {seed}", file=sys.stderr)
            raise
        if time.monotonic() >= deadline:
            break
    c.process.stdin.close()
    if c.process.wait():  # Leaks are reported at exit.
        raise SystemExit("fuzz: the harness failed at exit")
    counts = ", ".join(f"{number} {name}" for name, number in sorted(tally.items()))
    print(f"fuzz: no fault on {', '.join(c.paths)}: {counts}")


if __name__ == "__main__":
    main()
