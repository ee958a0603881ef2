"""Refused saves, restarts and several tabs, in Chromium."""

import contextlib
import errno
import itertools
import socket
import subprocess
import urllib.parse
from pathlib import Path

import pytest
from playwright.sync_api import expect

from haarvest.datasets import read_dataset
from tests.studio.client import run_studio_process, serve_directory
from tests.studio.page import (
    drag_mouse,
    drop_file,
    open_review,
    requires_chromium,
    wait_for_image,
    wait_until_saved,
)
from tests.studio.photos import set_orientation

pytestmark = requires_chromium

BOXES = [[10, 10, 50, 50], [100, 100, 150, 150]]
LABELS_PATH = "haarvest-studio/object/labels.json"


def draw_unsaved_boxes(page, reason):
    for box in BOXES:
        drag_mouse(page, *box)
        expect(page.get_by_role("alert")).to_contain_text(reason)
    expect(page.locator("#save-state")).to_have_text("Not saved")


def check_label_file(path, expected=BOXES):
    (image,) = (image for image in read_dataset(path) if image.path.name == "garden_000.jpg")
    assert image.xyxy.tolist() == [pytest.approx(box, abs=0.6) for box in expected]


@pytest.mark.parametrize("name", ["", "haarvest-studio"])
def test_edits_are_saved_once_a_renamed_directory_returns(open_page, client, photo_directory, tmp_path, name):
    page = open_page(client.url)
    moved = (photo_directory / name).rename(tmp_path / "moved")
    draw_unsaved_boxes(page, "is missing")
    assert not (photo_directory / name).exists()
    moved.rename(photo_directory / name)
    wait_until_saved(page)
    check_label_file(photo_directory / LABELS_PATH)


def test_edits_of_a_missing_image_are_saved(open_page, client, photo_directory, tmp_path):
    page = open_page(client.url)
    moved = (photo_directory / "garden_000.jpg").move_into(tmp_path)
    for box in BOXES:
        drag_mouse(page, *box)
    wait_until_saved(page)
    moved.move_into(photo_directory)
    check_label_file(photo_directory / LABELS_PATH)


@pytest.mark.parametrize("status", [400, 403, 503])
def test_no_refusal_drops_an_edit(open_page, client, photo_directory, status):
    page = open_page(client.url)
    page.route("**/api/edits", lambda route: route.fulfill(status=status, body="refused"))
    draw_unsaved_boxes(page, "refused")
    page.unroute("**/api/edits")
    wait_until_saved(page)
    check_label_file(photo_directory / LABELS_PATH)


def fill_file_system(path):
    with path.open("wb", buffering=0) as file, pytest.raises(OSError, match=f"Errno {errno.ENOSPC}"):
        file.writelines(itertools.repeat(bytes(4096), 1000))


def test_edits_are_saved_once_a_full_file_system_has_space(open_page, photo_directory):
    (mount_point := photo_directory / "haarvest-studio").mkdir()
    prefix = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=64k tmpfs "$0" && exec "$@"', mount_point]
    if subprocess.run(["env", *prefix, "true"], check=False).returncode:
        pytest.skip("mounting a tmpfs is not permitted")
    with run_studio_process(photo_directory, prefix=prefix) as client:
        mounted = Path(f"/proc/{client.process.pid}/root{mount_point}")
        page = open_page(client.url)
        drag_mouse(page, *(first_box := [200, 20, 260, 80]))
        wait_until_saved(page)
        content = (mounted / "object/labels.json").read_bytes()
        fill_file_system(mounted / "filler")
        draw_unsaved_boxes(page, "No space left on device")
        assert (mounted / "object/labels.json").read_bytes() == content
        (mounted / "filler").unlink()
        wait_until_saved(page)
        assert not list(mounted.glob("object/*.partial"))
        (mounted / "object").copy_into(mount_point)
    check_label_file(photo_directory / LABELS_PATH, [first_box, *BOXES])


def test_tab_of_a_killed_server_saves_to_the_restarted_one(open_page, photo_directory):
    with run_studio_process(photo_directory) as client:
        page = open_page(client.url)
    expect(page.locator("#notice")).to_contain_text("does not respond")
    draw_unsaved_boxes(page, "does not respond")
    (photo_directory / "garden_001.jpg").copy(photo_directory / "a.jpg")  # This changes every index.
    with serve_directory(photo_directory):
        wait_until_saved(page)
        expect(page.locator("#notice")).to_contain_text("Open the URL")
    check_label_file(photo_directory / LABELS_PATH)


