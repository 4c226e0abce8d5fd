"""A large value with too little memory left is an error, and never a crash."""

import random
import resource
import shutil
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

import pytest
from pydantic import BaseModel, PrivateAttr

from edgeckpt import EdgeError, EdgeSaver, EdgeStore
from tests.faults.conftest import FULL, campaign, count
from tests.support.children import in_child
from tests.support.graphs import put, state_of
from tests.support.internals import engine_of

STATM = Path("/proc/self/statm")
pytestmark = pytest.mark.skipif(not STATM.exists(), reason="it needs Linux's /proc")

SIZE = 100_000_000  # more than malloc has set aside for a thread
SHAPES = {
    "bytes": lambda data: data,
    "text": lambda data: data[: SIZE // 2].hex(),
    "list": lambda data: [data[at : at + 4000] for at in range(0, SIZE, 4000)],
}


def leave_only(spare):
    used = int(STATM.read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + spare, resource.RLIM_INFINITY))


def attempt(path, shape, call, spare):
    value = {"big": SHAPES[shape](random.Random(0).randbytes(SIZE))}
    with EdgeSaver(path) as saver, EdgeStore(path) as store:
        put(saver, "small", {"n": 1})
        if call in ("get", "copy", "backup"):
            put(saver, "big", value)
            engine_of(saver).cache.budget = 0
        calls = {
            "put": lambda: put(saver, "big", value),
            "store": lambda: store.put(("notes",), "big", value),
            "get": lambda: state_of(saver, "big"),
            "copy": lambda: saver.copy_thread("big", "copy"),
            "backup": lambda: saver.backup(path / "backup"),
        }
        leave_only(spare)
        worked = False
        with suppress(MemoryError, EdgeError):
            worked = calls[call]() or True
        resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
        assert state_of(saver, put(saver, "after", {"n": 2})) == {"n": 2}
        stored = {
            "put": lambda: state_of(saver, "big"),
            "store": lambda: getattr(store.get(("notes",), "big"), "value", None),
            "copy": lambda: state_of(saver, "copy"),
        }
        if call in stored:
            assert stored[call]() == (value if worked else None)
    return bool(worked)


CASES = [(shape, call) for shape in SHAPES for call in ("put", "store", "get", "copy", "backup")]


@campaign
@pytest.mark.parametrize(
    ("shape", "call"), count(quick=[CASES[0], CASES[5], CASES[10]], full=CASES)
)
@pytest.mark.slow
def test_a_call_works_or_raises(tmp_path, shape, call):
    worked = []
    for share in count(
        quick=[0.7, 1.2] if shape == "bytes" else [0.7],
        full=[0.02, 0.3, 0.7, 1.2, 1.8, 2.5, 3.3, 4.2, 5, 20],
    ):
        # A new interpreter, since a forked child could use the memory that earlier tests freed.
        with ProcessPoolExecutor(1, get_context("spawn")) as child:
            job = child.submit(attempt, tmp_path / "db", shape, call, int(share * SIZE))
        worked.append(job.result())
        shutil.rmtree(tmp_path / "db")
    assert call == "backup" or not worked[0]
    assert worked[-1] or not FULL


class Session(BaseModel):
    turns: int = 1
    _buffer: bytes = PrivateAttr(default_factory=lambda: bytes(SIZE))


def test_what_is_not_serialized_needs_no_room(tmp_path):
    def run():
        with EdgeSaver(tmp_path) as saver:
            session = Session()
            leave_only(SIZE)
            put(saver, "t", {"session": session})
            return saver.threads()[0].checkpoints

    assert in_child(run) == 1
