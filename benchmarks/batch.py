"""Batch detection through the command line: python -m benchmarks.batch {rate,memory,dask,kill} [--count N]

The inputs are the FDDB photos under HAARVEST_DATA, repeated. The model is frontalface_alt2. `kill` also trains on
the UIUC cars.
"""

import argparse
import contextlib
import itertools
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import distributed
import numpy as np
import psutil
from distributed.utils import open_port
from PIL import Image

from benchmarks.common import get_data_directory
from benchmarks.processes import DETECT_COMMAND, MODEL, OPENCV_COMMAND, measure_process, start_process
from haarvest import Detector
from haarvest.imaging.files import convert_to_array
from haarvest.imaging.listing import list_image_files

CORE_COUNT = 2
SAMPLE_COUNT = 200
KILL_COUNT = 20
DASK_ROUND_COUNT = 3


def create_photos(directory: Path, count: int, side: int | None = None) -> list[Path]:
    """Fill `directory` with `count` links to copies of the photos, reduced to `side` pixels if that is given."""
    directory.mkdir()
    sources = list_image_files(get_data_directory() / "faces/fddb")
    paths = [directory / f"{index:07}.jpg" for index in range(count)]
    for source, path in zip(sources, paths, strict=False):
        if side is None:
            shutil.copyfile(source, path)
        else:
            Image.open(source).resize((side, side)).save(path)
    for source, path in zip(itertools.cycle(paths[: len(sources)]), paths[len(sources) :]):
        path.hardlink_to(source)
    return paths


def create_command(inputs: Path, output: Path, *flags: object) -> list[object]:
    return [*DETECT_COMMAND, inputs, "--model", MODEL, "--output", output, "--threads", CORE_COUNT, *flags]


def measure_rate(directory: Path, count: int = 10_000) -> None:
    """Compare with two OpenCV processes, and with decode plus scan time; both use a random sample of the photos."""
    sample = random.Random(0).sample(create_photos(directory / "photos", count), min(count, SAMPLE_COUNT))
    detector = Detector(MODEL, threads=1)
    measure_process(create_command(sample[0], directory / "found.jsonl"))
    detector.detect(sample[0])
    start = time.process_time()
    arrays = [convert_to_array(path) for path in sample]
    middle = time.process_time()
    for array in arrays:
        detector.detect(array)
    decode, scan = (middle - start) / len(sample), (time.process_time() - middle) / len(sample)
    print(f"One thread: decode {decode * 1e3:.2f} ms, scan {scan * 1e3:.2f} ms per photo")

    start = time.perf_counter()
    processes = [start_process([*OPENCV_COMMAND, 1, *sample[index::CORE_COUNT]]) for index in range(CORE_COUNT)]
    if any([process.wait() for process in processes]):  # noqa: C419
        raise RuntimeError("the OpenCV script failed")
    peer_rate = len(sample) / (time.perf_counter() - start)
    rate = count / measure_process(create_command(directory / "photos", directory / "found.jsonl")).seconds
    print(f"haarvest {rate:.1f} photos/s on {count:,}; OpenCV {peer_rate:.1f} photos/s on {len(sample):,}")
    print(f"{rate / peer_rate:.1f}x OpenCV; {rate * (decode + scan) / CORE_COUNT:.0%} of the rate of decode plus scan")


def time_process(command: list[object]) -> float:
    """Return the wall time of a command. `measure_process` would take CPU time from the workers, by polling."""
    start = time.perf_counter()
    if status := start_process(command).wait():
        raise subprocess.CalledProcessError(status, command)
    return time.perf_counter() - start


def get_child_cpu_seconds() -> float:
    return os.times().children_user + os.times().children_system


