"""Access control: every request needs the per-run token, a loopback Host, and no foreign Origin.

The token is the first path segment, not a cookie, because browsers send a cookie to every port of its host.
"""

import hashlib
import secrets
from collections.abc import Collection

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HOST_NAMES = ("127.0.0.1", "localhost")
_RESPONSE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def compute_digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


class AccessGuard:
    """ASGI middleware that serves `app` under `/TOKEN/`.

    The token of an earlier run, if its digest is in `earlier_digests`, can only save edits.

    Attributes:
        token: The secret of this run.
        launch_token: Redirects to `token` once. It goes in the browser's command line, which other users can read.
    """

    def __init__(self, app: ASGIApp, earlier_digests: Collection[str] = ()) -> None:
        self._app, self._earlier_digests = app, earlier_digests
        self.token = secrets.token_urlsafe(24)
        self.launch_token = secrets.token_urlsafe(24)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_RESPONSE_HEADERS)
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        app = self._intercept_request(scope) or self._app
        segment = scope["path"].removeprefix("/").partition("/")[0]
        await app({**scope, "root_path": f"/{segment}"}, receive, send_with_headers)

    def _intercept_request(self, scope: Scope) -> Response | None:
        """Return the response to a request that must not reach the application."""
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        # Any port is valid, so that an SSH tunnel can use another one.
        if host.partition(":")[0] not in _HOST_NAMES:
            return PlainTextResponse(f"The Host header must name {' or '.join(_HOST_NAMES)}.", 403)
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("The Origin header must be the studio's own.", 403)
        segment, separator, route = scope["path"].removeprefix("/").partition("/")
        if route == "api/edits" and compute_digest(segment) in self._earlier_digests:
            return None
        if secrets.compare_digest(segment.encode(), self.launch_token.encode()):
            self.launch_token = secrets.token_urlsafe(24)
        elif not secrets.compare_digest(segment.encode(), self.token.encode()):
            return PlainTextResponse(
                "The token is missing or outdated. Open the URL that haarvest studio printed.", 403
            )
        elif separator:
            return None
        return RedirectResponse(f"/{self.token}/")
