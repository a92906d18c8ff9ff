"""What the service adds to recognition: CPU time a request, and the time to start.

A real `rangesight serve` answers simulated frames. The event loop's CPU time is sockets,
middleware, routing and the thread hop; the stages come from the service's metrics, and reading the
form counts as decoding. Linux only.

    python benchmarks/http_layer.py [--channels paper] [--requests 1000]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import httpx
from harness import Form, measure_median_ms, post_forms, run_command, run_server
from prometheus_client.parser import text_string_to_metric_families

from rangesight.drivers import sim


def read_totals_s(url: str, pid: int) -> dict[str, float]:
    page = httpx.get(f"{url}/metrics", trust_env=False).text
    loop_ns = int(Path(f"/proc/{pid}/task/{pid}/schedstat").read_text().split()[0])
    return {"loop": loop_ns / 1e9} | {
        sample.labels.get("stage", "cpu"): sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
        if sample.name in ("process_cpu_seconds_total", "rangesight_stage_seconds_sum")
    }


def measure_requests(model: Path, views: Path, request_count: int) -> None:
    files = {"depth": "0_depth.png", "image": "0_amplitude.png"}
    files = {part: (views / "cup/0" / name).read_bytes() for part, name in files.items()}
    form = Form.of(files, {"fx": "230", "depth_scale": "0.0001"})
    start_s = time.perf_counter()
    with run_server(model) as (url, pid):
        ready_s = time.perf_counter() - start_s
        first_s = post_forms(url, "/v1/classify", [form] * 20)[1][0]
        before = read_totals_s(url, pid)
        median_s = statistics.median(post_forms(url, "/v1/classify", [form] * request_count)[1])
        after = read_totals_s(url, pid)
    ms = {key: (after[key] - before[key]) / request_count * 1000 for key in after}
    print(
        f"ready in {ready_s:.2f} s; first request {first_s * 1000:.1f} ms, "
        f"median {median_s * 1000:.2f} ms; CPU {ms['cpu']:.2f} ms, of which the event loop "
        f"{ms['loop']:.2f} ({ms['loop'] / ms['cpu']:.0%}); stages: "
        + ", ".join(f"{stage} {ms[stage]:.2f}" for stage in ("decode", "classify", "encode"))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--channels", default="default")
    parser.add_argument("--requests", type=int, default=1000)
    arguments = parser.parse_args()
    print(f"--help in {measure_median_ms(run_command, ['--help'] * 5) / 1000:.2f} s")
    with tempfile.TemporaryDirectory() as directory:
        model = Path(directory, "model")
        views = sim.write_directory(Path(directory, "views"), sim.views(instances=2, views=6))
        run_command("teach", model, views, "--channels", arguments.channels)
        for _ in range(2):  # The first start may have to compile.
            measure_requests(model, views, arguments.requests)


if __name__ == "__main__":
    main()
