"""The sending end of a pushed camera: sends a buffer's frames to a service, and reconnects."""

import json
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import quote, urlsplit

from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from ...drivers import InputError, message
from .frame_buffer import LatestFrameBuffer

_SCHEMES = {"http": "ws", "https": "wss", "ws": "ws", "wss": "wss"}
_TIMEOUT_S = 5.0
_RETRY_INTERVAL_S = 0.5
_FRAME_WAIT_S = 0.25


def build_frames_url(service_url: str, name: str) -> str:
    """Return the route for camera `name` of the service at a URL such as http://10.0.0.5:8000."""
    with suppress(ValueError):
        url = urlsplit(service_url if "://" in service_url else f"http://{service_url}")
        if url.scheme in _SCHEMES and url.hostname and url.port != 0 and not url.query:
            base = f"{_SCHEMES[url.scheme]}://{url.netloc}{url.path.rstrip('/')}"
            return f"{base}/v1/cameras/{quote(name, safe='')}/frames"
    raise InputError("the URL must be a service's address, such as http://10.0.0.5:8000")


class PushClient:
    """Sends the newest frame each time the last is acknowledged, so a slow link adds no delay."""

    def __init__(
        self,
        buffer: LatestFrameBuffer,
        url: str,
        token: str | None,
        compress: bool,
        report: Callable[[str], None],
    ) -> None:
        if token and not (token.isascii() and token.isprintable()):
            raise InputError("RANGESIGHT_TOKEN must be printable ASCII")
        self._buffer, self._url, self._compress, self._report = buffer, url, compress, report
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._last_status = ""
        self._replied_s = 0.0

    def run(self) -> None:
        """Send until interrupted. Raises InputError for a permanent error response."""
        while True:
            try:
                with connect(
                    self._url,
                    additional_headers=self._headers,
                    compression=None,
                    open_timeout=_TIMEOUT_S,
                    close_timeout=0.5,
                    ping_interval=_TIMEOUT_S,
                    ping_timeout=_TIMEOUT_S,
                ) as connection:
                    _set_send_timeout(connection.socket)
                    self._replied_s = time.time()
                    while True:
                        self._send_message(connection)
            except InvalidStatus as error:
                self._report_status(f"waiting for the service: {_describe_transient_error(error)}")
            except (OSError, WebSocketException) as error:
                self._report_status(f"waiting for the service: {error}")
            time.sleep(_RETRY_INTERVAL_S)

    def _send_message(self, connection: ClientConnection) -> None:
        if frame := self._buffer.pop_frame(_FRAME_WAIT_S):
            since_s = (frame.time_s or time.time()) - self._replied_s
            connection.send(message.encode(frame, compress=self._compress, since_reply_s=since_s))
            status = "sending frames"
        elif problem := self._buffer.get_status().problem:
            connection.send(json.dumps({"problem": problem}))
            status = f"the camera is down: {problem}"
        else:
            return
        error = json.loads(connection.recv(_TIMEOUT_S)).get("error")
        self._replied_s = time.time()
        self._report_status(f"the service refused a frame: {error}" if error else status)

    def _report_status(self, status: str) -> None:
        if status != self._last_status:
            self._last_status = status
            self._report(status)


def _set_send_timeout(connection: socket.socket) -> None:
    """A send on a dead connection blocks the pings too, and TCP would retry for 15 minutes."""
    if sys.platform == "linux":
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(1000 * _TIMEOUT_S))


def _describe_transient_error(error: InvalidStatus) -> str:
    """Return the cause of a 5xx or 429 response; raise InputError for any other."""
    response = error.response
    code, detail = response.status_code, response.reason_phrase
    with suppress(ValueError, KeyError, TypeError):
        detail = json.loads(response.body)["detail"]
    if code >= HTTPStatus.INTERNAL_SERVER_ERROR or code == HTTPStatus.TOO_MANY_REQUESTS:
        return detail
    hints = {401: " (set RANGESIGHT_TOKEN)", 404: " (serve it with --camera NAME=push)"}
    raise InputError(f"the service refused with {code}: {detail}{hints.get(code, '')}")
