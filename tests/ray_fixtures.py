"""A Ray cluster of two nodes that uses only loopback. Run as a script, this is its process."""

import os
import secrets
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_dir


@contextmanager
def start_two_node_cluster():
    """Yield the head's address, and the environment for a process that joins it."""
    # Not pytest's directory: Ray's sockets are in it, and their paths must be short.
    with TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Without this file the head asks the clouds' metadata addresses where it runs, even with
        # usage reports and the dashboard off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            "HOME": home,
            # The new HOME would otherwise make every process download the network again.
            "RANGESIGHT_CACHE": os.environ.get("RANGESIGHT_CACHE") or user_cache_dir("rangesight"),
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            # With reports off, the head still reports that they are off, unless the URL is empty.
            "RAY_USAGE_STATS_REPORT_URL": "",
            # Despite its name: bind to loopback, and look up no route to a public DNS server.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [sys.executable, __file__]
        # Leaving the block closes its input, which ends it.
        with subprocess.Popen(command, env=os.environ | environment, **pipes) as process:
            address = process.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield address, environment


if __name__ == "__main__":
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "include_log_monitor": False}
    # A count of 0 stops the search for TPUs, which can end at a metadata address too.
    node |= {"resources": {"TPU": 0}, "dashboard_agent_listen_port": 0}
    cluster.add_node(**node, include_dashboard=False, no_monitor=True)
    cluster.add_node(**node)
    print(cluster.address, flush=True)
    sys.stdin.read()
    cluster.shutdown()
