"""Classification, detection and pose on `ycbv` and `hots`, scored through HTTP by `score.py`.

    python benchmarks/annotated_scenes.py --baseline-python PATH [DATA_SET...]

PATH is a Python that has what `baseline.py` needs. Its request time, measured before and after each
task, is the unit of the frame times.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import (
    DATA,
    SHARED,
    load_forms,
    measure_duration_s,
    post_forms,
    run_command,
    run_server,
)
from speed import run_competitor

TASKS = {"ycbv": ("classify", "detect", "pose"), "hots": ("classify", "detect")}
BASELINE_REQUEST_COUNT = 15


def score_data_set(name: str, model: Path, baseline_url: str) -> None:
    splits = DATA / name / "teach", DATA / name / "test"
    duration_s = measure_duration_s(lambda: run_command("teach", model, splits[0]))
    print(f"{name}: taught in {duration_s:.0f} s")
    requests = [request for _, request in load_forms(DATA / "hands/test")[:BASELINE_REQUEST_COUNT]]
    with run_server(model) as server:
        for task in TASKS[name]:
            durations_s = post_forms(baseline_url, "/v1/classify", requests)[1]
            command = [sys.executable, SHARED / "score.py", task, *splits, server.url]
            scores = json.loads(subprocess.check_output(command))
            durations_s += post_forms(baseline_url, "/v1/classify", requests)[1]
            if "median_ms" in scores:
                baseline_ms = 1000 * statistics.median(durations_s)
                scores["baseline_requests"] = round(scores["median_ms"] / baseline_ms, 2)
            print(f"  {task}: {scores}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline-python", required=True)
    parser.add_argument("data_sets", nargs="*", default=list(TASKS))
    arguments = parser.parse_args()
    examples = DATA / "tabletop-objects/teach"
    with (
        tempfile.TemporaryDirectory() as directory,
        run_competitor(arguments.baseline_python, SHARED / "baseline.py", examples) as url,
    ):
        for data_set in arguments.data_sets:
            score_data_set(data_set, Path(directory, f"{data_set}.rsm"), url)
