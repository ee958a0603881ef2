"""Active learning by uncertainty sampling: which detections are worth a person's decision."""

from collections import Counter
from collections.abc import Iterable, Mapping

import msgspec
import numpy as np

from haarvest.boxes import Detections, compute_iou
from haarvest.studio.labels import MAX_DISTINCT_IOU, Box, ImageLabels

PAGE_SIZE = 24
_MAX_PROPOSALS_PER_IMAGE = 3


class Proposal(msgspec.Struct, frozen=True):
    """A detection in the image at `index` that has no label yet."""

    index: int
    xyxy: tuple[float, float, float, float]
    confidence: float


def create_proposals(index: int, detections: Detections) -> list[Proposal]:
    return [
        Proposal(index, Box(xyxy).xyxy, confidence)
        for xyxy, confidence in zip(detections.xyxy.tolist(), detections.confidence.tolist(), strict=True)
    ]


def _compute_priority(proposal: Proposal) -> float:
    """Return the variance p(1 - p) of the answer, times p: objects are scarce, and complete images supply negatives."""
    return proposal.confidence**2 * (1 - proposal.confidence)


def _is_labelled(proposal: Proposal, labels: ImageLabels) -> bool:
    if labels.is_complete:
        return True
    return bool((compute_iou(np.array([proposal.xyxy]), labels.get_xyxy()) > MAX_DISTINCT_IOU).any())


def select_proposals(candidates: Iterable[Proposal], labels: Mapping[int, ImageLabels]) -> list[Proposal]:
    """Return the page of unlabelled `candidates` with the highest priority, most confident first.

    Few come from any one image, since those tend to be alike. `labels` is keyed by image index.
    """
    page: list[Proposal] = []
    counts: Counter[int] = Counter()
    for proposal in sorted(candidates, key=_compute_priority, reverse=True):
        if counts[proposal.index] == _MAX_PROPOSALS_PER_IMAGE:
            continue
        if proposal.index not in labels or not _is_labelled(proposal, labels[proposal.index]):
            page.append(proposal)
            counts[proposal.index] += 1
            if len(page) == PAGE_SIZE:
                break
    return sorted(page, key=lambda proposal: -proposal.confidence)
