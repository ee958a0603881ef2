"""Nothing is labelled before it has been seen, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.studio.page import (
    drag_mouse,
    open_review,
    requires_chromium,
    wait_for_image,
    wait_for_status_polls,
    wait_until_saved,
)

pytestmark = requires_chromium


def click_twice(page, selector, wait_for_result):
    """Double-click so slowly that the second click meets whatever the first has made ready."""
    expect(page.locator(selector)).to_be_enabled()
    page.locator(selector).click()
    wait_for_result()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    wait_until_saved(page)


def count_reviews(client):
    return sum(len(client.get_boxes(index)) for index in range(5, 24))


@pytest.mark.parametrize("selector", ["#mark-empty", "#mark-complete"])
def test_double_click_completes_one_image(open_page, client, selector):
    if selector == "#mark-complete":
        client.call_api("edits", "POST", [{"index": index, "add": [{"xyxy": [9, 9, 50, 50]}]} for index in range(4)])
    page = open_page(client.url)
    page.locator(selector).dblclick()
    wait_for_image(page, "garden_001.jpg")
    click_twice(page, selector, expect(page.locator(selector)).to_be_enabled)
    assert [is_complete for _, is_complete in client.call_api("summaries")[:4]] == [True, True, False, False]


def test_double_click_in_the_label_view_accepts_or_deletes_once(open_page, trained_client):
    page = open_page(trained_client.url, "garden_005.jpg")
    expect(page.locator("#accept-proposals")).to_be_enabled()
    count = page.locator("#editor rect.proposal").count()
    page.locator("#accept-proposals").dblclick()
    wait_until_saved(page)
    assert trained_client.call_api("summaries")[5:7] == [[count, False], [0, False]]
    page.locator("#editor rect.object").last.click()
    page.locator("#delete").dblclick()
    wait_until_saved(page)
    assert trained_client.call_api("summaries")[5] == [count - 1, False]


def test_double_click_in_review_submits_once(open_page, trained_client):
    page = open_page(trained_client.url, "garden_005.jpg")
    open_review(page)
    for selector in ("#accept", "#reject", "#skip"):
        page.locator(selector).dblclick()
    for position, kind in enumerate(("object", "rejected", "ignored"), 3):
        page.locator(".card").nth(position).hover()
        page.locator(".card").nth(position).locator(f"button.{kind}").dblclick()
    wait_until_saved(page)
    assert count_reviews(trained_client) == 6


@pytest.mark.parametrize("selector", ["#accept-rest", "#reject-rest"])
def test_double_click_reviews_one_page(open_page, trained_client, selector):
    page = open_page(trained_client.url, "garden_005.jpg")
    open_review(page)
    count = page.locator(".card").count()
    click_twice(page, selector, expect(page.locator(selector)).to_be_enabled)
    assert count_reviews(trained_client) == count


def test_image_is_not_labelled_while_it_loads_or_just_after(open_page, client):
    page, held_routes = open_page(client.url), []
    page.route("**/images/1/jpeg?frame=*", lambda route: held_routes.append(route))
    with page.expect_request("**/images/1/jpeg?frame=*"):
        page.keyboard.press("ArrowRight")
    wait_for_status_polls(page)  # This takes longer than the minimum exposure.
    page.keyboard.press("n")
    drag_mouse(page, 10, 10, 50, 50)
    page.evaluate("""() => document.querySelector("#editor image").addEventListener("load", () => setTimeout(() => {
        document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "n", bubbles: true }));
    }))""")
    held_routes[0].continue_()
    expect(page.locator("#mark-empty")).to_be_enabled()
    wait_until_saved(page)
    assert client.call_api("summaries")[1] == [0, False]


def test_cards_that_are_loading_or_off_screen_are_not_reviewed(open_page, trained_client):
    page, held_routes = open_page(trained_client.url, "garden_005.jpg"), []
    page.set_viewport_size({"width": 1200, "height": 430})
    page.route("**/crop?*", lambda route: held_routes.append(route))
    page.get_by_role("link", name="Review").click()
    expect(page.locator(".card")).to_have_count(24)
    wait_for_status_polls(page)
    for key in ("r", "Shift+R"):
        page.keyboard.press(key)
    expect(page.locator(".card.proposal")).to_have_count(24)
    for route in held_routes:
        route.continue_()
    page.locator("#reject-rest").click()
    wait_until_saved(page)
    assert count_reviews(trained_client) == 12  # Two rows fit.


def test_page_stays_when_a_round_ends(open_page, trained_client):
    proposal = trained_client.call_api("proposals")[2]
    page = open_page(trained_client.url, "garden_005.jpg")
    open_review(page)
    for _ in range(2):
        page.keyboard.press("ArrowRight")
    trained_client.run_round()
    expect(page.locator("#next-page")).to_contain_text("round 2")
    wait_for_status_polls(page)
    page.keyboard.press("r")
    wait_until_saved(page)
    assert trained_client.get_boxes(proposal["index"]) == [("rejected", proposal["xyxy"])]
    page.keyboard.press("p")
    expect(page.locator(".card.rejected")).to_have_count(0)
    expect(page.locator("#next-page")).to_be_hidden()


def test_cards_show_the_whole_box_at_any_window_size(open_page, trained_client):
    page = open_page(trained_client.url, "garden_005.jpg")
    open_review(page)
    for width, height in [(960, 1000), (600, 1400), (2400, 500), (360, 640)]:
        page.set_viewport_size({"width": width, "height": height})
        margins = page.locator(".card svg").evaluate_all("""(crops) => crops.flatMap((crop) => {
            const [outer, box] = [crop, crop.querySelector("rect")].map((element) => element.getBoundingClientRect());
            return [box.left - outer.left, box.top - outer.top, outer.right - box.right, outer.bottom - box.bottom];
        })""")
        assert min(margins) > 10
