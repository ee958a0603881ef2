"""Active learning: the user reviews uncertain detections, and those that are probably correct become pseudo-labels.

A model of few images ranks well but is poorly calibrated, so candidates are judged by their rank. The probability
that the candidate at rank r is accepted is modelled as 1 / (1 + (r / boundary) ** slope). The reviews of the model's
proposals give a posterior over the boundary and the slope, on a grid.
"""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from haarvest.datasets.model import LabelledImage
from haarvest.detections import Detections
from haarvest.geometry.boxes import compute_iou
from haarvest.studio.labels import MAX_DISTINCT_IOU, Box, list_boxes

type LabelsByIndex = Mapping[int, LabelledImage]

PAGE_SIZE = 24
MAX_INFERRED_COUNT = 200  # Each may add an image that training must decode.
_MAX_PROPOSALS_PER_IMAGE = 3
_BOUNDARY_COUNT = 400
_SLOPES = np.array([1.0, 1.5, 2.2, 3.3])
_EXPECTED_RECALL = 0.5  # at the boundary
_EXPECTED_GROWTH = 1.3  # from the objects found to the next model's boundary
_HIGH_CONFIDENCE, _LOW_CONFIDENCE, _MIN_CONFIDENT_FRACTION = 0.99, 0.05, 0.8
_PRIOR_SCALE = 0.5  # of the Laplace distribution of ln(boundary)
_RANK_FACTOR = 1.4  # Pages lie below the boundary, since inference supplies objects but no negatives.
_MIN_REVIEW_COUNT = 12
_MIN_INFERRED_PROBABILITY = 0.8


class Proposal(msgspec.Struct, frozen=True):
    """A detection in the image at `index`."""

    index: int
    xyxy: tuple[float, float, float, float]
    confidence: float

    def is_labelled(self, labels: LabelsByIndex) -> bool:
        """Return whether the box is in a complete image, or overlaps a box of any kind."""
        if (image := labels.get(self.index)) is None:
            return False
        boxes = np.vstack([image.xyxy, image.ignored, image.rejected])
        return image.is_complete or bool((compute_iou(np.array([self.xyxy]), boxes) > MAX_DISTINCT_IOU).any())


def create_proposals(index: int, detections: Detections) -> list[Proposal]:
    return [
        Proposal(index, Box(xyxy).xyxy, confidence)
        for xyxy, confidence in zip(detections.xyxy.tolist(), detections.confidence.tolist(), strict=True)
    ]


def group_boxes(proposals: Iterable[Proposal]) -> dict[int, tuple[Box, ...]]:
    """Return `proposals` as objects, by image index."""
    boxes: dict[int, tuple[Box, ...]] = {}
    for proposal in proposals:
        boxes[proposal.index] = (*boxes.get(proposal.index, ()), Box(proposal.xyxy))
    return boxes


