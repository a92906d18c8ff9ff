"""The time from empty caches to a first answer, optionally against another checkout.

python benchmarks/startup.py [--against DIRECTORY] [--jobs demo teach detect serve]

DIRECTORY holds the other checkout under the name `rangesight`. Each job starts with no compiled
kernel and no prepared network. The network's weights are downloaded beforehand.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx
from harness import RANGESIGHT

from rangesight.drivers import sim
from rangesight.drivers.sim.view_generator import write_directory
from rangesight.models.backbones.weights import fetch_weights
from rangesight.models.progress import ignore_progress

JOBS = ("demo", "teach", "detect", "serve")
TIMEOUT_S = 600
POLL_INTERVAL_S = 0.05


class Duration(NamedTuple):
    wall_s: float
    cpu_s: float
    """Of the command and its worker processes."""

    def __str__(self) -> str:
        return f"{self.wall_s:.1f} s ({self.cpu_s:.1f} s of CPU)"


@contextmanager
def start_cold_process(arguments: list[str], checkout: Path | None) -> Iterator[subprocess.Popen]:
    with TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache, "RANGESIGHT_CACHE": cache}
        environment |= {"PYTHONPATH": str(checkout)} if checkout else {}
        environment["RANGESIGHT_LOG__LEVEL"] = "warning"
        command = [*RANGESIGHT, *arguments]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env=environment, cwd=cache
        ) as process:
            try:
                yield process
            finally:
                process.terminate()


def wait_for_label(process: subprocess.Popen) -> None:
    """Wait until the service that `process` runs has named an object on its camera `sim`."""
    if not (line := process.stdout.readline()):
        sys.exit("the service did not start")
    deadline_s = time.monotonic() + TIMEOUT_S
    with httpx.Client(base_url=line.split()[-1], timeout=TIMEOUT_S, trust_env=False) as client:
        while time.monotonic() < deadline_s:
            objects = client.get("/v1/cameras/sim/result").json().get("objects", [])
            if any(item["label"] for item in objects):
                return
            time.sleep(POLL_INTERVAL_S)
    sys.exit(f"the service named no object within {TIMEOUT_S} s")


def get_child_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_job(arguments: list[str], checkout: Path | None) -> Duration:
    start_s, start_cpu_s = time.perf_counter(), get_child_cpu_s()
    with start_cold_process(arguments, checkout) as process:
        if "--port" in arguments:
            wait_for_label(process)
        else:
            process.communicate(timeout=TIMEOUT_S)
            if process.returncode:
                sys.exit(f"{arguments[0]} exited with status {process.returncode}")
        wall_s = time.perf_counter() - start_s
    return Duration(wall_s, get_child_cpu_s() - start_cpu_s)


def build_arguments(job: str, views: Path, model: Path) -> list[str]:
    arguments = {
        "demo": ["--port", 0],
        "teach": [model, views],
        "detect": [model, views / "cup/0/0_depth.png"],
        "serve": [model, "--camera", "sim=sim", "--port", 0],
    }
    return [job, *map(str, arguments[job])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, metavar="DIRECTORY")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    options = parser.parse_args()
    selected = {*options.jobs, *(["teach"] if {"detect", "serve"} & {*options.jobs} else [])}
    checkouts = [None, options.against.resolve()] if options.against else [None]
    fetch_weights(ignore_progress)
    with TemporaryDirectory() as scratch:
        views = write_directory(Path(scratch, "views"), sim.views(instances=2, views=3))
        for job in filter(selected.__contains__, JOBS):
            current, *others = (
                measure_job(build_arguments(job, views, Path(scratch, f"{index}.rsm")), checkout)
                for index, checkout in enumerate(checkouts)
            )
            comparisons = [f"{current.wall_s / other.wall_s:.0%} of {other}" for other in others]
            print(f"{job}: {current}", *comparisons, sep="; ", flush=True)


if __name__ == "__main__":
    main()
