"""Video files for tests, encoded with PyAV alone."""

import contextlib
import socket
import threading
from fractions import Fraction

import av
import numpy as np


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
    configure=None,
    **options,
):
    """Write RGB `frames` at 25 per second, or at `milliseconds`. `configure(container, stream)` runs first."""
    with av.open(path, "w", container_options=options) as container:
        stream = container.add_stream(codec, 25, {"preset": "ultrafast"} if codec == "libx264" else {})
        encoder = stream.cctx
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt = pixel_format
        encoder.time_base = Fraction(1, 25 if milliseconds is None else 1000)
        audio = container.add_stream(audio_codec, 48_000, layout=audio_layout) if audio_codec else None
        if configure:
            configure(container, stream)
        for index, pixels in enumerate(frames):
            picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            picture = picture.reformat(format=pixel_format, dst_color_range=encoder.color_range or None)
            picture.pts, picture.time_base = index if milliseconds is None else milliseconds[index], encoder.time_base
            container.mux(stream.encode(picture))
            if audio:
                tone = np.sin(np.arange(index * 1920, (index + 1) * 1920, dtype=np.float32) / 20) / 2
                samples = av.AudioFrame.from_ndarray(tone[None], "flt", "mono")
                samples.sample_rate, samples.pts = 48_000, index * 1920
                container.mux(audio.encode(samples))
        container.mux(stream.encode(None))
        if audio:
            container.mux(audio.encode(None))
    return path


def read_audio_packets(path):
    with av.open(path) as container:
        return [(float(item.pts * item.time_base), bytes(item)) for item in container.demux(audio=0) if item.size]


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
