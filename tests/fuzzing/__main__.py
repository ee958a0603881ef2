"""Load mutated inputs under memory and time limits. Each must load, or raise haarvest's error. Needs Linux."""

import argparse
import faulthandler
import itertools
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import psutil

from tests.fuzzing.targets import TARGETS

MEMORY_LIMIT_BYTES = 512 * 2**20  # of address space, beyond what the valid inputs need
TIMEOUT_SECONDS = 2  # of CPU time per input
KILL_TIMEOUT_SECONDS = 30  # for native code, which does not return to the interpreter to receive a signal


class InputTimeout(BaseException):
    """Not an `Exception`, so that no parser converts it to an error of its own."""


def _raise_timeout(*_):
    raise InputTimeout


def _set_soft_limit(kind, value):
    resource.setrlimit(kind, (value, resource.getrlimit(kind)[1]))


def _check_with_timeout(seed, content):
    _set_soft_limit(resource.RLIMIT_CPU, int(time.process_time()) + KILL_TIMEOUT_SECONDS)
    signal.setitimer(signal.ITIMER_PROF, TIMEOUT_SECONDS)
    try:
        return seed.check_content(content)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def run_fuzzer(seeds, duration_seconds, first_index, directory):
    """Return the count of each outcome. The first input that fails at each line is saved in `directory`."""
    for seed in seeds:  # This also compiles the kernels, before the limits apply.
        assert seed.check_content(seed.content), seed.path
    _set_soft_limit(resource.RLIMIT_AS, psutil.Process().memory_info().vms + MEMORY_LIMIT_BYTES)
    signal.signal(signal.SIGPROF, _raise_timeout)
    faulthandler.enable()
    faulthandler.register(signal.SIGXCPU, chain=True)
    counts, locations = Counter(loaded=0, refused=0, failed=0), set()
    deadline = time.process_time() + duration_seconds
    for index in itertools.takewhile(lambda _: time.process_time() < deadline, itertools.count(first_index)):
        seed = seeds[index % len(seeds)]
        content = seed.create_mutant(index)
        try:
            counts["loaded" if _check_with_timeout(seed, content) else "refused"] += 1
        except (Exception, InputTimeout) as error:
            counts["failed"] += 1
            frames = traceback.extract_tb(error.__traceback__)
            frame = next((frame for frame in reversed(frames) if "/haarvest/" in frame.filename), frames[-1])
            if (location := f"{frame.filename}:{frame.lineno}: {type(error).__name__}") not in locations:
                locations.add(location)
                (path := directory / f"{index}-{seed.path.name}").write_bytes(content)
                print(f"{path}: {location}: {str(error)[:200]!r}", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzzing", description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("seconds", type=float, help="the CPU time to run for")
    parser.add_argument("--first-index", type=int, default=0, help="an input's index determines its mutation")
    arguments = parser.parse_args()
    directory = Path(tempfile.mkdtemp(prefix="haarvest-fuzzing-"))
    print(f"After a failure or a crash, the inputs remain in {directory}", flush=True)
    (seed_directory := directory / "seeds").mkdir()
    counts = run_fuzzer(TARGETS[arguments.target](seed_directory), arguments.seconds, arguments.first_index, directory)
    print(f"{arguments.target}: {counts.total():,} inputs;", ", ".join(f"{n:,} {name}" for name, n in counts.items()))
    if counts["failed"]:
        sys.exit(1)
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
