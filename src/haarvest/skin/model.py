"""`SkinModel`: the probability that a color is skin, as a table over YCrCb."""

import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, cast

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageFilter

from haarvest.detections import Detection, Detections
from haarvest.errors import ModelError, ParameterError
from haarvest.files import PathLike, check_path, write_atomically
from haarvest.imaging.files import ImageLike, convert_to_array, convert_to_rgb
from haarvest.skin import adaptation
from haarvest.skin.colors import TableShape, compute_cells, convert_to_ycrcb, estimate_density, look_up_colors

type Method = Literal["range", "gaussian", "histogram"]
type Faces = Detections | Detection | ArrayLike

# (Cr, Cb) of the skin pixels in the UCI Skin Segmentation data set (Bhatt and Dhall, CC BY 4.0).
DEFAULT_MEAN = (159.4, 101.93)
DEFAULT_COVARIANCE = ((36.41, -40.74), (-40.74, 80.55))
_COVERAGE = 0.99  # The fraction of skin inside a fitted range, or inside a Gaussian's boundary.
_HISTOGRAM_SHAPE = (8, 128, 128)
_HISTOGRAM_BANDWIDTHS = (32.0, 3.0, 3.0)
_MAX_PIXELS_PER_IMAGE = 250_000
_FORMAT_VERSION = 1
type _Side = Annotated[int, msgspec.Meta(ge=1, le=256)]


class _SavedModel(msgspec.Struct, frozen=True):
    format: Literal["haarvest-skin"]
    version: Annotated[int, msgspec.Meta(ge=1, le=_FORMAT_VERSION)]
    shape: tuple[_Side, _Side, _Side]
    table: bytes  # zlib-compressed, 255 times the probability


def _tabulate_gaussian(mean: ArrayLike, covariance: ArrayLike) -> NDArray[np.float64]:
    """The probability is 1/2 on the ellipse that holds `_COVERAGE` of the distribution."""
    offsets = np.moveaxis(np.indices((256, 256)), 0, -1) - np.asarray(mean)
    squared_distances = (offsets @ np.linalg.inv(np.asarray(covariance)) * offsets).sum(axis=-1)
    density: NDArray[np.float64] = np.exp(-squared_distances / 2)[None]
    return density / (density + 1 - _COVERAGE)


def _convert_faces(faces: Faces) -> Detections:
    if isinstance(faces, Detections):
        return faces
    try:
        rows: Any = [faces] if isinstance(faces, Detection) else faces
        xyxy = np.asarray([getattr(row, "xyxy", row) for row in rows], np.float32)
    except (TypeError, ValueError) as error:
        raise ParameterError(f"faces must be Detections or rows of (x0, y0, x1, y1): {error}") from error
    if xyxy.size and (xyxy.shape[-1:] != (4,) or not np.isfinite(xyxy).all()):
        raise ParameterError(f"faces must be Detections or finite rows of (x0, y0, x1, y1), not shape {xyxy.shape}")
    count = xyxy.size // 4
    return Detections(xyxy.reshape(count, 4), np.ones(count, np.float32), np.full(count, "face"))


