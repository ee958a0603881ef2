"""Check installations without extras in a new environment: python -m tests.installation

It downloads the dependencies and takes a few minutes, so pytest does not collect it. It checks the last commit.
Run it as a user who cannot write to read-only directories, that is, not as root.
"""

import contextlib
import os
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

CHECKOUT = Path(__file__).parents[1]
PROCESS_COUNT = 8


def run_process(*command, status=0):
    process = subprocess.run(command, capture_output=True, text=True)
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


def check_read_only_installation(package, detect_command):
    """Start several processes at once on an empty kernel cache."""
    before = sorted(package.rglob("*"))
    set_writable(package, False)
    try:
        assert not os.access(package, os.W_OK), "this user can write to read-only directories"
        processes = [subprocess.Popen(detect_command, stdout=subprocess.PIPE, text=True) for _ in range(PROCESS_COUNT)]
        outputs = {(process.communicate()[0], process.returncode) for process in processes}
        cached = run_process(*detect_command)
    finally:
        set_writable(package, True)
    assert outputs == {(cached.stdout, 0)}
    assert "face" in cached.stdout
    assert "compiling" not in cached.stderr
    assert sorted(package.rglob("*")) == before


def check_installations(directory):
    environment = directory / "environment"
    venv.create(environment)
    scripts = environment / ("Scripts" if sys.platform == "win32" else "bin")
    pip, haarvest = [sys.executable, "-m", "pip", "--python", environment], scripts / "haarvest"
    portrait = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    stock_model = Path(cv2.data.haarcascades, "haarcascade_frontalface_alt2.xml")
    detect_command = [haarvest, "detect", portrait, "--model", stock_model]

    run_process("git", "clone", CHECKOUT, "source")
    run_process(sys.executable, "-m", "pip", "wheel", "--no-deps", "./source")
    run_process(*pip, "install", "--no-compile", *directory.glob("*.whl"))
    (marker,) = environment.rglob("haarvest/py.typed")
    check_read_only_installation(marker.parent, detect_command)
    print(f"Wheel: {PROCESS_COUNT} processes agree on a read-only installation with an empty kernel cache")

    run_process(*pip, "install", "--force-reinstall", "--no-deps", f"git+{CHECKOUT.as_uri()}")
    assert "face" in run_process(haarvest, "detect", portrait).stdout
    write_training_images()
    for model in ("model.json", "model.xml"):
        run_process(haarvest, "train", "objects", "--negatives", "backgrounds", "--weak-count", "8", "-o", model)
        run_process(haarvest, "detect", "backgrounds", "--model", model, "--draw", "drawn")
    print("Git URL: detection and training run")

    Path("table.csv").write_text("x,y\n" + "0,a\n1,b\n" * 20)
    Path("clip.mp4").touch()
    for extra, *arguments in [
        ("dask", "detect", portrait, "--scheduler", "tcp://127.0.0.1:8786"),
        ("video", "track", "clip.mp4"),
        ("ensemble", "compare", "table.csv", "--target", "y"),
        ("studio", "studio", "objects"),
        ("verifier", "train", "objects", "--negatives", "backgrounds", "--verifier", "-o", "verified.json"),
    ]:
        message = run_process(haarvest, *arguments, status=1).stderr
        assert f"[{extra}]" in message and "Traceback" not in message, message
    print("Each missing extra names its install command")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        os.environ["XDG_CACHE_HOME"] = str(Path(name, "cache"))
        check_installations(Path(name))
