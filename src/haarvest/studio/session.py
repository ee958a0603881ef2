"""`Session`: the latest model of a project, its proposals, and the background thread that renews both."""

import logging
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from haarvest.cascade.model import Cascade
from haarvest.datasets import Dataset, format_problems
from haarvest.errors import HaarvestError, ImageError, ParameterError
from haarvest.imaging.files import ImageLike
from haarvest.parallel import resolve_thread_count
from haarvest.studio.project import Project
from haarvest.studio.rounds import check_trainable, compile_kernels, read_rounds, run_round, write_rounds
from haarvest.studio.selection import Proposal, Ranking, create_proposals
from haarvest.training.progress import Progress, check_time_limit
lazy from haarvest.detection.detector import Detector

_MAX_SCANNED_IMAGES = 2000
_MAX_CANDIDATES_PER_IMAGE = 200
_FIRST_PAGE_SECONDS = 1.0  # The scan publishes its proposals after this time, and continues.
_logger = logging.getLogger(__name__)


class Session:
    """Runs one job at a time: a round of training, followed by a scan of the incomplete images for proposals."""

    def __init__(self, project: Project, *, time_limit: float | None = None, threads: int | None = None) -> None:
        self.project = project
        self._time_limit = check_time_limit(time_limit)
        self._threads = resolve_thread_count(threads)
        self._rounds = read_rounds(project.get_history_path())
        self._detector: Detector | None = None
        self._candidates: list[Proposal] = []
        self._inferred: list[Proposal] = []  # The objects without a label that the latest model was trained on.
        self._proposal_round = 0
        self._progress: Progress | None = None  # Set from the start of training until proposals are published.
        self._error: str | None = None
        self._warnings: list[str] = []
        self._cancel = threading.Event()
        self._lock = threading.Lock()
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="haarvest-studio")
        if self._rounds and (model_path := project.get_model_path()).exists():
            self._detector = Detector(Cascade.load(model_path), min_confidence=0, threads=threads)
            self._start_job(self._scan_images, "searching")

    def close(self) -> None:
        self._cancel.set()
        self._executor.shutdown()

    def start_warm_up(self) -> None:
        """Compile kernels while the user draws the first boxes. Training supersedes it."""
        self._executor.submit(self._run_job, compile_kernels, self._cancel)

    def get_status(self) -> dict[str, Any]:
        project = self.project
        revision = project.store.revision  # Read first: a stale revision only causes another refresh.
        labels = list(filter(None, map(project.store.labels.get, project.names)))
        return {
            "label": project.label,
            "labels_path": project.store.path.as_uri(),
            "problems": format_problems(project.problems).encode(errors="replace").decode(),
            "revision": revision,
            "image_count": len(project.names),
            "complete_count": sum(image.is_complete for image in labels),
            "object_count": sum(image.count_boxes("object") for image in labels),
            "rejected_count": sum(image.count_boxes("rejected") for image in labels),
            "progress": self._progress,
            "error": self._error,
            "warnings": self._warnings,
            "rounds": self._rounds,
            "model_round": len(self._rounds) if self._detector else 0,
            "proposal_round": self._proposal_round,
            "min_confidence": self._detector and self._detector.cascade.defaults.min_confidence,
        }

    def start_training(self) -> None:
        """Train on the labels as they are now, unless training is running."""
        inferred = self._rank_candidates().infer_objects()
        dataset = self.project.create_dataset(inferred)
        check_trainable(dataset)
        self._start_job(lambda cancel: self._train_and_scan(dataset, inferred, cancel), "starting")

    def cancel_training(self) -> None:
        """Discard the running round; the previous model and its proposals remain."""
        if self._progress is not None:
            self._cancel.set()

    def select_page(self) -> list[Proposal]:
        return self._rank_candidates().select_page()

    def detect_objects(self, image: ImageLike, index: int = -1) -> list[Proposal]:
        """Return the latest model's best candidates in `image`, at any confidence."""
        return create_proposals(index, self._get_detector().detect(image)[:_MAX_CANDIDATES_PER_IMAGE])

    def get_model_path(self) -> Path:
        self._get_detector()
        return self.project.get_model_path()

    def _rank_candidates(self) -> Ranking:
        return Ranking(list(self._candidates), self.project.collect_labels(), self._inferred)

    def _get_detector(self) -> Detector:
        if self._detector is None:
            raise ParameterError("There is no model yet. Press Train first.")
        return self._detector

    def _start_job(self, job: Callable[[threading.Event], None], phase: str) -> None:
        with self._lock:
            if self._progress is None:
                self._cancel.set()  # Stops the previous round's scan.
                self._cancel, self._error, self._progress = threading.Event(), None, Progress(phase=phase)
                self._warnings = []
                self._executor.submit(self._run_job, job, self._cancel)

    def _run_job(self, job: Callable[[threading.Event], None], cancel: threading.Event) -> None:
        try:
            job(cancel)
        except HaarvestError as error:
            self._error = None if cancel.is_set() else str(error)
        except Exception as error:  # The executor would hide it.
            _logger.exception("the background job failed")
            self._error = repr(error)
        finally:
            self._report_progress(None, cancel)

    def _report_progress(self, progress: Progress | None, cancel: threading.Event) -> None:
        """`cancel` identifies the job: one that has been superseded must not overwrite its successor's progress."""
        with self._lock:
            if cancel is self._cancel:
                self._progress = progress
                if progress and progress.is_warning and progress.message and not cancel.is_set():
                    self._warnings.append(progress.message)

    def _train_and_scan(self, dataset: Dataset, inferred: list[Proposal], cancel: threading.Event) -> None:
        detector, record = run_round(
            dataset,
            len(inferred),
            time_limit=self._time_limit,
            threads=self._threads,
            on_progress=lambda progress: self._report_progress(progress, cancel),
            cancel=cancel,
        )
        rounds = [*self._rounds, record]
        detector.cascade.save(self.project.get_model_path())
        write_rounds(self.project.get_history_path(), rounds)
        self._detector, self._rounds, self._inferred = detector, rounds, inferred
        self._scan_images(cancel)

    def _scan_images(self, cancel: threading.Event) -> None:
        """Collect candidates from a random sample of the incomplete images."""
        project, start_time = self.project, time.monotonic()
        complete_indices = {index for index, labels in project.collect_labels().items() if labels.is_complete}
        indices = [index for index in range(len(project.names)) if index not in complete_indices]
        random.Random(len(self._rounds)).shuffle(indices)
        self._report_progress(Progress(phase="searching", fraction=1.0), cancel)
        candidates: list[Proposal] = []
        for index in indices[:_MAX_SCANNED_IMAGES]:
            if cancel.is_set():
                break
            try:
                candidates += self.detect_objects(project.get_image_path(index), index)
            except ImageError:  # The Label view reports it when the image is opened.
                continue
            if candidates and time.monotonic() - start_time > _FIRST_PAGE_SECONDS:
                self._publish_candidates(candidates, cancel)
        self._publish_candidates(candidates, cancel)

    def _publish_candidates(self, candidates: list[Proposal], cancel: threading.Event) -> None:
        self._candidates, self._proposal_round = candidates, len(self._rounds)
        self._report_progress(None, cancel)
