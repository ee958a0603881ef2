"""A drop-in for OpenCV 4's `CascadeClassifier` and `groupRectangles`, with OpenCV's names and BGR images."""

import functools
import math
import operator
import os
from collections.abc import Callable, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any
lazy from xml.etree import ElementTree

import numpy as np
from numpy.typing import ArrayLike, NDArray

from haarvest.cascade.files import read_model_content, resolve_model_path
from haarvest.cascade.model import Cascade
from haarvest.cascade.trees import LbpTrees
from haarvest.detection.clusters import CLUSTER, DEFAULT_TOLERANCE
from haarvest.detection.options import DetectorOptions, check_scale_factor
from haarvest.detection.runtime.host import run_job
from haarvest.detection.runtime.model import pack_options
from haarvest.detection.runtime.structs import CLUSTERS
from haarvest.errors import HaarvestError, ImageError, ModelError, ParameterError
from haarvest.files import PathLike, check_path, refuse_overwriting_inputs
from haarvest.geometry.boxes import convert_to_xyxy
from haarvest.imaging.files import convert_to_array
from haarvest.parallel import resolve_thread_count
lazy from haarvest.cascade.formats.xml_elements import parse_storage
lazy from haarvest.cascade.formats.xml_reader import decode_xml, is_old_schema
lazy from haarvest.detection.grouping import group_boxes
lazy from haarvest.stock import fetch_cascade

__all__ = [
    "CASCADE_DO_CANNY_PRUNING",
    "CASCADE_DO_ROUGH_SEARCH",
    "CASCADE_FIND_BIGGEST_OBJECT",
    "CASCADE_SCALE_IMAGE",
    "CascadeClassifier",
    "error",
    "fetch_cascade",
    "groupRectangles",
    "patch_cv2",
]

CASCADE_DO_CANNY_PRUNING = 1
CASCADE_SCALE_IMAGE = 2
CASCADE_FIND_BIGGEST_OBJECT = 4
CASCADE_DO_ROUGH_SEARCH = 8

error = HaarvestError
"""Raised where OpenCV raises `cv2.error`."""

type _Image = NDArray[np.uint8] | None
type _Size = Sequence[int] | None
type _Array = NDArray[Any] | tuple[()]


