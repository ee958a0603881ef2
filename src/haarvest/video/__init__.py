"""Video decoding and encoding. `Redactor` and `RedactionResult` are re-exported from `haarvest.redaction`."""

lazy from haarvest.redaction.redactor import RedactionResult, Redactor
lazy from haarvest.video.frame import Frame
lazy from haarvest.video.reader import VideoReader, read_video
lazy from haarvest.video.writer import VideoWriter, write_video

__all__ = ["Frame", "RedactionResult", "Redactor", "VideoReader", "VideoWriter", "read_video", "write_video"]
