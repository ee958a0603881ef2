"""`Session`: the current model of a project, its proposals, and the background thread that renews both."""

import contextlib
import dataclasses
import logging
import math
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
from haarvest.progress import Progress, check_time_limit
from haarvest.studio.history import History
from haarvest.studio.project import Project
from haarvest.studio.rounds import check_trainable, compile_kernels, run_round
from haarvest.studio.selection import Proposal, Ranking, create_proposals
lazy from haarvest.detection.detector import Detector

_MAX_SCANNED_IMAGES = 2000
_MAX_CANDIDATES_PER_IMAGE = 200  # for ranking only
_FIRST_PAGE_SECONDS = 1.0  # The scan publishes its proposals after this time, and continues.
_logger = logging.getLogger(__name__)


@dataclasses.dataclass
class _Model:
    """The detector of a round, and the state of its scan, which resumes after an interruption.

    Attributes:
        inferred: The objects without a label that it was trained on.
        pending_indices: The images that are still to be scanned.
        has_first_page: The scan has run long enough for its candidates to be reviewed.
    """

    round_number: int
    detector: Detector
    inferred: list[Proposal]
    pending_indices: list[int]
    candidates: list[Proposal] = dataclasses.field(default_factory=list)
    has_first_page: bool = False


class Session:
    """Runs one job at a time: a round of training, followed by a scan of the incomplete images for proposals.

    A round takes effect in one step, when its first page of proposals is ready. Until then, cancelling it or a failure
    changes nothing.
    """

    def __init__(self, project: Project, *, time_limit: float | None = None, threads: int | None = None) -> None:
        self.project = project
        self._time_limit = check_time_limit(time_limit)
        self._threads = resolve_thread_count(threads)
        self._history = History(project)
        self._model: _Model | None = None
        self._progress: Progress | None = None  # Set from the start of a job until proposals are published.
        self._error: str | None = None
        self._warnings: list[str] = []
        self._is_cancelled = False
        self._cancel = threading.Event()  # Identifies the latest job. A job whose event is set changes no state.
        self._lock = threading.RLock()
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="haarvest-studio")
        if round_number := self._history.find_current_round():
            self._use_cascade(round_number, Cascade.load(project.get_model_path()))

    def close(self) -> None:
        """Cancel the job without waiting for it, since compilation cannot be interrupted. It writes nothing more."""
        with self._lock:
            self._cancel.set()
        self._executor.shutdown(wait=False, cancel_futures=True)

    def start_warm_up(self) -> None:
        """Compile kernels while the user draws the first boxes. Training supersedes it."""
        self._executor.submit(self._run_job, compile_kernels, self._cancel)

    def get_status(self) -> dict[str, Any]:
        project = self.project
        revision = project.store.revision  # Read first: a stale revision only causes another refresh.
        labels = project.collect_labels().values()
        with self._lock:
            model = self._model
            return {
                "label": project.label,
                "labels_path": project.store.path.as_uri(),
                "problems": format_problems(project.problems).encode(errors="replace").decode(),
                "revision": revision,
                "image_count": len(project.names),
                "complete_count": sum(image.is_complete for image in labels),
                "object_count": sum(len(image.xyxy) for image in labels),
                "rejected_count": sum(len(image.rejected) for image in labels),
                "progress": self._progress,
                "error": self._error,
                "warnings": self._warnings,
                "is_cancelled": self._is_cancelled,
                "rounds": self._history.rounds,
                "restorable_rounds": self._history.list_restorable_rounds(),
                "model_round": model.round_number if model else 0,
                "proposal_round": model.round_number if model and model.has_first_page else 0,
                "min_confidence": model and model.detector.cascade.defaults.min_confidence,
            }

    def start_training(self) -> None:
        """Train on the labels as they are now, unless a job is reporting progress."""
        project = self.project
        inferred = self._rank_candidates().infer_objects()
        dataset = project.create_dataset(inferred)
        paths = {image.path for image in dataset}
        inferred = [proposal for proposal in inferred if project.directory / project.names[proposal.index] in paths]
        project.store.check_directory()
        check_trainable(dataset)
        with self._lock:
            if self._progress is None:
                self._start_job(lambda cancel: self._train_and_scan(dataset, inferred, cancel), "starting")

    def cancel_training(self, previous_round: int = 0) -> None:
        """Discard the running round; the previous model and its proposals remain.

        `previous_round` is the current round as the user last saw it. If a round has ended since, it is restored.
        """
        with self._lock:
            if self._progress is not None:
                self._resume_scan()
            elif previous_round and previous_round != self._get_model().round_number:
                self.restore_round(previous_round)
            else:
                return
            self._is_cancelled, self._warnings = True, []

    def restore_round(self, round_number: int) -> None:
        """Make an earlier round's model the current one. A running round is discarded."""
        with self._lock:
            self._use_cascade(round_number, self._history.restore_round(round_number))

    def select_page(self) -> list[Proposal]:
        return self._rank_candidates().select_page()

    def detect_objects(self, image: ImageLike, index: int = -1) -> list[Proposal]:
        """Return the current model's candidates in `image`, at any confidence."""
        return create_proposals(index, self._get_model().detector.detect(image))

    def get_model_path(self) -> Path:
        self._get_model()
        return self.project.get_model_path()

    def _rank_candidates(self) -> Ranking:
        candidates, inferred = (list(model.candidates), model.inferred) if (model := self._model) else ([], [])
        return Ranking(candidates, self.project.collect_labels(), inferred)

    def _get_model(self) -> _Model:
        if self._model is None:
            raise ParameterError("There is no model yet. Press Train first.")
        return self._model

    def _create_model(self, round_number: int, detector: Detector, inferred: list[Proposal]) -> _Model:
        """Its scan covers a random sample of the incomplete images, without the held-out ones."""
        labels = self.project.collect_labels()
        excluded = {index for index, image in labels.items() if image.is_complete or image.split}
        indices = [index for index in range(len(self.project.names)) if index not in excluded]
        random.Random(round_number).shuffle(indices)
        return _Model(round_number, detector, inferred, indices[:_MAX_SCANNED_IMAGES])

    def _use_cascade(self, round_number: int, cascade: Cascade) -> None:
        detector = Detector(cascade, min_confidence=0, threads=self._threads)
        self._model = self._create_model(round_number, detector, [])
        self._start_job(self._scan_current_model, "searching")

    def _start_job(self, job: Callable[[threading.Event], None], phase: str | None) -> None:
        """Cancel the latest job and queue `job`. With a `phase` it reports progress, and clears the last outcome."""
        with self._lock:
            self._cancel.set()
            self._cancel, self._progress = threading.Event(), Progress(phase=phase) if phase else None
            if phase:
                self._error, self._warnings, self._is_cancelled = None, [], False
            self._executor.submit(self._run_job, job, self._cancel)

    def _resume_scan(self) -> None:
        self._start_job(self._scan_current_model, None)

    def _run_job(self, job: Callable[[threading.Event], None], cancel: threading.Event) -> None:
        try:
            if not cancel.is_set():
                job(cancel)
        except Exception as error:  # The executor would hide it.
            if not isinstance(error, HaarvestError):
                _logger.exception("the background job failed")
            with self._lock:
                if not cancel.is_set():
                    self._error = str(error) if isinstance(error, HaarvestError) else repr(error)
                    if self._progress is not None:
                        self._resume_scan()

    def _report_progress(self, progress: Progress | None, cancel: threading.Event) -> None:
        with self._lock:
            if not cancel.is_set():
                self._progress = progress
                if progress and progress.is_warning and progress.message:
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
        model = self._create_model(len(self._history.rounds) + 1, detector, inferred)
        self._report_progress(Progress(phase="searching", fraction=1.0), cancel)
        self._scan_images(model, cancel, _FIRST_PAGE_SECONDS)
        with self._lock:
            if cancel.is_set():
                return
            self._history.add_round(record, detector.cascade)
            self._model, self._progress = model, None
        self._scan_images(model, cancel)

    def _scan_current_model(self, cancel: threading.Event) -> None:
        if model := self._model:
            self._scan_images(model, cancel, _FIRST_PAGE_SECONDS)
            self._report_progress(None, cancel)
            self._scan_images(model, cancel)

    def _scan_images(self, model: _Model, cancel: threading.Event, seconds: float = math.inf) -> None:
        """Collect candidates from the pending images. Stop after `seconds`, provided that there is a candidate."""
        deadline = time.monotonic() + seconds
        while model.pending_indices and not (model.candidates and time.monotonic() > deadline):
            if cancel.is_set():
                return
            index = model.pending_indices.pop(0)
            with contextlib.suppress(ImageError):  # The Label view reports it when the image is opened.
                detections = model.detector.detect(self.project.get_image_path(index))
                model.candidates += create_proposals(index, detections[:_MAX_CANDIDATES_PER_IMAGE])
        model.has_first_page = True
