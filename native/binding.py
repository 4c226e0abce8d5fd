"""The cffi binding of the C code. `python native/binding.py` builds it into the checkout."""

import os
import shutil
import tempfile
from pathlib import Path

from cffi import FFI

NATIVE = Path(__file__).resolve().parent
SOURCES = ["compare.c", "decode.c", "encode.c", "index.c", "search.c"]
MODULE_PATH = "edgeckpt/values/delta/_native.abi3.so"


def binding() -> FFI:
    """Declare the marked part of delta.h, and include the sources to make one unit of them."""
    header = (NATIVE / "delta.h").read_text()
    ffi = FFI()
    ffi.cdef(header.split("/* cffi: begin */")[1].split("/* cffi: end */")[0])
    ffi.set_source(
        "edgeckpt.values.delta._native",
        "".join(f'#include "{source}"\n' for source in SOURCES),
        include_dirs=[str(NATIVE)],
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        extra_compile_args=["-std=gnu11", "-O3", "-g0"],
        py_limited_api=True,
    )
    return ffi


def build(destination: Path) -> None:
    """Compile the module. The rename leaves a process that has the old one loaded unharmed."""
    with tempfile.TemporaryDirectory() as scratch:
        built = binding().compile(tmpdir=scratch)
        staged = destination.with_name(f".{os.getpid()}{destination.name}")
        shutil.copy(built, staged)
        staged.replace(destination)


if __name__ == "__main__":
    build(NATIVE.parent / MODULE_PATH)
