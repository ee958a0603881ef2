"""Run and time haarvest and an equivalent OpenCV script as processes."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import cv2
import psutil

MODEL = Path(cv2.data.haarcascades, "haarcascade_frontalface_alt2.xml")
DETECT_COMMAND = [sys.executable, "-c", "from haarvest.cli import main; main()", "detect"]
# Usage: MODEL THREADS IMAGE...
OPENCV_SCRIPT = """
import sys, cv2
classifier = cv2.CascadeClassifier(sys.argv[1])
cv2.setNumThreads(int(sys.argv[2]))
for path in sys.argv[3:]:
    print(path, classifier.detectMultiScale(cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2GRAY)))
"""
OPENCV_COMMAND = [sys.executable, "-c", OPENCV_SCRIPT, MODEL]


class Usage(NamedTuple):
    seconds: float
    peak_megabytes: float


def start_process(command: list[object], **variables: str) -> psutil.Popen:
    """Start `command` silently. Bytecode is cached, as in an installed package."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return psutil.Popen(list(map(str, command)), env=environment | variables, **streams)


def measure_process(command: list[object], **variables: str) -> Usage:
    """Return the wall time and the sampled peak resident memory of a command that must succeed."""
    start, peak_bytes = time.perf_counter(), 0
    process = start_process(command, **variables)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak_bytes = max(peak_bytes, process.memory_info().rss)
        time.sleep(0.005)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Usage(time.perf_counter() - start, peak_bytes / 1e6)
