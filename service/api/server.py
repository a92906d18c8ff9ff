"""Running the application under uvicorn."""

import gc
import logging
import signal
import socket
import ssl
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ...drivers import InputError
from ...drivers.errors import UnavailableError
from ...models.parallelism import limit_native_threads
from ..context import AppContext
from ..runtime import logs
from ..runtime.allocator import configure_allocator
from ..settings import MB, Settings, TlsSettings, get_secret_value
from .app import create_app

log = logging.getLogger(__name__)

_MAX_HEADER_BYTES = 64 * 1024
_KEEP_ALIVE_TIMEOUT_S = 75
"""Longer than clients and proxies keep an idle connection (httpx 5 s, most proxies 60 s). A request
that is sent just as the server closes its connection fails."""
_SHUTDOWN_GRACE_S = 1  # For open requests at shutdown; cameras are released only after it.


class _BoundedHeaders(HttpToolsProtocol):
    """uvicorn's fast parser keeps headers of any size, before a token has been seen."""

    _header_bytes = 0

    def data_received(self, data: bytes | memoryview) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > _MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response("The headers are too large.")

    def on_message_begin(self) -> None:
        self._header_bytes = 0
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)


class Server:
    """Binds its port on construction, so that a port in use is reported before loading."""

    def __init__(self, context: AppContext) -> None:
        settings = context.settings
        self.context = context
        config = uvicorn.Config(
            create_app(context),
            http=_BoundedHeaders,
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_TIMEOUT_S,
            timeout_graceful_shutdown=_SHUTDOWN_GRACE_S,
            ws_max_size=settings.limits.request_mb * MB,
            # Deflating frames would occupy the event loop for milliseconds each.
            ws_per_message_deflate=False,
            **_build_tls_options(settings.tls),
        )
        try:
            config.load()
        except ssl.SSLError as error:
            raise InputError(
                f"tls: not a PEM certificate with its key and password: {error}"
            ) from None
        self._server = uvicorn.Server(config)
        self._socket = _open_listener(settings.host, settings.port)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        self.url = f"http{'s' if settings.tls else ''}://{host}:{self._socket.getsockname()[1]}"

    def run(self, on_ready: Callable[[], None] = lambda: None) -> None:
        """Serve until a signal or `stop`. Raises the error of a failed start-up."""
        loaded = self.context.loaded

        def on_loaded(future: Future[Any]) -> None:
            (self.stop if future.exception() else on_ready)()

        loaded.add_done_callback(on_loaded)
        with self._socket:
            self._server.run([self._socket])
        if loaded.done():
            loaded.result()

    def stop(self) -> None:
        self._server.should_exit = True


def run_service(settings: Settings, read_settings: Callable[[], Settings] | None = None) -> None:
    """Configure this process, print the address when ready, and serve until a signal.

    With `read_settings`, SIGHUP reloads the settings.
    """
    configure_allocator()
    logs.configure_logging(settings.log, settings.secrets)
    limit_native_threads()
    context = AppContext(settings, read_settings=read_settings)
    server = Server(context)
    if read_settings and hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, lambda *_: _start_reload(context))
    # Scanning the objects created at start-up would slow it, and later delay some frames.
    gc.disable()

    def on_ready() -> None:
        gc.freeze()
        gc.enable()
        print(f"Rangesight is ready at {server.url}", flush=True)

    try:
        server.run(on_ready)
    finally:
        gc.enable()  # A failed start does not reach `on_ready`.


def _start_reload(context: AppContext) -> None:
    """Reload the settings on a new thread, once start-up has finished."""

    def reload_settings() -> None:
        if context.loaded.exception() is None:
            try:
                context.reload_settings()
            except InputError as error:
                log.error("the settings were not reloaded: %s", error)

    threading.Thread(target=reload_settings, name="reload", daemon=True).start()


def _open_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise UnavailableError(f"cannot listen on {host} port {port}: {cause}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def _build_tls_options(tls: TlsSettings | None) -> dict[str, Any]:
    if tls is None:
        return {}
    return {
        "ssl_certfile": tls.certfile,
        "ssl_keyfile": tls.keyfile,
        "ssl_keyfile_password": get_secret_value(tls.keyfile_password),
        "ssl_ca_certs": tls.ca_certs,
        "ssl_cert_reqs": ssl.CERT_REQUIRED if tls.ca_certs else ssl.CERT_NONE,
    }
