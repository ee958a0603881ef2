"""`train_cascade`: check the input, run a trainer step by step, and keep a checkpoint."""

import dataclasses
import math
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from haarvest.cascade.model import Cascade
from haarvest.datasets.model import Dataset, format_problems, raise_fatal_problems
from haarvest.errors import DatasetError, ImageError, OutputError, ParameterError
from haarvest.files import PathLike
from haarvest.overwrite import keep_backup
from haarvest.parallel import resolve_thread_count
from haarvest.progress import Monitor, Progress, TrainingInterrupted, check_time_limit
from haarvest.training.checkpoint import CheckpointFile
from haarvest.training.data.inputs import (
    Sources,
    find_output_problems,
    read_inputs,
    remove_misplaced_rejections,
    remove_undecodable_images,
    select_profile,
)
from haarvest.training.options import OPTIONS, Profile, TrainingOptions, check_options
from haarvest.training.trainer import Status, Trainer
lazy from haarvest.training.classic.trainer import ClassicTrainer
lazy from haarvest.training.native.trainer import NativeTrainer
lazy from haarvest.training.verifier.pipeline import PipelineTrainer

CHECKPOINT_SUFFIX = ".checkpoint"


def train_cascade(
    positives: Sources,
    negatives: Sources | None = None,
    *,
    label: str | Sequence[str] | None = None,
    profile: Profile | None = None,
    output: PathLike | None = None,
    checkpoint: PathLike | None = None,
    restart: bool = False,
    time_limit: float | None = None,
    threads: int | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    cancel: threading.Event | None = None,
    **options: Unpack[TrainingOptions],
) -> Cascade:
    """Train one detector for the classes of `positives`.

    Args:
        positives: Labelled images or crops: a path in any format of `read_dataset`, a `Dataset`, or several of these.
        negatives: Images without the object, in the same forms. Labelled images supply negatives too.
        label: The class to detect, or several. By default, every class.
        profile: "native", or "opencv" for a model that OpenCV can run. The default is "opencv" for an XML `output`.
        output: Save the model there. A different earlier file is kept as `NAME.1.bak`.
        checkpoint: Save the training state there, and resume from it if it exists. It is deleted when training is
            complete. With `output`, the default is that path plus ".checkpoint".
        restart: Ignore an existing checkpoint.
        time_limit: Stop after about this many seconds.
        threads: The number of threads, by default one per CPU. It never changes the model.
        on_progress: Receives each `Progress`, possibly in another thread. Without it, problems become warnings.
        cancel: Stop when this event is set.
        **options: `seed`, `verifier`, and the other keys of `TrainingOptions`.

    Returns:
        The model. After `cancel`, `time_limit` or `KeyboardInterrupt`, the model of the last complete step.

    Raises:
        ParameterError, DatasetError: before training starts, with every problem found.
        CheckpointError: `checkpoint` belongs to other data or settings.
        TrainingInterrupted: training was stopped before its first step was complete.
    """
    profile = select_profile(output, profile)
    options = check_options(profile, options)
    thread_count = resolve_thread_count(threads)
    check_time_limit(time_limit)
    if checkpoint is None and output is not None:
        checkpoint = f"{Path(output)}{CHECKPOINT_SUFFIX}"
    output_paths = [Path(path) for path in (output, checkpoint) if path is not None]
    if len({path.resolve() for path in output_paths}) < len(output_paths):
        raise ParameterError(f"checkpoint and output are the same file, {output}")

    monitor = Monitor(on_progress, cancel, time_limit)
    monitor.report("reading")
    dataset = read_inputs(positives, negatives, label, options.get("window_size"))
    output_problems = next(filter(None, (find_output_problems(path, dataset) for path in output_paths)), [])
    raise_fatal_problems([*output_problems, *dataset.problems])
    if profile == "opencv" and len(dataset.labels) > 1:
        names = ", ".join(map(repr, dataset.labels))
        raise DatasetError(f"a model for OpenCV has one class; choose it with `label`: {names}")
    if dataset.problems:
        monitor.warn(format_problems(dataset.problems))

    checkpoint_file = None
    if checkpoint is not None:
        identity = {"label": ", ".join(dataset.labels), "profile": profile, "seed": 0, **options}
        checkpoint_file = CheckpointFile(Path(checkpoint), identity, dataset, restart=restart)
        options = check_options(profile, checkpoint_file.saved_settings | options)
    # After the checkpoint has recorded the annotations, which it compares with those of earlier releases.
    dataset = dataclasses.replace(dataset, images=list(map(remove_misplaced_rejections, dataset)))
    try:
        trainer = _create_trainer(dataset, profile, options, thread_count, monitor)
    except ImageError:  # Reading checks only the headers of the images.
        dataset = remove_undecodable_images(dataset, thread_count)
        raise_fatal_problems(dataset.problems)
        monitor.warn(format_problems(dataset.problems))
        trainer = _create_trainer(dataset, profile, options, thread_count, monitor)

    run = _Run(trainer, monitor, checkpoint_file)
    cascade = run.train_model().replace(labels=dataset.labels)
    if output is not None:
        run.save_model(cascade, Path(output))
    run.finish()
    return cascade


