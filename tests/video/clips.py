"""Video files for tests, encoded with PyAV alone, and functions that copy and inspect them."""

import contextlib
import socket
import threading
from fractions import Fraction

import av
import numpy as np

from haarvest.video import read_video, write_video


def create_noise_frames(count, shape=(48, 64, 3)):
    return np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8)


def encode_clip(
    path,
    frames,
    codec="libx264",
    pixel_format="yuv420p",
    *,
    milliseconds=None,
    audio_codec=None,
    audio_layout="mono",
    audio_samples=None,
    sample_rate=48_000,
    configure=None,
    **options,
):
    """Write RGB or RGBA `frames` at 25 per second, or at `milliseconds`. `configure(container, stream)` runs first.

    The audio is the mono `audio_samples`, or else a tone.
    """
    step = sample_rate // 25
    if audio_samples is None:
        audio_samples = np.sin(np.arange(len(frames) * step, dtype=np.float32) / 20) / 2
    with av.open(path, "w", container_options=options) as container:
        stream = container.add_stream(codec, 25, {"preset": "ultrafast"} if codec == "libx264" else {})
        encoder = stream.cctx
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt = pixel_format
        encoder.time_base = Fraction(1, 25 if milliseconds is None else 1000)
        audio = container.add_stream(audio_codec, sample_rate, layout=audio_layout) if audio_codec else None
        if configure:
            configure(container, stream)
        for index, pixels in enumerate(frames):
            picture = av.VideoFrame.from_ndarray(
                np.ascontiguousarray(pixels), "rgba" if pixels.shape[2] == 4 else "rgb24"
            )
            picture = picture.reformat(format=pixel_format, dst_color_range=encoder.color_range or None)
            picture.pts, picture.time_base = index if milliseconds is None else milliseconds[index], encoder.time_base
            container.mux(stream.encode(picture))
            if audio:
                block = audio_samples[None, index * step : (index + 1) * step].astype(np.float32)
                samples = av.AudioFrame.from_ndarray(block, "flt", "mono")
                samples.sample_rate, samples.pts = sample_rate, index * step
                container.mux(audio.encode(samples))
        container.mux(stream.encode(None))
        if audio:
            container.mux(audio.encode(None))
    return path


def read_audio_packets(path):
    with av.open(path) as container:
        return [(float(item.pts * item.time_base), bytes(item)) for item in container.demux(audio=0) if item.size]


def copy_video(source, target):
    with read_video(source) as video, write_video(target, video.frame_rate, source) as writer:
        for frame in video:
            writer.write(frame, frame.convert_for_encoding())
    return target


def read_audio_samples(path):
    """Return the start time and the mono 48 kHz samples of the first audio stream, without regard to gaps."""
    resampler = av.AudioResampler("flt", "mono", 48_000)
    with av.open(path) as container:
        frames = list(container.decode(audio=0))
        start_time = frames[0].time - container.streams.video[0].start_time * container.streams.video[0].time_base
    return start_time, np.concatenate([item.to_ndarray()[0] for frame in frames for item in resampler.resample(frame)])


@contextlib.contextmanager
def serve_loopback_stream(send_content):
    """Yield the URL of a TCP server that calls `send_content(connection)` for one client."""
    with socket.create_server(("127.0.0.1", 0)) as server:

        def serve_client():
            with server.accept()[0] as connection:
                send_content(connection)

        thread = threading.Thread(target=serve_client, daemon=True)
        thread.start()
        yield f"tcp://127.0.0.1:{server.getsockname()[1]}"
        thread.join()
