import pytest

from edgeckpt import EdgeSaver, EdgeStore, Retention
from tests.viewer.support import Viewer

pytest.importorskip("waitress", reason="the viewer extra is not installed")


@pytest.fixture
def view():
    """Starts viewers, none of which may have logged a failure by the end of the test."""

    def start(*arguments, **settings):
        started.append(Viewer(*arguments, **settings))
        return started[-1]

    started = []
    yield start
    assert [log for viewer in started if "Exception" in (log := viewer.stop())] == []


@pytest.fixture(scope="session")
def garden(tmp_path_factory):
    """The path of a Deep Agent's database, which tests must not change."""
    deep_agent = pytest.importorskip("tests.support.deep_agent", exc_type=ImportError)
    path = tmp_path_factory.mktemp("viewer") / "agent.db"
    with (
        EdgeSaver(path, retention=Retention(max_bytes=2_000_000)) as saver,
        EdgeStore(path) as store,
    ):
        deep_agent.fill(saver, store)
    return path
