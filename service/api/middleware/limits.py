"""Enforce the limits on concurrent clients, body size and upload time."""

import asyncio
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ....drivers.errors import TooLargeError, UnavailableError
from ...runtime.limits import Quota, Quotas
from ...settings import MB, LimitSettings
from ..error_handlers import build_error_response, get_status_and_detail

_MAX_JSON_BYTES = MB  # JSON is parsed on the event loop, and takes many times its size in memory.
_MODEL_UPLOAD = ("PUT", "/v1/model/file")
"""Its body is streamed to disk, so it has its own size limit and a timeout per chunk."""
_MAX_MODEL_BYTES = 4096 * MB


class LimitsMiddleware:
    """Middleware that counts the API's clients, and the bytes of their bodies as they arrive.

    Nothing outside /v1 reads a body, and exempting it keeps health and metrics available.
    """

    def __init__(self, app: ASGIApp, limits: LimitSettings, quotas: Quotas) -> None:
        self.app = app
        self.limits = limits
        self.quotas = quotas

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or not scope["path"].startswith("/v1"):
            return await self.app(scope, receive, send)
        is_http = scope["type"] == "http"
        clients = self.quotas.requests if is_http else self.quotas.websockets
        try:
            body = _MeteredBody(scope, receive, self.limits, self.quotas.buffered)
            clients.acquire()
        except (TooLargeError, UnavailableError) as error:
            return await build_error_response(error)(scope, receive, send)
        try:
            await self.app(scope, body.receive if is_http else receive, send)
        except asyncio.CancelledError:  # Raised only when the shutdown grace period ends.
            with suppress(RuntimeError, OSError):  # Its response may have begun.
                await build_error_response(UnavailableError("the service is stopping"))(
                    scope, receive, send
                )
        finally:
            clients.release()
            self.quotas.buffered.release(body.buffered_size)


class _MeteredBody:
    """A request body that counts against the quota as its bytes arrive, not as declared."""

    def __init__(
        self, scope: Scope, receive: Receive, limits: LimitSettings, buffered: Quota
    ) -> None:
        headers = dict(scope["headers"])
        is_json = b"json" in headers.get(b"content-type", b"").partition(b";")[0].lower()
        self.size = 0
        self._max_bytes = _MAX_JSON_BYTES if is_json else limits.request_mb * MB
        self._is_streamed = (scope.get("method"), scope["path"]) == _MODEL_UPLOAD
        if self._is_streamed:
            self._max_bytes = _MAX_MODEL_BYTES
        self.buffered_size = 0
        self._receive = receive
        self._buffered = buffered
        self._timeout_s = limits.upload_s
        self._deadline: float | None = asyncio.get_running_loop().time() + limits.upload_s
        self._check_size(int(headers.get(b"content-length", 0)))

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise TooLargeError(
                f"the request is larger than the limit of {self._max_bytes // MB} MB"
            )

    async def receive(self) -> Message:
        # HTTPException is the one error that FastAPI propagates while it reads a body.
        try:
            async with asyncio.timeout_at(self._deadline):
                message = await self._receive()
            size = len(message.get("body", b""))
            self._check_size(self.size + size)
            if not self._is_streamed:
                self._buffered.acquire(size)
                self.buffered_size += size
        except TimeoutError:
            detail = f"the request did not arrive within {self._timeout_s:g} s"
            raise HTTPException(408, detail, {"Connection": "close"}) from None
        except (TooLargeError, UnavailableError) as error:
            raise HTTPException(*get_status_and_detail(error)) from None
        self.size += size
        if not message.get("more_body"):
            self._deadline = None
        elif self._is_streamed:
            self._deadline = asyncio.get_running_loop().time() + self._timeout_s
        return message