def _create_trainer(
    dataset: Dataset, profile: Profile, options: TrainingOptions, thread_count: int, monitor: Monitor
) -> Trainer[Any]:
    create: Callable[..., Trainer[Any]] = ClassicTrainer
    if profile == "native":
        create = NativeTrainer if options.get("verifier") is False else PipelineTrainer
    trainer = create(dataset, options, thread_count, monitor)
    values: dict[str, Any] = {**trainer.settings}
    settings = ", ".join(
        f"{name}={values[name]}" for name in OPTIONS if name in options or (OPTIONS[name].is_basic and name in values)
    )
    classes = f"class {dataset.labels[0]!r}" if len(dataset.labels) == 1 else f"{len(dataset.labels):,} classes"
    counts = f"{dataset.object_count:,} objects of {classes} in {len(dataset):,} images"
    if crop_count := sum(image.is_crop for image in dataset):
        counts += f". {crop_count:,} images have no boxes and are read as crops: each whole image is one object"
    monitor.update(message=f"Training on {counts}.\nSettings: {settings}")
    return trainer


class _Run:
    """The step loop of one run, and the state of its last complete step."""

    def __init__(self, trainer: Trainer[Any], monitor: Monitor, checkpoint: CheckpointFile | None) -> None:
        self._trainer, self._options, self._monitor, self._checkpoint = trainer, trainer.settings, monitor, checkpoint
        self._is_complete = True
        restored = checkpoint.restore(trainer.settings, trainer.state_type) if checkpoint else None
        self._last_step: tuple[Any, int] = restored or (trainer.create_state(), 0)
        self._resumed_checkpoint_time = math.inf
        if checkpoint and restored:
            self._resumed_checkpoint_time = checkpoint.path.stat().st_mtime
            monitor.update(message=f"Resuming after step {restored[1]} from {checkpoint.path}")

    def train_model(self) -> Cascade:
        """Run steps until the trainer stops or the run is interrupted, and return the model so far."""
        try:
            status = self._run_steps()
        except (TrainingInterrupted, KeyboardInterrupt) as interruption:
            status = self._trainer.get_status(self._last_step[0])
            if status.weak_count == 0 or not status.can_classify:
                self._save_checkpoint()
                if isinstance(interruption, KeyboardInterrupt):
                    raise
                event = "it could tell the classes apart" if status.weak_count else "its first step was complete"
                raise TrainingInterrupted(f"{interruption} before {event}; no model") from None
            self._record_interruption(interruption)
        else:
            if status.weak_count == 0:
                raise DatasetError(f"cannot train a model: {status.stop_reason}")
            if not status.can_classify:
                raise DatasetError(
                    "cannot train a model: the cascade alone cannot tell the classes apart; omit `verifier`"
                )
            self._monitor.update(message=f"Stopped: {status.stop_reason}")
        if not self._is_complete:
            self._save_checkpoint()
        self._monitor.update(phase="calibrating")
        return self._trainer.build_cascade(self._last_step[0])

    def _run_steps(self) -> Status:
        while (status := self._report_status()).stop_reason is None:
            state, step_count = self._last_step
            if self._checkpoint is not None and self._checkpoint.is_due:
                self._save_checkpoint()
            self._monitor.raise_if_cancelled()
            next_fraction = status.next_fraction or status.fraction
            self._monitor.begin_step(status.fraction, next_fraction)
            rng = np.random.default_rng([self._options["seed"], step_count, 1])
            self._last_step = self._trainer.run_step(state, rng, self._monitor), step_count + 1
        return status

    def _report_status(self) -> Status:
        status = self._trainer.get_status(self._last_step[0])
        self._monitor.update(
            fraction=min(status.fraction, 0.99),
            step_count=self._last_step[1],
            weak_count=status.weak_count,
            recall=status.recall,
            false_positive_rate=status.false_positive_rate,
        )
        return status

    def _record_interruption(self, interruption: BaseException) -> None:
        self._is_complete = False
        if isinstance(interruption, KeyboardInterrupt):
            self._monitor.cancel()
            self._monitor.warn("Stopped: training was interrupted, so the model is incomplete")
        else:
            self._monitor.update(message=f"Stopped: {interruption}")

    def _save_checkpoint(self) -> None:
        """A checkpoint that cannot be written must not end the run: the model is far smaller, and may still fit."""
        if self._checkpoint is not None:
            try:
                self._checkpoint.save(*self._last_step)
            except OutputError as error:
                self._monitor.warn(f"{error}; training continues without this checkpoint")

    def save_model(self, cascade: Cascade, output: Path) -> None:
        """Save `cascade`, with a backup of a different file at `output`, unless that is this run's partial model."""
        if output.exists() and output.stat().st_mtime >= self._resumed_checkpoint_time:
            cascade.save(output)
        else:
            with keep_backup(output, self._monitor.warn):
                cascade.save(output)

    def finish(self) -> None:
        message = None
        if self._checkpoint is not None and self._is_complete:
            self._checkpoint.path.unlink(missing_ok=True)
        elif self._checkpoint is not None and self._checkpoint.path.exists():
            message = f"To resume from {self._checkpoint.path}, train again with the same data and settings"
        self._monitor.update(phase="done", fraction=1.0, message=message)
