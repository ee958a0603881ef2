"""Measure tracking and redaction beside OpenCV on every frame: python -m benchmarks.video [SECTION...]"""

import argparse
import collections
import functools
import itertools
import json
import math
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image, ImageOps

from benchmarks.common import get_data_directory
from benchmarks.processes import DETECT_COMMAND, MODEL, measure_process
from haarvest import Detector, Tracker, read_dataset, read_image, read_video
from haarvest.files import replace_atomically
from haarvest.geometry.boxes import compute_iou, convert_to_xyxy
from haarvest.video import Redactor
from tests.tracking.scenes import Actor, cut_head, find_track_id, render_frames
from tests.video.clips import encode_clip

DATA = get_data_directory()
DAVID = DATA / "video/david.webm"
FIRST_LABELLED_INDEX = 299
TRACK_COMMAND = [*DETECT_COMMAND[:-1], "track"]
DECODE_SCRIPT = """
import sys, av
with av.open(sys.argv[1]) as container:
    container.streams.video[0].cctx.thread_type = "AUTO"
    for frame in container.decode(video=0):
        pass
"""
LOOP_LENGTH = 120


def read_david_boxes() -> np.ndarray:
    return convert_to_xyxy(np.loadtxt(DATA / "video/david.txt", delimiter=","))


def create_opencv_detector():
    cv2.setNumThreads(1)
    classifier = cv2.CascadeClassifier(str(MODEL))
    return lambda gray: convert_to_xyxy(np.reshape(classifier.detectMultiScale(gray), (-1, 4)).astype(float))


@functools.cache
def read_heads(count: int = 12) -> list[Image.Image]:
    """Return the first large validation faces that OpenCV finds at a height of 70 pixels."""
    heads, detect = [], create_opencv_detector()
    for image in read_dataset(DATA / "faces/validation").images:
        for box in image.xyxy[image.xyxy[:, 3] - image.xyxy[:, 1] > 80]:
            head = cut_head(read_image(image.path), box)
            if len(detect(np.asarray(head.convert("L").resize((112, 112))))):
                heads.append(head)
            if len(heads) == count:
                return heads
    return heads


def read_backgrounds(size: tuple[int, int]) -> Iterator[np.ndarray]:
    for path in sorted(DATA.glob("backgrounds/house_*"))[::5]:
        yield np.array(Image.open(path).convert("RGB").resize(size))


def measure_david() -> None:
    truth, frames = read_david_boxes(), list(read_video(DAVID))

    def print_scores(name: str, boxes: list[np.ndarray], suffix: str = "") -> None:
        overlaps = [compute_iou(found, box[None])[:, 0] for found, box in zip(boxes, truth, strict=True)]
        hits = sum(item.max(initial=0) >= 0.3 for item in overlaps)
        print(f"{name}: a box in {hits / len(truth):.1%} of frames, {sum(map(len, overlaps)) - hits} stray{suffix}")

    for model, appearance in itertools.product(["face", MODEL], ["correlation", "camshift"]):
        tracker = Tracker(Detector(model, threads=1), appearance=appearance)
        results = [tracker.update(frame) for frame in frames][FIRST_LABELLED_INDEX:]
        ids = set(map(find_track_id, results, truth, strict=True)) - {None}
        print_scores(f"{Path(model).stem}, {appearance}", [result.xyxy for result in results], f", {len(ids)} ids")
    labelled = [frame.gray for frame in frames[FIRST_LABELLED_INDEX:]]
    detector = Detector("face", threads=1)
    print_scores("face on every frame", [detector.detect(gray).xyxy for gray in labelled])
    print_scores("OpenCV on every frame", list(map(create_opencv_detector(), labelled)))