class CascadeClassifier:
    """`cv2.CascadeClassifier`. `threads` defaults to one per CPU; `flags` is ignored, as in OpenCV."""

    def __init__(self, filename: PathLike | None = None, *, threads: int | None = None) -> None:
        self._thread_count = resolve_thread_count(threads)
        self._cascade: Cascade | None = None
        self._missing_path: PathLike | None = None
        if filename is not None:
            self.load(filename)

    def load(self, filename: PathLike) -> bool:
        """Load a model. A missing file returns `False` and empties the classifier; a malformed one raises."""
        self._cascade = self._missing_path = None
        if not filename or not resolve_model_path(filename).exists():
            self._missing_path = filename
            return False
        cascade = Cascade.load(filename)
        if cascade.is_native:
            raise ModelError(f"{filename} is a native model: run it with haarvest.Detector")
        self._cascade = cascade
        return True

    def read(self, node: Any) -> bool:
        """Load a model from a `cv2.FileNode`, and return whether it is one."""
        storage = ElementTree.Element("opencv_storage")
        storage.append(_convert_node(node, "cascade"))
        try:
            self._cascade = decode_xml(ElementTree.tostring(storage), "object")
        except ModelError:
            self._cascade = None
        return self._cascade is not None

    def empty(self) -> bool:
        """Return whether no model is loaded."""
        return self._cascade is None

    def getOriginalWindowSize(self) -> tuple[int, int]:
        """Return the model's (width, height)."""
        return self._get_cascade().window_size

    def getFeatureType(self) -> int:
        """Return 0 for Haar and 1 for LBP."""
        return int(isinstance(self._get_cascade().classifiers, LbpTrees))

    def isOldFormatCascade(self) -> bool:
        """Return `False`: an old file is converted when it loads."""
        self._get_cascade()
        return False

    @staticmethod
    def convert(oldcascade: PathLike, newcascade: PathLike) -> bool:
        """Write an old XML file in the new schema. Return `False` if the input is missing or not old."""
        if not Path(oldcascade).is_file():
            return False
        cascade, content = Cascade.load(Path(oldcascade)), read_model_content(Path(oldcascade))
        if content.lstrip().startswith(b"{") or not is_old_schema(parse_storage(content)):
            return False
        refuse_overwriting_inputs(newcascade, [oldcascade])
        cascade.save(newcascade)
        return True

    def detectMultiScale(
        self,
        image: _Image,
        scaleFactor: float = 1.1,
        minNeighbors: int = 3,
        flags: int = 0,
        minSize: _Size = None,
        maxSize: _Size = None,
    ) -> _Array:
        """Return int32 rows of (x, y, width, height), or `()`."""
        clusters = self._find_clusters(image, scaleFactor, minNeighbors, minSize, maxSize)
        return () if clusters is None else _format_clusters(clusters)[0]

    def detectMultiScale2(
        self,
        image: _Image,
        scaleFactor: float = 1.1,
        minNeighbors: int = 3,
        flags: int = 0,
        minSize: _Size = None,
        maxSize: _Size = None,
    ) -> tuple[_Array, _Array]:
        """Return the boxes, and the number of windows in each."""
        return _format_clusters(self._find_clusters(image, scaleFactor, minNeighbors, minSize, maxSize))

    def detectMultiScale3(
        self,
        image: _Image,
        scaleFactor: float = 1.1,
        minNeighbors: int = 3,
        flags: int = 0,
        minSize: _Size = None,
        maxSize: _Size = None,
        outputRejectLevels: bool = False,
    ) -> tuple[_Array, _Array, _Array]:
        """Return the boxes, the model's number of stages per box, and each box's largest last-stage sum."""
        clusters = self._find_clusters(image, scaleFactor, minNeighbors, minSize, maxSize)
        if clusters is None:
            return (), (), ()
        stage_counts = np.full(len(clusters), len(self._get_cascade().stages), np.int32)
        return _format_clusters(clusters)[0], stage_counts, clusters["score"].astype(np.float64)

    def _get_cascade(self) -> Cascade:
        if self._cascade is None:
            cause = "no model was loaded" if self._missing_path is None else f"{self._missing_path} does not exist"
            raise ModelError(f"the classifier is empty: {cause}. fetch_cascade(name) downloads a stock cascade")
        return self._cascade

    def _find_clusters(
        self, image: Any, scale_factor: float | None, min_neighbors: int | None, min_size: _Size, max_size: _Size
    ) -> NDArray[np.void] | None:
        cascade = self._get_cascade()
        lower = (0, 0) if min_size is None else _check_size("minSize", min_size)
        upper = (0, 0) if max_size is None else _check_size("maxSize", max_size)
        arguments = scale_factor, min_neighbors, lower, upper, self._thread_count
        try:
            options = _pack_cached_options(*arguments)
        except TypeError:  # An argument is not hashable.
            options = _pack_options(*arguments)
        if type(image) is not np.ndarray:
            if image is None:
                return None
            image = np.asarray(image.get() if type(image).__name__ == "UMat" else image)
        if not image.size:
            return None
        if image.dtype.char != "B":
            raise ImageError(f"image has dtype {image.dtype}, expected uint8, as in OpenCV")
        rows = run_job(cascade, convert_to_array(image), options, True)
        return None if rows is None else rows.view(CLUSTER)[:, 0]


def _pack_options(
    scale_factor: Any, min_neighbors: Any, min_size: tuple[int, int], max_size: tuple[int, int], thread_count: int
) -> bytes:
    scale_factor = check_scale_factor("scaleFactor", 1.1 if scale_factor is None else scale_factor)
    min_neighbors = _check_integer("minNeighbors", 3 if min_neighbors is None else min_neighbors)
    lower = min(min_size[0], 2**31 - 1), min(min_size[1], 2**31 - 1)
    upper = max_size if all(max_size) else (math.inf, math.inf)
    options = DetectorOptions(lower, upper, scale_factor, 0, min_neighbors, None, "image", False, thread_count)
    struct = pack_options(options, thread_count)
    struct["output"] = CLUSTERS
    return struct.tobytes()


_pack_cached_options = functools.lru_cache(64, typed=True)(_pack_options)


