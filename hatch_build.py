"""The build backend: Hatchling, and a hook that compiles the detection kernels into a wheel.

An editable installation skips the hook, and needs none of its requirements.
"""

import sys
import tempfile
import tomllib
from pathlib import Path

from hatchling.build import *  # noqa: F403
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parent


def get_requires_for_build_wheel(config_settings=None):
    """The hook runs haarvest's own compiler, and the linker of the `export` extra."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    return [*project["dependencies"], *project["optional-dependencies"]["export"]]


class RuntimeLibraryHook(BuildHookInterface):
    """Adds one shared library per instruction set level of this machine's architecture."""

    def initialize(self, version, build_data):
        self._directory = tempfile.TemporaryDirectory()
        if version != "editable":
            sys.path.insert(0, str(ROOT / "src"))
            from haarvest.export.runtime_libraries import build_runtime_libraries

            build_runtime_libraries(Path(self._directory.name))
            build_data["force_include"][self._directory.name] = "haarvest/jit/libraries"
            build_data["pure_python"], build_data["infer_tag"] = False, True

    def finalize(self, version, build_data, artifact_path):
        self._directory.cleanup()
