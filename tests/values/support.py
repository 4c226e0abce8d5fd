"""The delta encoders and decoders that this machine can run."""

from functools import partial
from importlib.util import find_spec

import pytest

from edgeckpt.values.delta import pure

ENCODERS, DECODERS = {"Python": pure.encode}, {"Python": pure.decode}
if BUILT := find_spec("edgeckpt.values.delta._native") is not None:
    from edgeckpt.values.delta import native

    ENCODERS |= {name: partial(native.encode_on, path) for name, path in native.PATHS.items()}
    ENCODERS["C"], DECODERS["C"] = native.encode, native.decode

needs_c = pytest.mark.skipif(not BUILT, reason="the C module is not built")
