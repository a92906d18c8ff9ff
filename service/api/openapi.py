"""Add to the OpenAPI document what middleware implements: tokens and error responses."""

from typing import Any

from fastapi import FastAPI

from ..schemas import Problem
from .middleware.auth import AUTHENTICATED_PREFIXES, is_read_only_route

DESCRIPTION = """\
Names and locates objects in depth frames. Lengths are metres and times are Unix seconds.
Every error is `{"detail": "one line that names the cause"}`.

### WebSockets

OpenAPI cannot describe these. Browsers give their token as `?token=`.

**`/v1/stream?task=classify|detect&masks=&explain=&pose=`** takes binary frame messages: a 32-bit
little-endian length, a JSON header of that length, then the parts that it lists. The header's `id`
comes back in exactly one reply: `{"id", "result"}` with a Classification or a Detection,
`{"id", "error", "status"}`, or `{"id", "dropped": true}` when a newer frame replaced it.

**`/v1/cameras/{name}/stream`** sends an attached camera's newest results as JSON text, with
`objects`, the frame's number and its time. **`/v1/cameras/{name}/events?after=`** sends its events
alone, and **`/v1/cameras/{name}/frames`** takes frame messages for a camera whose source is `push`.
"""

BINARY_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}
"""The `openapi_extra` of a route whose body is one file."""

_ERROR_DESCRIPTIONS = {
    "400": "The request is malformed.",
    "401": "The token is missing or wrong.",
    "403": "The token is read-only, or the Origin or Host is not allowed.",
    "404": "The resource does not exist.",
    "408": "The body did not arrive in time.",
    "413": "A limit on bytes, pixels, classes or examples is exceeded.",
    "422": "The input cannot be used.",
    "503": "Loading, busy or unavailable: try again after Retry-After.",
}
_RETRY_AFTER = {"Retry-After": {"description": "Seconds.", "schema": {"type": "integer"}}}


def extend_document(app: FastAPI) -> None:
    """Extend the document of `app`, which is generated on first request."""
    generate = app.openapi
    app.openapi = lambda: _add_security_and_errors(generate())


def _add_security_and_errors(spec: dict[str, Any]) -> dict[str, Any]:
    components = spec["components"]
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    components["schemas"]["Problem"] = Problem.model_json_schema()
    for replaced in ("HTTPValidationError", "ValidationError"):
        components["schemas"].pop(replaced, None)
    for path, operations in spec["paths"].items():
        for method, operation in operations.items():
            statuses = _list_error_statuses(path, operation)
            operation["responses"] |= {status: _build_response(status) for status in statuses}
            if path.startswith(AUTHENTICATED_PREFIXES):
                role = "read" if is_read_only_route(method.upper(), path) else "write"
                operation["security"] = [{"token": [role]}]
    return spec


def _list_error_statuses(path: str, operation: dict[str, Any]) -> list[str]:
    if not path.startswith(AUTHENTICATED_PREFIXES):
        return ["503"] if path == "/readyz" else []
    statuses = {"401", "403", "503"}
    # A path or a JSON body can name something that is not there; a frame cannot.
    if "{" in path or "application/json" in operation.get("requestBody", {}).get("content", ()):
        statuses.add("404")
    if "parameters" in operation:
        statuses.add("422")
    if "requestBody" in operation:
        statuses |= {"400", "408", "413", "422"}
    return sorted(statuses)


def _build_response(status: str) -> dict[str, Any]:
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
    headers = {"headers": _RETRY_AFTER} if status == "503" else {}
    return {"description": _ERROR_DESCRIPTIONS[status], "content": content, **headers}
