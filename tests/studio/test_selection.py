import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from haarvest.studio.frames import Frame
from haarvest.studio.labels import Box, create_labels
from haarvest.studio.selection import MAX_INFERRED_COUNT, PAGE_SIZE, Proposal, Ranking

XYXY = (10, 10, 50, 50)
FRAME = Frame((100, 100))


def create_candidates(count):
    """The candidate in the image at `index` has the rank `index + 1`."""
    return [Proposal(index, XYXY, 1 / (index + 1)) for index in range(count)]


def review_page(candidates, labels, object_count):
    """Accept the proposals in the first `object_count` images, reject the others, and return their indices."""
    indices = [proposal.index for proposal in Ranking(candidates, labels).select_page()]
    for index in indices:
        labels[index] = create_labels(FRAME, (Box(XYXY, "object" if index < object_count else "rejected"),))
    return indices


@pytest.mark.parametrize("object_count", [150, 600, 1500])
def test_pages_converge_on_the_boundary_and_only_objects_are_inferred(object_count):
    candidates, labels = create_candidates(2000), {}
    pages = [review_page(candidates, labels, object_count) for _ in range(5)]
    assert np.ptp(np.log(pages[-1])) < np.ptp(np.log(pages[0])) / 2
    assert np.median(pages[-1]) == pytest.approx(object_count, rel=0.35)
    inferred = {proposal.index for proposal in Ranking(candidates, labels).infer_objects()}
    assert min(object_count / 3, MAX_INFERRED_COUNT) <= len(inferred) <= MAX_INFERRED_COUNT
    assert max(inferred) < object_count
    assert inferred.isdisjoint(labels)


def test_first_page_of_a_decisive_model_has_mostly_low_confidences():
    candidates = [Proposal(index // 2, (index, 0, index + 1, 1), 0.999 if index < 200 else 0.4) for index in range(230)]
    assert sum(proposal.confidence < 0.5 for proposal in Ranking(candidates, {}).select_page()) >= 16


def test_overconfidence_does_not_move_the_first_page():
    candidates = [Proposal(index // 5, (index, 0, index + 1, 1), 1 - (index / 1000) ** 4) for index in range(1000)]
    modest = [Proposal(c.index, c.xyxy, c.confidence / 2) for c in candidates]
    first, second = ([proposal.xyxy for proposal in Ranking(c, {}).select_page()] for c in (candidates, modest))
    assert first == second


def test_nothing_is_inferred_below_the_reviews_or_after_only_rejections():
    candidates = create_candidates(500)
    accepted, rejected = (
        {index: create_labels(FRAME, (Box(XYXY, kind),)) for index in range(12, 36)} for kind in ("object", "rejected")
    )
    assert Ranking(candidates, accepted).infer_objects() == candidates[:12]
    assert Ranking(candidates, rejected).infer_objects() == []


def test_without_reviews_the_earlier_inferred_objects_are_kept_unless_labelled_since():
    candidates = create_candidates(100)
    drawn = {index: create_labels(FRAME, (Box((11, 11, 51, 51)),)) for index in range(30, 60)}
    assert Ranking(candidates, drawn).infer_objects() == []
    labels = drawn | {0: create_labels(FRAME, is_complete=True)}
    assert Ranking(candidates, labels, [candidates[i] for i in (0, 1, 30)]).infer_objects() == [candidates[1]]


@given(st.lists(st.floats(0, 1), max_size=60))
def test_page_is_full_and_in_order_of_confidence(confidences):
    page = Ranking([Proposal(index, XYXY, value) for index, value in enumerate(confidences)], {}).select_page()
    chosen = [proposal.confidence for proposal in page]
    assert (chosen, len(set(page))) == (sorted(chosen, reverse=True), min(len(confidences), PAGE_SIZE))


def test_labelled_regions_and_complete_images_are_not_proposed():
    near, far = (15, 15, 55, 55), (60, 10, 100, 50)
    labels = {
        index: create_labels(FRAME, (Box(near, kind),)) for index, kind in enumerate(["object", "rejected", "ignored"])
    }
    labels |= {3: create_labels(FRAME, is_complete=True), 4: create_labels(FRAME, (Box(far),))}
    assert [proposal.index for proposal in Ranking(create_candidates(6), labels).select_page()] == [4, 5]


def test_one_image_cannot_fill_the_page():
    candidates = [Proposal(0, (x, 0, x + 1, 1), 0.5) for x in range(50)] + [Proposal(1, XYXY, 0.01)]
    assert [proposal.index for proposal in Ranking(candidates, {}).select_page()] == [0, 0, 0, 1]
