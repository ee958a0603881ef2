import struct

import av
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageCms, ImageSequence, PngImagePlugin

from haarvest import read_image, read_video
from haarvest.errors import ImageError
from tests.tracking.scenes import PLAIN, Actor, find_covered_frames, is_covered, render_frames


def read_frames(path):
    """Return the RGBA frames, their durations and the loop count."""
    with Image.open(path) as image:
        loop = image.info.get("loop")
        frames = [(np.array(item.convert("RGBA")), item.info.get("duration")) for item in ImageSequence.Iterator(image)]
    return *map(list, zip(*frames, strict=True)), loop


def save_frames(path, frames, **options):
    first, *others = (item if isinstance(item, Image.Image) else Image.fromarray(item) for item in frames)
    first.save(path, save_all=True, append_images=others, **options)
    return path


def test_jpeg_loses_location_and_embedded_images_but_keeps_its_date(tmp_path, redactor, photo):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSAreaInformation] = b"secret"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2020:02:03 04:05:06"
    image = Image.fromarray(np.rot90(photo[0]))
    image.save(
        tmp_path / "in.jpg", "MPO", save_all=True, append_images=[image], exif=exif, comment="secret", xmp=b"secret"
    )
    assert redactor.redact_file(tmp_path / "in.jpg", tmp_path / "out.jpg") == 1
    content = (tmp_path / "out.jpg").read_bytes()
    assert (content.count(b"\xff\xd8\xff"), b"secret" in content) == (1, False)
    assert b"2020:02:03 04:05:06" in content
    assert is_covered(read_image(tmp_path / "out.jpg"), photo[1][0])


