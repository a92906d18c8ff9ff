"""A request past a limit is rejected promptly, and later requests are unaffected."""

import json
import resource
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPResponse
from pathlib import Path

import httpx
import numpy as np
import pytest
from server_fixtures import (
    TIMEOUT_S,
    InferenceBlocker,
    build_form,
    create_taught_model,
    encode_png,
    render_unseen_view,
    serve,
    serve_process,
    sum_metric,
    wait_until,
)
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

CUP_FORM = build_form(render_unseen_view("cup"))
MB = 2**20


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    limits = {"request_mb": 2, "buffered_mb": 3, "pixels": 100_000}
    limits |= {"requests": 4, "websockets": 1, "queue": 1}
    with serve(
        create_taught_model(tmp_path_factory.mktemp("model")), workers=1, limits=limits
    ) as server:
        yield server


@pytest.fixture(autouse=True)
def check_quotas_are_released(server):
    yield
    wait_until(lambda: get_quota_usage(server) == 0)
    assert server.http.post("/v1/classify", **CUP_FORM).json()["label"] == "cup"


def get_quota_usage(server, **labels):
    return sum_metric(server.http.get("/metrics").text, "rangesight_in_use", **labels)


@contextmanager
def start_upload(port, declared_size, sent=0, token=""):
    """Begin a request and leave it unfinished."""
    with socket.create_connection(("127.0.0.1", port), TIMEOUT_S) as client:
        head = (
            f"Host: localhost\r\nAuthorization: Bearer {token}\r\nContent-Length: {declared_size}"
        )
        with suppress(ConnectionError):
            client.sendall(f"POST /v1/classify HTTP/1.1\r\n{head}\r\n\r\n".encode())
            client.sendall(bytes(sent))
        yield client


def read_response(client):
    with HTTPResponse(client) as response:
        response.begin()
        return response.status, response.getheader("retry-after")


def is_busy(response):
    return (response.status_code, response.headers.get("retry-after")) == (503, "1")


def test_declared_size_is_rejected_before_body(server):
    with start_upload(server.port, 10**12) as client:
        assert read_response(client) == (413, None)


