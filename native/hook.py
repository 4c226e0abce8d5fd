"""The hatchling build hook: an abi3 wheel with the C module, or else a pure one."""

import os
import runpy
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NativeHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        try:
            module, path_in_wheel = self._compile(in_place=version == "editable")
        except Exception as error:
            # pip hides warnings, so whoever must have the C module asks for an error instead.
            if os.environ.get("EDGECKPT_REQUIRE_NATIVE") == "1":
                raise RuntimeError(
                    f"EDGECKPT_REQUIRE_NATIVE=1, but the C encoder did not build: {error}"
                ) from error
            self.app.display_warning(f"The C encoder did not build, so Python's is used: {error}")
            return
        if version != "editable":
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data["force_include"][str(module)] = path_in_wheel
            build_data["pure_python"] = False
            build_data["tag"] = f"cp311-abi3-{platform}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()

    def _compile(self, in_place: bool) -> tuple[Path, str]:
        if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
            raise RuntimeError("this interpreter does not offer the stable ABI")
        binding = runpy.run_path(str(Path(self.root, "native", "binding.py")))
        module = Path(self.root if in_place else self._scratch.name, binding["MODULE_PATH"])
        module.parent.mkdir(parents=True, exist_ok=True)
        binding["build"](module)
        return module, binding["MODULE_PATH"]
