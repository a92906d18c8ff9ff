"""Response classes whose media type appears in the OpenAPI document."""

from starlette.responses import Response


class JpegResponse(Response):
    media_type = "image/jpeg"


class BinaryResponse(Response):
    media_type = "application/octet-stream"
