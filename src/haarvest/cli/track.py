"""`haarvest track`."""

import contextlib
import itertools
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import typer

from haarvest.cli.console import print_message, track_progress
from haarvest.cli.options import DEFAULT_MODEL, DetectorOptions, ModelOption, add_detector_flags
from haarvest.errors import ParameterError, VideoError
from haarvest.files import refuse_overwriting_inputs
lazy from haarvest.cascade.files import resolve_model_path
lazy from haarvest.cli.results import Record, TextFormat, open_output, serialize_detections, write_records
lazy from haarvest.detection.detector import Detector
lazy from haarvest.reports.drawing import draw_detections
lazy from haarvest.video.reader import read_video
lazy from haarvest.video.tracker import Tracker
lazy from haarvest.video.writer import WRITABLE_SUFFIXES, write_video

_COLUMNS = ("frame", "time", "track_id", "label", "confidence", "x0", "y0", "x1", "y1", "is_detected")


@contextlib.contextmanager
def _catch_interrupt(stop: threading.Event) -> Iterator[None]:
    """Make the first Ctrl-C set `stop`; a second one interrupts as usual."""

    def handle_signal(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, previous)

    previous = signal.signal(signal.SIGINT, handle_signal)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


@add_detector_flags
def run(
    source: Annotated[
        str, typer.Argument(metavar="VIDEO|CAMERA", help="A video file, a GIF, a stream URL or a camera index.")
    ],
    model: ModelOption = DEFAULT_MODEL,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The result file.")] = None,
    output_format: Annotated[
        Literal["table", "jsonl", "csv"] | None,
        typer.Option("--format", "-f", show_default="table; for --output, csv or jsonl by its extension"),
    ] = None,
    draw: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the video with its boxes.")] = None,
    appearance: Annotated[
        Literal["correlation", "camshift"], typer.Option(help="How an object is followed between detections.")
    ] = "correlation",
    scan_period: Annotated[int, typer.Option(help="Spread each full scan over this many frames.")] = 9,
    max_missed_frames: Annotated[int, typer.Option(help="End a track after this many frames undetected.")] = 150,
    skin_filter: Annotated[bool, typer.Option("--skin-filter", help="Search only near skin-colored pixels.")] = False,
    max_frames: Annotated[int | None, typer.Option(min=1, help="Stop after this many frames.")] = None,
    timeout: Annotated[float, typer.Option(help="Seconds to wait for data from a camera or a URL.")] = 10.0,
    *,
    detector_options: DetectorOptions,
) -> None:
    """Track objects in a video, with one record per frame. Ctrl-C ends a live source and keeps the results."""
    output = None if output == Path("-") else output
    if output and output.suffix.lower() in WRITABLE_SUFFIXES:
        raise ParameterError(f"--output {output} has a video's extension, but results are text; see --draw")
    for path in filter(None, (output, draw)):
        refuse_overwriting_inputs(path, [source, resolve_model_path(model)])
    suffix_formats: dict[str, TextFormat] = {".csv": "csv", ".txt": "table"}
    text_format = output_format or (suffix_formats.get(output.suffix.lower(), "jsonl") if output else "table")
    source_path = Path(source) if Path(source).is_file() else None
    detector = Detector(model, **detector_options)
    tracker = Tracker(
        detector,
        appearance=appearance,
        scan_period=scan_period,
        max_missed_frames=max_missed_frames,
        skin_filter=skin_filter,
    )
    stop = threading.Event()
    track_ids: set[int] = set()
    frame_count, failure = 0, None

    def generate_records() -> Iterator[Record]:
        nonlocal frame_count, failure
        frames = itertools.islice(video, max_frames)
        try:
            for frame in track_progress(frames, "Tracking", max_frames or video.estimated_frame_count):
                detections = tracker.update(frame)
                if writer:
                    writer.write(frame, draw_detections(frame.rgb, detections))
                rows = serialize_detections(detections)
                track_ids.update(row["track_id"] for row in rows)
                frame_count += 1
                yield {"frame": frame.index, "time": frame.time, "detections": rows}
                if stop.is_set():
                    return
        except VideoError as error:
            if not frame_count:
                raise
            failure = error  # The frames before the damage are still written.

    with contextlib.ExitStack() as stack:
        is_camera = source.isdecimal() and source_path is None
        video = read_video(int(source) if is_camera else source, timeout=timeout, threads=detector.options.threads)
        stack.enter_context(video)
        if video.is_live:
            stack.enter_context(_catch_interrupt(stop))
        audio_path = None if max_frames else source_path
        writer = stack.enter_context(write_video(draw, video.frame_rate, audio_path)) if draw else None
        columns = [*_COLUMNS, *["angle"] * (detector.options.rotations is not None)]
        write_records(generate_records(), text_format, columns, stack.enter_context(open_output(output)))
    print_message(f"Frames: {frame_count:,}. Tracks: {len(track_ids):,}.")
    if failure:
        raise failure
