"""Who may call the API, and with how much."""

import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepcredit_services.settings import Settings, is_loopback

MB = 2**20
MAX_BODY = 1 * MB
MAX_CREDIT_BODY = 32 * MB


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._token = settings.token
        self._open = {"/healthz", "/readyz", *(["/metrics"] if settings.public_metrics else [])}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if refusal := self._refusal(scope["method"], scope["path"], Headers(scope=scope)):
            return await refusal(scope, receive, send)
        limit = MAX_CREDIT_BODY if scope["path"] == "/v1/credit" else MAX_BODY
        received = 0

        async def bounded() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise HTTPException(413, f"The body is larger than {limit // MB} MiB.")
            return message

        return await self._app(scope, bounded, send)

    def _refusal(self, method: str, path: str, headers: Headers) -> JSONResponse | None:
        if self._token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            right = hmac.compare_digest(given.encode("latin-1"), self._token.encode())
            # The viewer's pages hold no data. They ask for the token, and send it for the rest.
            shell = method in ("GET", "HEAD") and (path == "/" or path.startswith("/static/"))
            if shell or path in self._open or (right and scheme.lower() == "bearer"):
                return None
            detail = "This server needs its token, as 'Authorization: Bearer TOKEN'."
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        # Without a token, a web page in the user's browser could reach this port.
        host = headers.get("host", "")
        if _names_loopback(host) and headers.get("origin") in (None, f"http://{host}"):
            return None
        detail = "Without a token, this server answers only local programs and its own pages."
        return JSONResponse({"detail": detail}, 403)


def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
