"""A module's Python twins beside its C functions, and a way to count what C leaks."""

import gc
import sys
from importlib.util import module_from_spec, spec_from_file_location
from unittest import mock

import pytest

from edgeckpt.system import native


def twin_of(module):
    """A second copy of `module`, as it is where no C module is built."""
    spec = spec_from_file_location(module.__name__, module.__file__)
    twin = module_from_spec(spec)
    with mock.patch.object(native, "load", lambda name: None):
        spec.loader.exec_module(twin)
    return twin


def needs(name):
    return pytest.mark.skipif(native.load(name) is None, reason=f"{name} is not in use")


def assert_no_leak(function, *arguments, watched=()):
    """Neither objects nor references to `watched` pile up, whether it returns or raises."""

    def call(times):
        for _ in range(times):
            try:
                function(*arguments)
            except Exception:
                continue
        gc.collect()
        counts = map(sys.getrefcount, (None, *arguments, *watched))
        # From Python 3.12 some objects are immortal. Their huge counts drift, and mean nothing.
        return [sys.getallocatedblocks(), *(min(count, 2**29) for count in counts)]

    call(5)
    before, after = call(5), call(500)
    assert all(abs(late - early) < 200 for early, late in zip(before, after, strict=True))
