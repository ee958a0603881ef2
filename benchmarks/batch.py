"""Batch detection through the command line: python -m benchmarks.batch {rate,memory,dask,kill} [--count N]

The inputs are the FDDB photos under HAARVEST_DATA, repeated. The model is frontalface_alt2.
"""

import argparse
import contextlib
import itertools
import os
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

import distributed
from distributed.utils import open_port
from PIL import Image

from benchmarks.processes import DETECT_COMMAND, MODEL, OPENCV_COMMAND, measure_process, start_process
from haarvest import Detector
from haarvest.imaging.files import convert_to_array, list_image_files

CORE_COUNT = 2
SAMPLE_COUNT = 200
KILL_COUNT = 20


def create_photos(directory: Path, count: int, side: int | None = None) -> list[Path]:
    """Fill `directory` with `count` links to copies of the photos, reduced to `side` pixels if that is given."""
    directory.mkdir()
    sources = list_image_files(Path(os.environ["HAARVEST_DATA"], "faces/fddb"))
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


def measure_memory(directory: Path, count: int = 100_000) -> None:
    """Use 48x48 thumbnails in one directory, so that the cost per file is not hidden by the scan."""
    for file_count in (1, count // 10, count):
        photos = directory / str(file_count)
        create_photos(photos, file_count, side=48)
        usage = measure_process(create_command(photos, directory / "found.jsonl"))
        print(f"{file_count:,} files: {usage.seconds:.1f} s, peak memory {usage.peak_megabytes:.0f} MB")


def measure_dask(directory: Path, count: int = 3000) -> None:
    """Run a scheduler and one, then two single-threaded workers on the loopback interface."""
    paths = create_photos(directory / "photos", count)
    dask, port = [sys.executable, "-m", "dask"], open_port("127.0.0.1")
    address, flags = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--no-dashboard"]
    with contextlib.ExitStack() as stack:
        scheduler = start_process([*dask, "scheduler", *flags, "--port", port, "--dashboard-address", "127.0.0.1:0"])
        stack.callback(scheduler.kill)
        client = stack.enter_context(distributed.Client(address))
        durations = []
        for worker_count in (1, 2):
            stack.callback(start_process([*dask, "worker", address, *flags, "--nthreads", 1, "--no-nanny"]).kill)
            client.wait_for_workers(worker_count)
            client.run(lambda: len(Detector(MODEL).detect(paths[0])))  # Load the kernels.
            output = directory / f"{worker_count}.jsonl"
            durations.append(measure_process(create_command(paths[0].parent, output, "--scheduler", address)).seconds)
            print(f"{worker_count} workers: {count / durations[-1]:.1f} photos/s")
        if (directory / "1.jsonl").read_bytes() != (directory / "2.jsonl").read_bytes():
            raise RuntimeError("the results differ")
        startup = measure_process(create_command(paths[0], output, "--scheduler", address)).seconds
        print(f"Two workers against one: {durations[0] / durations[1]:.2f}x")
        print(f"Without {startup:.1f} s of client start-up: {(durations[0] - startup) / (durations[1] - startup):.2f}x")

        start, task_count, executor = sum(scheduler.cpu_times()[:2]), 200, client.get_executor(pure=False)
        for _ in range(task_count):
            executor.submit(len, list(map(str, paths[:64]))).result()
        print(f"Scheduler: {(sum(scheduler.cpu_times()[:2]) - start) / task_count * 1e3:.1f} ms of CPU time per task")


def check_kills(directory: Path, count: int = 1000) -> None:
    """Kill and resume runs at random moments, and compare each finished output with an uninterrupted run's."""
    photos, expected, output = directory / "photos", directory / "expected.jsonl", directory / "found.jsonl"
    create_photos(photos, count)[count // 2].write_text("not an image")
    start = time.perf_counter()
    start_process(create_command(photos, expected)).wait()
    duration = time.perf_counter() - start
    rng, kill_count, run_count = random.Random(0), 0, 0
    while kill_count < KILL_COUNT or not output.exists():
        output.unlink(missing_ok=True)
        process = start_process(create_command(photos, output, "--resume"))
        deadline = time.perf_counter() + rng.uniform(0, duration / 2)
        while process.poll() is None and time.perf_counter() < deadline:
            time.sleep(0.001)
        if process.poll() is None and kill_count < KILL_COUNT:
            process.kill()
            kill_count += 1
        process.wait()
        if output.exists():
            run_count += 1
            if output.read_bytes() != expected.read_bytes():
                raise RuntimeError(f"the output differs after {kill_count} kills")
    print(f"{kill_count} kills in {run_count} runs of {count:,} photos: each output equals the uninterrupted run's")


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
