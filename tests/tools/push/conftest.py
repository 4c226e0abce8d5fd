import time
from types import SimpleNamespace

import pytest
from langgraph.checkpoint.base import id as checkpoint_ids
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver

from edgeckpt import EdgeSaver
from tests.fixtures import postgres as server

# One server for all these files, since it takes a second to start.
postgres = pytest.fixture(scope="package", name="postgres")(server.postgres.__wrapped__)
url = server.url


@pytest.fixture
def edge(tmp_path):
    with EdgeSaver(tmp_path / "edge", flush_interval=9) as saver:
        yield saver


@pytest.fixture
def far(url):
    with PostgresSaver.from_conn_string(url) as saver:
        saver.setup()
        yield saver


@pytest.fixture(params=["postgres", pytest.param("memory", marks=pytest.mark.slow)])
def target(request):
    return request.getfixturevalue("far") if request.param == "postgres" else InMemorySaver()


@pytest.fixture
def reboot(monkeypatch):
    """LangGraph then makes its ids as a new process would, with a clock that is `days` off."""

    def with_clock_off_by(days):
        clock = SimpleNamespace(time_ns=lambda: time.time_ns() + int(days * 86400e9))
        monkeypatch.setattr(checkpoint_ids, "time", clock)
        monkeypatch.setattr(checkpoint_ids, "_last_v6_timestamp", None)

    return with_clock_off_by
