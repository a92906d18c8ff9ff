"""WS /v1/stream."""

import json
import socket
import threading
from contextlib import suppress

import pytest
from server_fixtures import (
    TIMEOUT_S,
    InferenceBlocker,
    build_form,
    create_taught_model,
    get_taught_view,
    serve,
    sum_metric,
    wait_until,
)
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from rangesight.drivers import message, sim

CUP = get_taught_view("cup")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = create_taught_model(tmp_path_factory.mktemp("model"))
    with serve(model, workers=1, limits={"request_mb": 1}) as server:
        yield server


def receive_reply(stream):
    return json.loads(stream.recv(TIMEOUT_S))


def get_buffered_bytes(server):
    return sum_metric(
        server.http.get("/metrics").text, "rangesight_in_use", resource="buffered_bytes"
    )


def test_reply_carries_the_id_of_its_message(server):
    with connect(f"{server.ws_url}/v1/stream?explain=true") as stream:
        for id_, kind in [(1, "cup"), ('"b"', "shoe"), (None, "cup")]:
            stream.send(message.encode(get_taught_view(kind), id=id_))
            reply = receive_reply(stream)
            assert (reply["id"], reply["result"]["label"]) == (id_, kind)
            assert reply["result"]["why"]["matches"]


def test_stream_runs_the_detect_task(server):
    frame = sim.render([sim.Placed(sim.instance("cup", 0))]).frame
    with connect(f"{server.ws_url}/v1/stream?task=detect&masks=true") as stream:
        stream.send(message.encode(frame, id=0))
        (detection,) = receive_reply(stream)["result"]["objects"]
    assert detection["mask"]["size"] == list(frame.shape)


def test_invalid_task_is_refused_at_the_handshake(server):
    with (
        pytest.raises(InvalidStatus) as rejection,
        connect(f"{server.ws_url}/v1/stream?task=guess"),
    ):
        pass
    assert rejection.value.response.status_code == 422


def test_invalid_message_gets_an_error_and_the_stream_continues(server):
    whole = message.encode(CUP, id=7)
    with connect(f"{server.ws_url}/v1/stream") as stream:
        bad = [(whole[:-5], 7), ("text", None), (b"", None), (message.encode(CUP, id=1e999), None)]
        for data, id_ in bad:
            stream.send(data)
            reply = receive_reply(stream)
            assert (reply["id"], reply["status"], bool(reply["error"])) == (id_, 422, True)
        stream.send(whole)
        assert receive_reply(stream)["result"]["label"] == "cup"


def test_internal_error_gets_one_error_reply(server, monkeypatch):
    monkeypatch.setattr(server.context.model, "classify", lambda *_, **__: 1 / 0)
    with connect(f"{server.ws_url}/v1/stream") as stream:
        stream.send(message.encode(CUP, id=1))
        assert receive_reply(stream)["status"] == 500


def test_newest_frame_is_answered_under_overload(server, monkeypatch):
    with connect(f"{server.ws_url}/v1/stream") as stream:
        with InferenceBlocker(server, monkeypatch):
            for id_ in range(6):
                stream.send(message.encode(CUP, id=id_))
            dropped = [receive_reply(stream) for _ in range(4)]
        replies = [receive_reply(stream) for _ in range(2)]
        with pytest.raises(TimeoutError):
            stream.recv(0.1)
    assert dropped == [{"id": id_, "dropped": True} for id_ in (1, 2, 3, 4)]
    assert [(reply["id"], reply["result"]["label"]) for reply in replies] == [
        (0, "cup"),
        (5, "cup"),
    ]


def test_disconnect_releases_buffered_bytes(server, monkeypatch):
    with InferenceBlocker(server, monkeypatch):
        with connect(f"{server.ws_url}/v1/stream") as stream:
            stream.send(message.encode(CUP, id=0))
            stream.send(message.encode(CUP, id=1))
            wait_until(lambda: get_buffered_bytes(server) > 0)
        wait_until(lambda: get_buffered_bytes(server) == 0)


def test_client_that_never_reads_is_throttled_and_delays_no_other(server):
    """Long ids make long replies, which soon fill the network's buffers."""
    data, sent = message.encode(CUP.cropped((0, 0, 2, 2)), id="x" * 60_000)[:-1], []

    def send_continuously(stream):
        with suppress(ConnectionClosed, OSError):
            while True:
                stream.send(data)
                sent.append(1)

    with connect(f"{server.ws_url}/v1/stream", max_queue=1, close_timeout=0.1) as stream:
        threading.Thread(target=send_continuously, args=[stream], daemon=True).start()

        def is_throttled_while_others_are_served():
            before = len(sent)
            assert server.http.post("/v1/classify", **build_form(CUP)).json()["label"] == "cup"
            return len(sent) == before > 10

        wait_until(is_throttled_while_others_are_served)
        assert get_buffered_bytes(server) <= 3 * len(data)
        stream.socket.shutdown(socket.SHUT_RDWR)
    wait_until(lambda: get_buffered_bytes(server) == 0)


def test_oversized_message_closes_the_stream(server):
    with connect(f"{server.ws_url}/v1/stream") as stream, pytest.raises(ConnectionClosed):
        stream.send(bytes(2**20 + 1))
        stream.recv(TIMEOUT_S)
