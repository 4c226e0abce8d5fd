"""The delta encoders and decoders that this machine can run."""

from functools import partial
from importlib.util import find_spec

import pytest

from edgeckpt.values.delta import pure
from native.fuzz.cases import with_literals

_OUTLINERS, DECODERS = {"Python": pure.encode}, {"Python": pure.decode}
if BUILT := find_spec("edgeckpt.values.delta._native") is not None:
    from edgeckpt.values.delta import native

    _OUTLINERS |= {name: partial(native.encode_on, path) for name, path in native.PATHS.items()}
    _OUTLINERS["C"], DECODERS["C"] = native.encode, native.decode

needs_c = pytest.mark.skipif(not BUILT, reason="the C module is not built")


def _encode(outliner, target, sources):
    return with_literals(outliner(target, sources), target)


ENCODERS = {name: partial(_encode, outliner) for name, outliner in _OUTLINERS.items()}
