"""The Python client, against a real server."""

import threading
from itertools import islice

import numpy as np
import pytest
from camera_fixtures import EVERYWHERE, PUSHED
from scene_fixtures import FramePusher, render_scene
from server_fixtures import (
    create_taught_model,
    find_free_port,
    render_unseen_view,
    serve,
    wait_until,
)

from rangesight.drivers import InputError
from rangesight.drivers.errors import NotFoundError, UnavailableError
from rangesight.service.client import Client, ServiceError


def test_client_classifies_teaches_and_forgets(tmp_path, monkeypatch):
    monkeypatch.setenv("RANGESIGHT_TOKEN", "secret")
    label = "50% a/b?"
    with (
        serve(create_taught_model(tmp_path), token="secret") as server,
        Client(server.url) as client,
    ):
        result = client.classify(render_unseen_view("cup"), explain=True)
        assert (result.label, result.why.matches[0].label) == ("cup", "cup")
        assert client.detect(render_scene()).objects == []

        example_id = client.teach(label, render_scene("teddy bear"))
        assert client.teach(label, render_scene("teddy bear")) == example_id
        (bear,) = client.detect(render_scene("teddy bear"), masks=True).objects
        assert (bear.label, bear.mask.size) == (label, (144, 176))
        client.forget(label, example_id)
        client.forget("shoe")
        assert client.classes() == {"cup": 4}

        with pytest.raises(NotFoundError, match="no camera 'b'"):
            next(client.results("b"))
        with pytest.raises(InputError, match="cannot be a name"):
            client.forget("..")
        with (
            Client(server.url, "wrong") as unauthorised,
            pytest.raises(InputError, match="is wrong"),
        ):
            unauthorised.classes()


def test_client_retries_until_its_timeout(tmp_path):
    port, results = find_free_port(), []
    with (
        Client(f"http://127.0.0.1:{port}", patience_s=0.3) as short_timeout_client,
        pytest.raises(UnavailableError),
    ):
        short_timeout_client.classes()
    with Client(f"http://127.0.0.1:{port}", patience_s=120) as client:
        threading.Thread(target=lambda: results.append(client.classes()), daemon=True).start()
        with serve(create_taught_model(tmp_path), port=port):
            assert wait_until(lambda: results) == [{"cup": 4, "shoe": 4}]


def test_results_and_events_continue_across_a_restart(tmp_path):
    path, port = create_taught_model(tmp_path), find_free_port()
    received, gaps = [], []
    with Client(f"http://127.0.0.1:{port}") as client:
        with serve(path, port=port, cameras=PUSHED) as server:
            events, results = client.events("a", on_gap=lambda: gaps.append(1)), client.results("a")
            with FramePusher(render_scene("teddy bear")).push_to(server):
                first, second = islice(results, 2)
                assert second.frame > first.frame
                appeared = next(events)
                assert (appeared.kind, appeared.track) == ("appeared", first.objects[0].track)
                assert len(client.teach_track("a", appeared.track, "bear", seconds=0)) == 1

                wait_until(lambda: client.cameras()[0].frames > second.frame + 10)
                assert next(results).frame > second.frame + 3, "a slow reader skips ahead"

        def listen():
            received.append(next(results))
            for event in events:
                received.append(event)
                if event.kind == "appeared":
                    return

        listener = threading.Thread(target=listen, daemon=True)
        listener.start()
        with serve(path, port=port, cameras=PUSHED) as server:
            with FramePusher(render_scene("teddy bear")).push_to(server):
                listener.join(60)
            result, *later = received
            assert result.objects[0].label == "bear"
            assert [event.number for event in later] == list(range(2, len(later) + 2))
            assert [event.kind for event in later[-2:]] == ["left", "appeared"] and not gaps

            events_after_reset = client.events("a", after=10**6, on_gap=lambda: gaps.append(1))
            assert next(events_after_reset).number == 1 and gaps


def test_client_reads_a_cameras_picks_and_totals(tmp_path):
    cameras = {"a": {"source": "push", "zones": {"all": EVERYWHERE}}}
    with (
        serve(create_taught_model(tmp_path), cameras=cameras) as server,
        Client(server.url) as client,
        FramePusher(render_scene("cup")).push_to(server),
    ):
        assert next(client.results("a", pose=True)).objects[0].pick.order == 1
        assert client.result("a").objects[0].pick is None
        wait_until(lambda: client.get_totals("a")["all"].total == 1)


def test_client_and_model_results_have_the_same_fields(tmp_path):
    frame = render_scene("cup")
    with serve(create_taught_model(tmp_path)) as server, Client(server.url) as client:
        server.context.model.refit()
        (remote,) = client.detect(frame, masks=True).objects
        (local,) = server.context.model.detect(frame)
    assert [name for name in type(remote).model_fields if not hasattr(local, name)] == []
    assert np.array_equal(remote.mask, local.mask)
    assert remote.oriented_box.size_m == pytest.approx(local.oriented_box.size_m, abs=1e-4)


def test_client_raises_service_error_for_status_500(tmp_path, monkeypatch):
    with serve(create_taught_model(tmp_path)) as server, Client(server.url) as client:
        monkeypatch.setattr(server.context.model, "classify", lambda *_, **__: 1 / 0)
        with pytest.raises(ServiceError, match="status 500") as raised:
            client.classify(render_scene("cup"))
    assert not isinstance(raised.value, InputError)
