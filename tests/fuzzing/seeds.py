"""`Seed`: a valid input, and the requirement on its mutants."""

import random
import warnings
from collections.abc import Callable
from pathlib import Path

from tests.fuzzing.mutation import mutate_content


class Seed:
    """A valid file at `path`. For any content, `load` must succeed or raise `error_type`, and must not warn."""

    def __init__(self, path: Path, load: Callable[[], object], error_type: type[Exception]):
        self.path, self.load, self.error_type = path, load, error_type
        self.content = path.read_bytes()

    def create_mutant(self, index):
        return mutate_content(self.content, random.Random(index))

    def check_content(self, content):
        """Return whether `content` loads in place of the valid file."""
        self._write_content(content)
        try:
            with warnings.catch_warnings(action="error"):
                self.load()
        except self.error_type:
            return False
        finally:
            self._write_content(self.content)
        return True

    def _write_content(self, content):
        self.path.unlink(missing_ok=True)  # Truncating a file makes ext4 wait for the disk.
        self.path.write_bytes(content)
