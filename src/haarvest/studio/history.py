"""`History`: the record and the model of every round. model.json is a copy of the current round's model."""

import contextlib

from haarvest.cascade.model import Cascade
from haarvest.errors import ParameterError
from haarvest.files import check_file_writable, write_atomically
from haarvest.overwrite import find_backup_path
from haarvest.studio.project import Project
from haarvest.studio.rounds import Round, read_rounds, write_rounds


class History:
    """Rounds are numbered from 1. A failure between any two writes leaves a valid state and loses no model.

    Attributes:
        rounds: The records, oldest first.
    """

    def __init__(self, project: Project) -> None:
        self._project = project
        self.rounds = read_rounds(project.get_history_path())

    def list_restorable_rounds(self) -> list[int]:
        """Return the numbers of the rounds that have a model file."""
        names = {path.name for path in self._project.output_directory.glob("model-*.json")}
        return [number for number in range(1, len(self.rounds) + 1) if f"model-{number}.json" in names]

    def find_current_round(self) -> int:
        """Return the number of the round of model.json, by default the last; 0 if there is no model."""
        if not self._project.get_model_path().exists():
            return 0
        return self._find_copy(self._project.get_model_path().read_bytes()) or len(self.rounds)

    def add_round(self, record: Round, cascade: Cascade) -> None:
        """Save a new round, and make it the current one."""
        self._prepare_replacement()
        rounds = [*self.rounds, record]
        cascade.save(path := self._project.get_model_path(len(rounds)))
        write_rounds(self._project.get_history_path(), rounds)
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
