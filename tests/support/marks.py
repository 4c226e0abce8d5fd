"""Which tests are left out."""

import os

import pytest

from edgeckpt.storage.lmdb import pause

can_pause = pytest.mark.skipif(not pause.IS_POSSIBLE, reason="no open file can be replaced here")


def slow(*cases):
    """Parameters that run only with --slow. A tuple has several arguments."""
    arguments = (case if isinstance(case, tuple) else (case,) for case in cases)
    return [pytest.param(*each, marks=pytest.mark.slow) for each in arguments]


def unavailable(reason):
    """Skip the test, but for CI, where nothing may be missing."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)
