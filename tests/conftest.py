import compileall
import gc
import os
import time

import pytest

import edgeckpt
from edgeckpt import EdgeSaver
from edgeckpt.checkpoints.thread_scan import each_thread
from edgeckpt.system import clock
from edgeckpt.tools.check.threads import verify
from tests.support import graphs
from tests.support.clocks import Clocks
from tests.support.opener import opener
from tests.support.remote import Remote

pytest.register_assert_rewrite(
    "tests.support.disk",
    "tests.support.integrity",
    "tests.serde.support",
    "tests.tools.salvage.support",
)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_configure(config):
    """Child processes find bytecode, even where Python is told to write none."""
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(edgeckpt.__path__[0], quiet=2)


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since the tests often wait for the disk."""
    workers = yield
    return workers if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ else workers + 1


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported stays, so the garbage collector need not walk it again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(config, items):
    if not (config.getoption("--slow") or os.environ.get("EDGECKPT_FAULTS") == "full"):
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip(reason="slow: run with --slow"))


@pytest.fixture
def open_saver(tmp_path):
    """Opens savers, and verifies every thread of their databases as the test ends."""
    yield from opener(EdgeSaver, tmp_path, lambda db: list(each_thread(db, verify)))


@pytest.fixture
def saver(open_saver):
    return open_saver()


@pytest.fixture
def remote():
    """Starts other interpreters, and kills those that are left as the test ends."""

    def start(*arguments):
        started.append(Remote(*arguments))
        return started[-1]

    started = []
    yield start
    for each in started:
        each.kill()


@pytest.fixture
def clocks(monkeypatch):
    fake = Clocks()
    monkeypatch.setattr(clock, "wall", lambda: fake.date)
    monkeypatch.setattr(clock, "uptime", lambda: (bytes([fake.boots]), fake.uptime))
    return fake


@pytest.fixture
def fleet(saver, clocks):
    """A saver with two threads that are 40 days old, and two new ones."""
    clocks.date = time.time() - 40 * 86400
    graphs.put(saver, "old-ana", {}, user="ana")
    graphs.talk(graphs.delegating(saver, pause_on="q0"), 1, "old-paused")
    clocks.wait(days=40)
    graphs.put(saver, "new-ana", {}, user="ana")
    graphs.put(saver, "new-ben", {}, user="ben")
    return saver
