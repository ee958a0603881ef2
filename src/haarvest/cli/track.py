"""`haarvest track`."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from threading import Event
from typing import Annotated, Literal

import typer

from haarvest.cli.console import cancel_on_signals, print_message
from haarvest.cli.interrupts import suspend_watchdog
from haarvest.cli.monitor import ConsoleMonitor
from haarvest.cli.options import DEFAULT_MODEL, DetectorOptions, ModelsOption, SkinFilterOption, add_detector_flags
from haarvest.cli.summaries import OutputOption
from haarvest.errors import ParameterError, VideoError
from haarvest.overwrite import check_output
lazy from haarvest.batch.results import Record, open_output, select_text_format, serialize_detections, write_records
lazy from haarvest.cascade.files import resolve_model_path
lazy from haarvest.detection.detector import Detector
lazy from haarvest.imaging.drawing import draw_detections
lazy from haarvest.tracking.tracker import Tracker
lazy from haarvest.video.frame import Frame
lazy from haarvest.video.reader import read_video
lazy from haarvest.video.writer import WRITABLE_SUFFIXES, VideoWriter, write_video

_DRAW_COMMAND = "track --draw"
_COLUMNS = ("frame", "time", "track_id", "label", "confidence", "x0", "y0", "x1", "y1", "is_detected")


@dataclasses.dataclass
class _Run:
    """The state of one run. `failure` is the error that ended the video after its first frame."""

    tracker: Tracker
    frame_count: int = 0
    track_ids: set[int] = dataclasses.field(default_factory=set)
    failure: VideoError | None = None

    def track_frames(self, frames: Iterable[Frame], writer: VideoWriter | None, stop: Event) -> Iterator[Record]:
        """Yield a record per frame until `stop` is set, and draw each frame to `writer`."""
        try:
            for frame in frames:
                detections = self.tracker.update(frame)
                if writer:
                    writer.write(
                        frame, draw_detections(frame.rgb, detections, color_by_class=len(self.tracker.labels) > 1)
                    )
                rows = serialize_detections(detections)
                self.track_ids.update(row["track_id"] for row in rows)
                self.frame_count += 1
                yield {"frame": frame.index, "time": frame.time, "detections": rows}
                if stop.is_set():
                    return
        except VideoError as error:
            if not self.frame_count:
                raise
            self.failure = error  # The frames before the damage are still written.


@add_detector_flags
def run(
    source: Annotated[
        str, typer.Argument(metavar="VIDEO|CAMERA", help="A video file, a GIF, a stream URL or a camera index.")
    ],
    model: ModelsOption = None,
    output: OutputOption = None,
    output_format: Annotated[
        Literal["table", "jsonl", "csv"] | None,
        typer.Option("--format", "-f", help="By default table; for --output, csv or jsonl by its extension."),
    ] = None,
    draw: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the video with its boxes.")] = None,
    appearance: Annotated[
        Literal["correlation", "camshift"], typer.Option(help="How an object is followed between detections.")
    ] = "correlation",
    scan_period: Annotated[int, typer.Option(help="Spread each full scan over this many frames.")] = 9,
    max_missed_frames: Annotated[
        int | None, typer.Option(help="End a track after this many frames undetected; by default, after 5 seconds.")
    ] = None,
    skin_filter: SkinFilterOption = False,
    max_frames: Annotated[int | None, typer.Option(min=1, help="Stop after this many frames.")] = None,
    timeout: Annotated[float, typer.Option(help="Seconds to wait for data from a camera or a URL.")] = 10.0,
    *,
    detector_options: DetectorOptions,
) -> None:
    """Track objects in a video, with one record per frame. Ctrl-C ends a live source and keeps the results."""
    if output and output.suffix.lower() in WRITABLE_SUFFIXES:
        raise ParameterError(f"--output {output} has a video's extension, but results are text; see --draw")
    models = model or [DEFAULT_MODEL]
    for path, command in ((output, "track"), (draw, _DRAW_COMMAND)):
        check_output(path, command, [source, *map(resolve_model_path, models)])
    text_format = output_format or select_text_format(output)
    source_path = Path(source) if Path(source).is_file() else None
    detectors = [Detector(item, **detector_options) for item in models]
    tracker = Tracker(
        detectors,
        appearance=appearance,
        scan_period=scan_period,
        max_missed_frames=max_missed_frames,
        skin_filter=skin_filter,
    )
    state = _Run(tracker)
    with contextlib.ExitStack() as stack:
        is_camera = source.isdecimal() and source_path is None
        video = read_video(int(source) if is_camera else source, timeout=timeout, threads=detectors[0].options.threads)
        stack.enter_context(video)
        stop = stack.enter_context(cancel_on_signals()) if video.is_live else Event()
        if video.is_live and (output or draw):  # A recording cannot be repeated, so Ctrl-C waits until it is saved.
            stack.enter_context(suspend_watchdog())
        audio_path = None if max_frames else source_path
        writer = None
        if draw:
            writer = stack.enter_context(write_video(draw, video.frame_rate, audio_path, signed_by=_DRAW_COMMAND))
        total = max_frames or video.estimated_frame_count
        frames = ConsoleMonitor().track(itertools.islice(video, max_frames), "Tracking", total)
        columns = [*_COLUMNS, *["angle"] * any(item.options.rotations is not None for item in detectors)]
        stream = stack.enter_context(open_output(output))
        write_records(state.track_frames(frames, writer, stop), text_format, columns, stream, tracker.labels)
    print_message(f"Frames: {state.frame_count:,}. Tracks: {len(state.track_ids):,}.")
    if state.failure:
        raise state.failure
