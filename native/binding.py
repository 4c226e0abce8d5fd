"""The cffi binding of the delta encoder."""

from pathlib import Path

from cffi import FFI

NATIVE = Path(__file__).resolve().parent
SOURCES = ["compare.c", "decode.c", "encode.c", "index.c", "search.c"]


def binding(module: str) -> FFI:
    """Declare the marked part of delta.h, and include the sources to make one unit of them."""
    header = (NATIVE / "delta.h").read_text()
    ffi = FFI()
    ffi.cdef(header.split("/* cffi: begin */")[1].split("/* cffi: end */")[0])
    ffi.set_source(module, "".join(f'#include "{source}"\n' for source in SOURCES))
    return ffi