def measure_memory(directory: Path, count: int = 100_000) -> None:
    """Use 48x48 thumbnails in one directory, so that the cost per file is not hidden by the scan.

    Each large run stands between two small ones, so that a change in the machine's speed affects both sizes.
    """
    counts = (1, count // 10, count)
    for file_count in counts:
        create_photos(directory / str(file_count), file_count, side=48)
    runs: dict[int, list[tuple[float, float, float]]] = {file_count: [] for file_count in counts}
    for index in [0, *[0, 1, 2, 1] * 2, 0]:
        start = get_child_cpu_seconds()
        usage = measure_process(create_command(directory / str(counts[index]), directory / "found.jsonl"))
        runs[counts[index]].append((usage.seconds, get_child_cpu_seconds() - start, usage.peak_megabytes))
    startup = np.median(runs.pop(1)[1:], axis=0)  # The first run may compile.
    print(f"Start-up: {startup[0]:.1f} s")
    means = []
    for file_count, rows in runs.items():
        means.append(mean := (np.mean(rows, axis=0) - [*startup[:2], 0]) / [file_count, file_count, 1])
        print(
            f"{file_count:,} files: {', '.join(f'{row[0]:.1f}' for row in rows)} s. Without start-up, "
            f"{1 / mean[0]:,.0f} files/s and {mean[1] * 1e3:.2f} ms of CPU time per file; peak memory {mean[2]:.0f} MB"
        )
    ratios = means[1] / means[0]
    print(f"{count:,} against {counts[1]:,}: {1 / ratios[0]:.2f}x the rate, {ratios[2]:.2f}x the memory")


def measure_dask(directory: Path, count: int = 2000) -> None:
    """Run a scheduler on the loopback interface, alternately with two single-threaded workers and with one."""
    paths = create_photos(directory / "photos", count)
    dask, port = [sys.executable, "-m", "dask"], open_port("127.0.0.1")
    address, flags = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    output, contents = directory / "found.jsonl", set()
    with contextlib.ExitStack() as stack:
        scheduler = start_process([*dask, "scheduler", *flags, "--port", port, "--dashboard-address", "127.0.0.1:0"])
        stack.callback(scheduler.kill)
        client = stack.enter_context(distributed.Client(address))

        @contextlib.contextmanager
        def run_worker() -> Iterator[None]:
            worker_count = len(client.nthreads())
            with start_process([*dask, "worker", address, *flags, "--nthreads", 1, "--no-nanny"]) as worker:
                try:
                    client.wait_for_workers(worker_count + 1)
                    client.run(lambda: len(Detector(MODEL).detect(paths[0])))  # Load the kernels.
                    yield
                finally:
                    worker.kill()
            while len(client.nthreads()) > worker_count:
                time.sleep(0.05)

        def time_detection(inputs: Path) -> float:
            duration = time_process(create_command(inputs, output, "--scheduler", address))
            if inputs.is_dir():
                contents.add(output.read_bytes())
            return duration

        stack.enter_context(run_worker())
        startup, pairs = min(time_detection(paths[0]) for _ in range(3)), []
        for _ in range(DASK_ROUND_COUNT):
            single = time_detection(paths[0].parent)
            with run_worker():
                pairs.append((single, double := time_detection(paths[0].parent)))
            print(f"One worker {count / single:.1f} photos/s, two {count / double:.1f}: {single / double:.2f}x")
        if len(contents) > 1:
            raise RuntimeError("the results differ")
        single, double = np.median(pairs, axis=0)
        print(f"Two workers against one, by the medians: {single / double:.2f}x")
        print(f"Without {startup:.1f} s of client start-up: {(single - startup) / (double - startup):.2f}x")

        start, task_count, executor = sum(scheduler.cpu_times()[:2]), 200, client.get_executor(pure=False)
        for _ in range(task_count):
            executor.submit(len, list(map(str, paths[:64]))).result()
        print(f"Scheduler: {(sum(scheduler.cpu_times()[:2]) - start) / task_count * 1e3:.1f} ms of CPU time per task")


def check_resumption(command: list[object], output: Path, state_path: Path, *flags: str) -> str:
    """Kill `command` at random moments and run it again with `flags`. Each output must equal an uninterrupted run's.

    `state_path` is the file from which it resumes. Return a description of the kills.
    """
    durations = []
    for _ in range(2):  # The first run may compile.
        output.unlink(missing_ok=True)
        start = time.perf_counter()
        status = start_process(command).wait()
        durations.append(time.perf_counter() - start)
        if not output.exists():
            raise subprocess.CalledProcessError(status, command)
    expected, rng = output.read_bytes(), random.Random(0)
    kill_count = resumed_count = run_count = 0
    while kill_count < KILL_COUNT:
        output.unlink()
        while True:
            resumed_count += state_path.exists()
            process = start_process([*command, *flags])
            try:
                process.wait(rng.uniform(0, 0.75 * durations[1]) if kill_count < KILL_COUNT else None)
                break
            except psutil.TimeoutExpired:
                process.kill()
                process.wait()
                kill_count += 1
        run_count += 1
        if output.read_bytes() != expected:
            raise RuntimeError(f"{output.name} differs after {kill_count} kills")
    return f"{kill_count} kills in {run_count} runs, {resumed_count} left {state_path.name}; the same bytes"


def check_kills(directory: Path, count: int = 500) -> None:
    """Kill batch detection, and training in each profile."""
    photos, output = directory / "photos", directory / "found.jsonl"
    create_photos(photos, count)[count // 2].write_text("not an image")
    journal = directory / "found.jsonl.haarvest-journal"
    print(f"detect, {count:,} photos: {check_resumption(create_command(photos, output), output, journal, '--resume')}")
    cars = get_data_directory() / "cars"
    for name, flags in (("cars.json", []), ("cars.xml", ["--stage-count", 6])):
        arguments = ["train", cars / "pos", "--negatives", cars / "neg", "--output", directory / name, *flags]
        command = [*DETECT_COMMAND[:-1], *arguments, "--threads", CORE_COUNT]
        print(f"train, {name}: {check_resumption(command, directory / name, directory / f'{name}.checkpoint')}")


def main() -> None:
    functions = {"rate": measure_rate, "memory": measure_memory, "dask": measure_dask, "kill": check_kills}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=functions)
    parser.add_argument("--count", type=int, help="the number of photos")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        functions[arguments.measure](Path(directory), *filter(None, [arguments.count]))


if __name__ == "__main__":
    main()
