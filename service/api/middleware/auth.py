"""Authentication by bearer token, and checks of the Host and Origin headers."""

from hmac import compare_digest
from urllib.parse import parse_qs

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...settings import Settings, get_secret_value, is_loopback
from ..error_handlers import build_error_response

HEALTH_PATHS = ("/healthz", "/readyz")
AUTHENTICATED_PREFIXES = ("/v1", "/metrics")
"""All else is the console's and the API page's own files, which have to load to ask for a token."""

_READ_ONLY_POST_PATHS = ("/v1/classify", "/v1/detect", "/v1/view")
_ROLE_KEY = "rangesight.role"
_READ_ONLY_MESSAGE = "this token is read-only: it can recognise and watch, but change nothing"
_BROWSER_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),
]


def is_read_only_route(method: str, path: str) -> bool:
    """Whether the read-only token is enough. A new route is a write until it is listed here."""
    return method in ("GET", "HEAD") or (method == "POST" and path in _READ_ONLY_POST_PATHS)


def has_read_access(connection: HTTPConnection) -> bool:
    """For a page that loads without a token, but shows more where one is given or not needed."""
    return connection.scope[_ROLE_KEY] is not None


async def require_write_access(connection: HTTPConnection) -> None:
    """A dependency for a WebSocket that changes something; its handshake is only a GET."""
    if connection.scope[_ROLE_KEY] != "write":
        raise HTTPException(403, _READ_ONLY_MESSAGE)


class AuthMiddleware:
    """Middleware that refuses a request before a byte of its body is read."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self.app = app
        self.settings = settings
        self.token = get_secret_value(settings.token).encode()
        self.read_token = get_secret_value(settings.read_token).encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in HEALTH_PATHS:
            return await self.app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_BROWSER_HEADERS]
            await send(message)

        headers = dict(scope["headers"])
        token = _get_request_token(scope, headers)
        scope[_ROLE_KEY] = self._get_role(token)
        try:
            self._check_host(headers)
            if scope["path"].startswith(AUTHENTICATED_PREFIXES):
                self._check_origin(headers)
                _check_role(scope, bool(token))
        except HTTPException as error:
            return await build_error_response(error)(scope, receive, send_with_headers)
        await self.app(scope, receive, send_with_headers)

    def _check_host(self, headers: dict[bytes, bytes]) -> None:
        """Reject DNS rebinding: a foreign page whose host name resolves to this machine.

        Such a page cannot know a token, so a token permits any Host unless `allowed_hosts` is set.
        """
        allowed = self.settings.allowed_hosts
        if self.token and not allowed:
            return
        host = headers.get(b"host", b"").decode("latin-1").lower()
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if name not in allowed and not is_loopback(name):
            raise HTTPException(403, "this Host is not served: add its name to allowed_hosts")

    def _check_origin(self, headers: dict[bytes, bytes]) -> None:
        if b"origin" in headers:
            origin = headers[b"origin"].lower()
            is_same_origin = origin.partition(b"://")[2] == headers.get(b"host", b"?").lower()
            if is_same_origin or origin.decode("latin-1") in self.settings.allowed_origins:
                return
        # An <img> or a link on another site sends no Origin, but it has Sec-Fetch-Site.
        elif headers.get(b"sec-fetch-site") not in (b"cross-site", b"same-site"):
            return
        raise HTTPException(403, "pages of another origin are refused: add it to allowed_origins")

    def _get_role(self, token: bytes) -> str | None:
        if not self.token or compare_digest(token, self.token):
            return "write"
        return "read" if self.read_token and compare_digest(token, self.read_token) else None


def _get_request_token(scope: Scope, headers: dict[bytes, bytes]) -> bytes:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"bearer":
        return token.strip()
    # Browsers cannot put a header on a WebSocket, an image or a download.
    if scope.get("method", "GET") in ("GET", "HEAD") and b"token=" in scope["query_string"]:
        return parse_qs(scope["query_string"].decode("latin-1")).get("token", [""])[0].encode()
    return b""


def _check_role(scope: Scope, has_token: bool) -> None:
    if scope[_ROLE_KEY] is None:
        detail = "the token is wrong" if has_token else "send a token: Authorization: Bearer TOKEN"
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
    if scope[_ROLE_KEY] == "read" and not is_read_only_route(
        scope.get("method", "GET"), scope["path"]
    ):
        raise HTTPException(403, _READ_ONLY_MESSAGE)
