import contextlib
import errno
import threading
import time
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image

from haarvest import read_video
from haarvest.errors import ImageError, OutputError
from haarvest.files import write_atomically
from haarvest.redaction.directory import stage_directory
from haarvest.video import Redactor, VideoWriter
from tests.tracking.scenes import PLAIN, find_covered_frames
from tests.video.clips import encode_clip


@pytest.fixture
def source_directory(tmp_path, photo):
    (tmp_path / "in/sub").mkdir(parents=True)
    Image.fromarray(photo[0]).save(tmp_path / "in/a.png")
    Image.fromarray(PLAIN).save(tmp_path / "in/sub/a.png")
    encode_clip(tmp_path / "in/sub/clip.flv", [photo[0]] * 2)
    (tmp_path / "in/bad.jpg").write_text("not an image")
    (tmp_path / "in/notes.txt").write_text("private")
    return tmp_path / "in"


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


@pytest.mark.parametrize("name", ["out", "empty", "in/out"])
def test_directory_is_mirrored_without_failed_or_other_files(tmp_path, redactor, source_directory, name):
    (tmp_path / "empty").mkdir()
    results = redactor.redact_directory(source_directory, tmp_path / name)
    outcomes = [(result.source.name, result.face_count, result.error is not None) for result in results]
    assert outcomes == [
        ("a.png", 1, False),
        ("bad.jpg", 0, True),
        ("notes.txt", 0, True),
        ("a.png", 0, False),
        ("clip.flv", 1, False),
    ]
    assert [result.source.name for result in results if result.is_omitted] == ["notes.txt"]
    assert sorted(read_files(tmp_path / name)) == ["a.png", "sub/a.png", "sub/clip.flv.mp4"]


def test_file_that_cannot_be_encoded_does_not_end_a_directory_run(tmp_path, redactor):
    (source := tmp_path / "in").mkdir()
    image = Image.fromarray(PLAIN)
    image.save(source / "animation.jpg", "WEBP", save_all=True, append_images=[image.rotate(10)])
    image.save(source / "photo.jpg")
    encode_clip(tmp_path / "wide.mkv", [np.zeros((2, 16_400, 3), np.uint8)], "ffv1").rename(source / "wide.mkv")
    Image.new("L", (16_400, 2)).save(source / "wide.webp", "PNG")
    animation, photo, *wide = redactor.redact_directory(source, tmp_path / "out")
    assert ("2 frames" in animation.error, photo.error) == (True, None)
    assert [result.error.startswith(f"cannot encode {result.source}") for result in wide] == [True, True]
    assert list(read_files(tmp_path / "out")) == ["photo.jpg"]


def test_full_disk_ends_a_directory_run(tmp_path, redactor, source_directory, monkeypatch):
    def fail_to_save(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Image.Image, "save", fail_to_save)
    with pytest.raises(OutputError, match="out: No space left"):
        redactor.redact_directory(source_directory, tmp_path / "out")


def test_error_names_the_file_once_as_it_was_given(tmp_path, redactor, source_directory, monkeypatch):
    (source_directory / "a.png").write_bytes((source_directory / "a.png").read_bytes()[:500])
    monkeypatch.chdir(tmp_path)
    result = redactor.redact_directory("in", "out")[0]
    assert result.error.startswith(f"cannot read the image {result.source}: ")
    assert (result.source.is_absolute(), result.error.count("a.png")) == (False, 1)


def test_cluster_gives_the_same_files(tmp_path, redactor, source_directory):
    import distributed

    expected = redactor.redact_directory(source_directory, tmp_path / "local")
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster:
        actual = redactor.redact_directory(source_directory, tmp_path / "remote", scheduler=cluster.scheduler_address)
    assert actual == expected
    assert read_files(tmp_path / "remote") == read_files(tmp_path / "local")


def test_interrupted_directory_run_leaves_nothing(tmp_path, redactor, source_directory):
    def interrupt_after_one_file(items, *_):
        yield next(items)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        redactor.redact_directory(source_directory, tmp_path / "out", monitor=Mock(track=interrupt_after_one_file))
    assert list(tmp_path.iterdir()) == [source_directory]


