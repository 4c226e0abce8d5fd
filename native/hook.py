"""The hatchling build hook: an abi3 wheel with the C modules that build, or else a pure one."""

import os
import runpy
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags


def _platform() -> str:
    """The interpreter's own platform, which on a 32-bit Raspberry Pi OS is not the kernel's."""
    # cibuildwheel sets this on macOS, where a wheel is for older releases and either processor.
    if target := os.environ.get("_PYTHON_HOST_PLATFORM"):
        return target.replace("-", "_").replace(".", "_")
    return next(tag for tag in platform_tags() if not tag.startswith(("manylinux", "musllinux")))


def _require_stable_abi() -> None:
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        raise RuntimeError("this interpreter does not offer the stable ABI")


class NativeHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        modules = runpy.run_path(str(Path(self.root, "native", "modules.py")))
        editable = version == "editable"
        root = Path(self.root if editable else self._scratch.name)
        for module in modules["MODULES"]:
            path = modules["path_of"](module)
            try:
                _require_stable_abi()
                modules["build"](module, root)
            except Exception as error:
                # pip hides warnings, so whoever must have the C modules asks for an error instead.
                if os.environ.get("EDGECKPT_REQUIRE_NATIVE") == "1":
                    raise RuntimeError(
                        f"EDGECKPT_REQUIRE_NATIVE=1, but {module} did not build: {error}"
                    ) from error
                self.app.display_warning(f"{module} did not build, so its twin is used: {error}")
                (root / path).unlink(missing_ok=True)  # An earlier build may not fit this source.
                continue
            if not editable:
                build_data["force_include"][str(root / path)] = path
                build_data["pure_python"] = False
                build_data["tag"] = f"{modules['PYTHON_TAG']}-abi3-{_platform()}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
