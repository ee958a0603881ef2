"""Uvicorn on a loopback socket."""

import contextlib
import socket
import threading
import webbrowser
from pathlib import Path

import msgspec
import uvicorn

from haarvest.datasets import format_problems
from haarvest.errors import OutputError, ParameterError
from haarvest.files import PathLike, write_atomically
from haarvest.progress import Monitor
from haarvest.studio.api import create_app
from haarvest.studio.guards import AccessGuard, compute_digest
from haarvest.studio.project import Project
from haarvest.studio.session import Session

_HOST = "127.0.0.1"
_SHUTDOWN_TIMEOUT_SECONDS = 1
_MAX_RUN_COUNT = 20


class _EarlierRuns(msgspec.Struct):
    """The port and the token digests of earlier runs, with which a tab that outlived its server can still save.

    The file is disposable: if it cannot be read or written, the page offers its unsaved edits as a download.
    """

    port: int = 0
    token_digests: tuple[str, ...] = ()


def _read_runs(path: Path) -> _EarlierRuns:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_EarlierRuns)
    except OSError, msgspec.DecodeError:
        return _EarlierRuns()


def _create_listener(port: int, previous_port: int) -> socket.socket:
    """For `port=0`, prefer `previous_port`, where the tabs of the previous run send their unsaved edits."""
    with contextlib.suppress(OSError, OverflowError):
        return socket.create_server((_HOST, port or previous_port))
    try:
        return socket.create_server((_HOST, port))
    except (OSError, OverflowError) as error:
        raise ParameterError(f"cannot listen on port={port}: {error}") from error


class StudioServer(uvicorn.Server):
    """Listens from construction, and serves requests from `run([server.listener])` until `should_exit` or Ctrl-C."""

    def __init__(self, session: Session, port: int = 0) -> None:
        runs = _read_runs(runs_path := session.project.get_output_path(".runs"))
        self._guard = AccessGuard(create_app(session), runs.token_digests)
        self.listener = _create_listener(port, runs.port)
        port = self.listener.getsockname()[1]
        digests = (*runs.token_digests, compute_digest(self._guard.token))[-_MAX_RUN_COUNT:]
        with contextlib.suppress(OutputError):
            write_atomically(runs_path, msgspec.json.encode(_EarlierRuns(port, digests)))
        self._origin = f"http://{_HOST}:{port}"
        super().__init__(
            uvicorn.Config(
                self._guard,
                lifespan="off",
                ws="none",
                proxy_headers=False,
                log_level="error",
                timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
            )
        )

    @property
    def url(self) -> str:
        return f"{self._origin}/{self._guard.token}/"

    @property
    def launch_url(self) -> str:
        """A URL that is valid for one request."""
        return f"{self._origin}/{self._guard.launch_token}"


def run_studio(
    directory: PathLike,
    *,
    label: str | None = None,
    annotations: PathLike | None = None,
    port: int = 0,
    open_browser: bool = True,
    time_limit: float | None = None,
    threads: int | None = None,
    monitor: Monitor | None = None,
) -> None:
    """Serve the studio for the images under `directory` until Ctrl-C.

    Args:
        label: The class to label. By default, the only class that has labels.
        annotations: Labels to import, in any supported format. By default, those in `directory`.
        port: The loopback port; 0 chooses that of the previous run, or another free one.
        time_limit: The limit in seconds on each training run.
        threads: The number of threads for training and detection; by default one per CPU.
        monitor: Receives the URL and the problems of the input as messages. By default they are printed.
    """
    monitor = monitor or Monitor(lambda report: print(report.message))
    with (
        Project(directory, label, annotations) as project,
        contextlib.closing(Session(project, time_limit=time_limit, threads=threads)) as session,
    ):
        server = StudioServer(session, port)
        if project.problems:
            monitor.update(message=format_problems(project.problems))
        monitor.update(
            message=f"Class: {project.label!r}. Images: {len(project.names):,}. Labels: {project.store.path}"
        )
        monitor.update(message=f"Open {server.url} (Ctrl-C stops the studio)")
        session.start_warm_up()
        if open_browser:
            threading.Thread(target=webbrowser.open, args=[server.launch_url], daemon=True).start()
        with contextlib.suppress(KeyboardInterrupt):
            server.run([server.listener])
