"""What has been acknowledged survives kills and a full disk, and is in every copy."""

import resource
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import httpx
from requirements import require_or_skip
from server_fixtures import build_form, serve, serve_process, wait_until

from rangesight.drivers import sim
from rangesight.models import Model

BENCHMARK = Path(__file__).parents[2] / "benchmarks/durability.py"


def teach(http, index):
    return http.post(
        "/v1/classes/cup/examples", **build_form(sim.view("cup", 0, index, masks=True))
    )


def list_readable_example_ids(path):
    with Model.open(path) as model:
        return {
            example.id
            for example in model.list_examples("cup")
            if model.get_example_frame(example.id).mask.any()
        }


def test_acknowledged_examples_survive_a_killed_process():
    done = subprocess.run([sys.executable, BENCHMARK, "--kills=4"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "nothing was lost" in done.stdout


def test_killed_service_leaves_a_new_model_only_after_a_change(tmp_path):
    (tmp_path / "parts.rsm").touch()
    path, log_path = tmp_path / "prats.rsm", tmp_path / "log"
    for is_taught in (False, True):
        with (
            serve_process(log_path, path, "--channels", "size") as (process, url),
            httpx.Client(base_url=url, timeout=120, trust_env=False) as http,
        ):
            assert http.delete("/v1/classes/cup").status_code == 404
            example_ids = {teach(http, 0).json()["id"]} if is_taught else set()
            assert http.get("/readyz").json()["empty"] != is_taught
            process.kill()
            process.wait()
        assert path.exists() == is_taught
        assert "Did you mean parts.rsm?" in log_path.read_text()
    assert list_readable_example_ids(path) == example_ids
    assert not list(tmp_path.glob(".*"))


def test_teach_fails_without_data_loss_when_the_disk_is_full(tmp_path):
    """A limit on the size of files simulates a full disk, since mounting one takes privileges."""
    require_or_skip(hasattr(resource, "prlimit"), "needs Linux")
    path, acknowledged = tmp_path / "model", set()
    with (
        serve_process(tmp_path / "log", path, "--channels", "geometry") as (process, url),
        httpx.Client(base_url=url, timeout=120, trust_env=False) as http,
    ):
        acknowledged.add(teach(http, 101).json()["id"])
        size_limit, unlimited = path.stat().st_size + 200_000, resource.RLIM_INFINITY
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (size_limit, unlimited))
        for index in range(100):
            if not (response := teach(http, index)).is_success:
                break
            acknowledged.add(response.json()["id"])
        assert len(acknowledged) > 1
        assert response.status_code == 503
        assert path.name in response.json()["detail"]
        assert http.get("/v1/model").json()["examples"] == len(acknowledged)
        result = http.post("/v1/classify", **build_form(sim.view("cup", 0, 0))).json()
        assert result["candidates"][0]["label"] == "cup"

        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        acknowledged.add(teach(http, 100).json()["id"])
    assert list_readable_example_ids(path) == acknowledged


def test_download_is_consistent_during_teaching(tmp_path):
    acknowledged, done = [], threading.Event()

    def teach_until_done(http):
        for index in count():
            if done.is_set():
                return
            acknowledged.append(teach(http, index).json()["id"])

    with serve(tmp_path / "model", channels="geometry") as server, ThreadPoolExecutor() as pool:
        future = pool.submit(teach_until_done, server.http)
        try:
            for index in range(5):
                wait_until(lambda index=index: len(acknowledged) > index)
                before, copy = set(acknowledged), tmp_path / f"copy {index}"
                copy.write_bytes(server.http.get("/v1/model/file").content)
                assert list_readable_example_ids(copy) >= before
        finally:
            done.set()
        future.result()
