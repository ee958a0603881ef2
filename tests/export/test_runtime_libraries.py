"""A wheel's libraries. tests/installation.py builds and runs them all."""

from haarvest.entries import ENTRIES
from haarvest.export import runtime_libraries
from haarvest.export.platforms import PLATFORMS
from haarvest.flat import ERROR_ARGUMENT
from haarvest.jit import library
from haarvest.jit.targets import get_host_target


def test_an_entry_point_is_loaded_from_the_library_of_the_level(tmp_path, monkeypatch):
    name, target = "get_workspace_size", get_host_target()
    monkeypatch.setattr(runtime_libraries, "ENTRIES", {name: ENTRIES[name]})
    runtime_libraries._build_library(tmp_path, PLATFORMS[runtime_libraries._get_host_platform_name()], target.level)
    monkeypatch.setattr(library, "LIBRARY_DIRECTORY", tmp_path)
    monkeypatch.setattr(library, "emit_object", None)
    assert library._load_function.__wrapped__(name, ENTRIES[name], target)(None, None, None) == ERROR_ARGUMENT
