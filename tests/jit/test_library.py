"""Entry points run in this process, and a cached one loads without Numba."""

import os
import subprocess
import sys

import pytest

from haarvest.jit.targets import get_host_target

ENTRY_MODULE = """
import math
import numpy as np
from haarvest.jit import subroutine
from haarvest.jit.simd import REGISTER_BYTES, cast_pointer

@subroutine
def compute_exponential(memory):
    values = cast_pointer(memory, np.float64)
    values[0] = math.exp(values[0])
    return REGISTER_BYTES
"""
SCRIPT = """
import collections, ctypes, sys
from haarvest.jit.library import load_function
entry = collections.namedtuple("Entry", "module result parameters")("example", ctypes.c_int32, (ctypes.c_void_p,))
value = ctypes.c_double(1)
result = load_function("compute_exponential", entry)(ctypes.addressof(value))
print(result, f"{value.value:.4f}", "numba" in sys.modules)
"""


@pytest.mark.parametrize("disabled_features", ["", "X86_V3 X86_V4"])
def test_an_entry_point_is_compiled_once_for_the_level(disabled_features, tmp_path):
    source = tmp_path / "example.py"
    source.write_text(ENTRY_MODULE)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NPY_DISABLE_CPU_FEATURES": disabled_features}

    def run_script():
        return subprocess.check_output(
            [sys.executable, "-Bc", SCRIPT], cwd=tmp_path, env=environment, text=True
        ).split()

    expected = [str(16 if disabled_features else get_host_target().register_bytes), "2.7183", "False"]
    assert run_script() == expected
    source.unlink()
    assert run_script() == expected


FORK_SCRIPT = """
import os, signal, threading, time
from haarvest.jit import library
is_loading = threading.Event()
library._load_function = lambda *_: (is_loading.set(), time.sleep(0.3))
threading.Thread(target=library.load_function, args=("first", None)).start()
is_loading.wait()
if os.fork() == 0:
    signal.alarm(10)
    library.load_function("second", None)
    os._exit(0)
library.load_function("second", None)
print(os.wait()[1])
"""
LATE_THREAD_SCRIPT = """
import threading
from haarvest.jit import library
names = []
library.get_library_name = lambda _: "missing"
library._emit_function = lambda name, *_: names.append(name)
def compile_late():
    threading.main_thread().join()
    library.compile_functions({"first": None, "second": None})
    print(*sorted(names))
threading.Thread(target=compile_late).start()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_child_forked_during_a_load_can_load():
    assert subprocess.check_output([sys.executable, "-c", FORK_SCRIPT], text=True).split() == ["0"]


def test_entry_points_compile_after_the_main_thread_has_ended():
    assert subprocess.check_output([sys.executable, "-c", LATE_THREAD_SCRIPT], text=True).split() == ["first", "second"]