def create_scenes(index: int, background: np.ndarray) -> dict[str, Iterator]:
    heads = read_heads()
    head, other, speed = heads[index], heads[index - 1 if index % 4 else index], 2 + index % 5

    def wander(frame: int) -> tuple[float, ...]:
        return 160 + 50 * math.sin(frame / 20), 120 + 20 * math.sin(frame / 13), 70 + 10 * math.sin(frame / 30), 0

    def cover_half(frame: int, pixels: np.ndarray, boxes: dict) -> None:
        if 20 <= frame < 120:
            left, top, right, bottom = boxes[0].astype(int)
            face = pixels[top:bottom, left:right]
            half = np.array_split(face, 2, axis=index % 2)[index // 2 % 2]
            half[:] = background[: half.shape[0], : half.shape[1]]

    crossing = [
        Actor(head, lambda frame: (60 + speed * frame, 120, 66, 0)),
        Actor(other, lambda frame: (260 - speed * frame, 120 + index, 70, 0)),
    ]
    entering = Actor(head, lambda frame: (60 + 17 * index, 120, 40 + 5 * index, 0) if frame > index else None)
    return {
        "half covered": render_frames(background, [Actor(head, wander)], 130, draw_foreground=cover_half),
        "crossing": render_frames(background, crossing, 200 // speed),
        "new face": render_frames(background, [entering], index + 16),
    }


def measure_scenes() -> None:
    detector = Detector("face", threads=1)
    for appearance in "correlation", "camshift":
        kept_counts, box_flags, delays = collections.Counter(), collections.defaultdict(list), []
        for index, background in zip(range(len(read_heads())), read_backgrounds((320, 240)), strict=False):
            for name, frames in create_scenes(index, background).items():
                tracker, ids = Tracker(detector, appearance=appearance), collections.defaultdict(list)
                for pixels, boxes in frames:
                    result = tracker.update(pixels)
                    for key, box in boxes.items():
                        ids[key].append(find_track_id(result, box))
                if name == "new face":
                    delays.append(next((frame + 1 for frame, item in enumerate(ids[0]) if item), math.inf))
                else:
                    kept_counts[name] += all(items[10] == items[-1] is not None for items in ids.values())
                    box_flags[name] += [item is not None for items in ids.values() for item in items]
        for name, count in kept_counts.items():
            fraction = np.mean(box_flags[name])
            print(
                f"{appearance}, {name}: ids kept in {count} of {len(delays)} scenes, a box in {fraction:.1%} of frames"
            )
        print(f"{appearance}, new face: reported by its frame {max(delays)} at the latest")


def write_full_hd_loop(path: Path) -> None:
    """Write a seamless 1080p H.264 loop: a panning mosaic of photos, two moving faces and sensor noise."""
    tiles = np.array(list(itertools.islice(read_backgrounds((704, 400)), 9)))
    mosaic = np.vstack([np.hstack(row) for row in tiles.reshape(3, 3, 400, 704, 3)])

    def swing(frame: int, harmonic: int = 1) -> float:
        return math.sin(2 * math.pi * harmonic * frame / LOOP_LENGTH)

    def pan(frame: int) -> np.ndarray:
        return mosaic[round(60 + 40 * swing(frame, 2)) :, round(96 + 90 * swing(frame)) :][:1080, :1920]

    actors = [
        Actor(read_heads()[0], lambda frame: (600 + 200 * swing(frame), 500 + 50 * swing(frame, 2), 240, 0)),
        Actor(read_heads()[1], lambda frame: (1400 - 100 * swing(frame), 600, 110 + 20 * swing(frame), 0)),
    ]
    with replace_atomically(path) as temporary, av.open(temporary, "w", "mp4") as container:
        stream = container.add_stream("libx264", 30, {"preset": "fast", "b": "8M"}, width=1920, height=1080)
        for pixels, _ in render_frames(pan, actors, LOOP_LENGTH):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode(None))


def get_full_hd_video(frame_count: int) -> Path:
    """Return a cached file that repeats the loop to at least `frame_count` frames."""
    loop, path = (Path(tempfile.gettempdir(), f"haarvest-1080p-{count}.mp4") for count in (LOOP_LENGTH, frame_count))
    if not loop.exists():
        write_full_hd_loop(loop)
    if not path.exists():
        with replace_atomically(path) as temporary, av.open(temporary, "w", "mp4") as output:
            for repetition in range(math.ceil(frame_count / LOOP_LENGTH)):
                with av.open(loop) as source:
                    if repetition == 0:
                        stream = output.add_stream_from_template(source.streams.video[0])
                    for packet in source.demux(video=0):
                        if packet.size:
                            shift = round(repetition * LOOP_LENGTH / 30 / packet.time_base)
                            packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                            output.mux(packet)
    return path


def time_calls(function, items) -> np.ndarray:
    milliseconds = []
    for item in items:
        start = time.perf_counter()
        function(item)
        milliseconds.append(1000 * (time.perf_counter() - start))
    return np.array(milliseconds)


def measure_latency() -> None:
    """One thread each. OpenCV and the full scan run on evenly spaced frames, between passes of the tracker."""
    detector, detect_with_opencv = Detector("face", threads=1), create_opencv_detector()
    for name, path, start, step in (
        ("320x240", DAVID, FIRST_LABELLED_INDEX, 36),
        ("1080p", get_full_hd_video(LOOP_LENGTH), 0, 120),
    ):
        frames = [frame.gray for frame in read_video(path)][start:]
        time_calls(Tracker(detector).update, frames[:20])
        passes, full_times, opencv_times = [], [], []
        for offset in range(3):
            tracker, is_cut = Tracker(detector), []
            times = time_calls(lambda gray: (tracker.update(gray), is_cut.append(tracker.is_cut)), frames)  # noqa: B023
            passes.append(times)
            full_times.extend(time_calls(detector.detect, frames[offset * step // 3 :: step]))
            opencv_times.extend(time_calls(detect_with_opencv, frames[offset * step // 3 :: step]))
        times = np.median(passes, axis=0)  # The tracker is deterministic, so this only removes the system's noise.
        median, tail = np.quantile(times[~np.array(is_cut)], [0.5, 0.99])
        mean, full, opencv = times.mean(), np.mean(full_times), np.mean(opencv_times)
        print(
            f"{name}: tracker {mean:.2f} ms, OpenCV {opencv:.1f} ms ({opencv / mean:.0f}x), full scan {full:.1f} ms "
            f"({full / mean:.1f}x); median {median:.2f} ms, 99th percentile {tail:.2f} ms ({tail / median:.1f}x)"
        )


def measure_throughput() -> None:
    path = get_full_hd_video(1800)
    decoding = measure_process([sys.executable, "-c", DECODE_SCRIPT, path]).seconds
    tracking = measure_process([*TRACK_COMMAND, path, "--min-size", 48, "--format", "jsonl"]).seconds
    print(f"1,800 frames: decoding {decoding:.1f} s, haarvest track {tracking:.1f} s: {decoding / tracking:.0%}")


def measure_memory() -> None:
    for count in 1800, 20_040:
        with tempfile.TemporaryDirectory() as directory:
            output = Path(directory, "tracks.jsonl")
            usage = measure_process([*TRACK_COMMAND, get_full_hd_video(count), "--min-size", 48, "--output", output])
            last_record = json.loads(output.read_text().splitlines()[-1])
        print(f"{last_record['frame'] + 1:,} frames: peak {usage.peak_megabytes:.0f} MB")


def compute_fill(rgb: np.ndarray) -> np.ndarray:
    return (abs(rgb - np.array([0, 255, 0], np.int16)) < 80).all(axis=2)


def measure_redaction() -> None:
    """The fraction of each labelled box that has the fill's color, in the written file."""
    redactor = Redactor(color="#00ff00", threads=1)
    with tempfile.TemporaryDirectory() as directory:
        start = time.process_time()
        redactor.redact_file(DAVID, Path(directory, "out.mp4"))
        seconds = time.process_time() - start
        fills = [compute_fill(frame.rgb) for frame in read_video(Path(directory, "out.mp4"))]
    boxes = zip(fills[FIRST_LABELLED_INDEX:], read_david_boxes().astype(int), strict=True)
    fractions = np.array([fill[top:bottom, left:right].mean() for fill, (left, top, right, bottom) in boxes])
    print(
        f"david.webm: the box is wholly covered in {(fractions == 1).sum()} of {len(fractions)} frames, at worst "
        f"{fractions.min():.1%}; {np.mean(fills):.1%} of all pixels are filled; {seconds:.1f} s of CPU time"
    )
    measure_new_face_redaction(redactor)


def measure_new_face_redaction(redactor: Redactor) -> None:
    covered_count = 0
    for index, background in zip(range(len(read_heads())), read_backgrounds((320, 240)), strict=False):
        frames, boxes = zip(*create_scenes(index, background)["new face"], strict=True)
        with tempfile.TemporaryDirectory() as directory:
            redactor.redact_file(encode_clip(Path(directory, "in.mp4"), frames), Path(directory, "out.mp4"))
            left, top, right, bottom = boxes[-1][0].astype(int)
            written = list(read_video(Path(directory, "out.mp4")))[index + 1 :]
        covered_count += all(compute_fill(frame.rgb)[top:bottom, left:right].all() for frame in written)
    print(f"new face: covered from its first frame in {covered_count} of {len(read_heads())} scenes")


def measure_slide_show() -> None:
    """40 different photos as a video of one frame per second, searched for faces before and after redaction."""
    paths = sorted((DATA / "faces/validation").glob("*.jpg"))[::6][:40]
    slides = [np.asarray(ImageOps.pad(Image.fromarray(read_image(path)), (1024, 768))) for path in paths]
    detector = Detector("face")
    with tempfile.TemporaryDirectory() as directory:
        source = encode_clip(Path(directory, "in.mp4"), slides, milliseconds=range(0, 1000 * len(slides), 1000))
        Redactor().redact_file(source, Path(directory, "out.mp4"))
        before, after = (
            sum(len(detector.detect(frame.rgb)) for frame in read_video(path))
            for path in (source, Path(directory, "out.mp4"))
        )
    print(f"{len(slides)} photos: {before} detections before redaction, and {after} after it")


SECTIONS = {
    "david": measure_david,
    "scenes": measure_scenes,
    "latency": measure_latency,
    "throughput": measure_throughput,
    "memory": measure_memory,
    "redaction": measure_redaction,
    "slides": measure_slide_show,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=list(SECTIONS))
    for section in parser.parse_args().sections or SECTIONS:
        SECTIONS[section]()
