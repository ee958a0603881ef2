import functools
import hashlib
import http.server
import shutil
import socket
import threading
from pathlib import Path

import pytest

from haarvest.errors import ModelError, ParameterError
from haarvest.stock import STOCK_SHA256, fetch_cascade

NAME = "haarcascade_smile.xml"


@pytest.fixture
def options(tmp_path, stock_directory, monkeypatch):
    """Arguments for `fetch_cascade` that select a loopback server and an empty cache."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "haarcascades").mkdir()
    shutil.copyfile(stock_directory / NAME, tmp_path / "haarcascades" / NAME)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield {"base_url": f"http://127.0.0.1:{server.server_port}", "cache_directory": tmp_path / "cache"}
        server.shutdown()


def test_pinned_hashes_match_opencv_wheel(stock_directory):
    hashes = {path.stem: hashlib.sha256(path.read_bytes()).hexdigest() for path in stock_directory.glob("*.xml")}
    assert hashes == {name: digest for name, digest in STOCK_SHA256.items() if name.startswith("haar")}


def test_download_is_cached_and_repaired(tmp_path, stock_directory, options):
    path = Path(fetch_cascade(NAME, **options))
    path.write_text("corrupt")
    assert Path(fetch_cascade("haarcascade_smile", **options)).read_bytes() == (stock_directory / NAME).read_bytes()
    (tmp_path / "haarcascades" / NAME).unlink()
    assert fetch_cascade("smile", **options) == str(path)


def test_changed_content_is_refused(tmp_path, options):
    (tmp_path / "haarcascades" / NAME).write_text("changed")
    with pytest.raises(ModelError, match="SHA256"):
        fetch_cascade(NAME, **options)
    assert not [path for path in options["cache_directory"].rglob("*") if path.is_file()]


def test_failed_download_names_url(options):
    with pytest.raises(ModelError, match=r"/lbpcascades/lbpcascade_frontalface\.xml.*404"):
        fetch_cascade("lbpcascade_frontalface", **options)


def test_failed_connection_names_only_its_cause(options):
    with socket.socket() as unconnected:
        unconnected.bind(("127.0.0.1", 0))
        with pytest.raises(ModelError, match=r": \[\w+ \d+\] [^()]*refused[^()]*$"):
            fetch_cascade(NAME, **options | {"base_url": f"http://127.0.0.1:{unconnected.getsockname()[1]}"})


def test_unknown_name_lists_stock_names(options):
    with pytest.raises(ParameterError, match=r"'\.\./smile'.*haarcascade_eye"):
        fetch_cascade("../smile", **options)
