"""The native modules, and how to compile them. `python native/modules.py` builds the checkout's.

Each is abi3 and optional: without it, its Python twin runs.
"""

import os
import runpy
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

NATIVE = Path(__file__).resolve().parent
# The oldest Python that can load the modules, as C and as a wheel's name spell it.
LIMITED_API = "0x030A0000"
PYTHON_TAG = "cp310"

# Module name -> C sources, as patterns under native/. `edgeckpt.system.native.load` imports one.
EXTENSIONS: dict[str, list[str]] = {
    "edgeckpt.checkpoints._next_step": ["next_step/*.c", "common/*.c"],
    "edgeckpt.search._words": ["words/*.c"],
    "edgeckpt.serde._native": ["serde/*.c"],
    "edgeckpt.storage._rows": ["rows/*.c", "common/pack.c", "common/scope.c"],
    "edgeckpt.system._syscalls": ["syscalls/*.c"],
    "edgeckpt.values._rope": ["rope/*.c", "common/*.c", "*.c"],
}

# This one is bound by cffi: see binding.py.
ENCODER = "edgeckpt.values.delta._native"
POSIX_ONLY = {"edgeckpt.system._syscalls"}


def modules_for(platform: str) -> list[str]:
    """The modules of a platform, which is named as in `sys.platform`."""
    absent = POSIX_ONLY if platform == "win32" else set()
    return [module for module in (ENCODER, *EXTENSIONS) if module not in absent]


MODULES = modules_for(sys.platform)


def path_of(module: str, platform: str = sys.platform) -> str:
    """Where the compiled module goes, from the top of a checkout or a wheel."""
    return module.replace(".", "/") + (".pyd" if platform == "win32" else ".abi3.so")


def sources_of(module: str, scratch: Path) -> list[str]:
    """The C files to compile. One that has to be generated is written to `scratch`."""
    if module == ENCODER:
        generated = str(scratch / "encoder.c")
        runpy.run_path(str(NATIVE / "binding.py"))["binding"](module).emit_c_code(generated)
        return [generated]
    return [str(path) for pattern in EXTENSIONS[module] for path in sorted(NATIVE.glob(pattern))]


def flags(platform: str = sys.platform, *, msvc: bool = False) -> list[str]:
    """The options for GCC and Clang, or for Microsoft's compiler."""
    # A function outside the limited API is undeclared, and would link all the same.
    if msvc:
        own = ["/std:c11", "/O2", "/we4013"]
    else:
        own = ["-std=gnu11", "-O3", "-g0", "-Werror=implicit-function-declaration"]
    if platform != "win32":
        own.append("-fvisibility=hidden")
    if platform == "linux":
        own.append("-fno-plt")
    return [*own, f"-DPy_LIMITED_API={LIMITED_API}", f"-I{NATIVE}"]


def build(module: str, root: Path) -> Path:
    """Compile `module` into the tree at `root`, for the running interpreter."""
    from setuptools import Distribution, Extension

    destination = root / path_of(module)
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        sources = sources_of(module, Path(scratch))
        options = flags(msvc=sysconfig.get_platform().startswith("win"))  # MSYS2's is "mingw"
        extension = Extension(module, sources, extra_compile_args=options, py_limited_api=True)
        command = Distribution({"ext_modules": [extension]}).get_command_obj("build_ext")
        command.build_lib = command.build_temp = scratch
        command.ensure_finalized()
        command.run()
        # The rename leaves a process that has the old module loaded unharmed.
        staged = destination.with_name(f".{os.getpid()}{destination.name}")
        shutil.copy(command.get_ext_fullpath(module), staged)
        return staged.replace(destination)


if __name__ == "__main__":
    for name in sys.argv[1:] or MODULES:
        print(build(name, NATIVE.parent))
