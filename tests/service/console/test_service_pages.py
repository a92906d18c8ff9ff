"""Features that need a server of their own, in Chromium: inbox, history, sources and tokens."""

import csv
import re

import pytest
from browser_fixtures import (
    expect_image_to_load,
    get_button,
    get_chip_labels,
    get_example_counts,
    get_toast,
    submit_dialog,
    submit_field,
)
from playwright.sync_api import expect
from scene_fixtures import FramePusher, render_scene
from server_fixtures import create_taught_model, serve, wait_until

from rangesight.drivers import sim
from rangesight.drivers.live import discover_cameras
from rangesight.service.api import configuration

FRAME_INTERVAL_S = 0.1
CUP_AND_SHOE = [sim.Placed(sim.instance("cup"), -0.13), sim.Placed(sim.instance("shoe"), 0.11)]


@pytest.fixture
def server(tmp_path):
    """Replaces the shared server, whose inbox and history would outlast a test."""
    with serve(create_taught_model(tmp_path), cameras={"a": {"source": "push"}}) as server:
        yield server


def forget_all_classes(server):
    for label in get_example_counts(server):
        server.context.model.forget_class(label)


def test_inbox_double_click_dismisses_one_group_and_undo_returns_it(server, scene, open_console):
    forget_all_classes(server)
    page = open_console(server, "/#/inbox")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    scene.frames = [sim.render(CUP_AND_SHOE).frame]
    cards = page.locator(".groups .card")
    expect(cards).to_have_count(2)
    expect(page.locator("#inbox-count")).to_have_text("2")
    expect_image_to_load(cards.locator("img"))

    # The second click comes as soon as the next card has moved under the pointer.
    box = get_button(cards.first, "Dismiss").bounding_box()
    page.mouse.click(box["x"] + 10, box["y"] + 10)
    page.wait_for_function("() => document.querySelectorAll('.groups .card').length === 1")
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    get_button(get_toast(page, "Dismissed"), "Undo").click()
    expect(cards).to_have_count(2)


def test_inbox_keeps_exclusions_after_failure_and_undo_returns_views(server, scene, open_console):
    forget_all_classes(server)
    scene.frames = [render_scene("shoe", yaw_deg=yaw_deg) for yaw_deg in (0, 0, 15, 30, 30, 30, 15)]
    page = open_console(server, "/#/inbox")
    card = page.locator(".groups .card")
    tiles = card.locator(".tile")
    expect(tiles.nth(1)).to_be_visible()
    scene.frames = [render_scene()]

    tiles.first.click()
    submit_field(card.get_by_label("Name"), "..")
    expect(page.locator(".toast.error")).to_contain_text("label")
    expect(get_button(card, "Teach")).to_be_enabled()
    expect(tiles.first).to_have_attribute("aria-pressed", "false")

    view_count = tiles.count()
    submit_field(card.get_by_label("Name"), "shoe")
    toast = get_toast(page, "of “shoe”")
    expect(toast).to_be_visible()
    assert get_example_counts(server) == {"shoe": view_count - 1}
    get_button(toast, "Undo").click()
    wait_until(lambda: page.title() and not get_example_counts(server))
    expect(tiles).to_have_count(view_count)


def test_history_shows_and_downloads_counts_by_class_and_zone(server, scene, open_console):
    server.context.model.rename("cup", "=1+1")
    zones = {"left": {"min_m": [-1, -1, 0], "max_m": [0, 1, 2]}}
    server.http.put("/v1/cameras/a/layout", json={"zones": zones})
    scene.frames = [sim.render(CUP_AND_SHOE).frame]
    wait_until(
        lambda: (
            {row["label"] for row in server.http.get("/v1/history/counts").json()["counts"]}
            == {"=1+1", "shoe"}
        )
    )
    page = open_console(server, "/#/history", timezone_id="Asia/Kolkata")
    rows, bars = page.locator(".totals tbody tr"), page.locator(".chart .column i")
    expect(bars).to_have_count(2)
    assert sorted(text.split() for text in rows.all_inner_texts()) == [
        ["=1+1", "1", "1"],
        ["shoe", "1", "0"],
    ]

    page.get_by_label("Period").select_option("Last 30 days")
    expect(page.locator(".chart .column")).to_have_count(30)
    page.locator("#page-history").get_by_label("Zone").select_option("left")
    expect(page.get_by_role("heading", name="1 object entered “left”")).to_be_visible()
    expect(bars).to_have_count(1)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    (row,) = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert (row["zone"], row["label"], row["count"]) == ("left", "'=1+1", "1")


