from hypothesis import given
from hypothesis import strategies as st

from haarvest.studio.labels import Box, ImageLabels
from haarvest.studio.selection import PAGE_SIZE, Proposal, select_proposals

XYXY = (10, 10, 50, 50)


def test_page_has_uncertain_proposals_and_favors_probable_objects():
    page = select_proposals([Proposal(index, XYXY, index / 100) for index in range(101)], {})
    assert [proposal.index for proposal in page] == list(range(77, 53, -1))


@given(st.lists(st.floats(0, 1), max_size=60))
def test_page_is_full_and_in_order_of_confidence(confidences):
    page = select_proposals([Proposal(index, XYXY, value) for index, value in enumerate(confidences)], {})
    chosen = [proposal.confidence for proposal in page]
    assert (chosen, len(set(page))) == (sorted(chosen, reverse=True), min(len(confidences), PAGE_SIZE))


def test_labelled_regions_and_complete_images_are_not_proposed():
    near, far = (15, 15, 55, 55), (60, 10, 100, 50)
    labels = {
        index: ImageLabels((100, 100), (Box(near, kind),))
        for index, kind in enumerate(["object", "rejected", "ignored"])
    }
    labels |= {3: ImageLabels((100, 100), is_complete=True), 4: ImageLabels((100, 100), (Box(far),))}
    page = select_proposals([Proposal(index, XYXY, 0.5) for index in range(6)], labels)
    assert [proposal.index for proposal in page] == [4, 5]


def test_one_image_cannot_fill_the_page():
    candidates = [Proposal(0, (x, 0, x + 1, 1), 0.5) for x in range(50)] + [Proposal(1, XYXY, 0.01)]
    assert [proposal.index for proposal in select_proposals(candidates, {})] == [0, 0, 0, 1]
