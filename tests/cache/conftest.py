import pytest

from edgeckpt import EdgeCache
from edgeckpt.tools.check.check import problems
from tests.support.opener import opener


def _require_sound(db):
    assert problems(db) == []


@pytest.fixture
def open_cache(tmp_path):
    """Opens caches, and checks their databases as the test ends."""
    yield from opener(EdgeCache, tmp_path, _require_sound)


@pytest.fixture
def cache(open_cache):
    return open_cache()
