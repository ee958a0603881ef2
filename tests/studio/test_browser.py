"""The page in Chromium."""

import errno
import os
import re

import numpy as np
import pytest
from playwright.sync_api import expect

import haarvest
from haarvest.geometry.boxes import compute_iou
from tests.studio.client import TIMEOUT_SECONDS, serve_directory
from tests.studio.page import (
    convert_to_screen,
    drag_mouse,
    drop_file,
    press_when_enabled,
    requires_chromium,
    wait_for_image,
    wait_until_saved,
)
from tests.studio.photos import create_photo

pytestmark = requires_chromium


def check_saved_boxes(page, client, expected):
    wait_until_saved(page)
    assert client.get_boxes() == [(kind, pytest.approx(xyxy, abs=0.6)) for kind, xyxy in expected]


def test_boxes_are_drawn_moved_resized_deleted_and_restored(open_page, client):
    page = open_page(client.url)
    drag_mouse(page, 100, 90, 40, 30)
    check_saved_boxes(page, client, [("object", [40, 30, 100, 90])])
    drag_mouse(page, 70, 60, 90, -5)
    check_saved_boxes(page, client, [("object", [60, 0, 120, 60])])

    page.mouse.move(*convert_to_screen(page, 120, 60))
    page.mouse.wheel(0, -400)
    page.wait_for_function("() => document.querySelector('#editor').viewBox.baseVal.height < 200")
    drag_mouse(page, 150, 70, 140, 65, button="right")
    drag_mouse(page, 120, 60, 140, 75)
    resized = ("object", [60, 0, 140, 75])
    check_saved_boxes(page, client, [resized])

    for key, expected in [("Delete", []), ("Control+z", [resized]), ("Control+Shift+z", []), ("Control+z", [resized])]:
        page.keyboard.press(key)
        check_saved_boxes(page, client, expected)
    page.keyboard.press("0")
    page.keyboard.down("Shift")
    drag_mouse(page, 70, 10, 200, 200)
    page.keyboard.up("Shift")
    check_saved_boxes(page, client, [resized, ("ignored", [70, 10, 200, 200])])

    page.keyboard.press("Enter")
    wait_for_image(page, "garden_001.jpg")
    press_when_enabled(page, "n", "#mark-empty")
    wait_for_image(page, "garden_002.jpg")
    wait_until_saved(page)
    assert client.call_api("summaries")[:3] == [[1, True], [0, True], [0, False]]
    page.keyboard.press("Control+z")
    wait_for_image(page, "garden_001.jpg")
    wait_until_saved(page)
    assert client.call_api("summaries")[1] == [0, False]


def test_two_tabs_merge_their_edits_and_a_failed_save_is_shown_and_repeated(open_page, client, monkeypatch):
    def fail_to_sync(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    first, second = open_page(client.url), open_page(client.url)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_to_sync)
        drag_mouse(first, 10, 10, 50, 50)
        drag_mouse(second, 100, 100, 150, 150)
        for page in (first, second):
            expect(page.get_by_role("alert")).to_contain_text("No space left on device")
        assert client.call_api("status")["object_count"] == 0
    for page in (first, second):
        expect(page.locator("#editor rect.object")).to_have_count(2)
        expect(page.get_by_role("alert")).to_be_hidden()
    assert client.call_api("status")["object_count"] == 2


def test_names_are_text_and_a_long_list_has_few_rows(open_page, photo_directory):
    name = "0 &lt;b&gt; '#1 100%.jpg"
    for link_name in [name, *(f"z{index:04}.jpg" for index in range(1000))]:
        os.link(photo_directory / "garden_000.jpg", photo_directory / link_name)
    with serve_directory(photo_directory, "<b>cat</b>") as client:
        page = open_page(client.url, name)
        expect(page.locator("#totals")).to_contain_text("<b>cat</b>")
        assert page.locator("b").count() == 0
        page.locator("#image-list").evaluate("list => list.scrollTo(0, list.scrollHeight)")
        page.get_by_title("z0999.jpg").click()
        wait_for_image(page, "z0999.jpg")
        assert page.locator(".image-row").count() < 20
        page.get_by_placeholder("Filter by name").fill("garden_01")
        expect(page.locator(".image-row")).to_have_count(10)


