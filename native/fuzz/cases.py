"""Seeded inputs for the encoder and the decoder, and a plain reading of the format."""

from itertools import accumulate
from random import Random

import msgpack

from edgeckpt.values.delta.pieces import MIN_COPY

Segments = list[tuple[int, bytes]]

# Each side of a vector, a window, a copy, a block, and the widths of msgpack's lengths.
_EDGES = [0, 1, 16, 32, 64, 96, 128, 192, 256, 356]
_TAGS = bytes.fromhex(
    "00 7f 80 90 91 92 93 a0 c0 c1 c2 c3 c4 c5 c6 c7 cb cc cd ce cf d0 d3 d6 dd ff"
)


def some_size(rng: Random, largest: int) -> int:
    if rng.random() < 0.3:
        return max(0, rng.choice(_EDGES) + rng.randint(-1, 1))
    return int(largest * rng.random() ** 2)


def some_bytes(rng: Random, size: int) -> bytes:
    """Noise, a short period, or a few phrases over and over."""
    kind = rng.randrange(4)
    if kind < 2:
        return rng.randbytes(size)
    if kind == 2:
        unit = rng.choice([b"\0", rng.randbytes(rng.choice([2, 3, 7, 64, 128, 129, 500]))])
        return (unit * (size // len(unit) + 1))[:size]
    phrases = [rng.randbytes(rng.randint(30, 200)) for _ in range(4)]
    return b"".join(rng.choices(phrases, k=size // 30 + 1))[:size]


def edited(rng: Random, data: bytes, others: list[bytes], largest: int) -> bytes:
    """Replace parts of `data`, often at its ends, by new bytes or by parts of `others`."""
    for _ in range(rng.choice([0, 1, 1, 2, 2, 5, 20])):
        at = rng.choice([0, len(data), rng.randint(0, len(data)), rng.randint(0, len(data))])
        donor = rng.choice([some_bytes(rng, some_size(rng, largest // 2)), *others])
        start = rng.choice([0, rng.randint(0, len(donor))])
        added = donor[start : start + rng.choice([1, 3, largest, some_size(rng, largest)])]
        data = data[:at] + added + data[at + rng.choice([0, 1, some_size(rng, len(data))]) :]
    return data


def encoder_case(rng: Random, largest: int) -> tuple[bytes, list[bytes]]:
    """A target and up to six sources, some of them related to it and to each other."""
    sources: list[bytes] = []
    for _ in range(rng.choice([0, 1, 1, 1, 2, 3, 6])):
        if sources and rng.random() < 0.5:
            sources.append(edited(rng, sources[0], sources, largest))
        else:
            sources.append(some_bytes(rng, some_size(rng, largest)))
    base = rng.choice([*sources[:1] * 4, *sources, some_bytes(rng, some_size(rng, largest))])
    return edited(rng, base, sources, largest), sources


def decoder_case(rng: Random) -> tuple[bytes, Segments, int]:
    """A delta over sparse segments, and its size. More often than not, something is wrong."""
    segments, address = [], rng.choice([0, 0, 200, 2**16 - 50, 2**32 - 50, 2**63, 2**64 - 5000])
    for _ in range(rng.randrange(5)):
        segments.append((address, rng.randbytes(some_size(rng, 300))))
        address += len(segments[-1][1]) + rng.choice([0, 0, 1, 100])
    pieces: list[bytes | list[int]] = []
    for _ in range(rng.choice([0, 1, 2, 3, 16])):
        if segments and rng.random() < 0.6:
            start, data = rng.choice(segments)
            offset = rng.randint(0, len(data))
            beyond = rng.choice([0] * 8 + [1, 50])
            pieces.append([start + offset, len(data) - offset + beyond])
        else:
            pieces.append(rng.randbytes(some_size(rng, 20)))
    size = sum(len(piece) if isinstance(piece, bytes) else piece[1] for piece in pieces)
    delta = bytearray(msgpack.packb(pieces))

    at = rng.randrange(min(len(delta), rng.choice([12, len(delta)])))
    match rng.randrange(10):
        case 0:
            delta[at] ^= 1 << rng.randrange(8)
        case 1:
            delta[at] = rng.choice(_TAGS)
        case 2:
            delta.insert(at, rng.choice(_TAGS))
        case 3:
            del delta[at:]
        case 4:
            delta.append(rng.choice(_TAGS))
        case 5:
            size = max(0, size + rng.choice([-1, 1, -size, 2**40]))
        case 6:
            segments.append((rng.choice([0, max(0, address - 1), 2**64 - 2]), b"abc"))
    return bytes(delta), segments, size


def end_to_end(sources: list[bytes]) -> Segments:
    return list(zip(accumulate(map(len, sources), initial=0), sources, strict=False))


def with_literals(outline: bytes, target: bytes) -> bytes:
    """What an encoder has written, with each literal's bytes in place of its length."""
    pieces, done = [], 0
    for piece in msgpack.unpackb(outline):
        length = piece if isinstance(piece, int) else piece[1]
        pieces.append(target[done : done + length] if isinstance(piece, int) else piece)
        done += length
    assert done == len(target)
    return msgpack.packb(pieces)


def check_delta(delta: bytes, target: bytes, sources: list[bytes]) -> None:
    """Hold an encoder's output to the format, using neither decoder."""
    space, parts, segments = b"".join(sources), [], end_to_end(sources)
    pieces = msgpack.unpackb(delta)
    assert msgpack.packb(pieces) == delta, "not the shortest form"
    for piece in pieces:
        if isinstance(piece, bytes):
            assert piece, "an empty literal"
            parts.append(piece)
            continue
        address, length = piece
        assert length >= MIN_COPY, "a short copy"
        assert any(0 <= address - at <= len(data) - length for at, data in segments), "two sources"
        parts.append(space[address : address + length])
    assert b"".join(parts) == target, "another target"
