import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from edgeckpt.storage.lmdb import environment
from tests.faults.shim import Shimmed

FULL = os.environ.get("EDGECKPT_FAULTS") == "full"

both_modes = pytest.mark.parametrize("flush_interval", [0, 0.02], ids=["durable", "deferred"])
campaign = pytest.mark.timeout(3600 if FULL else 300)


def count(*, quick, full):
    return full if FULL else quick


def shrink_the_map(patch):
    """Make the map grow every 128 KiB or so, instead of after 256 MiB."""
    patch.setattr(environment, "_EXTRA_MAP", 128 << 10)


@pytest.fixture(scope="session")
def shimmed(tmp_path_factory):
    compiler = shutil.which(os.environ.get("CC", "cc"))
    if not compiler or platform.libc_ver()[0] != "glibc":
        pytest.skip("the LD_PRELOAD shim needs a C compiler and glibc")
    library = tmp_path_factory.mktemp("shim") / "shim.so"
    source = Path(__file__).with_name("shim.c")
    subprocess.run(
        [compiler, "-Wall", "-shared", "-fPIC", source, "-o", library, "-ldl"], check=True
    )
    runner = Shimmed(library)
    yield runner
    runner.close()


@pytest.fixture
def mount(tmp_path):
    """Mounts something on a new directory for the length of the test, or skips the test."""
    target = tmp_path / "mounted"

    def attach(*arguments):
        if os.geteuid() or not shutil.which("mount"):
            pytest.skip("mounting a file system needs root")
        target.mkdir()
        done = subprocess.run(["mount", *arguments, target], capture_output=True, text=True)
        if done.returncode:
            pytest.skip(f"this machine does not allow the mount: {done.stderr.strip()}")
        attached.append(target)
        return target

    attached = []
    yield attach
    for directory in attached:
        subprocess.run(["umount", "--lazy", directory], check=True)
