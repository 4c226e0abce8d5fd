"""Keeping the default run short."""

import pytest


def slow(*cases):
    """Parameters that run only with --slow. A tuple has several arguments."""
    arguments = (case if isinstance(case, tuple) else (case,) for case in cases)
    return [pytest.param(*each, marks=pytest.mark.slow) for each in arguments]
