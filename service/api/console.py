"""The console's page and static files."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, suppress
from html import escape
from pathlib import Path

from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import FileResponse, HTMLResponse

from ...drivers.errors import NotFoundError, UnavailableError
from ..rendering.preview_cache import PreviewCache
from .dependencies import ContextDep
from .middleware.auth import has_read_access

_DIRECTORY = Path(__file__).parents[1] / "console"
# Not left to `mimetypes`, which on some systems gives text/plain for JavaScript.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_FILES = {
    path.relative_to(_DIRECTORY).as_posix(): path
    for path in _DIRECTORY.rglob("*")
    if path.suffix in _MEDIA_TYPES
}
_PAGE = (_DIRECTORY / "index.html").read_text("utf-8")
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncGenerator[None]:
    app.state.preview_cache = PreviewCache()
    yield


router = APIRouter(include_in_schema=False, lifespan=_lifespan)


@router.api_route("/", methods=["GET", "HEAD"])
async def get_console_page(request: Request, context: ContextDep) -> HTMLResponse:
    labels: list[str] = []
    if has_read_access(request):
        with suppress(UnavailableError):  # The page then shows that the model is loading.
            labels = [info.label for info in await context.run(context.model.classes)]
    items = "".join(f"<li>{escape(label)}</li>" for label in labels)
    headers = {"Content-Security-Policy": _CONTENT_SECURITY_POLICY, "Cache-Control": "no-store"}
    return HTMLResponse(_PAGE.replace("<!-- classes -->", items), headers=headers)


@router.get("/console/{name:path}")
async def get_console_file(name: str) -> FileResponse:
    if name not in _FILES:
        raise NotFoundError("the console has no such file")
    media_type = _MEDIA_TYPES[_FILES[name].suffix]
    # After an upgrade, a browser must not mix new modules with old ones.
    return FileResponse(_FILES[name], headers={"Cache-Control": "no-cache"}, media_type=media_type)
