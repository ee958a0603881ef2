"""Code for other machines: its instructions, its symbols and its cache."""

import re

import pytest

from haarvest.jit import lowering, objects
from haarvest.jit.targets import create_target
from tests.jit.operations import ENTRIES, ENTRY

# Moves between one lane and a scalar register, of which a scalarized operation is made.
LANE_PATTERNS = {
    "neon": r"\t(?:[us]mov|mov|ins|ld1|st1)\t.*\.[bhs](?: \})?\[\d+\]|\t(?:ldr|str)[bh]\t",
    "wasm": r"\.(?:extract|replace)_lane|\.load8_|\.store8",
}
EXPECTED_INSTRUCTIONS = {
    "neon": {
        "shuffle_bytes": "tbl",
        "multiply_pairs": "addp",
        "accumulate_pairs": "smlal2",
        "multiply_high": "smull2",
        "pack_bits": "addv",
    },
    "wasm": {"shuffle_bytes": "swizzle", "multiply_pairs": "dot_i16x8_s", "pack_bits": "bitmask"},
}


@pytest.mark.parametrize(("system", "level"), [("linux", "neon"), ("none", "wasm")])
def test_no_operation_is_scalarized(system, level):
    target = create_target(system, level)
    module = lowering.optimize_code(objects.load_portable_code(ENTRIES, target.register_bytes), ENTRIES, target)
    assembly = lowering.create_machine(target).emit_assembly(module)
    bodies = {name: re.search(rf"(?ms)^{name}:(.*?)(?:end_function|\.size)", assembly)[1] for name in ENTRIES}
    assert [name for name, body in bodies.items() if len(re.findall(LANE_PATTERNS[level], body)) > 1] == []
    assert all(instruction in bodies[f"run_{name}"] for name, instruction in EXPECTED_INSTRUCTIONS[level].items())


def test_a_second_emission_reads_the_cache(monkeypatch):
    target = create_target("macos", "neon")
    first = objects.emit_object(ENTRIES, target)
    monkeypatch.setattr(objects, "load_portable_code", None)
    assert objects.emit_object(ENTRIES, target) == first
    assert first.startswith(bytes.fromhex("cffaedfe0c000001"))  # Mach-O for ARM64


def test_an_entry_point_cannot_use_the_interpreter():
    with pytest.raises(RuntimeError, match=r"outside the C standard library: numba_gil_ensure"):
        objects.emit_object({"print_first_byte": ENTRY}, create_target("none", "wasm"))
