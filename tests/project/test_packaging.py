"""Builds and installs, by pip and outside the checkout, from a copy of the source."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from native.modules import MODULES, path_of

ROOT = Path(__file__).resolve().parents[2]
REQUIRED = {"EDGECKPT_REQUIRE_NATIVE": "1"}
COMPILER = (os.environ.get("CC") or sysconfig.get_config_var("CC")).split()[0]

pytestmark = pytest.mark.slow
needs_compiler = pytest.mark.skipif(
    COMPILER == "false" or not shutil.which(COMPILER), reason="no C compiler"
)

PROBE = """
import json, sys, msgpack, edgeckpt.values.delta as delta
from edgeckpt.system.native import load
assert {load(module) is None for module in sys.argv[1:]} == {delta.ENCODER == "Python"}
old = bytes(range(256)) * 8
assert msgpack.unpackb(delta.encode(old + b"new", [old])) == [[0, len(old)], 3]
assert delta.decode(msgpack.packb([[0, len(old)], b"new"]), [(0, old)], 2051) == old + b"new"
print(json.dumps([delta.ENCODER, delta.__file__]))
"""


def run(*command, cwd, **variables):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("EDGECKPT_") and name != "PYTHONPATH"
    }
    done = subprocess.run(
        command, cwd=cwd, env=inherited | variables, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout


def copy_source(destination):
    """The copy holds stale modules, as a used checkout may, which no build must pick up."""
    for name in "edgeckpt", "native":
        ignore = shutil.ignore_patterns("__pycache__", "*.so")
        shutil.copytree(ROOT / name, destination / name, ignore=ignore)
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / name, destination)
    for module in MODULES:
        (destination / path_of(module)).write_bytes(b"stale")
    return destination


def install(directory, *arguments, **variables):
    """Install into a new environment, use it, and give the encoder's name and the package."""
    home = directory / "environment"
    venv.create(home, symlinks=True)
    python = home / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    run(*pip, "install", "--no-deps", "--no-cache-dir", *arguments, cwd=home, **variables)
    assert (home / "bin" / "edgeckpt").exists()
    # The dependencies are this environment's. The name sorts after an editable install's file.
    (site,) = home.glob("lib/python*/site-packages")
    (site / "zz_dependencies.pth").write_text(sysconfig.get_path("purelib"))
    encoder, file = json.loads(run(python, "-c", PROBE, *MODULES, cwd=home))
    package = Path(file).parents[2]
    assert package.is_relative_to(directory) and (package / "py.typed").exists()
    return encoder, package


@pytest.fixture
def source(tmp_path):
    return copy_source(tmp_path / "source")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A copy of the source, with an sdist and a wheel in its dist/."""
    source = copy_source(tmp_path_factory.mktemp("built"))
    run(sys.executable, "-m", "build", "--sdist", "--wheel", cwd=source, **REQUIRED)
    return source


@needs_compiler
def test_the_wheel_is_abi3_and_holds_the_whole_package_and_its_licence(built):
    (wheel,) = built.glob("dist/edgeckpt-*-cp310-abi3-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        assert all(archive.read(path_of(module)) != b"stale" for module in MODULES)
    expected = [
        str(path.relative_to(built)) for path in built.glob("edgeckpt/**/*") if path.is_file()
    ]
    assert sorted(name for name in names if ".dist-info/" not in name) == sorted(expected)
    assert any(name.endswith(".dist-info/licenses/LICENSE") for name in names)


@needs_compiler
def test_a_wheel_installs_with_no_compiler(built, tmp_path):
    encoder, _ = install(tmp_path, *built.glob("dist/*.whl"), CC="false")
    assert encoder.startswith("C (")


@needs_compiler
def test_the_smoke_test_of_cibuildwheel_passes_only_with_every_c_module(built, tmp_path):
    _, package = install(tmp_path, *built.glob("dist/*.whl"))
    smoke = tmp_path / "environment/bin/python", built / "native/smoke.py"
    assert run(*smoke, cwd=tmp_path).startswith(f"{len(MODULES)} C modules")
    (package.parent / path_of(MODULES[-1])).unlink()
    with pytest.raises(RuntimeError, match=f"missing: {MODULES[-1]}"):
        run(*smoke, cwd=tmp_path)


@needs_compiler
def test_an_sdist_installs(built, tmp_path):
    encoder, _ = install(tmp_path, *built.glob("dist/*.tar.gz"))
    assert encoder.startswith("C (")


@needs_compiler
@pytest.mark.skipif(not shutil.which("git"), reason="no git")
def test_a_git_url_installs(source, tmp_path):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in ["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Add the source"]:
        run(*git, *step, cwd=source)
    encoder, _ = install(tmp_path, f"git+{source.as_uri()}")
    assert encoder.startswith("C (")


@needs_compiler
def test_an_editable_install_builds_the_module_in_the_checkout(source, tmp_path):
    encoder, package = install(tmp_path, "-e", source)
    assert encoder.startswith("C (") and package == source / "edgeckpt"


@pytest.mark.parametrize("options", [[], ["-e"]], ids=["plain", "editable"])
def test_the_python_encoder_takes_over_with_no_compiler(source, tmp_path, options):
    encoder, _ = install(tmp_path, *options, source, CC="false")
    assert encoder == "Python"


def test_a_failed_build_is_an_error_when_the_module_is_required(source, tmp_path):
    with pytest.raises(RuntimeError, match="_native did not build"):
        install(tmp_path, source, CC="false", **REQUIRED)
