"""The port and the token digests of earlier runs, with which a tab that outlived its server can still save."""

import contextlib
from pathlib import Path
from typing import Self

import msgspec

from haarvest.errors import OutputError
from haarvest.files import write_atomically

_MAX_RUN_COUNT = 20


class EarlierRuns(msgspec.Struct, frozen=True):
    """The file is disposable: if it cannot be read or written, the page offers its unsaved edits as a download."""

    port: int = 0
    token_digests: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except OSError, msgspec.DecodeError:
            return cls()

    def append_run(self, path: Path, port: int, token_digest: str) -> None:
        runs = EarlierRuns(port, (*self.token_digests, token_digest)[-_MAX_RUN_COUNT:])
        with contextlib.suppress(OutputError):
            write_atomically(path, msgspec.json.encode(runs))