def test_inputs_are_never_overwritten(redactor, source_directory):
    before = read_files(source_directory)
    for output in source_directory, source_directory / "sub":
        with pytest.raises(OutputError, match="new or empty"):
            redactor.redact_directory(source_directory, output)
    with pytest.raises(OutputError, match="it is the input"):
        redactor.redact_file(source_directory / "a.png", source_directory / "sub/../a.png")
    assert read_files(source_directory) == before


def test_videos_are_found_by_content_and_every_other_file_is_named(tmp_path, redactor, photo):
    (source := tmp_path / "in").mkdir()
    encode_clip(source / "a.vob", [photo[0]] * 2, "mpeg2video")
    encode_clip(source / "a.vob.mp4", [PLAIN] * 2)
    encode_clip(source / "b.h264", [photo[0]] * 2)
    encode_clip(source / "c.mkv", [photo[0]] * 2).rename(source / "c")
    image = Image.fromarray(photo[0])
    for name, format_name in (".hidden.png", "PNG"), ("raw.dng", "TIFF"), ("scan.pdf", "PDF"):
        image.save(source / name, format_name)
    for name in ".cache/a.png", "ignored/.haarvest-ignore":
        (source / name).parent.mkdir()
        (source / name).touch()
    results = redactor.redact_directory(source, tmp_path / "out")
    omitted = [result for result in results if result.error]
    assert [result.source.name for result in omitted] == [".cache", ".hidden.png", "ignored", "raw.dng", "scan.pdf"]
    assert all(result.is_omitted and str(result.source) in result.error for result in omitted)
    covered = {path.name: find_covered_frames(read_video(path), photo[1][0]) for path in (tmp_path / "out").iterdir()}
    assert covered == {"a.vob.mp4": [], "a.vob.mp4.mp4": [0, 1], "b.h264.mp4": [0, 1], "c.mp4": [0, 1]}


def test_directory_without_inputs_names_its_files(tmp_path, redactor):
    Image.fromarray(PLAIN).save(tmp_path / "raw.dng", "TIFF")
    with pytest.raises(ImageError, match=r"(?s)no image or video files.*raw\.dng"):
        redactor.redact_directory(tmp_path, tmp_path / "out")


@pytest.mark.parametrize("name", [".DS_Store", "Thumbs.db", "Desktop.ini"])
def test_output_directory_with_only_system_files_is_accepted(tmp_path, redactor, source_directory, name):
    (output := tmp_path / "out").mkdir()
    (output / name).write_text("kept")
    redactor.redact_directory(source_directory, output, paths=[source_directory / "a.png"])
    assert sorted(path.name for path in output.iterdir()) == sorted([name, "a.png"])
    assert (output / name).read_text() == "kept"


def test_interruption_stops_a_running_video(tmp_path, model_path, source_directory, monkeypatch):
    encode_clip(source_directory / "long.mp4", [PLAIN[:32, :32]] * 200)
    written, has_started = [], threading.Event()

    def write_slowly(_, frame, __):
        written.append(frame.index)
        has_started.set()
        time.sleep(0.02)

    def interrupt_during_video(items, *_):
        yield next(items)
        assert has_started.wait(60)
        raise KeyboardInterrupt

    monkeypatch.setattr(VideoWriter, "write", write_slowly)
    paths = [source_directory / "a.png", source_directory / "long.mp4"]
    with pytest.raises(KeyboardInterrupt):
        Redactor(model_path, threads=2).redact_directory(
            source_directory, tmp_path / "out", paths=paths, monitor=Mock(track=interrupt_during_video)
        )
    assert len(written) < 200
    assert list(tmp_path.iterdir()) == [source_directory]


def test_task_that_outlives_its_run_removes_its_file(tmp_path):
    with contextlib.ExitStack() as task:
        with contextlib.suppress(KeyboardInterrupt), stage_directory(tmp_path / "out") as staging:
            task.enter_context(staging.guard_task())
            raise KeyboardInterrupt
        write_atomically(staging.files / "a.png", b"late")
    assert list(tmp_path.iterdir()) == []
