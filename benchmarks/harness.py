"""What the benchmarks share: real data, a real server, and a client that adds little overhead."""

import http.client
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import httpx

SHARED = Path(__file__).resolve().parents[2] / "shared"
DATA = SHARED / "data"
RANGESIGHT = [sys.executable, "-m", "rangesight.service.cli"]


class RunningServer(NamedTuple):
    url: str
    pid: int

    def read_peak_memory_mb(self) -> float:
        """Return the peak resident memory. Linux only."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024


class Form(NamedTuple):
    """A multipart request, encoded beforehand."""

    body: bytes
    content_type: str

    @classmethod
    def of(cls, files: dict[str, bytes], fields: dict[str, Any]) -> "Form":
        request = httpx.Request("POST", "http://localhost", files=files, data=fields)
        return cls(request.read(), request.headers["content-type"])


def run_command(*arguments: object) -> str:
    """Run a command and return what it printed."""
    process = subprocess.run([*RANGESIGHT, *map(str, arguments)], capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return process.stdout


@contextmanager
def run_server(model: Path, *options: object, **environment: str) -> Iterator[RunningServer]:
    command = [*RANGESIGHT, "serve", str(model), "--port", "0", *map(str, options)]
    environment = {**os.environ, "RANGESIGHT_LOG__LEVEL": "warning", **environment}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            line = process.stdout.readline() if process.stdout else ""
            if not line:
                sys.exit("the service did not start")
            yield RunningServer(line.split()[-1], process.pid)
        finally:
            process.terminate()


def load_forms(directory: Path) -> list[tuple[str, Form]]:
    """Return the label and the request of each frame in a directory, with its files unchanged."""
    fields = json.loads((directory / "camera.json").read_text())
    requests = []
    for depth in sorted(directory.glob("**/*_depth.png")):
        suffixes = {"depth": "_depth", "image": "_color", "mask": "_mask"}
        paths = {k: depth.with_name(depth.name.replace("_depth", s)) for k, s in suffixes.items()}
        files = {key: path.read_bytes() for key, path in paths.items() if path.exists()}
        requests.append((depth.parent.name, Form.of(files, fields)))
    return requests


def post_forms(url: str, route: str, requests: Iterable[Form]) -> tuple[list[Any], list[float]]:
    """Post one after another on one connection; return the results and their seconds."""
    results, durations_s = [], []
    with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
        for body, content_type in requests:
            start_time = time.perf_counter()
            connection.request("POST", route, body, {"Content-Type": content_type})
            response = connection.getresponse()
            text = response.read()
            durations_s.append(time.perf_counter() - start_time)
            if response.status >= 300:
                sys.exit(f"{route} returned {response.status}: {text.decode()}")
            results.append(json.loads(text))
    return results, durations_s


def measure_request_rate(url: str, requests: Sequence[Form], clients: int) -> float:
    """Return the requests returned a second, with `clients` posting at once."""
    batches = [requests[start::clients] for start in range(clients)]
    with ThreadPoolExecutor(clients) as pool:
        elapsed_s = measure_duration_s(
            lambda: list(pool.map(lambda s: post_forms(url, "/v1/classify", s), batches))
        )
    return len(requests) / elapsed_s


def measure_duration_s(job: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    job()
    return time.perf_counter() - start_time


def measure_median_ms(job: Callable[[Any], object], items: Iterable[Any]) -> float:
    return 1000 * statistics.median(measure_duration_s(lambda: job(item)) for item in items)  # noqa: B023
