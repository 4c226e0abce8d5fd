"""White-box: the system calls of a write, in C and in Python."""

import errno
import fcntl
import os

import pytest

from edgeckpt.system import syscalls
from edgeckpt.system.platforms.interface import Hold
from tests.support.twins import twin_of


@pytest.fixture(params=["in use", "Python"])
def calls(request):
    return syscalls if request.param == "in use" else twin_of(syscalls)


@pytest.fixture
def open_file(tmp_path):
    opened = []

    def open_file(name):
        opened.append(os.open(tmp_path / name, os.O_RDWR | os.O_CREAT))
        return opened[-1]

    yield open_file
    for descriptor in opened:
        os.close(descriptor)


def is_free(descriptor):
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    return True


def test_a_free_lock_is_taken_and_the_queue_is_left(calls, open_file):
    queue, lock = open_file("queue"), open_file("lock")
    assert calls.try_lock_in_turn(queue, lock) is True
    assert is_free(open_file("queue")) and not is_free(open_file("lock"))
    calls.unlock(lock)
    assert is_free(open_file("lock"))


@pytest.mark.parametrize(("held", "other"), [("queue", "lock"), ("lock", "queue")])
def test_nothing_is_taken_while_another_holds_or_waits(calls, open_file, held, other):
    fcntl.flock(open_file(held), fcntl.LOCK_EX)
    assert calls.try_lock_in_turn(open_file("queue"), open_file("lock")) is False
    assert is_free(open_file(other))


def test_a_byte_is_shared_or_held_alone_by_a_descriptor(calls, open_file):
    first, second = open_file("file"), open_file("file")
    assert calls.try_hold_byte(first, 7, Hold.SHARED) and calls.try_hold_byte(
        second, 7, Hold.SHARED
    )
    assert calls.try_hold_byte(first, 7, Hold.EXCLUSIVE) is False
    assert calls.try_hold_byte(first, 8, Hold.EXCLUSIVE)
    calls.try_hold_byte(second, 7, Hold.NONE)
    assert calls.try_hold_byte(first, 7, Hold.EXCLUSIVE)
    assert calls.try_hold_byte(second, 7, Hold.SHARED) is False


def test_bytes_are_found_where_they_were_written(calls, open_file):
    file, far = open_file("file"), 5 << 30
    assert calls.write_at(file, b"seal", far) == 4
    assert calls.holds(file, b"seal", far)
    assert not (calls.holds(file, b"seam", far) or calls.holds(file, b"seal\0", far))


def test_a_status_names_the_file_and_its_last_change(calls, tmp_path):
    os.utime(tmp_path, ns=(0, 1_800_000_000_123_456_789))
    status = tmp_path.stat()
    assert calls.status_of(bytes(tmp_path)) == (status.st_dev, status.st_ino, status.st_mtime_ns)
    with pytest.raises(FileNotFoundError):
        calls.status_of(bytes(tmp_path / "missing"))


def test_an_error_is_raised(calls, open_file):
    queue, closed = open_file("queue"), 1 << 20
    for name, *arguments in [
        ("try_lock_in_turn", queue, closed),
        ("unlock", closed),
        ("try_hold_byte", closed, 0, Hold.SHARED),
        ("holds", closed, b"a", 0),
        ("write_at", closed, b"a", 0),
    ]:
        with pytest.raises(OSError) as raised:
            getattr(calls, name)(*arguments)
        assert raised.value.errno == errno.EBADF
    assert is_free(open_file("queue"))
