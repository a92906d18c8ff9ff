"""`rangesight demo` as a process of its own."""

import os
import subprocess
import sys

import httpx
from server_fixtures import wait_until

DEMO = [sys.executable, "-m", "rangesight.service.cli", "demo", "--port", "0"]


def test_demo_names_all_but_the_shoe_and_deletes_its_files(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(DEMO, stdout=subprocess.PIPE, text=True, env=environment) as demo:
        try:
            url = demo.stdout.readline().split()[-1]
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:

                def list_settled_labels():
                    objects = http.get("/v1/cameras/sim/result").json().get("objects", [])
                    return [item["label"] for item in objects if item["settled"]]

                wait_until(lambda: {"cup", "teddy bear"} <= set(list_settled_labels()))
                assert "shoe" not in http.get("/v1/classes").text
        finally:
            demo.terminate()
    assert not list(tmp_path.glob("rangesight-demo*"))


def test_offline_demo_names_the_channels_that_need_no_download(tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "RANGESIGHT_CACHE": str(tmp_path)}
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "RANGESIGHT_"))}
    demo = subprocess.run(
        DEMO, env=environment | offline, capture_output=True, text=True, timeout=120
    )
    assert demo.returncode == 1
    assert "--channels paper" in demo.stderr.splitlines()[-1]
