import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from tests.cli.commands import COMMAND, write_portraits

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGINT to one process")

# Runs `body` as the `convert` command, while a temporary file exists.
SCRIPT = """
import hashlib, sys, threading, time
from haarvest.cli import convert, main
from haarvest.cli.console import cancel_on_signals
from haarvest.cli.interrupts import suspend_watchdog
from haarvest.files import replace_atomically

def write_output(function):
    with replace_atomically("output.txt") as temporary:
        temporary.write_text("new")
        function()

def compute_in_c():
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)

def run():
    {body}

convert.run = run
main()
"""


def interrupt_process(command, directory, is_ready, **environment):
    """Send SIGINT once `is_ready(standard error)`. Return the status, the seconds until the exit, and that text."""
    log_path = directory / "stderr.log"
    with log_path.open("w") as log:
        process = subprocess.Popen(
            command,
            cwd=directory,
            stderr=log,
            env=os.environ | environment,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
        )
    try:
        deadline = time.monotonic() + 120
        while not is_ready(log_path.read_text()):
            assert process.poll() is None and time.monotonic() < deadline, log_path.read_text()
            time.sleep(0.05)
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        start = time.monotonic()
        return process.wait(60), time.monotonic() - start, log_path.read_text()
    finally:
        process.kill()
        process.wait()


def interrupt_script(body, directory):
    (directory / "output.txt").write_text("old")
    command = [sys.executable, "-c", SCRIPT.format(body=body), "convert"]
    return interrupt_process(command, directory, lambda _: any(directory.glob(".haarvest-*")))


def assert_clean_exit(directory, status, seconds, stderr):
    assert status == 130
    assert seconds < 2
    assert "Traceback" not in stderr
    assert not list(directory.rglob("*.partial"))


@pytest.mark.parametrize(
    "body",
    [
        "write_output(compute_in_c)",
        "threading.Thread(target=write_output, args=[compute_in_c]).start(); time.sleep(60)",
        "with cancel_on_signals(): write_output(lambda: time.sleep(60))",
        "try: write_output(lambda: time.sleep(60))\n    except KeyboardInterrupt: raise RuntimeError",
    ],
    ids=["main-thread-in-c", "worker-thread", "own-handler", "converted-exception"],
)
def test_blocked_command_exits_and_keeps_its_output(tmp_path, body):
    assert_clean_exit(tmp_path, *interrupt_script(body, tmp_path))
    assert (tmp_path / "output.txt").read_text() == "old"


def test_suspended_watchdog_lets_the_command_save(tmp_path):
    body = "with cancel_on_signals() as stop, suspend_watchdog(): write_output(lambda: (stop.wait(), time.sleep(2)))"
    status, _, stderr = interrupt_script(body, tmp_path)
    assert (status, (tmp_path / "output.txt").read_text()) == (130, "new")
    assert "Ctrl-C again" in stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "detect photos -o found.jsonl --draw drawn --threads 2",
        "redact photos -o redacted --threads 2",
        "compare table.csv --target -1 --threads 2",
        "studio photos --label face --no-browser",
    ],
)
def test_command_exits_during_its_first_compilation(tmp_path, portrait_path, arguments):
    write_portraits(portrait_path, [tmp_path / f"photos/{index}.jpg" for index in range(4)])
    np.savetxt(tmp_path / "table.csv", np.random.default_rng(0).integers(0, 3, (60, 4)), "%d", ",")
    command, cache = [*COMMAND, *arguments.split()], str(tmp_path / "cache")
    outcome = interrupt_process(command, tmp_path, lambda text: "Compiling" in text, NUMBA_CACHE_DIR=cache)
    assert_clean_exit(tmp_path, *outcome)
    assert not (tmp_path / "redacted").exists()
    assert (tmp_path / "found.jsonl.haarvest-journal").exists() == arguments.startswith("detect")