def test_damaged_image_cannot_be_labelled(open_page, photo_directory):
    path = photo_directory / "garden_001.jpg"
    path.write_bytes(path.read_bytes()[:2000])
    with serve_directory(photo_directory) as client:
        page = open_page(client.url)
        page.keyboard.press("ArrowRight")
        expect(page.locator("#notice")).to_contain_text("garden_001.jpg is damaged")
        expect(page.locator("#mark-empty")).to_be_disabled()
        page.keyboard.press("ArrowRight")
        expect(page.locator("#mark-empty")).to_be_enabled()
        expect(page.locator("#notice")).to_be_hidden()


def review_cards(page, proposals, truth):
    """Review each card with one key, and return the number that were accepted."""
    expect(page.locator(".card")).to_have_count(len(proposals))
    expect(page.locator("#reject-rest")).to_be_enabled()
    is_correct = [
        compute_iou(np.array([p["xyxy"]]), np.array(truth[p["index"]], float)).max() >= 0.5 for p in proposals
    ]
    for is_accepted in is_correct:
        page.keyboard.press("a" if is_accepted else "r")
    wait_until_saved(page)
    return sum(is_correct)


def train_round(page, number):
    page.keyboard.press("t")
    expect(page.locator("#rounds tr")).to_have_count(number, timeout=1000 * TIMEOUT_SECONDS)
    expect(page.locator("#train")).to_be_visible()


def test_whole_loop_from_unlabelled_photos_to_a_downloaded_model(open_page, photo_directory, truth, tmp_path):
    with serve_directory(photo_directory, "ladybird") as client:
        page = open_page(client.url)
        for index, boxes in enumerate(truth[:10]):
            wait_for_image(page, f"garden_{index:03}.jpg")
            for box in boxes:
                drag_mouse(page, *box)
            page.keyboard.press("Enter")
        drawn_count = sum(map(len, truth[:10]))

        page.get_by_role("link", name="Review").click()
        train_round(page, 1)
        proposals = client.call_api("proposals")
        page.locator(".card").nth(1).click()
        page.keyboard.press("o")
        wait_for_image(page, f"garden_{proposals[1]['index']:03}.jpg")
        with page.expect_response("**/api/proposals"):
            page.get_by_role("link", name="Review").click()
        accepted_count = review_cards(page, proposals, truth)
        train_round(page, 2)
        first, second = client.call_api("status")["rounds"]
        assert (first["object_count"], second["object_count"]) == (drawn_count, drawn_count + accepted_count)
        assert second["rejected_count"] == len(proposals) - accepted_count
        assert first["inferred_count"] == 0 < second["inferred_count"]
        assert client.call_api("status")["object_count"] == second["object_count"]  # Inferred objects are not saved.
        assert second["average_precision"] > 0.6

        image, boxes = create_photo(seed=1000)
        image.save(tmp_path / "new.png")
        page.get_by_role("link", name="Try").click()
        page.locator("#file").set_input_files(tmp_path / "new.png")
        expect(page.locator("#try-result")).to_contain_text("round 2")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download model").click()
        download.value.save_as(tmp_path / download.value.suggested_filename)
        candidates = haarvest.Detector(tmp_path / "ladybird.json", min_confidence=0).detect(tmp_path / "new.png")
        assert (compute_iou(np.array(boxes, float), candidates.xyxy[: len(boxes)]).max(axis=1) > 0.5).all()
        for threshold in (1, 0.5, 0):
            page.locator("#confidence").fill(str(threshold))
            expect(page.locator("#detections rect")).to_have_count(int((candidates.confidence >= threshold).sum()))

        image.save(tmp_path / "scan.tif")
        (tmp_path / "damaged.png").write_bytes((tmp_path / "new.png").read_bytes()[:2000])
        page.evaluate("addEventListener('unhandledrejection', (event) => event.preventDefault())")
        drop_file(page, "#try-view", tmp_path / "damaged.png")
        expect(page.locator("#notice")).to_contain_text(re.compile("damaged.png: .* truncated"))
        drop_file(page, "#try-view", tmp_path / "scan.tif")
        expect(page.locator("#try-result")).to_contain_text(f"scan.tif: {len(candidates)} detections")
        expect(page.locator("#notice")).to_be_hidden()

        page.get_by_role("button", name="Start webcam").click()
        expect(page.locator("#photo")).to_have_attribute("width", "640")
        page.get_by_role("button", name="Stop webcam").click()
        expect(page.locator("#notice")).to_be_hidden()
        page.close()