@pytest.mark.parametrize("suffix", [".tif", ".webp", ".png", ".gif"])
def test_every_page_or_animation_frame_is_covered(tmp_path, redactor, photo, suffix):
    first, second = Image.fromarray(photo[0]), Image.fromarray(photo[0] - photo[0] // 8)
    first.save(tmp_path / f"in{suffix}", save_all=True, append_images=[second], duration=100)
    redactor.redact_file(tmp_path / f"in{suffix}", tmp_path / f"out{suffix}")
    with Image.open(tmp_path / f"out{suffix}") as image:
        frames = [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(image)]
    assert [is_covered(frame, photo[1][0]) for frame in frames] == [True, True]


@pytest.mark.parametrize("tags", [{254: 1}, {254: 4}, {255: 2}])
@pytest.mark.parametrize("index", [0, 1])
def test_tiff_page_that_is_marked_as_a_preview_is_dropped(tmp_path, redactor, photo, tags, index):
    preview = Image.fromarray(photo[0]).resize((30, 40))
    preview.encoderinfo = {"tiffinfo": tags}
    page = Image.fromarray(photo[0])
    page.encoderinfo = {"tiffinfo": {}}
    source = save_frames(
        tmp_path / "in.tif", [page, preview] if index else [preview, page], tiffinfo={} if index else tags
    )
    assert redactor.redact_file(source, tmp_path / "out.tif") == 1
    assert [is_covered(frame, photo[1][0]) for frame in read_frames(tmp_path / "out.tif")[0]] == [True]


def test_unmarked_previews_are_dropped_and_other_small_pages_are_kept(tmp_path, redactor, scenery):
    page = Image.fromarray(scenery)
    previews = [page.resize((80, 60), Image.Resampling.NEAREST), page.reduce(2).convert("L")]
    source = save_frames(tmp_path / "in.tif", [page, *previews, page.rotate(180).reduce(5)])
    redactor.redact_file(source, tmp_path / "out.tif")
    assert [frame.shape[:2] for frame in read_frames(tmp_path / "out.tif")[0]] == [(240, 320), (48, 64)]


def test_tiff_with_only_a_preview_is_refused(tmp_path, redactor):
    Image.fromarray(PLAIN).save(tmp_path / "in.tif", tiffinfo={254: 1})
    with pytest.raises(ImageError, match=r"in\.tif: its only readable pages are previews"):
        redactor.redact_file(tmp_path / "in.tif", tmp_path / "out.tif")


def test_substitute_for_an_animation_is_dropped(tmp_path, redactor):
    source = save_frames(tmp_path / "in.png", [PLAIN, PLAIN + 1, PLAIN + 2], default_image=True, duration=[40, 70])
    redactor.redact_file(source, tmp_path / "out.png")
    frames, durations, _ = read_frames(tmp_path / "out.png")
    assert ([frame[0, 0, 0] for frame in frames], durations) == ([171, 172], [40, 70])


def test_heif_thumbnail_and_second_image_are_dropped(tmp_path, redactor, photo):
    pillow_heif.register_heif_opener()
    redactor.redact_file(save_frames(tmp_path / "in.heic", [photo[0]] * 2, thumbnails=[64]), tmp_path / "out.heic")
    assert [image.info["thumbnails"] for image in pillow_heif.open_heif(tmp_path / "out.heic")] == [[]]


@pytest.mark.parametrize("suffix", [".png", ".tif", ".avif", ".webp", ".heic", ".gif", ".jpg", ".bmp", ".tga", ".jp2"])
def test_output_does_not_depend_on_hidden_pixels(tmp_path, redactor, scenery, suffix):
    outputs = []
    for hidden in scenery[:64, :32], scenery[-64:, :32]:
        pixels = np.dstack([scenery[:64, :64], np.full((64, 64), 255, np.uint8)])
        pixels[:, :32, :3], pixels[:, :16, 3], pixels[:, 16:32, 3] = hidden, 0, 2
        Image.fromarray(pixels).save(tmp_path / "in.png")
        redactor.redact_file(tmp_path / "in.png", tmp_path / f"out{suffix}")
        outputs.append((tmp_path / f"out{suffix}").read_bytes())
        assert not redactor.redact_image(pixels)[0][:, :32, :3].any()
    assert outputs[0] == outputs[1]
    assert abs(read_image(tmp_path / f"out{suffix}")[:, 36:] - scenery[:64, 36:64].astype(int)).mean() < 4


@pytest.mark.parametrize(
    ("suffix", "loop"), [(".gif", None), (".gif", 0), (".gif", 3), (".webp", 1), (".webp", 0), (".png", 0), (".png", 3)]
)
def test_animation_keeps_its_transparency_timing_and_looping(tmp_path, redactor, suffix, loop):
    frames = np.zeros((3, 32, 48, 4), np.uint8)
    for index, frame in enumerate(frames):
        frame[..., 0], frame[:, 16 * index : 16 * index + 16] = 200, (10, 20, 30 + index, 255)
    options = {"disposal": 2} if suffix == ".gif" else {"lossless": True, "exact": True}
    options |= {} if loop is None else {"loop": loop}
    source = save_frames(tmp_path / f"in{suffix}", frames, duration=[10, 250, 1500], **options)
    redactor.redact_file(source, tmp_path / f"out{suffix}")
    written, *timing = read_frames(tmp_path / f"out{suffix}")
    assert timing == [[10, 250, 1500], loop]
    np.testing.assert_array_equal(np.array(written)[..., 3], frames[..., 3])
    assert np.array(written)[..., 0].max() < 40


def test_gif_keeps_its_colors_and_its_play_count_in_another_format(tmp_path, redactor):
    frames = [Image.frombytes("P", (16, 16), np.roll(np.arange(256, dtype=np.uint8), shift)) for shift in (0, 1)]
    for frame in frames:
        frame.putpalette(np.arange(256, dtype=np.uint8).repeat(3).tobytes())
    source = save_frames(tmp_path / "in.gif", frames, transparency=0, disposal=2, duration=50, loop=2)
    for name, loop in ("out.gif", 2), ("out.png", 3):
        redactor.redact_file(source, tmp_path / name)
        np.testing.assert_allclose(read_frames(tmp_path / name)[0], read_frames(source)[0], atol=1)
        assert read_frames(tmp_path / name)[2] == loop


@pytest.mark.parametrize(("source", "output"), [("in.png", "out.png"), ("in.gif", "out.gif"), ("in.gif", "out.mp4")])
def test_animation_is_tracked_through_a_frame_without_a_detection(tmp_path, redactor, scenery, head, source, output):
    actor = Actor(head, lambda index: (50, 60, 50, 0) if index != 2 else None)
    frames, boxes = zip(*render_frames(scenery[60:180, :160], [actor], 5, noise=0), strict=True)
    frames = [np.roll(frame, index % 2, axis=1) for index, frame in enumerate(frames)]
    redactor.redact_file(save_frames(tmp_path / source, frames, duration=40), tmp_path / output)
    assert find_covered_frames(read_video(tmp_path / output), boxes[0][0]) == [0, 1, 2, 3, 4]


def read_cicp(path):
    """Return the codes of the primaries and the transfer function, or (2, 2) for none."""
    content = path.read_bytes()
    if (index := content.find(b"colrnclx")) >= 0:
        return struct.unpack_from(">HH", content, index + 8)
    return struct.unpack_from("BB", content, content.index(b"cICP") + 4) if b"cICP" in content else (2, 2)


@pytest.mark.parametrize("cicp", [(9, 16), (12, 13), (2, 2)])
def test_color_tags_pass_through_heif_avif_and_png(tmp_path, redactor, cicp):
    pillow_heif.register_heif_opener()
    source, color = tmp_path / "in.heic", (200, 60, 30)
    options = {"color_primaries": cicp[0], "transfer_characteristics": cicp[1], "matrix_coefficients": 9}
    Image.new("RGB", (64, 64), color).save(source, **options)
    for name in "a.heic", "b.avif", "c.avif", "d.png", "e.png", "f.heic":
        redactor.redact_file(source, source := tmp_path / name)
        assert read_cicp(source) == cicp, name
    assert read_image(source)[32, 32].tolist() == pytest.approx(color, abs=4)
    assert pillow_heif.open_heif(tmp_path / "a.heic").info["nclx_profile"]["matrix_coefficients"] == 9
    with av.open(tmp_path / "c.avif") as container:
        picture = next(container.decode(video=0))
    assert (picture.color_primaries, picture.color_trc) == cicp


def test_png_keeps_its_gamma_and_chromaticity(tmp_path, redactor):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", 55555))
    chunks.add(b"cHRM", struct.pack(">8I", *range(10_000, 90_000, 10_000)))
    Image.fromarray(PLAIN).save(tmp_path / "in.png", pnginfo=chunks)
    redactor.redact_file(tmp_path / "in.png", tmp_path / "out.png")
    with Image.open(tmp_path / "out.png") as image:
        assert (image.info["gamma"], image.info["chromaticity"][-1]) == (0.55555, 0.8)


@pytest.mark.parametrize("suffix", [".heic", ".avif", ".png", ".jpg", ".tif", ".webp"])
def test_icc_profile_is_kept_and_not_contradicted(tmp_path, redactor, suffix):
    pillow_heif.register_heif_opener()
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(PLAIN).save(tmp_path / "in.jpg", icc_profile=profile)
    redactor.redact_file(tmp_path / "in.jpg", output := tmp_path / f"out{suffix}")
    with Image.open(output) as image:
        assert (image.info["icc_profile"], read_cicp(output)) == (profile, (2, 2))


@pytest.mark.parametrize("name", ["ten_bits.png", "ten_bits.tif", "bad_exif.png"])
def test_image_of_low_depth_or_with_damaged_metadata_is_redacted(tmp_path, redactor, photo, name):
    gray = np.asarray(Image.fromarray(photo[0]).convert("L"))
    if name == "bad_exif.png":
        Image.fromarray(gray).save(tmp_path / name, exif=b"Exif\0\0malformed")
    else:
        Image.fromarray(gray.astype(np.uint16) << 2).save(tmp_path / name)
    assert redactor.redact_file(tmp_path / name, tmp_path / "out.png") == 1
    written = read_image(tmp_path / "out.png")
    assert (np.ptp(written[35:85, 25:75]), written[:, 130:].mean()) == (0, pytest.approx(170, abs=2))