class Ranking:
    """One model's `candidates` in the incomplete images, best first, and their acceptance probability given `labels`.

    `inferred` are the objects without a label that the model was trained on.
    """

    def __init__(
        self, candidates: Iterable[Proposal], labels: LabelsByIndex, inferred: Sequence[Proposal] = ()
    ) -> None:
        self._labels, self._inferred = labels, inferred
        complete = {index: len(image.xyxy) for index, image in labels.items() if image.is_complete}
        self._candidates = sorted((c for c in candidates if c.index not in complete), key=lambda c: -c.confidence)
        # Review saves a proposal's exact box, which distinguishes a reviewed proposal from a training label.
        indices = {candidate.index for candidate in self._candidates} & labels.keys()
        kinds = {(index, box.xyxy): box.kind for index in indices for box in list_boxes(labels[index])}
        keys = ((candidate.index, candidate.xyxy) for candidate in self._candidates)
        self._is_accepted = {rank: kinds[key] == "object" for rank, key in enumerate(keys, 1) if key in kinds}
        self._boundaries = np.geomspace(1, 2 * len(self._candidates) + 1, _BOUNDARY_COUNT)
        self._posterior = self._compute_posterior(self._predict_boundary(list(complete.values())))

    def _predict_boundary(self, complete_counts: list[int]) -> float:
        """Predict it from the complete images' object counts, earlier rounds' objects, and a gap in the scores."""
        indices = {candidate.index for candidate in self._candidates}
        object_count = (sum(complete_counts) + 1) / (len(complete_counts) + 1) * len(indices)
        found_count = sum(len(self._labels[index].xyxy) for index in indices & self._labels.keys())
        found_count += sum(proposal.index in indices for proposal in self._inferred) - sum(self._is_accepted.values())
        confident_count, candidate_count = (
            sum(candidate.confidence >= threshold for candidate in self._candidates)
            for threshold in (_HIGH_CONFIDENCE, _LOW_CONFIDENCE)
        )
        if confident_count >= _MIN_CONFIDENT_FRACTION * candidate_count:  # A smaller fraction suggests overconfidence.
            found_count = max(found_count, confident_count)
        return max(_EXPECTED_RECALL * object_count, _EXPECTED_GROWTH * found_count, 1)

    def _compute_probabilities(self, ranks: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the probability of acceptance by slope, boundary and rank."""
        probabilities: NDArray[np.float64] = 1 / (1 + (ranks / self._boundaries[:, None]) ** _SLOPES[:, None, None])
        return probabilities

    def _compute_posterior(self, expected_boundary: float) -> NDArray[np.float64]:
        """Return the probability of each slope and boundary."""
        accepted = self._compute_probabilities(np.array(list(self._is_accepted), np.float64))
        likelihoods = np.where(list(self._is_accepted.values()), accepted, 1 - accepted)
        log_prior = -abs(np.log(self._boundaries / expected_boundary)) / _PRIOR_SCALE
        log_posterior = np.log(likelihoods.clip(1e-12)).sum(axis=2) + log_prior
        weights: NDArray[np.float64] = np.exp(log_posterior - log_posterior.max())
        return weights / float(weights.sum())

    def _iterate_outward(self, center: int) -> Iterator[Proposal]:
        """Yield all candidates, by the distance of their positions from `center`."""
        below, above = range(center - 1, -1, -1), range(center, len(self._candidates))
        for position in heapq.merge(below, above, key=lambda position: abs(position - center)):
            yield self._candidates[position]

    def select_page(self) -> list[Proposal]:
        """Return unlabelled candidates near evenly spaced quantiles of the boundary, most confident first.

        The first page thus spans a wide range, and reviews narrow it. Few come from any one image, since those tend
        to be alike.
        """
        quantiles = (np.arange(PAGE_SIZE) + 0.5) / PAGE_SIZE
        page: list[Proposal] = []
        counts: Counter[int] = Counter()
        for rank in np.interp(quantiles, self._posterior.sum(axis=0).cumsum(), self._boundaries):
            for candidate in self._iterate_outward(min(int(_RANK_FACTOR * rank) - 1, len(self._candidates))):
                is_available = counts[candidate.index] < _MAX_PROPOSALS_PER_IMAGE and candidate not in page
                if is_available and not candidate.is_labelled(self._labels):
                    page.append(candidate)
                    counts[candidate.index] += 1
                    break
            else:
                break
        return sorted(page, key=lambda proposal: -proposal.confidence)

    def infer_objects(self) -> list[Proposal]:
        """Return unlabelled candidates that would probably be accepted. None ranks below every accepted one.

        With fewer than `_MIN_REVIEW_COUNT` reviews of this model, the inferred objects of its training set are kept.
        """
        probable = self._inferred
        if len(self._is_accepted) >= _MIN_REVIEW_COUNT:
            probabilities = np.tensordot(self._posterior, self._compute_probabilities(self._boundaries))
            last_rank = int(self._boundaries[probabilities >= _MIN_INFERRED_PROBABILITY].max(initial=0))
            accepted_ranks = [rank for rank, is_accepted in self._is_accepted.items() if is_accepted]
            probable = self._candidates[: min(last_rank, max(accepted_ranks, default=0))]
        unlabelled = [candidate for candidate in probable if not candidate.is_labelled(self._labels)]
        count = min(len(unlabelled), MAX_INFERRED_COUNT)
        return [unlabelled[position * len(unlabelled) // count] for position in range(count)]
