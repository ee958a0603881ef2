"""Cancelled, failed and restored rounds, and their detections, in Chromium."""

import threading

import numpy as np
from playwright.sync_api import expect

from haarvest.detection.detector import Detector
from haarvest.detections import Detections
from haarvest.errors import DatasetError
from haarvest.progress import Progress
from haarvest.studio import rounds, session
from tests.studio.client import TIMEOUT_SECONDS, wait_until
from tests.studio.page import drop_file, open_review, requires_chromium
from tests.studio.photos import train_small_cascade

pytestmark = requires_chromium


class PhaseGate:
    """Records the phases of real rounds, and blocks a round in `blocked_phase` until it is cancelled."""

    def __init__(self, monkeypatch):
        self.phases, self.blocked_phase, self.is_blocking = {}, None, threading.Event()
        report_progress = session.Session._report_progress

        def report_and_wait(instance, progress, cancel):
            report_progress(instance, progress, cancel)
            self.enter_phase(progress, cancel)

        def start_round(*arguments, **options):
            self.enter_phase(Progress(phase="starting"), options["cancel"])
            return rounds.run_round(*arguments, **options)

        monkeypatch.setattr(rounds, "train_cascade", train_small_cascade)
        monkeypatch.setattr(session, "run_round", start_round)
        monkeypatch.setattr(session.Session, "_report_progress", report_and_wait)

    def enter_phase(self, progress, cancel):
        if progress and not cancel.is_set():
            self.phases[progress.phase] = None
            if progress.phase == self.blocked_phase:
                self.is_blocking.set()
                assert cancel.wait(TIMEOUT_SECONDS)


def test_cancel_keeps_the_model_and_its_proposals_in_every_phase(
    open_page, client, truth, photo_directory, monkeypatch
):
    gate = PhaseGate(monkeypatch)
    monkeypatch.setattr(session, "_FIRST_PAGE_SECONDS", TIMEOUT_SECONDS)
    client.label_images(truth[:10])
    client.run_round()
    client.label_images(truth[:11])
    assert {"starting", "reading", "loading", "validating", "searching"} < set(gate.phases)

    def read_state():
        files = {path: path.read_bytes() for path in photo_directory.glob("haarvest-studio/*/*.json")}
        return files, client.call_api("proposals"), client.call_api("images/20/detections")

    expected, page = read_state(), open_page(client.url, "garden_011.jpg")
    for phase in list(gate.phases):
        gate.blocked_phase = phase
        gate.is_blocking.clear()
        page.locator("#train").dblclick()
        assert gate.is_blocking.wait(TIMEOUT_SECONDS)
        expect(page.locator("#training-phase")).to_contain_text(phase.capitalize())
        expect(page.locator("#notice")).to_be_hidden()
        page.locator("#cancel").dblclick()
        expect(page.locator("#notice")).to_contain_text("cancelled. The model of round 1 is kept")
        assert read_state() == expected
    gate.blocked_phase = None
    assert client.run_round()["model_round"] == 2  # It runs after the cancelled jobs, which have added no round.


def test_scan_that_a_cancelled_round_interrupted_resumes(client, truth, training_sets, monkeypatch):
    scanned_names, can_continue = [], threading.Event()

    def detect_slowly(_, image):
        if not isinstance(image, np.ndarray):
            scanned_names.append(image.name)
            assert len(scanned_names) < 3 or can_continue.wait(TIMEOUT_SECONDS)
        return Detections(np.array([[0, 0, 40, 40]], np.float32), np.ones(1, np.float32), np.array(["object"]))

    monkeypatch.setattr(Detector, "detect", detect_slowly)
    monkeypatch.setattr(session, "_FIRST_PAGE_SECONDS", 0)
    client.label_images(truth[:4])
    client.run_round()
    for method in ("POST", "DELETE"):
        client.call_api("training", method)
    can_continue.set()
    wait_until(lambda: len(client.call_api("proposals")) == 20)
    assert (len(scanned_names), len(training_sets)) == (20, 1)


def test_failure_is_shown_after_a_reload_and_an_earlier_round_can_be_restored(open_page, trained_client, monkeypatch):
    def fail_to_train(*_, **__):
        raise DatasetError("no usable objects")

    first_model = trained_client.send_request("api/model").body
    trained_client.run_round()
    monkeypatch.setattr(rounds, "train_cascade", fail_to_train)
    trained_client.run_round()
    page = open_page(trained_client.url, "garden_005.jpg")
    expect(page.locator("#notice")).to_contain_text("Training failed: no usable objects")
    open_review(page)
    page.get_by_role("button", name="Restore").click()
    expect(page.locator("#rounds tr").last).to_contain_text("Current")
    assert trained_client.send_request("api/model").body == first_model


def test_every_detection_of_a_crowded_photo_is_shown(open_page, trained_client, photo_directory, monkeypatch):
    xyxy = np.array([(x, y, x + 12, y + 12) for x in range(0, 320, 16) for y in range(0, 240, 16)], np.float32)
    monkeypatch.setattr(
        Detector, "detect", lambda *_: Detections(xyxy, np.ones(300, np.float32), np.full(300, "object"))
    )
    page = open_page(trained_client.url, "garden_005.jpg")
    expect(page.locator("#accept-proposals")).to_contain_text("Accept 300 proposals")
    page.get_by_role("link", name="Try").click()
    drop_file(page, "#try-view", photo_directory / "garden_000.jpg")
    expect(page.locator("#try-result")).to_contain_text("300 detections")
