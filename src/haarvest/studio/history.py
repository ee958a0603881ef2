"""`History`: the record and the model of every round. model.json is a copy of the current round's model."""

import contextlib
import logging
from pathlib import Path

import msgspec

from haarvest.cascade.model import Cascade
from haarvest.errors import DatasetError, ParameterError
from haarvest.files import check_file_writable, write_atomically
from haarvest.overwrite import find_backup_path, keep_backup
from haarvest.studio.project import Project
from haarvest.studio.rounds import Round

_FORMAT_VERSION = 1
_ROUNDS_FILE_NAME = "rounds.json"
_logger = logging.getLogger(__name__)


class _SavedRounds(msgspec.Struct):
    format_version: int
    rounds: list[Round]


def read_rounds(path: Path) -> list[Round]:
    if not path.exists():
        return []
    try:
        saved = msgspec.json.decode(path.read_bytes(), type=_SavedRounds)
    except msgspec.DecodeError as error:
        raise DatasetError(f"{path} is malformed: {error}. Delete it to restart the round history") from error
    if saved.format_version != _FORMAT_VERSION:
        raise DatasetError(f"{path} has format_version={saved.format_version}; expected {_FORMAT_VERSION}")
    return saved.rounds


class History:
    """Rounds are numbered from 1. A failure between any two writes leaves a valid state and loses no model.

    Attributes:
        rounds: The records, oldest first.
    """

    def __init__(self, project: Project) -> None:
        self._project = project
        self.rounds = read_rounds(project.get_output_path(_ROUNDS_FILE_NAME))

    def list_restorable_rounds(self) -> list[int]:
        """Return the numbers of the rounds that have a model file."""
        names = {path.name for path in self._project.output_directory.glob("model-*.json")}
        return [number for number in range(1, len(self.rounds) + 1) if f"model-{number}.json" in names]

    def find_current_round(self) -> int:
        """Return the number of the round of model.json, by default the last; 0 if there is no model."""
        path = self._project.get_model_path()
        return (self._find_copy(path.read_bytes()) or len(self.rounds)) if path.exists() else 0

    def add_round(self, record: Round, cascade: Cascade) -> None:
        """Save a new round, and make it the current one."""
        self._prepare_replacement()
        rounds = [*self.rounds, record]
        # The file exists if the round history was restarted.
        with keep_backup(path := self._project.get_model_path(len(rounds)), _logger.warning):
            cascade.save(path)
        content = msgspec.json.format(msgspec.json.encode(_SavedRounds(_FORMAT_VERSION, rounds)))
        write_atomically(self._project.get_output_path(_ROUNDS_FILE_NAME), content, create_parents=False)
        self.rounds = rounds
        write_atomically(self._project.get_model_path(), path.read_bytes())

    def restore_round(self, number: int) -> Cascade:
        """Make round `number` the current one, and return its model."""
        if number not in (numbers := self.list_restorable_rounds()):
            raise ParameterError(f"round={number} has no saved model; expected one of {numbers}")
        cascade = Cascade.load(path := self._project.get_model_path(number))
        self._prepare_replacement()
        write_atomically(self._project.get_model_path(), path.read_bytes())
        return cascade

    def _find_copy(self, content: bytes) -> int | None:
        numbers = reversed(self.list_restorable_rounds())
        return next((n for n in numbers if self._project.get_model_path(n).read_bytes() == content), None)

    def _prepare_replacement(self) -> None:
        """Check that model.json can be replaced, and copy it unless a round's file has the same content."""
        self._project.store.check_directory()
        check_file_writable(path := self._project.get_model_path())
        with contextlib.suppress(FileNotFoundError):
            if self._find_copy(content := path.read_bytes()) is None:
                copy_path = self._project.get_model_path(len(self.rounds))
                write_atomically(find_backup_path(path) if copy_path.exists() else copy_path, content)
