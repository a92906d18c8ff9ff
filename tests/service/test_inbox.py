"""The inbox of unknown objects: grouping, teaching, undo, limits and restarts."""

import numpy as np
import pytest
from camera_fixtures import PUSHED, ConstantClassifier, push_frames, render_frame, run_camera
from server_fixtures import create_taught_model, serve, wait_until

from rangesight.service.cameras import inbox
from rangesight.service.cameras.inbox_clustering import cluster_items
from rangesight.service.cameras.inbox_store import InboxItem


def show_and_remove(camera, kind, seed=0):
    push_frames(camera, [render_frame((kind, 0), seed=seed)] * 4 + [render_frame()] * 5, 0.25)


def list_groups(server, key="id"):
    groups = server.http.get("/v1/inbox").json()["groups"]
    return [[view[key] for view in group["views"]] for group in groups]


def test_inbox_survives_a_restart_and_undo_returns_its_views(tmp_path):
    model = create_taught_model(tmp_path)
    with serve(model, cameras=PUSHED) as server:
        for seed, kind in enumerate(("bottle", "teddy bear", "bottle", "cup")):
            show_and_remove(server.context.cameras["a"], kind, seed)
        assert list_groups(server, "track") == [[2], [1, 3]]
        groups = bear_ids, bottle_ids = list_groups(server)
        server.http.post("/v1/inbox/dismiss", json={"views": bear_ids})

    with serve(model) as server:

        def teach(label, view_ids):
            return server.http.post("/v1/inbox/teach", json={"label": label, "views": view_ids})

        assert list_groups(server) == [bottle_ids]
        server.http.post("/v1/inbox/restore", json={"views": bear_ids})
        assert list_groups(server) == groups
        assert server.http.get(f"/v1/inbox/{bear_ids[0]}/thumbnail").content[:2] == b"\xff\xd8"
        assert teach("bottle", [bottle_ids[0], 0]).status_code == 404
        assert len(server.context.model.classes()) == 2

        # The second bottle leaves the inbox because the model now recognises it.
        for label in ("bottle", "_none"):
            change_id = teach(label, bottle_ids[:1]).json()["change_id"]
            wait_until(lambda: list_groups(server) == [bear_ids])
            server.http.post("/v1/model/undo", params={"change_id": change_id}).raise_for_status()
            wait_until(lambda: list_groups(server) == groups)


def test_inbox_evicts_its_oldest_items_but_not_those_kept_for_undo(tmp_path, monkeypatch):
    monkeypatch.setattr(inbox, "MAX_ITEM_COUNT", 2)
    items = inbox.Inbox(tmp_path / "inbox.sqlite")
    with run_camera(tmp_path / "a.db", ConstantClassifier(None)) as camera:
        camera.subscribe(items.sample_result)
        show_and_remove(camera, "cup")
        items.dismiss_items([items.list_items()[0].id])
        for _ in range(3):
            show_and_remove(camera, "cup")
    items.close()
    items = inbox.Inbox(tmp_path / "inbox.sqlite")
    assert [item.track for item in items.list_items()] == [3, 4]
    assert [item.track for item in items.list_items("dismissed")] == [1]
    items.close()


@pytest.mark.parametrize(
    ("tracks", "angles", "expected"),
    [
        pytest.param([1, 2, 3], [0, 0.7, 1.4], [[2], [0, 1]], id="similarity is not transitive"),
        pytest.param([1, 1, 1], [0, 0.8, 1.6], [[0, 1, 2]], id="one object rotating"),
        pytest.param([1, 1, 1], [0, 1.5, 1.6], [[1, 2], [0]], id="exchanged within a track"),
    ],
)
def test_cluster_items_separates_dissimilar_objects(tracks, angles, expected):
    items = [
        InboxItem(index, "a", track, 0, b"", np.array([np.cos(angle), np.sin(angle)]), True, {})
        for index, (track, angle) in enumerate(zip(tracks, angles, strict=True))
    ]
    clusters = cluster_items(items, ("network",))
    assert [[item.id for item in cluster] for cluster in clusters] == expected
