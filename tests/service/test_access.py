"""Tokens, cross-origin requests and TLS. Foreign names are only ever written into headers."""

import re
import shutil
import ssl
import subprocess

import httpx
import pytest
from requirements import require_or_skip
from server_fixtures import build_form, create_taught_model, render_unseen_view, run_cli, serve
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

CUP_FORM = build_form(render_unseen_view("cup"))
FOREIGN_ORIGIN = "https://elsewhere.example"
ALLOWED_ORIGIN = "https://dashboard.example"


@pytest.fixture(scope="module")
def token_server(tmp_path_factory):
    model = create_taught_model(tmp_path_factory.mktemp("token_server"))
    settings = {
        "token": "write+secret",
        "read_token": "read-secret",
        "allowed_origins": [ALLOWED_ORIGIN],
    }
    with serve(model, cameras={"a": {"source": "push"}}, **settings) as server:
        del server.http.headers["Authorization"]
        yield server


@pytest.fixture(scope="module")
def tokenless_server(tmp_path_factory):
    model = create_taught_model(tmp_path_factory.mktemp("open"))
    with serve(model, cameras={"a": {"source": "push"}}, allowed_hosts=["bench.lan"]) as server:
        yield server


def build_auth_header(token):
    return {"Authorization": f"Bearer {token}"}


def get_handshake_status(server, path, **options):
    try:
        with connect(server.ws_url + path, close_timeout=1, **options):
            return 101
    except InvalidStatus as rejection:
        return rejection.response.status_code


def list_operations(server):
    """Yield every route in the OpenAPI document, so that new routes are covered too."""
    for path, methods in server.http.get("/openapi.json").json()["paths"].items():
        if path not in ("/healthz", "/readyz"):
            for method in methods:
                yield method.upper(), re.sub(r"\{\w+\}", "1", path)


def test_every_route_except_health_requires_token(token_server):
    for method, path in list_operations(token_server):
        for headers in (
            {},
            build_auth_header("wrong"),
            build_auth_header("write"),
            {"Authorization": b"Bearer \xe9"},
        ):
            response = token_server.http.request(method, path, headers=headers)
            assert response.status_code == 401, (method, path)
    assert response.headers["www-authenticate"] == "Bearer"
    for path in ("/healthz", "/readyz", "/docs"):
        assert token_server.http.get(path).status_code == 200
    assert token_server.http.get("/%761/classes").status_code == 401


def test_read_token_permits_only_reads(token_server):
    http, reader = token_server.http, build_auth_header("read-secret")
    for method, path in list_operations(token_server):
        if method != "GET" and path not in ("/v1/classify", "/v1/detect", "/v1/view"):
            assert http.request(method, path, headers=reader).status_code == 403, (method, path)
    assert http.post("/v1/classify", headers=reader, **CUP_FORM).json()["label"] == "cup"
    assert http.get("/metrics", headers=reader).status_code == 200
    writer = {"Authorization": "bearer write+secret"}
    assert http.post("/v1/classes/cup/examples", headers=writer, **CUP_FORM).is_success


@pytest.mark.parametrize(
    ("path", "token", "status"),
    [
        ("/v1/stream", None, 401),
        ("/v1/stream", "read-secret", 101),
        ("/v1/stream?token=wrong", None, 401),
        ("/v1/stream?token=write%2Bsecret", None, 101),
        ("/v1/cameras/a/stream", None, 401),
        ("/v1/cameras/a/stream?token=read-secret", None, 101),
        ("/v1/cameras/a/frames", "read-secret", 403),
        ("/v1/cameras/a/frames", "write+secret", 101),
        ("/v1/cameras/nope/stream", "read-secret", 404),
    ],
)
def test_websocket_requires_token(token_server, path, token, status):
    assert (
        get_handshake_status(
            token_server, path, additional_headers=token and build_auth_header(token)
        )
        == status
    )


def test_query_token_permits_reads_but_not_writes(token_server):
    token = {"token": "write+secret"}
    assert (
        token_server.http.get("/v1/classes/cup/examples/1/thumbnail", params=token).status_code
        == 200
    )
    assert token_server.http.delete("/v1/classes/cup", params=token).status_code == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": FOREIGN_ORIGIN},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"Host": "127.0.0.1.rebound.example"},
    ],
    ids=str,
)
def test_foreign_origin_or_host_is_rejected_without_token(tokenless_server, headers):
    for method, path in list_operations(tokenless_server):
        assert tokenless_server.http.request(method, path, headers=headers).status_code == 403, (
            method,
            path,
        )


def test_foreign_origin_is_rejected_on_websocket(tokenless_server):
    assert (
        get_handshake_status(tokenless_server, "/v1/cameras/a/stream", origin=FOREIGN_ORIGIN) == 403
    )
    assert (
        get_handshake_status(tokenless_server, "/v1/cameras/a/stream", origin=tokenless_server.url)
        == 101
    )


@pytest.mark.parametrize("host", ["localhost:8000", "[::1]:8000", "127.0.0.1", "Bench.LAN:80"])
def test_same_origin_is_accepted(tokenless_server, host):
    response = tokenless_server.http.get(
        "/v1/classes", headers={"Host": host, "Origin": f"http://{host}"}
    )
    assert response.status_code == 200
    assert response.headers["x-frame-options"] == "DENY"


def test_allowed_origin_passes_cors(token_server):
    preflight_headers = {"Access-Control-Request-Method": "DELETE"}
    preflight_headers["Access-Control-Request-Headers"] = "authorization"
    for origin, is_allowed in ((ALLOWED_ORIGIN, True), (FOREIGN_ORIGIN, False)):
        preflight = token_server.http.options(
            "/v1/classes/x", headers=preflight_headers | {"Origin": origin}
        )
        call = token_server.http.get(
            "/v1/classes", headers=build_auth_header("read-secret") | {"Origin": origin}
        )
        assert preflight.is_success == call.is_success == is_allowed
        assert ("access-control-allow-origin" in call.headers) == is_allowed


def test_tls_requires_client_certificate(tmp_path):
    require_or_skip(shutil.which("openssl"), "needs openssl")
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    request += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*request.split(), "-out", certificate, "-keyout", key],
        check=True,
        capture_output=True,
    )
    ssl_context = ssl.create_default_context(cafile=certificate)
    tls = {"certfile": certificate, "keyfile": key, "ca_certs": certificate}
    with serve(tmp_path / "model", tls=tls) as server:
        with pytest.raises(httpx.TransportError):
            httpx.get(f"{server.url}/readyz", verify=ssl_context, trust_env=False)
        ssl_context.load_cert_chain(certificate, key)
        assert httpx.get(f"{server.url}/readyz", verify=ssl_context, trust_env=False).is_success
        assert get_handshake_status(server, "/v1/stream", ssl=ssl_context) == 101

    result = run_cli("serve", tmp_path / "model", "--port", 0, "--ssl-certfile", key)
    assert (result.code, result.err.startswith("error: tls: ")) == (1, True)
