"""A studio server in a thread, and a minimal HTTP client for it."""

import contextlib
import http.client
import json
import subprocess
import sys
import threading
import time
import urllib.parse
from typing import NamedTuple

from haarvest.studio.project import Project
from haarvest.studio.server import StudioServer
from haarvest.studio.session import Session

TIMEOUT_SECONDS = 600  # The first training run compiles kernels.


class Response(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


class Client:
    def __init__(self, url):
        self.url = url

    def send_request(self, path, method="GET", body=None, headers=None):
        """`path` is relative to the token's prefix unless it starts with a slash. It is not normalized."""
        parts = urllib.parse.urlsplit(self.url)
        with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request(method, path if path.startswith("/") else parts.path + path, body, headers or {})
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())

    def call_api(self, path, method="GET", value=None):
        response = self.send_request(f"api/{path}", method, None if value is None else json.dumps(value))
        assert response.status == 200, response.body
        return json.loads(response.body)

    def label_images(self, truth):
        """Draw `truth[index]` on each image, and mark it complete."""
        edits = [
            {"index": index, "add": [{"xyxy": xyxy} for xyxy in boxes], "is_complete": True}
            for index, boxes in enumerate(truth)
        ]
        self.call_api("edits", "POST", edits)

    def get_boxes(self, index=0):
        return [(box["kind"], box["xyxy"]) for box in self.call_api(f"images/{index}/labels")["boxes"]]

    def run_round(self):
        self.call_api("training", "POST")
        return self.wait_until_idle()

    def wait_until_idle(self):
        wait_until(lambda: self.call_api("status")["progress"] is None)
        return self.call_api("status")


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@contextlib.contextmanager
def run_studio_process(directory, *arguments, prefix=(), environment=None):
    """Yield a `Client` whose attribute `process` runs `haarvest studio`, as an argument of the command `prefix`."""
    command = [*prefix, sys.executable, "-c", "from haarvest.cli import main; main()", "studio", directory]
    command += ["--no-browser", "--threads", "1", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            client = Client(next(line for line in process.stderr if line.startswith("Open ")).split()[1])
            client.process = process
            yield client
        finally:
            process.kill()


@contextlib.contextmanager
def serve_directory(directory, label=None):
    """Yield a `Client` whose attribute `server` is the `StudioServer`."""
    with Project(directory, label) as project, contextlib.closing(Session(project)) as session:
        server = StudioServer(session)
        thread = threading.Thread(target=server.run, args=[[server.listener]])
        thread.start()
        client = Client(server.url)
        client.server = server
        try:
            yield client
        finally:
            server.should_exit = True
            thread.join()