class SkinModel:
    """Classifies pixels by color. A model is immutable; `SkinModel()` is a Gaussian over (Cr, Cb).

    Args:
        probabilities: The probability of skin for each cell of the axes (Y, Cr, Cb). Each axis divides the
            values 0-255 into equal intervals, from 1 to 256 of them.
    """

    def __init__(self, probabilities: ArrayLike | None = None) -> None:
        table = np.asarray(
            _tabulate_gaussian(DEFAULT_MEAN, DEFAULT_COVARIANCE) if probabilities is None else probabilities
        )
        if table.ndim != 3 or not table.size or max(table.shape) > 256 or not 0 <= table.min() <= table.max() <= 1:
            raise ParameterError("probabilities must have three axes of 1 to 256 cells, and values from 0 to 1")
        self._table = np.rint(table * 255.0).astype(np.uint8)

    @classmethod
    def from_range(cls, cr: tuple[float, float] = (133, 173), cb: tuple[float, float] = (77, 127)) -> Self:
        """Return the rule `cr[0] <= Cr <= cr[1] and cb[0] <= Cb <= cb[1]`."""
        levels = np.arange(256)
        return cls(np.outer((cr[0] <= levels) & (levels <= cr[1]), (cb[0] <= levels) & (levels <= cb[1]))[None])

    @classmethod
    def fit(cls, pixels: ArrayLike, is_skin: ArrayLike | None = None, *, method: Method = "gaussian") -> Self:
        """Fit a model to uint8 RGB `pixels` of shape (..., 3), labelled by the booleans `is_skin` (default: all).

        `"range"` and `"gaussian"` describe the skin pixels' Cr and Cb. `"histogram"` applies Bayes' rule to
        smoothed YCrCb histograms of both classes.
        """
        rgb = np.asarray(pixels)
        if rgb.dtype != np.uint8 or rgb.shape[-1:] != (3,):
            raise ParameterError(f"pixels must be uint8 with shape (..., 3), not {rgb.dtype} with shape {rgb.shape}")
        labels = np.ones(rgb.shape[:-1], np.bool_) if is_skin is None else np.asarray(is_skin)
        if labels.shape != rgb.shape[:-1] or labels.dtype != np.bool_:
            raise ParameterError(
                f"is_skin must be bool with shape {rgb.shape[:-1]}, not {labels.dtype} with shape {labels.shape}"
            )
        if not labels.any():
            raise ParameterError("no pixel is labelled as skin")
        chroma = convert_to_ycrcb(rgb[labels])[:, 1:]
        if method == "range":
            tail = (1 - _COVERAGE) / 4
            low, high = np.quantile(chroma, [tail, 1 - tail], axis=0).tolist()
            return cls.from_range((low[0], high[0]), (low[1], high[1]))
        if method == "gaussian":
            # 1/12 is the variance of rounding, which also keeps a single color's covariance invertible.
            return cls(_tabulate_gaussian(chroma.mean(axis=0), np.cov(chroma.T, bias=True) + np.eye(2) / 12))
        if method != "histogram":
            raise ParameterError(f"method={method!r} must be 'range', 'gaussian' or 'histogram'")
        cells = compute_cells(rgb, _HISTOGRAM_SHAPE)
        skin, other = (
            estimate_density(cells[rows], _HISTOGRAM_SHAPE, _HISTOGRAM_BANDWIDTHS) * rows.mean()
            for rows in (labels, ~labels)
        )
        # The uniform term rejects colors that neither class contains.
        return cls(skin / (skin + other + 1 / skin.size))

    @classmethod
    def fit_masks(cls, images: Iterable[ImageLike], masks: Iterable[ImageLike], *, method: Method = "gaussian") -> Self:
        """Fit a model to `images` and their `masks`: boolean arrays, or images in which white is skin."""
        images, masks = list(images), list(masks)
        if len(images) != len(masks):
            raise ParameterError(f"there are {len(images)} images and {len(masks)} masks")
        pixels, labels = [np.empty((0, 3), np.uint8)], [np.empty(0, np.bool_)]
        for index, (image, mask) in enumerate(zip(images, masks, strict=True)):
            rgb, is_skin = convert_to_rgb(image), _convert_mask(mask)
            if is_skin.shape != rgb.shape[:2]:
                name = mask if isinstance(mask, str | Path) else index
                raise ParameterError(f"mask {name} has shape {is_skin.shape}, but its image has {rgb.shape[:2]}")
            step = 1 + is_skin.size // _MAX_PIXELS_PER_IMAGE
            pixels.append(rgb.reshape(-1, 3)[::step].copy())
            labels.append(is_skin.reshape(-1)[::step].copy())
        return cls.fit(np.concatenate(pixels), np.concatenate(labels), method=method)

    def adapt(self, image: ImageLike, faces: Faces) -> Self:
        """Return a model of the people and the light in `image`, from its `faces`; this model if there are none."""
        rgb = convert_to_rgb(image)
        step = adaptation.get_sampling_step(rgb.shape)
        initial = self.compute_probability(rgb[::step, ::step])
        probabilities = adaptation.fit_face_colors(rgb, _convert_faces(faces), initial)
        return self if probabilities is None else type(self)(probabilities)

    def compute_probability(self, image: ImageLike) -> NDArray[np.float32]:
        """Return the (H, W) probabilities of skin."""
        return np.divide(self._look_up_colors(image), 255, dtype=np.float32)

    def compute_mask(self, image: ImageLike, faces: Faces = (), *, threshold: float = 0.5) -> NDArray[np.bool_]:
        """Return the (H, W) mask of pixels whose probability of skin exceeds `threshold`.

        With `faces`, the model first adapts to them, and a pixel's position and neighbors count as well.
        """
        if not 0 <= threshold <= 1:
            raise ParameterError(f"threshold={threshold!r} must be from 0 to 1")
        array, detections = convert_to_array(image), _convert_faces(faces)
        if not len(detections):
            return self._look_up_colors(array) > int(255 * threshold)
        levels = Image.fromarray(self.adapt(array, detections)._look_up_colors(array))
        prior = adaptation.compute_spatial_prior(array.shape, detections)
        # The probability by color at which the posterior under each prior equals `threshold`.
        odds = threshold * (1 - prior) * adaptation.BASE_PRIOR
        limits = odds / (odds + (1 - threshold) * prior * (1 - adaptation.BASE_PRIOR))
        radius = 0.025 * float(np.median(detections.xywh[:, 2]))
        limit_image = Image.fromarray((255 * limits).astype(np.uint8))
        limit_image = limit_image.filter(ImageFilter.BoxBlur(4 * radius / adaptation.get_sampling_step(array.shape)))
        smoothed = levels.filter(ImageFilter.BoxBlur(max(radius, 1)))
        return np.asarray(smoothed) > np.asarray(limit_image.resize(levels.size, Image.Resampling.BILINEAR))

    def _look_up_colors(self, image: ImageLike) -> NDArray[np.uint8]:
        array = convert_to_array(image)
        rgb = array if array.shape[2:] == (3,) else convert_to_rgb(array)
        return look_up_colors(rgb, self._table)

    def save(self, path: PathLike) -> None:
        """Write the model as JSON."""
        shape = cast("TableShape", self._table.shape)
        saved = _SavedModel("haarvest-skin", _FORMAT_VERSION, shape, zlib.compress(self._table.tobytes()))
        write_atomically(path, msgspec.json.encode(saved))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a model that `save` wrote."""
        check_path("path", path)
        try:
            saved = msgspec.json.decode(Path(path).read_text("utf-8-sig"), type=_SavedModel)
            content = zlib.decompressobj().decompress(saved.table, 256**3)
            return cls(np.frombuffer(content, np.uint8).reshape(saved.shape) / 255)
        except OSError as error:
            raise ModelError(f"cannot read the skin model {path}: {error.strerror}") from error
        except (msgspec.DecodeError, zlib.error, ValueError) as error:
            raise ModelError(f"{path} is not a valid skin model: {error}") from error


def _convert_mask(mask: ImageLike) -> NDArray[Any]:
    """Pixels above half of the mask's maximum are skin, so that both 0/255 and 0/1 masks work."""
    if isinstance(mask, np.ndarray) and mask.dtype == np.bool_:
        return mask
    levels = convert_to_rgb(mask).max(axis=2)
    return np.asarray(levels > levels.max() // 2)
