"""Recognition on a Ray Serve cluster. Only the `cluster` extra installs Ray."""

import os
import socket
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ....drivers.errors import UnavailableError
from ....models import Model
from ...runtime.inference import InferenceBackend
from ...runtime.metrics import Metrics
from ...settings import ClusterSettings, is_loopback

if TYPE_CHECKING:
    from .dispatcher import ClusterDispatcher


def join_cluster(
    settings: ClusterSettings, model: Model, local_backend: InferenceBackend, metrics: Metrics
) -> "ClusterDispatcher":
    """Return a dispatcher that connects to a running cluster when entered. Never start Ray."""
    if not find_spec("ray"):
        raise UnavailableError("cluster: it needs Ray: pip install 'rangesight[cluster]'")
    host, _, port = settings.address.rpartition(":")
    try:
        socket.create_connection((host, int(port)), timeout=5).close()
    except OSError as error:  # Ray itself would retry for minutes.
        cause = error.strerror or error
        raise UnavailableError(f"cluster: no Ray head at {settings.address}: {cause}") from None
    # Ray reads these when it is imported.
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")  # SIGTERM is a clean stop.
    if is_loopback(host):
        # Otherwise Ray replaces loopback by the address that routes to a public DNS server.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    from .dispatcher import ClusterDispatcher

    return ClusterDispatcher(settings, model, local_backend, metrics)
