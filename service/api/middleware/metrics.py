"""Count, time and log requests."""

import asyncio
import logging
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...runtime.metrics import Metrics
from .auth import HEALTH_PATHS

log = logging.getLogger(__name__)


class MetricsMiddleware:
    """Middleware that counts and times every request, and logs those that are refused."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self.app = app
        self.metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in HEALTH_PATHS:
            return await self.app(scope, receive, send)
        start_s = perf_counter()
        has_responded = False

        async def send_and_record(message: Message) -> None:
            nonlocal has_responded
            await send(message)
            if not has_responded:
                has_responded = True
                status = (
                    101 if message["type"] == "websocket.accept" else message.get("status", 403)
                )
                # Deferred, so that it does not come between the headers and the body.
                asyncio.get_running_loop().call_soon(
                    self._record_request, scope, status, perf_counter() - start_s
                )

        try:
            await self.app(scope, receive, send_and_record)
        finally:
            if not has_responded:
                self._record_request(scope, 500, perf_counter() - start_s)

    def _record_request(self, scope: Scope, status: int, duration_s: float) -> None:
        route = getattr(scope.get("route"), "path", "other")
        self.metrics.requests.labels(route, status).inc()
        self.metrics.request_s.labels(route).observe(duration_s)
        level = logging.INFO if status >= 400 else logging.DEBUG
        if log.isEnabledFor(level):
            # The query is left out, since it may hold a token.
            request = (scope.get("method", "WS"), scope["path"][:200])
            fields = {"status": status, "client": (scope.get("client") or [None])[0]}
            log.log(level, "%s %s", *request, extra=fields | {"ms": round(duration_s * 1000, 1)})