def test_downloaded_edits_can_be_saved_on_another_port(open_page, photo_directory, tmp_path):
    with serve_directory(photo_directory) as client:
        page = open_page(client.url)
    expect(page.locator("#notice")).to_contain_text("does not respond")
    draw_unsaved_boxes(page, "does not respond")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download edits").click()
    download.value.save_as(path := tmp_path / download.value.suggested_filename)
    occupant = socket.create_server(("127.0.0.1", urllib.parse.urlsplit(client.url).port))
    with contextlib.closing(occupant), serve_directory(photo_directory) as client:
        page = open_page(client.url)
        drop_file(page, "#editor", path)
        expect(page.locator("#editor rect.object")).to_have_count(2)
    check_label_file(photo_directory / LABELS_PATH)


def suspend_polling(page):
    """Keep the page from learning of other tabs' edits."""
    page.route("**/api/status", lambda _: None)


@pytest.mark.parametrize("is_outdated", [False, True])
@pytest.mark.parametrize("first_action", ["move", "delete"])
def test_box_that_two_tabs_edit_stays_one_box(open_page, client, is_outdated, first_action):
    client.call_api("edits", "POST", [{"index": 0, "add": [{"xyxy": [100, 100, 160, 160]}]}])
    first, second = open_page(client.url), open_page(client.url)
    if is_outdated or first_action == "delete":
        suspend_polling(second)
    drag_mouse(first, 130, 130, 140, 130)
    if first_action == "delete":
        first.keyboard.press("Control+z")
        drag_mouse(first, 130, 130, 130, 130)
        first.keyboard.press("Delete")
    wait_until_saved(first)
    if not is_outdated and first_action == "move":
        expect(second.locator("#editor rect.object")).not_to_have_attribute("x", "100")
    drag_mouse(second, 130, 130, 230, 160)
    wait_until_saved(second)
    assert len(client.get_boxes()) == 1
    expect(first.locator("#editor rect.object")).not_to_have_attribute("y", "100")
    first.keyboard.press("Control+z")
    wait_until_saved(first)
    assert client.get_boxes() == [("object", [100, 100, 160, 160])]
    expect(first.locator("#editor rect.object")).to_have_count(1)


def test_card_that_two_tabs_review_has_one_label(open_page, trained_client):
    proposal = trained_client.call_api("proposals")[0]
    first, second = pages = [open_page(trained_client.url, "garden_005.jpg") for _ in range(2)]
    for page in pages:
        open_review(page)
    suspend_polling(second)
    for page, key in ((first, "a"), (second, "r")):
        page.keyboard.press(key)
        wait_until_saved(page)
    assert trained_client.get_boxes(proposal["index"]) == [("rejected", proposal["xyxy"])]
    expect(first.locator(".card").first).to_contain_text("Rejected")


def test_rotated_photo_is_shown_and_labelled_in_its_true_shape(open_page, photo_directory):
    with serve_directory(photo_directory) as client:
        client.call_api("edits", "POST", [{"index": 0, "add": [{"xyxy": BOXES[0]}]}])
    set_orientation(photo_directory / "garden_000.jpg", 6)
    with serve_directory(photo_directory) as client:
        page = open_page(client.url)
        expect(page.locator("#notice")).to_contain_text("garden_000.jpg: its EXIF orientation changed")
        expect(page.locator("#editor image")).to_have_attribute("height", "320")
        drag_mouse(page, 20, 260, 80, 310)
        wait_until_saved(page)
        check_label_file(photo_directory / LABELS_PATH, [[190, 10, 230, 50], [20, 260, 80, 310]])

        set_orientation(photo_directory / "garden_000.jpg", 1)
        for key, name in (("ArrowRight", "garden_001.jpg"), ("ArrowLeft", "garden_000.jpg")):
            page.keyboard.press(key)
            wait_for_image(page, name)
        expect(page.locator("#editor image")).to_have_attribute("height", "240")
        expect(page.locator("#editor rect.object[x='10'][y='10']")).to_have_count(1)