def test_recording_is_paused_and_slowed(open_console, tmp_path):
    sim.write_directory(tmp_path / "recording", [("", "", render_scene("cup"))])
    cameras = {"a": {"source": str(tmp_path / "recording")}}
    with serve(create_taught_model(tmp_path), cameras=cameras) as server:
        page = open_console(server)
        page.get_by_label("Playback speed").select_option("0.25")
        get_button(page, "Pause").click()
        expect(page.locator(".camera .state")).to_have_text("paused")
        playback = server.http.get("/v1/cameras/a").json()["playback"]
        assert playback == {"speed": 0.25, "paused": True}
        get_button(page, "Play").click()
        expect(page.locator(".camera .state")).to_have_text("streaming")


def test_listed_device_is_attached_and_detached(open_console, fake_sdk, tmp_path, monkeypatch):
    library_spec = fake_sdk.get_spec("k4a")
    monkeypatch.setattr(configuration, "discover_cameras", lambda: discover_cameras([library_spec]))
    with serve(create_taught_model(tmp_path)) as server:
        page = open_console(server)
        dialog = page.get_by_role("dialog")
        get_button(page, "Attach a camera").click()
        submit_field(dialog.get_by_label("Camera name"), "a b")
        expect(dialog.get_by_role("alert")).to_have_text(re.compile("^Name: "))
        submit_field(dialog.get_by_label("Camera name"), "bench")
        expect(page.get_by_label("Camera bench")).to_be_visible()
        assert server.http.get("/v1/cameras/bench").json()["source"].startswith("k4a")

        get_button(page, "Detach").click()
        get_button(dialog, "Detach").click()
        expect(page.get_by_text("No camera is attached")).to_be_visible()


def test_token_is_requested_kept_after_a_typo_and_reused_after_a_restart(open_console, tmp_path):
    model_path = create_taught_model(tmp_path)
    settings = {"token": "write-it", "read_token": "read-it", "cameras": {"a": {"source": "push"}}}
    with (
        serve(model_path, **settings) as server,
        FramePusher(render_scene("cup")).push_to(server, FRAME_INTERVAL_S),
    ):
        page = open_console(server)
        dialog = page.get_by_role("dialog")
        submit_dialog(page, "guess")
        expect(dialog).to_contain_text("The token is wrong")
        assert "shoe" not in page.content()
        submit_dialog(page, "read-it")
        expect_image_to_load(page.locator("#taught img"))

        page.locator(".chip").press("Enter")
        get_button(page, "Ignore it").press("Enter")
        get_button(page, "Use another token").click()
        submit_dialog(page, "write-ti")
        expect(dialog).to_contain_text("The token is wrong")
        get_button(dialog, "Cancel").click()
        get_button(page, "Ignore it").click()
        expect(page.locator(".toast.error")).to_contain_text("read-only")
        get_button(page, "Use another token").click()
        submit_dialog(page, "write-it")
        expect(dialog).to_have_count(0)
        get_button(page, "Ignore it").click()
        expect(page.locator("#taught")).to_contain_text("None of these")

    expect(page.locator("#banner")).to_contain_text("Trying again")
    expect(page.get_by_text("No image from the service")).to_be_visible()
    with serve(model_path, port=server.port, **settings) as server:
        with FramePusher(render_scene("cup")).push_to(server, FRAME_INTERVAL_S):
            expect(get_chip_labels(page)).to_have_count(1)
            expect(page.locator("#banner")).to_be_hidden()

        get_button(page, "Sign out").click()
        expect(dialog).to_be_visible()
        for token in ("read-it", "mistyped"):
            page.goto(f"{server.url}/?token={token}")
            expect(page.locator("#taught")).to_contain_text("shoe")
            assert "token" not in page.url
