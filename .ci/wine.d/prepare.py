"""`prepare.py WORK` brings the wheels, the shims, the source and the C modules there up to date.

It runs on Linux. A step is skipped if its inputs are as they were when it last succeeded.
"""

import filecmp
import hashlib
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import tomllib

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent.parent
WORK = Path(sys.argv[1])
PYTHON = WORK / "python"
PACKAGES = PYTHON / "Lib/site-packages"
SYSTEM32 = WORK / "prefix/drive_c/windows/system32"
SOURCE = WORK / "source"

COPIED = [".ci", "benchmarks", "docs", "edgeckpt", "examples", "native", "tests"]
COPIED_FILES = ["LICENSE", "README.md", "pyproject.toml"]
EXTRAS = ["demo", "vectors", "encryption"]
TEST_TOOLS = ["hypothesis", "pytest", "pytest-timeout", "pytest-xdist"]
COMPILER = ["x86_64-w64-mingw32-gcc", "-Wall", "-Werror", "-shared"]


def run(*command):
    if subprocess.run(command, stdout=sys.stderr).returncode:
        sys.exit(f"wine: {command[0]} failed")


def step(action, inputs, message):
    stamp = WORK / f"{action.__name__}.done"
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()
    if not stamp.exists() or stamp.read_text() != digest:
        print(f"wine: {message}", file=sys.stderr)
        stamp.unlink(missing_ok=True)
        action()
        stamp.write_text(digest)


def files_under(root, *folders):
    return {
        path.relative_to(root)
        for folder in folders
        for path in (root / folder).rglob("*")
        if "__pycache__" not in path.parts and path.is_file() and path.suffix not in (".pyd", ".so")
    }


def contents(root, folder):
    return [(str(name), (root / name).read_bytes()) for name in sorted(files_under(root, folder))]


def project():
    return tomllib.loads((SOURCE / "pyproject.toml").read_text())["project"]


def requirements():
    extras = project()["optional-dependencies"]
    lines = project()["dependencies"] + [line for name in EXTRAS for line in extras[name]]
    return lines + TEST_TOOLS


def copy_source():
    """Unchanged files keep their times, and so their bytecode."""
    names = files_under(CHECKOUT, *COPIED) | set(map(Path, COPIED_FILES))
    for name in files_under(SOURCE, *COPIED) - names:
        (SOURCE / name).unlink()
    for name in names:
        copy = SOURCE / name
        if not copy.exists() or not filecmp.cmp(CHECKOUT / name, copy):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(CHECKOUT / name, copy)


def install_wheels():
    shutil.rmtree(PACKAGES, ignore_errors=True)
    run(
        *(sys.executable, "-m", "uv", "pip", "install", "-q", "--python", sys.executable),
        *("--target", PACKAGES, "--only-binary", ":all:", "--python-version", "3.12"),
        *("--python-platform", "x86_64-pc-windows-msvc", *requirements()),
    )
    # What an editable install would leave, so that every child process finds edgeckpt.
    (PACKAGES / "edgeckpt.pth").write_text("../../../source\n")
    # Wine aborts in this function, and shutil does without it.
    (PACKAGES / "wine.pth").write_text("import _winapi; vars(_winapi).pop('CopyFile2', None)\n")
    version = project()["version"]
    metadata = PACKAGES / f"edgeckpt-{version}.dist-info/METADATA"
    metadata.parent.mkdir()
    metadata.write_text(f"Metadata-Version: 2.1\nName: edgeckpt\nVersion: {version}\n")
    (WORK / "build_shims.done").unlink(missing_ok=True)


def redirect_imports(extension):
    """Make it import from the shim what it did from kernel32, and return those names.

    Renaming the DLL in the file needs no hook, so it holds in every process.
    """
    image = extension.read_bytes().replace(b"KERNEL32.dll\0", b"wineshim.dll\0")
    extension.unlink()  # it may be a hard link into an installer's cache
    extension.write_bytes(image)
    headers = subprocess.check_output(["x86_64-w64-mingw32-objdump", "-p", extension], text=True)
    table = headers.split("DLL Name: wineshim.dll\n")[1].split("\n\n")[0]
    return {line.split()[-1] for line in table.splitlines()[1:]}


def build_shims():
    run(*COMPILER, "-O2", HERE / "prng.c", "-o", SYSTEM32 / "bcryptprimitives.dll")

    (lmdb,) = PACKAGES.glob("lmdb/cpython*.pyd")
    imports = redirect_imports(lmdb) | redirect_imports(PYTHON / "DLLs/_ctypes.pyd")
    shim = HERE / "wineshim.c"
    replaced = re.findall(r"WINAPI shim_(\w+)", shim.read_text())
    exports = [
        f"{name} = {'shim_' if name in replaced else 'kernel32.'}{name}" for name in sorted(imports)
    ]
    definition = WORK / "wineshim.def"
    definition.write_text("\n".join(["EXPORTS", *exports, ""]))
    run(*COMPILER, "-O2", shim, definition, "-lntdll", "-o", SYSTEM32 / "wineshim.dll")


def build_modules():
    table = runpy.run_path(str(SOURCE / "native/modules.py"))
    compiler = [*COMPILER, *table["flags"]("win32"), f"-I{PYTHON}/include"]
    for stale in SOURCE.rglob("*.pyd"):
        stale.unlink()
    with tempfile.TemporaryDirectory() as scratch:
        for module in table["modules_for"]("win32"):
            with redirect_stdout(None):  # cffi names the file that it generates
                sources = table["sources_of"](module, Path(scratch))
            output = SOURCE / table["path_of"](module, "win32")
            run(*compiler, *sources, PYTHON / "python3.dll", "-o", output)


copy_source()
step(install_wheels, requirements(), "installing the dependencies")
step(build_shims, [path.read_bytes() for path in sorted(HERE.glob("*.c"))], "building the shims")
step(build_modules, contents(SOURCE, "native"), "cross-compiling the C modules")
