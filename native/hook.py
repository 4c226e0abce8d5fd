"""The hatchling build hook: an abi3 wheel with the C module, or else a pure one."""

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
    return next(tag for tag in platform_tags() if not tag.startswith(("manylinux", "musllinux")))


class NativeHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        binding = runpy.run_path(str(Path(self.root, "native", "binding.py")))
        editable = version == "editable"
        module = Path(self.root if editable else self._scratch.name, binding["MODULE_PATH"])
        module.parent.mkdir(parents=True, exist_ok=True)
        try:
            if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
                raise RuntimeError("this interpreter does not offer the stable ABI")
            binding["build"](module)
        except Exception as error:
            # pip hides warnings, so whoever must have the C module asks for an error instead.
            if os.environ.get("EDGECKPT_REQUIRE_NATIVE") == "1":
                raise RuntimeError(
                    f"EDGECKPT_REQUIRE_NATIVE=1, but the C encoder did not build: {error}"
                ) from error
            self.app.display_warning(f"The C encoder did not build, so Python's is used: {error}")
            module.unlink(missing_ok=True)  # One from an earlier build may not fit this source.
            return
        if not editable:
            build_data["force_include"][str(module)] = binding["MODULE_PATH"]
            build_data["pure_python"] = False
            build_data["tag"] = f"cp311-abi3-{_platform()}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