def test_chunked_body_is_rejected_at_limit(server):
    response = server.http.post("/v1/classify", content=(bytes(MB // 4) for _ in range(9)))
    assert (response.status_code, "2 MB" in response.json()["detail"]) == (413, True)


def test_unbounded_headers_close_connection(server):
    with socket.create_connection(("127.0.0.1", server.port), TIMEOUT_S) as client:
        client.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nX: ")
        with pytest.raises(ConnectionError):
            for _ in range(50):
                client.sendall(b"x" * MB)


def test_json_body_has_smaller_limit(server):
    chunks = iter([b'{"label": "', b"x" * MB, b'"}'])
    headers = {"Content-Type": "application/json"}
    assert server.http.patch("/v1/classes/cup", content=chunks, headers=headers).status_code == 413


@pytest.mark.parametrize("route", ["classify", "detect", "classes/cup/examples"])
def test_pixel_limit_is_checked_from_image_header(server, route):
    header_only = encode_png(np.ones((400, 400), np.uint16))[:100]
    response = server.http.post(f"/v1/{route}", files={"depth": header_only})
    assert (response.status_code, "400x400" in response.json()["detail"]) == (413, True)


def test_form_with_too_many_parts_is_rejected(server):
    fields = {f"field{number}": "1" for number in range(1000)}
    assert server.http.post("/v1/classify", files=CUP_FORM["files"], data=fields).status_code == 413


def test_stalled_upload_reserves_only_received_bytes(server):
    with start_upload(server.port, 2 * MB, 10), start_upload(server.port, 2 * MB, 2 * MB - 1):
        wait_until(lambda: get_quota_usage(server, resource="buffered_bytes") == 2 * MB + 9)
        assert server.http.post("/v1/classify", **CUP_FORM).status_code == 200
        assert is_busy(server.http.post("/v1/classify", content=bytes(MB)))


def test_request_limit_exempts_health(server):
    with ExitStack() as stalled:
        for _ in range(4):
            stalled.enter_context(start_upload(server.port, 100))
        wait_until(lambda: get_quota_usage(server, resource="requests") == 4)
        assert is_busy(server.http.get("/v1/classes"))
        assert server.http.get("/readyz").status_code == 200


def test_stalled_upload_times_out(tmp_path):
    with serve(tmp_path / "new", limits={"upload_s": 0.1}) as server:
        with start_upload(server.port, 100, 10) as client:
            assert read_response(client)[0] == 408
        wait_until(lambda: get_quota_usage(server) == 0)


def test_request_interrupted_by_shutdown_gets_retry_after(tmp_path):
    with ExitStack() as cleanup:
        with serve(tmp_path / "new") as server:
            client = cleanup.enter_context(start_upload(server.port, 100))
            wait_until(lambda: get_quota_usage(server, resource="requests") == 1)
        assert read_response(client) == (503, "1")


def test_websocket_limit_is_enforced(server):
    url = f"{server.ws_url}/v1/stream"
    with connect(url), pytest.raises(InvalidStatus) as rejection, connect(url):
        pass
    assert is_busy(rejection.value.response)


def test_full_queue_rejects_new_jobs_and_completes_accepted_ones(server, monkeypatch):
    with ThreadPoolExecutor() as pool, InferenceBlocker(server, monkeypatch):
        accepted = [pool.submit(server.http.post, "/v1/classify", **CUP_FORM) for _ in range(2)]
        wait_until(lambda: get_quota_usage(server, resource="recognition_jobs") == 2)
        assert is_busy(server.http.post("/v1/classify", **CUP_FORM))
    assert [future.result().status_code for future in accepted] == [200, 200]


def read_status_bytes(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


@pytest.mark.skipif(sys.platform != "linux", reason="caps another process's memory")
def test_default_limits_hold_under_memory_cap_and_log_has_no_secret(tmp_path):
    """Clients offer 1.2 GB and a 100-megapixel PNG to a service that may grow by 500 MB."""
    log_path, token = tmp_path / "log", "hush/hush"
    environment = {"RANGESIGHT_TOKEN": token, "RANGESIGHT_LOG__LEVEL": "debug"}
    arguments = (tmp_path / "new", "--channels", "paper")
    with (
        serve_process(log_path, *arguments, **environment) as (process, url),
        httpx.Client(base_url=url, timeout=TIMEOUT_S, trust_env=False) as http,
    ):
        for _ in range(50):
            assert http.get(f"/v1/{token}?token=almost-{token}").status_code == 401
        with connect(f"{url.replace('http', 'ws')}/v1/stream?token={token}"):
            pass
        http.headers["Authorization"] = f"Bearer {token}"
        assert http.post("/v1/classify", **CUP_FORM).status_code == 200

        cap = read_status_bytes(process.pid, "VmData") + 500 * MB
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (cap, cap))
        with ExitStack() as stalled:
            port = http.base_url.port
            clients = [
                stalled.enter_context(start_upload(port, 31 * MB, 30 * MB, token))
                for _ in range(40)
            ]
            assert read_response(clients[-1]) == (503, "1")
            bomb = encode_png(np.broadcast_to(np.uint16(700), (10_000, 10_000)))
            assert http.post("/v1/detect", files={"depth": bomb}).status_code == 413
        assert http.post("/v1/classify", **CUP_FORM).status_code == 200

        process.send_signal(signal.SIGTERM)
        assert process.wait(TIMEOUT_S) in (0, -signal.SIGTERM)

    text = log_path.read_text()
    lines = [json.loads(line) for line in text.splitlines()]
    assert "serving an empty model" in lines[0]["message"]
    assert sum(line.get("status") == 401 for line in lines) == 10
    assert not [line for line in lines if line["level"] == "error"]
    assert "hush" not in text
