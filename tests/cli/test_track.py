import contextlib
import csv
import json
import signal
import threading

import numpy as np
import pytest
from PIL import Image

from haarvest import read_video
from tests.cli.commands import run_command
from tests.video.clips import encode_clip, serve_loopback_stream


@pytest.fixture(scope="module")
def frames(portrait_path):
    portrait = np.array(Image.open(portrait_path).reduce(4))[:120]
    return [np.roll(portrait, index, axis=1) for index in range(30)]


@pytest.fixture
def track(stock_directory, tmp_path, monkeypatch, frames):
    monkeypatch.chdir(tmp_path)
    encode_clip("clip.mkv", frames)
    return lambda *arguments: run_command(
        "track", *arguments, "-m", stock_directory / "haarcascade_frontalface_alt2.xml"
    )


def test_jsonl_has_one_record_per_frame_and_draw_writes_a_video(track):
    result = track("clip.mkv", "--format", "jsonl", "--draw", "drawn.mp4")
    records = [json.loads(line) for line in result.stdout.splitlines()]
    assert (result.status, result.stderr.splitlines()[-1]) == (0, "Frames: 30. Tracks: 1.")
    assert [(record["frame"], record["time"]) for record in records] == [(index, index / 25) for index in range(30)]
    assert [[row["track_id"] for row in record["detections"]] for record in records] == [[1]] * 30
    left, top, _, bottom = records[-1]["detections"][0]["xyxy"]
    *_, drawn = read_video("drawn.mp4")
    red, green, blue = drawn.rgb[round((top + bottom) / 2), int(left) + 1].tolist()
    assert min(red, green) > blue + 60  # Track 1 is yellow.


def test_csv_output_with_max_frames(track):
    assert track("clip.mkv", "--output", "tracks.csv", "--max-frames", 3).status == 0
    with open("tracks.csv", newline="") as file:  # noqa: PTH123
        rows = [(row["frame"], row["track_id"], row["is_detected"]) for row in csv.DictReader(file)]
    assert rows == [("0", "1", "True"), ("1", "1", "True"), ("2", "1", "True")]


def test_truncated_video_keeps_its_records_and_fails(track, tmp_path):
    content = (tmp_path / "clip.mkv").read_bytes()
    (tmp_path / "cut.mkv").write_bytes(content[: len(content) * 6 // 10])
    result = track("cut.mkv", "--output", "tracks.jsonl")
    record_count = len((tmp_path / "tracks.jsonl").read_text().splitlines())
    assert result.status == 1
    assert 0 < record_count < 30
    assert "cut.mkv is truncated" in result.stderr
    assert f"{record_count} frames were read" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["missing.mp4"], 1, "cannot open missing.mp4"),
        (["clip.mkv", "--draw", "clip.mkv"], 1, "it is the input"),
        (["clip.mkv", "--draw", "drawn.png"], 1, "extension must be one of"),
        (["clip.mkv", "--draw", "a.mp4", "--output", "out.mp4"], 2, "see --draw"),
        (["clip.mkv", "--scan-period", "0"], 2, "--scan-period 0"),
    ],
)
def test_mistakes_are_reported(track, tmp_path, arguments, status, message):
    result = track(*arguments)
    assert (result.status, message in result.stderr) == (status, True)
    assert [path.name for path in tmp_path.iterdir()] == ["clip.mkv"]


def test_interrupt_ends_a_live_stream_and_keeps_the_outputs(track, tmp_path, frames):
    content = encode_clip(tmp_path / "clip.ts", frames).read_bytes()
    default_handler, has_returned = signal.getsignal(signal.SIGINT), threading.Event()

    def stream_and_interrupt(connection):
        with contextlib.suppress(ConnectionError):
            while signal.getsignal(signal.SIGINT) is default_handler and not has_returned.wait(0.02):
                connection.sendall(content)
            if not has_returned.is_set():
                signal.raise_signal(signal.SIGINT)
            while not has_returned.wait(0.02):
                connection.sendall(content)

    with serve_loopback_stream(stream_and_interrupt) as url:
        result = track(url, "--output", "tracks.jsonl", "--draw", "drawn.mp4", "--timeout", 60)
        has_returned.set()
    assert result.status == 0
    assert len(list(read_video("drawn.mp4"))) == len((tmp_path / "tracks.jsonl").read_text().splitlines()) > 0


def test_every_model_applies(track):
    result = track("clip.mkv", "--model", "face", "--format", "jsonl", "--max-frames", 1)
    assert [row["track_id"] for row in json.loads(result.stdout)["detections"]] == [1, 2]
