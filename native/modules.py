"""The native modules, and how to compile them. `python native/modules.py` builds the checkout's.

Each is abi3 and optional: without it, its Python twin runs.
"""

import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

NATIVE = Path(__file__).resolve().parent
LIMITED_API = "0x030B0000"

# Module name -> C sources, as patterns under native/. `edgeckpt.system.native.load` imports one.
EXTENSIONS: dict[str, list[str]] = {
    "edgeckpt.checkpoints._next_step": ["next_step/*.c", "common/*.c"],
    "edgeckpt.serde._native": ["serde/*.c"],
    "edgeckpt.storage._rows": ["rows/*.c", "common/pack.c", "common/scope.c"],
    "edgeckpt.system._syscalls": ["syscalls/*.c"],
    "edgeckpt.values._rope": ["rope/*.c", "common/*.c", "*.c"],
}

# This one is bound by cffi: see binding.py.
ENCODER = "edgeckpt.values.delta._native"
MODULES = [ENCODER, *EXTENSIONS]


def path_of(module: str) -> str:
    """Where the compiled module goes, from the top of a checkout or a wheel."""
    return module.replace(".", "/") + ".abi3.so"


def sources_of(module: str, scratch: Path) -> list[str]:
    """The C files to compile. One that has to be generated is written to `scratch`."""
    if module == ENCODER:
        generated = str(scratch / "encoder.c")
        runpy.run_path(str(NATIVE / "binding.py"))["binding"](module).emit_c_code(generated)
        return [generated]
    return [str(path) for pattern in EXTENSIONS[module] for path in sorted(NATIVE.glob(pattern))]


def flags() -> list[str]:
    return [
        *("-std=gnu11", "-O3", "-g0", "-fvisibility=hidden", "-fno-plt"),
        # A function outside the limited API is undeclared, and would link all the same.
        "-Werror=implicit-function-declaration",
        f"-DPy_LIMITED_API={LIMITED_API}",
        f"-I{NATIVE}",
    ]


def build(module: str, root: Path) -> Path:
    """Compile `module` into the tree at `root`, for the running interpreter."""
    from setuptools import Distribution, Extension

    destination = root / path_of(module)
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        sources = sources_of(module, Path(scratch))
        extension = Extension(module, sources, extra_compile_args=flags(), py_limited_api=True)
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
