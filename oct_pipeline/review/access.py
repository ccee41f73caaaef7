"""Who may talk to the server: only a page of its own, on this machine, that knows the token."""

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 1_000_000
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    # Patients' images stay out of the browser's cache on disk.
    "Cache-Control": "no-store",
}


class AccessCheck:
    """The token comes as `?token=`, as a bearer, or in the path of the app's own files.

    It is never a cookie, since a browser would send it to every other port of this machine too.
    """

    def __init__(self, app: ASGIApp, *, token: str, port: int) -> None:
        self._app, self._token = app, token.encode()
        self._hosts = {f"{name}:{port}".removesuffix(":80") for name in ("127.0.0.1", "localhost")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = self._refusal(Request(scope))
        answer = JSONResponse({"detail": refusal[1]}, refusal[0]) if refusal else self._app
        await answer(scope, receive, send_guarded)

    def _refusal(self, request: Request) -> tuple[int, str] | None:
        headers, host = request.headers, request.headers.get("host")
        if host not in self._hosts:
            return 403, "this server answers only to 127.0.0.1 and localhost, on its own port"
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return 403, "requests from other sites are refused"
        offers = (
            request.query_params.get("token", ""),
            headers.get("authorization", "").removeprefix("Bearer "),
            request.scope["path"].removeprefix("/app/").partition("/")[0],
        )
        if not any(secrets.compare_digest(offer.encode(errors="replace"), self._token) for offer in offers):
            return 401, "open the address that `oct-pipeline review` printed last, with its token"
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return 413, f"a request must state its length, which is limited to {MAX_BODY_BYTES:,} bytes"
        return None
