"""White-box: the code for macOS, against stand-ins for its system calls."""

import errno
import os
import time
import uuid
from types import SimpleNamespace

import pytest

from edgeckpt import EdgeSaver
from edgeckpt.system import files
from edgeckpt.system.platforms import macos
from tests.support import disk
from tests.support.graphs import put

BOOT = uuid.UUID(int=0xED6E)


@pytest.fixture
def drive(monkeypatch):
    """Records each flush, and fails the full ones with `drive.error`."""

    def control(descriptor, command):
        assert command == 51
        state.flushes.append(("full", os.fstat(descriptor).st_ino))
        if state.error:
            raise OSError(state.error, os.strerror(state.error))

    state = SimpleNamespace(flushes=[], error=0)
    monkeypatch.setattr(macos, "fcntl", SimpleNamespace(fcntl=control))
    monkeypatch.setattr(os, "fsync", lambda descriptor: state.flushes.append(("plain", descriptor)))
    return state


def test_the_log_and_its_directory_are_flushed_through_the_drives_cache(
    tmp_path, drive, monkeypatch
):
    for name in ("sync", "sync_data", "sync_directory"):
        monkeypatch.setattr(files, name, getattr(macos.MacOS(), name))
    with EdgeSaver(tmp_path) as saver:
        put(saver, put(saver, "t", {}), {})
        assert ("full", tmp_path.stat().st_ino) in drive.flushes
        drive.flushes.clear()
        put(saver, "u", {})
        assert drive.flushes == [("full", disk.wal_file(tmp_path).stat().st_ino)]


def test_a_plain_flush_stands_in_only_where_there_is_no_full_one(drive):
    drive.error = errno.ENOTSUP
    macos.MacOS().sync(0)
    assert [kind for kind, _ in drive.flushes] == ["full", "plain"]
    drive.error = errno.EIO
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        macos.MacOS().sync(0)
    assert drive.flushes[-1][0] == "full"


@pytest.mark.parametrize(("status", "expected"), [(0, BOOT.bytes), (-1, None)])
def test_the_boot_id_is_the_kernels_session(status, expected):
    def sysctlbyname(name, text, *_):
        assert name == b"kern.bootsessionuuid"
        text.value = str(BOOT).upper().encode()
        return status

    mac = macos.MacOS()
    mac.libc = SimpleNamespace(sysctlbyname=sysctlbyname)
    assert mac.boot_id() == expected


def test_uptime_is_read_from_the_clock_that_counts_sleep(monkeypatch):
    monkeypatch.setattr(time, "clock_gettime", {time.CLOCK_MONOTONIC_RAW: 12.5}.get)
    assert macos.MacOS().uptime() == 12.5
