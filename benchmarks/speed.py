"""Each job through each interface, beside baseline.py and the same network under ONNX Runtime.

    python benchmarks/speed.py --baseline-python PATH [DATA_SET...]

PATH is a Python that has what baseline.py and onnx_export.py need. The services take turns in short
rounds, so that a machine whose speed drifts treats them alike.
"""

import argparse
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
from harness import (
    DATA,
    SHARED,
    Form,
    load_forms,
    measure_duration_s,
    measure_median_ms,
    measure_request_rate,
    post_forms,
    run_command,
    run_server,
)
from websockets.sync.client import connect

from rangesight.drivers import message
from rangesight.drivers.datasets import labelled_dataset
from rangesight.drivers.sources import open_source
from rangesight.models import Model

REQUESTS, ROUNDS, CLIENTS = 120, 6, 8


@contextmanager
def run_competitor(
    python: str, script: Path, directory: Path, *options: str | Path
) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [python, script, directory, "--port", str(port), *options]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    httpx.get(f"{url}/readyz", trust_env=False)
                    break
                time.sleep(0.5)
            else:
                sys.exit(f"{script} did not start under {python}")
            yield url
        finally:
            process.terminate()


def compare_services(urls: dict[str, str], requests: list[Form]) -> float:
    """Print each service against its competitors, and return the baseline's median."""
    times_s: dict[str, list[float]] = {name: [] for name in urls}
    for round_index in range(ROUNDS):
        for name, url in urls.items():
            times_s[name] += post_forms(
                url, "/v1/classify", [requests[0], *requests[round_index::ROUNDS]]
            )[1][1:]
            time.sleep(0.3)  # PyTorch's threads spin on for a while.
    ms = {name: 1000 * statistics.median(durations) for name, durations in times_s.items()}
    rate = {name: measure_request_rate(url, requests * 2, CLIENTS) for name, url in urls.items()}
    for name in urls:
        print(
            f"  {name:10} median {ms[name]:5.1f} ms: {ms['baseline'] / ms[name]:4.1f}x baseline, "
            f"{ms['onnx'] / ms[name]:3.1f}x onnx; {CLIENTS} clients {rate[name]:5.1f} a second: "
            f"{rate[name] / rate['baseline']:4.1f}x baseline"
        )
    return ms["baseline"]


def time_interfaces(url: str, model: Path, job: str, source: Path, baseline_ms: float) -> None:
    """Time one job on the frames of a directory through each interface."""
    if job == "classify":
        frames = [entry.load() for entry in labelled_dataset.scan_dataset(source)]
        sources = sorted(path for path in source.iterdir() if path.is_dir())
    else:
        frames, sources = list(open_source(str(source)).frames()), [source]
    ms = {}
    with Model.open(model, read_only=True) as reader:
        reader.warm_up()
        ms["in-process"] = measure_median_ms(getattr(reader, job), frames)
    requests = [request for _, request in load_forms(source)]
    ms["REST"] = 1000 * statistics.median(post_forms(url, f"/v1/{job}", requests)[1])
    with connect(
        f"{url.replace('http', 'ws')}/v1/stream?task={job}", proxy=None, compression=None
    ) as stream:

        def exchange(data: bytes) -> None:
            stream.send(data)
            if "result" not in (reply := json.loads(stream.recv())):
                sys.exit(reply)

        ms["WebSocket"] = measure_median_ms(exchange, [message.encode(f, id=1) for f in frames])
    ms["command, with its start"] = 1000 * measure_duration_s(
        lambda: run_command(job, model, *sources)
    )
    ms["command, with its start"] /= len(frames)
    print(f"  {job}, {source.relative_to(DATA)}:")
    for name, duration_ms in ms.items():
        ratio = duration_ms / baseline_ms
        print(f"    {name:24} {duration_ms:5.1f} ms = {ratio:.2f} baseline requests")


def measure_data_set(name: str, python: str, scratch: Path) -> None:
    directory = DATA / name / "teach"
    print(name)
    with ExitStack() as stack:
        urls = {}
        model = scratch / f"{name}.rsm"
        duration_s = measure_duration_s(lambda: run_command("teach", model, directory))
        print(f"  teach: {duration_s:.1f} s")
        urls["rangesight"] = stack.enter_context(run_server(model)).url
        urls["baseline"] = stack.enter_context(
            run_competitor(python, SHARED / "baseline.py", directory)
        )
        script = Path(__file__).with_name("onnx_service.py")
        export = scratch / "export.onnx"
        urls["onnx"] = stack.enter_context(
            run_competitor(sys.executable, script, directory, "--export", export)
        )
        requests = [request for _, request in load_forms(DATA / name / "test")]
        baseline_ms = compare_services(urls, requests[:: max(len(requests) // REQUESTS, 1)])
        time_interfaces(urls["rangesight"], model, "classify", DATA / name / "test", baseline_ms)
        if name == "tabletop-objects":
            time_interfaces(
                urls["rangesight"], model, "detect", DATA / "tabletop/test", baseline_ms
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline-python", required=True)
    parser.add_argument("data_sets", nargs="*", default=["hands", "tabletop-objects", "rooms"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch_directory:
        exporter = [arguments.baseline_python, Path(__file__).with_name("onnx_export.py")]
        subprocess.run(
            [*exporter, Path(scratch_directory, "export.onnx")], check=True, capture_output=True
        )
        for data_set in arguments.data_sets:
            measure_data_set(data_set, arguments.baseline_python, Path(scratch_directory))
