"""Time `haarvest detect` on one photo as a process, beside an OpenCV script.

Usage: python -m benchmarks.startup [MODEL]. OpenCV, and by default haarvest, use frontalface_alt2.
Run it in an environment with a wheel, and in a source checkout, which compiles first and then loads its code with LLVM.
"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

import matplotlib.cbook
from PIL import Image

from benchmarks.processes import DETECT_COMMAND, MODEL, OPENCV_COMMAND, measure_process
from haarvest.jit.library import LIBRARY_DIRECTORY

RUN_COUNT = 9


def main(model: str = str(MODEL)) -> None:
    portrait = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    with tempfile.TemporaryDirectory() as directory:
        first_run = measure_process([*DETECT_COMMAND, portrait, "-m", model], NUMBA_CACHE_DIR=directory)
        print(f"First run of {'a wheel' if LIBRARY_DIRECTORY.exists() else 'a checkout'}: {first_run.seconds:.2f} s")
        for size in ((256, 300), (512, 600)):
            photo = Path(directory, "photo.jpg")
            Image.open(portrait).resize(size).save(photo)
            commands = [[*DETECT_COMMAND, photo, "-m", model], [*OPENCV_COMMAND, os.process_cpu_count(), photo]]
            runs = [
                [measure_process(command, NUMBA_CACHE_DIR=directory).seconds for command in commands]
                for _ in range(RUN_COUNT)
            ]
            own, peer = map(statistics.median, zip(*runs, strict=True))
            print(f"{size[0]}x{size[1]}: haarvest {own:.3f} s, OpenCV {peer:.3f} s, ratio {own / peer:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
