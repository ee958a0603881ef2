"""`read_video`: frames decoded in a background thread while the caller processes earlier ones."""

import contextlib
import inspect
import queue
import threading
from collections.abc import Generator
from typing import Self

from haarvest.errors import ParameterError
from haarvest.parallel import resolve_thread_count
from haarvest.video.decoding import Decoder
from haarvest.video.frame import Frame
from haarvest.video.sources import Source

_QUEUE_DEPTH = 4
_MAX_DECODER_THREADS = 16  # FFmpeg's own limit for automatic threading.


def _prefetch_frames(decoder: Decoder) -> Generator[Frame]:
    """Yield the frames of `decoder` from a bounded queue. For a live source it holds only the newest frame."""
    frames: queue.Queue[Frame] = queue.Queue(1 if decoder.is_live else _QUEUE_DEPTH)
    errors: list[Exception] = []

    def produce_frames() -> None:
        try:
            with contextlib.closing(decoder.decode_frames()) as decoded:
                for frame in decoded:
                    if decoder.is_live:
                        with contextlib.suppress(queue.Empty):
                            frames.get_nowait()
                    else:
                        _ = frame.gray  # Computed here, in parallel with the consumer.
                    frames.put(frame)
        except Exception as error:
            errors.append(error)
        finally:
            frames.shutdown()

    thread = threading.Thread(target=produce_frames, name="haarvest-decoder", daemon=True)
    thread.start()
    try:
        with contextlib.suppress(queue.ShutDown):
            while True:
                yield frames.get()
    finally:
        frames.shutdown(immediate=True)
        # A live source may be blocked in a read until its timeout; its thread then closes it.
        thread.join(0.5 if decoder.is_live else 10)
    if errors:
        raise errors[0]


class VideoReader:
    """An iterator over the `Frame`s of a video. It is closed at its end, by `close`, or by leaving a `with` block.

    Attributes:
        is_live: Whether frames are dropped when the caller is slower than the source.
        duration: The length in seconds that the source states, or `None`.
        frame_rate: The nominal frames per second; `Frame.time` has each frame's own time.
        estimated_frame_count: The product of the two, or `None`.
    """

    def __init__(self, decoder: Decoder) -> None:
        self.is_live = decoder.is_live
        self.duration = decoder.duration
        self.frame_rate = decoder.frame_rate
        self.estimated_frame_count = round(self.duration * self.frame_rate) if self.duration else None
        self._decoder = decoder
        self._frames = _prefetch_frames(decoder)

    def close(self) -> None:
        """Stop decoding and release the source."""
        if inspect.getgeneratorstate(self._frames) == inspect.GEN_CREATED:  # Later, the thread closes the source.
            self._decoder.close()
        self._frames.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Frame:
        return next(self._frames)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def read_video(source: Source, *, timeout: float = 10.0, threads: int | None = None) -> VideoReader:
    """Open a video file, a GIF, a camera (by its integer index) or a stream URL, and iterate over its frames.

    Args:
        timeout: The seconds to wait for data from a camera or a URL.
        threads: The number of decoding threads; by default one per CPU.

    Raises:
        VideoError: At once if `source` cannot be opened, or after the last readable frame if it is damaged.
    """
    if not timeout > 0:
        raise ParameterError(f"timeout={timeout!r} must be a positive number of seconds")
    thread_count = min(resolve_thread_count(threads), _MAX_DECODER_THREADS)
    return VideoReader(Decoder(source, timeout=timeout, thread_count=thread_count))
