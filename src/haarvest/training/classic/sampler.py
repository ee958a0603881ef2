"""The samples of a step: augmented objects and background windows that the cascade so far accepts."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from haarvest.cascade.model import Cascade
from haarvest.cascade.windows import compute_norms
from haarvest.progress import Monitor
from haarvest.scan.windows import classify_windows
from haarvest.training.data.augmentation import Augmentation, sample_positives
from haarvest.training.data.loading import Geometry, Patches, TrainingData
from haarvest.training.data.mining import MAX_PASS_COUNT, REJECTED_COPY_COUNT, MiningPolicy, mine_negatives
from haarvest.training.data.mosaics import create_scenes
from haarvest.training.data.split import draw_held_out
from haarvest.training.options import TrainingOptions

MIN_DEVIATION = 10  # OpenCV rejects a window with less contrast.
_MIN_VISIT_COUNT, _MAX_VISIT_COUNT, _VISITS_PER_INVERSE_RATIO = 64, 400, 4  # scenes that share one request
_MAX_REDRAW_FACTOR = 3


class Negatives(NamedTuple):
    """Distinct windows, of which the first `mined_count` are new, and the acceptance ratio of the scan for those."""

    windows: NDArray[np.uint8]
    mined_count: int
    scanned_count: int
    acceptance_ratio: float


class WindowSampler:
    """Draws uint8 (N, H, W) windows from the training data. A cascade of `None` has no stages."""

    def __init__(
        self, data: TrainingData, settings: TrainingOptions, rng: np.random.Generator, thread_count: int
    ) -> None:
        self._settings, self._thread_count = settings, thread_count
        self._geometry = geometry = Geometry(settings["window_size"], settings["object_size"])
        is_held_out = np.zeros(len(data.objects), np.bool_)
        is_held_out[draw_held_out(np.arange(len(data.objects)), settings["validation_fraction"], rng)] = True
        held_out, data = data.objects[is_held_out], data._replace(objects=data.objects[~is_held_out])
        self._validation_windows = sample_positives(held_out, geometry, Augmentation(), len(held_out), rng)
        self._scenes = create_scenes(data, geometry, rng)
        flips = settings["flip"], settings["flip_vertical"]
        self._objects, self._rejected = data.objects.add_flips(flips), data.rejected.add_flips(flips)
        self._policy = MiningPolicy(settings["mining_pixel_count"], MAX_PASS_COUNT, flips=flips)

    def compute_margins(self, cascade: Cascade, windows: NDArray[np.uint8]) -> NDArray[np.float64]:
        """Return the last stage's sum minus its threshold, or -inf for a rejected window."""
        return classify_windows(cascade, windows, self._thread_count).margins

    def select_accepted(self, cascade: Cascade | None, windows: NDArray[np.uint8]) -> NDArray[np.uint8]:
        if cascade is not None:
            return windows[self.compute_margins(cascade, windows) >= 0]
        inverse_deviations = compute_norms(windows) * (windows.shape[1] - 2) * (windows.shape[2] - 2)
        return windows.compress((inverse_deviations > 0) & (inverse_deviations < 1 / MIN_DEVIATION), axis=0)

    def _draw_accepted(
        self, cascade: Cascade | None, patches: Patches, count: int, rng: np.random.Generator
    ) -> NDArray[np.uint8]:
        settings = self._settings
        augmentation = Augmentation(settings["jitter"], settings["rotation"], settings["lighting"])
        windows = sample_positives(patches, self._geometry, augmentation, count, rng, self._thread_count)
        return self.select_accepted(cascade, windows)

    def draw_positives(self, cascade: Cascade | None, rng: np.random.Generator) -> NDArray[np.uint8]:
        """Return about `positive_count` accepted samples; a second draw replaces those that are rejected."""
        count = self._settings["positive_count"]
        first = self._draw_accepted(cascade, self._objects, count, rng)
        if len(first) == count:
            return first
        extra_count = round(count * min(count / max(len(first), 1) - 1, _MAX_REDRAW_FACTOR))
        return np.concatenate([first, self._draw_accepted(cascade, self._objects, max(extra_count, 1), rng)])

    def mine_negatives(
        self,
        cascade: Cascade | None,
        kept: NDArray[np.uint8],
        expected_ratio: float,
        rng: np.random.Generator,
        monitor: Monitor,
    ) -> Negatives:
        """Return up to `negative_count` windows: at least half new ones, if they exist, then the first of `kept`."""
        total = self._settings["negative_count"]
        count = total - min(len(kept), total // 2)
        # While most windows pass, a scan is expensive, and the small stages need little variety.
        visit_count = min(max(round(_VISITS_PER_INVERSE_RATIO / expected_ratio), _MIN_VISIT_COUNT), _MAX_VISIT_COUNT)
        policy = self._policy._replace(max_visit_count=visit_count)
        mined = mine_negatives(cascade, self._scenes, self._geometry, policy, count, rng, self._thread_count, monitor)
        new = mined.samples if cascade is not None else self.select_accepted(None, mined.samples)
        parts = [new]
        if len(self._rejected):
            copy_count = min(REJECTED_COPY_COUNT * len(self._rejected), total // 4 + 1)
            parts.append(self._draw_accepted(cascade, self._rejected, copy_count, rng))
        windows = np.concatenate([*parts, kept])
        first_rows = {window.tobytes(): row for row, window in reversed(list(enumerate(windows)))}
        ratio = mined.accepted_count / max(mined.scanned_count, 1)
        return Negatives(windows[sorted(first_rows.values())[:total]], len(new), mined.scanned_count, ratio)

    def measure_recall(self, cascade: Cascade) -> float | None:
        """Return the fraction of the held-out objects whose centered window passes."""
        windows = self._validation_windows
        return len(self.select_accepted(cascade, windows)) / len(windows) if len(windows) else None
