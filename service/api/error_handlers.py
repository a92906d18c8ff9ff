"""Convert exceptions to error responses: a status, and one line in `detail`."""

from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from fastapi.routing import iter_route_contexts
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.responses import JSONResponse
from starlette.websockets import WebSocket, WebSocketState

from ...drivers.errors import InputError, NotFoundError, TooLargeError, UnavailableError
from ..schemas import format_validation_error

RETRY_AFTER_S = 1
CLIENT_ERRORS = (
    InputError,
    HTTPException,
    RequestValidationError,
    WebSocketRequestValidationError,
    ClientDisconnect,
)
_STATUSES = {NotFoundError: 404, TooLargeError: 413, UnavailableError: 503}


def get_status_and_detail(error: Exception) -> tuple[int, str]:
    """Translate one of `CLIENT_ERRORS`."""
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError | WebSocketRequestValidationError):
        return 422, format_validation_error(error.errors()[0])
    if isinstance(error, ClientDisconnect):
        return 400, "the client disconnected before the request was complete"
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 422)
    return status, str(error)


def build_error_response(error: Exception) -> JSONResponse:
    status, detail = get_status_and_detail(error)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if status == 503:
        headers["Retry-After"] = str(RETRY_AFTER_S)
    # A message may quote JSON that held half a surrogate pair.
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status, headers)


async def handle_client_error(connection: HTTPConnection, error: Exception) -> JSONResponse | None:
    """Respond to a request or handshake; close a WebSocket that is open, with 4000 + the status."""
    if isinstance(connection, WebSocket):
        if connection.application_state == WebSocketState.CONNECTING:
            return build_error_response(error)
        status, detail = get_status_and_detail(error)
        reason = detail.encode(errors="replace")[:123].decode(errors="ignore")
        return await connection.close(4000 + status, reason)
    response = build_error_response(error)
    if response.status_code == 405:
        response.headers["Allow"] = _list_allowed_methods(connection)
    return response


def _list_allowed_methods(connection: HTTPConnection) -> str:
    """The router itself names only those of the first route that has the path."""
    methods = {
        method
        for route in iter_route_contexts(connection.app.routes)
        if route.methods and route.path_regex.match(connection.scope["path"])
        for method in route.methods
    }
    return ", ".join(sorted(methods)) or "GET, HEAD"
