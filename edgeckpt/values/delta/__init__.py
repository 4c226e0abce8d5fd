"""Deltas between byte strings, by the C module where it is built and else by its Python twin.

A delta is one msgpack array of pieces. A piece is a `bin` (literal bytes) or an array
`[address, length]` of unsigned integers (a copy). `encode` gives only the length of each literal,
since its caller has the bytes. The twins may choose different copies.
`EDGECKPT_PURE=1` selects the Python twin.
"""

import os
from importlib.util import find_spec

from edgeckpt.values.delta.pieces import MIN_COPY

__all__ = ["ENCODER", "MIN_COPY", "decode", "encode"]

# A module that is there but does not load is an error, not a reason to run slowly in silence.
if os.environ.get("EDGECKPT_PURE") == "1" or find_spec("edgeckpt.values.delta._native") is None:
    from edgeckpt.values.delta.pure import ENCODER, decode, encode
else:
    from edgeckpt.values.delta.native import ENCODER, decode, encode