def groupRectangles(rectList: ArrayLike, groupThreshold: int, eps: float = DEFAULT_TOLERANCE) -> tuple[_Array, _Array]:
    """Return the mean (x, y, width, height) of each cluster with more than `groupThreshold` members, and its count."""
    try:
        xywh = np.asarray(() if rectList is None else rectList, np.float64)
        xywh = np.rint(xywh.reshape(len(xywh), 4))
    except (TypeError, ValueError) as cause:
        raise ParameterError("rectList must be a sequence of (x, y, width, height)") from cause
    if not ((np.abs(xywh) < 2**31).all() and (xywh[:, 2:] >= 0).all()):
        raise ParameterError("rectList must hold 32-bit integers, with no negative width or height")
    if not 0 <= eps < math.inf:
        raise ParameterError(f"eps={eps!r} must be a finite number, at least 0")
    xyxy, threshold = convert_to_xyxy(xywh.astype(np.int64)), _check_integer("groupThreshold", groupThreshold)
    return _format_clusters(group_boxes(xyxy, threshold, float(eps)))


def patch_cv2(*, cascade_directory: PathLike | None = None) -> None:
    """Give the installed `cv2` this module's `CascadeClassifier`, `groupRectangles` and `CASCADE_*` constants.

    Call it before importing a library that uses them. Through `cv2`, they raise `cv2.error`.

    Args:
        cascade_directory: Becomes `cv2.data.haarcascades`, which holds no XML files in OpenCV 5's main wheel.
    """
    import cv2.data

    module: Any = cv2
    if cascade_directory is not None:
        check_path("cascade_directory", cascade_directory)
        if not Path(cascade_directory).is_dir():
            raise ParameterError(f"cascade_directory={os.fspath(cascade_directory)!r} is not a directory")
        module.data.haarcascades = f"{Path(cascade_directory).absolute()}{os.sep}"

    def translate_errors(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            try:
                return function(*arguments, **keywords)
            except HaarvestError as cause:
                raise cv2.error(str(cause)) from cause

        return call

    methods: dict[str, Any] = {
        name: translate_errors(getattr(CascadeClassifier, name))
        for name in vars(CascadeClassifier)
        if not name.startswith("_")
    }
    methods["convert"] = staticmethod(methods["convert"])
    module.CascadeClassifier = type("CascadeClassifier", (CascadeClassifier,), methods | {"__module__": "cv2"})
    module.CascadeClassifier_convert, module.groupRectangles = methods["convert"], translate_errors(groupRectangles)
    vars(cv2).update({name: globals()[name] for name in __all__ if name.startswith("CASCADE_")})


def _format_clusters(clusters: NDArray[np.void] | None) -> tuple[_Array, _Array]:
    if clusters is None or not len(clusters):
        return (), ()
    columns = clusters.view(np.int64).reshape(len(clusters), -1)
    xywh = columns[:, :4].astype(np.int32)
    xywh[:, 2:] -= xywh[:, :2]
    return xywh, clusters["count"].astype(np.int32)


def _check_integer(name: str, value: Any) -> int:
    if not isinstance(value, (int, Integral)) or abs(int(value)) >= 2**31:
        raise ParameterError(f"{name}={value!r} must be a 32-bit integer")
    return int(value)


def _check_size(name: str, size: Sequence[int]) -> tuple[int, int]:
    try:
        width, height = map(operator.index, size)
    except (TypeError, ValueError) as cause:
        raise ParameterError(f"{name}={size!r} must be two integers (width, height)") from cause
    return width, height


def _convert_node(node: Any, tag: str) -> ElementTree.Element:
    """Return the XML element that a `cv2.FileNode` was, or could have been, parsed from."""
    element = ElementTree.Element(tag)
    items = [node.at(index) for index in range(node.size())] if node.isSeq() else [node]
    if node.isMap():
        element.extend(_convert_node(node.getNode(key), key) for key in node.keys())  # noqa: SIM118
    elif node.isSeq() and any(item.isSeq() or item.isMap() for item in items):
        element.extend(_convert_node(item, "_") for item in items)
    else:
        element.text = " ".join(item.string() if item.isString() else f"{item.real():.17g}" for item in items)
    return element
