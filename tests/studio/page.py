"""Chromium through Playwright, and mouse gestures in image coordinates."""

import contextlib
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM_PATH = shutil.which("chromium")
requires_chromium = pytest.mark.skipif(CHROMIUM_PATH is None, reason="chromium is not on PATH")
_ARGUMENTS = ["--disable-gpu", "--disable-quic", "--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]

expect.set_options(timeout=60_000)


@contextlib.contextmanager
def launch_browser():
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=_ARGUMENTS) as browser,
    ):
        yield browser


def wait_for_image(page, name):
    expect(page.locator("#image-name")).to_have_text(name)
    expect(page.locator("#editor")).to_have_attribute("aria-busy", "false")


def press_when_enabled(page, key, selector):
    """Press the shortcut of the button at `selector`, which is disabled until its subject has been seen."""
    expect(page.locator(selector)).to_be_enabled()
    page.keyboard.press(key)


def open_review(page):
    """Enter the Review view, and wait until its cards can be reviewed."""
    page.get_by_role("link", name="Review").click()
    expect(page.locator("#reject-rest")).to_be_enabled()


def wait_for_status_polls(page):
    """Wait until the page has handled a status that was requested after this call."""
    for _ in range(2):
        with page.expect_request("**/api/status"):
            pass


def convert_to_screen(page, x, y):
    return page.locator("#editor").evaluate(
        "(svg, [x, y]) => { const p = new DOMPoint(x, y).matrixTransform(svg.getScreenCTM()); return [p.x, p.y]; }",
        [x, y],
    )


def drag_mouse(page, x0, y0, x1, y1, button="left"):
    start, end = convert_to_screen(page, x0, y0), convert_to_screen(page, x1, y1)
    page.mouse.move(*start)
    page.mouse.down(button=button)
    page.mouse.move(*end)
    page.mouse.up(button=button)


def drop_file(page, selector, path):
    transfer = page.evaluate_handle(
        """([bytes, name]) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], name));
            return transfer;
        }""",
        [list(path.read_bytes()), path.name],
    )
    page.dispatch_event(selector, "drop", {"dataTransfer": transfer})


def wait_until_saved(page):
    expect(page.locator("#save-state")).to_have_text("Saved")
