"""Check an installation without extras in a new environment: python -m tests.installation

It downloads the dependencies and takes about five minutes, so pytest does not collect it. It checks the last commit.
Run it as a user who cannot write to read-only directories, that is, not as root.
"""

import contextlib
import os
import re
import stat
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import cv2
import matplotlib.cbook
import numpy as np

from haarvest.imaging.files import write_image
from haarvest.jit.targets import get_host_target

CHECKOUT = Path(__file__).parents[1]
PROCESS_COUNT = 8


def run_process(*command, status=0, **variables):
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert process.returncode == status, process.stderr
    return process


def set_writable(directory, is_writable):
    for path in [directory, *directory.rglob("*")]:
        mode = path.stat().st_mode
        path.chmod(mode | stat.S_IWUSR if is_writable else mode & ~0o222)


def write_training_images():
    """Write crops of a dark frame on noise, and backgrounds of noise."""
    rng = np.random.default_rng(0)
    for index in range(40):
        crop = rng.integers(120, 256, (24, 24), np.uint8)
        crop[4:20, 4:20] -= 110
        crop[9:15, 9:15] += 110
        write_image(f"objects/{index}.png", crop)
        write_image(f"backgrounds/{index}.png", rng.integers(0, 256, (30, 30), np.uint8).repeat(3, 0).repeat(3, 1))


@contextlib.contextmanager
def make_read_only(package):
    """Also check that nothing is written to the user's cache instead."""
    before = sorted(package.rglob("*"))
    set_writable(package, False)
    try:
        assert not os.access(package, os.W_OK), "this user can write to read-only directories"
        yield
    finally:
        set_writable(package, True)
    assert sorted(package.rglob("*")) == before
    assert not list(Path("cache").glob("haarvest/*"))


def check_detection(haarvest, portrait):
    """Every level's library gives the same result, and the first run imports no compiler."""
    stock_model = Path(cv2.data.haarcascades, "haarcascade_frontalface_alt2.xml")
    command = [haarvest, "detect", portrait, "--format", "jsonl", "--model", stock_model, "--model", "face"]
    processes = [
        run_process(*command, NPY_DISABLE_CPU_FEATURES=features, PYTHONPROFILEIMPORTTIME="1")
        for features in (["", "X86_V4", "X86_V3 X86_V4"] if get_host_target().level != "neon" else [""])
    ]
    (output,) = {process.stdout for process in processes}
    assert output.count('"face"') >= 2
    assert all("numpy" in item.stderr and not re.search("numba|llvmlite", item.stderr) for item in processes)


def check_concurrent_compilation(package, command):
    """Start several processes at once on an empty kernel cache, without the wheel's libraries, as in a checkout."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(Path("shared_cache").absolute())}
    expected = run_process(*command).stdout
    libraries = (package / "jit/libraries").rename("libraries")
    processes = [
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) for _ in range(PROCESS_COUNT)
    ]
    assert {(process.communicate()[0], process.returncode) for process in processes} == {(expected, 0)}
    cached = run_process(*command, **environment)
    assert (cached.stdout, "Compiling" in cached.stderr) == (expected, False)
    libraries.rename(package / "jit/libraries")


def check_installation(directory):
    environment = directory / "environment"
    venv.create(environment)
    scripts = environment / ("Scripts" if sys.platform == "win32" else "bin")
    pip, haarvest = [sys.executable, "-m", "pip", "--python", environment], scripts / "haarvest"
    portrait = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)

    run_process(sys.executable, "-m", "pip", "wheel", "--no-deps", f"git+{CHECKOUT.as_uri()}")
    run_process(*pip, "install", *directory.glob("*.whl"))
    (package,) = (marker.parent for marker in environment.rglob("haarvest/py.typed"))
    with make_read_only(package):
        check_detection(haarvest, portrait)
    print("A wheel from the git URL detects without a compiler, read-only, and alike on each level")

    check_concurrent_compilation(package, [haarvest, "detect", portrait, "--model", "face-classic"])
    print(f"Without its libraries, {PROCESS_COUNT} processes agree on an empty kernel cache")

    run_process(haarvest, "compile")
    write_training_images()
    with make_read_only(package):
        for model, *flags in [("model.json", "--verifier", "--verifier-step-count", "8"), ("model.xml",)]:
            for arguments in [
                ("train", "objects", "--negatives", "backgrounds", "--weak-count", "8", "-o", model, *flags),
                ("detect", "backgrounds", "--model", model, "--draw", "drawn"),
                ("inspect", model, "--image", portrait),
                ("redact", portrait, "-o", "redacted.jpg"),
            ]:
                assert "Compiling" not in run_process(haarvest, *arguments).stderr, arguments
    print("After `haarvest compile`, training and the other commands run read-only without compiling")

    Path("table.csv").write_text("x,y\n" + "0,a\n1,b\n" * 20)
    Path("clip.mp4").touch()
    for extra, *arguments in [
        ("dask", "detect", portrait, "--scheduler", "tcp://127.0.0.1:8786"),
        ("video", "track", "clip.mp4"),
        ("ensemble", "compare", "table.csv", "--target", "y"),
        ("studio", "studio", "objects"),
        ("export", "export", "face", "--target", "wasm", "--output", "web"),
    ]:
        message = run_process(haarvest, *arguments, status=1).stderr
        assert f"[{extra}]" in message and "Traceback" not in message, message
    print("Each missing extra names its install command")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        os.environ["XDG_CACHE_HOME"] = str(Path(name, "cache"))
        check_installation(Path(name))
