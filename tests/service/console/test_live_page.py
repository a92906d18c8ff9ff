"""The Live page, with its inspector and zone editor, in Chromium."""

import re
import threading

import numpy as np
from browser_fixtures import (
    SCRIPT_LABEL,
    expect_image_to_load,
    get_button,
    get_chip_labels,
    get_example_counts,
    get_screen_point,
    get_toast,
    hold_requests,
    navigate_to,
    submit_dialog,
    submit_field,
)
from playwright.sync_api import expect
from scene_fixtures import render_scene
from server_fixtures import wait_until

PHONE = {"viewport": {"width": 390, "height": 500}, "has_touch": True, "is_mobile": True}
TABLET = {"viewport": {"width": 820, "height": 1180}, "has_touch": True, "color_scheme": "dark"}
ZONE = {"min_m": [0.0, -0.3, 0.3], "max_m": [0.3, 0.3, 1.2]}
READ_TABLE_PIXEL = """canvas => [...canvas.getContext("2d")
    .getImageData(canvas.width / 8, canvas.height * 0.8, 1, 1).data].slice(0, 3)"""


def get_zones(server):
    return server.http.get("/v1/cameras/a/layout").json()["zones"]


def put_zones(server, zones):
    server.http.put("/v1/cameras/a/layout", json={"zones": zones}).raise_for_status()


def test_clicked_object_is_taught_explained_corrected_and_undone(server, scene, open_console):
    scene.frames = [render_scene("teddy bear")]
    page = open_console(server)
    inspector = page.locator("#inspector")
    expect(get_chip_labels(page)).to_have_text(["unknown"])
    expect(page.get_by_label("Camera a").locator("header")).to_contain_text(
        re.compile(r"streaming[\d.]+ fps\d+ ms delay")
    )

    page.mouse.click(*get_screen_point(page, 88, 70))
    expect(inspector.get_by_role("heading", name="Unknown object")).to_be_visible()
    expect(inspector.locator("dl")).to_contain_text(
        re.compile(r"Distance0\.[67]\d m.*Objectness\d+%Occluded\d%")
    )
    expect_image_to_load(inspector.get_by_alt_text("The view that you clicked"))
    submit_field(inspector.get_by_label("Name"), "baer")
    expect_image_to_load(inspector.locator(".captured-views img"))
    get_button(inspector, "Stop").click()
    expect(get_toast(page, "of “baer”")).to_be_visible()
    expect(get_chip_labels(page)).to_have_text(["baer"])
    expect(inspector.locator(".match").first).to_contain_text("baer")
    expect_image_to_load(inspector.locator(".match img"))
    counts_before_correction = get_example_counts(server)

    page.locator(".chip").click()
    submit_field(inspector.get_by_label("Name"), SCRIPT_LABEL)
    expect(inspector.locator(".captured-views img").first).to_be_visible()
    get_button(inspector, "Stop").click()
    toast = get_toast(page, f"from “baer” to “{SCRIPT_LABEL}”")
    expect(get_chip_labels(page)).to_have_text([SCRIPT_LABEL])
    expect(page.locator("#taught strong")).to_have_text([SCRIPT_LABEL, "cup", "shoe"])
    get_button(toast, "Undo").click()
    expect(get_chip_labels(page)).to_have_text(["baer"])
    assert get_example_counts(server) == counts_before_correction


def test_phone_reports_departed_object_and_enter_teaches_clicked_view(server, scene, open_console):
    scene.frames = [render_scene("teddy bear")]
    page = open_console(server, **PHONE)
    inspector = page.locator("#inspector")
    page.locator(".chip").tap()
    expect_image_to_load(inspector.get_by_alt_text("The view that you clicked"))
    (clicked,) = server.context.cameras["a"].latest.scene.objects
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    expect(page.get_by_label("Camera a")).not_to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]

    scene.frames = [render_scene("cup", x_m=0.17)]
    expect(inspector).to_contain_text("It is out of view")
    submit_field(inspector.get_by_label("Name"), "bear")
    expect(get_toast(page, "Taught 1 view of “bear”")).to_contain_text("left the view")
    model = server.context.model
    (example,) = model.list_examples("bear")
    assert model.get_example_frame(example.id).mask.sum() == clicked.recognition.region.mask.sum()


def test_pose_toggle_requests_and_hides_poses(server, scene, open_console):
    scene.frames = [render_scene("shoe")]
    page = open_console(server)
    camera, measurements = server.context.cameras["a"], page.locator("#inspector dl")
    page.locator(".chip").click()
    assert not camera.latest.has_poses
    get_button(page, "Poses").click()
    expect(measurements).to_contain_text("Pick order1")
    get_button(page, "Poses").click()
    expect(measurements).not_to_contain_text("Pick order")


def test_strictness_is_stored_and_undone(server, open_console):
    page = open_console(server)
    slider, model = page.get_by_label("Strictness"), server.context.model
    expect(page.locator(".strictness")).to_contain_text("0.50")
    slider.fill("0.8")
    toast = get_toast(page, "Strictness is now 0.80")
    expect(toast).to_be_visible()
    assert model.strictness == 0.8
    get_button(toast, "Undo").click()
    expect(slider).to_have_value("0.5")
    assert model.strictness == 0.5


def test_frozen_server_is_reported_before_the_connection_times_out(
    server, scene, open_console, monkeypatch
):
    scene.frames = [render_scene("cup")]
    page = open_console(server)
    camera, state = server.context.cameras["a"], page.locator(".camera .state")
    expect(get_chip_labels(page)).to_have_count(1)
    resumed, get_status = threading.Event(), camera.get_status
    # The status is read on the event loop, so this stops every request.
    monkeypatch.setattr(camera, "get_status", lambda: resumed.wait() and get_status())
    try:
        expect(state).to_have_text("stalled")
        expect(get_chip_labels(page)).to_have_count(0)
        expect(page.locator("#banner")).to_contain_text("not responding")
    finally:
        resumed.set()
    expect(state).to_have_text("streaming")
    expect(page.locator("#banner")).to_be_hidden()


def test_layers_zones_and_working_volume_on_a_tablet(server, scene, open_console):
    scene.frames = [render_scene("cup", x_m=0.12)]
    page = open_console(server, **TABLET)
    canvas = page.locator("canvas:visible")
    expect(get_chip_labels(page)).to_have_count(1)
    assert np.ptp(canvas.evaluate(READ_TABLE_PIXEL)) < 5, "amplitude is grey"
    page.get_by_role("radio", name="Depth").tap()
    wait_until(lambda: (rgb := canvas.evaluate(READ_TABLE_PIXEL))[0] > 120 > rgb[2])
    page.get_by_role("radio", name="Saliency").tap()
    wait_until(lambda: canvas.evaluate(READ_TABLE_PIXEL)[0] < 120)

    get_button(page, "Zones").tap()
    get_button(page, "Draw a zone").tap()
    page.mouse.move(*get_screen_point(page, 100, 50))
    page.mouse.down()
    page.mouse.move(*get_screen_point(page, 160, 105), steps=2)
    page.mouse.up()
    submit_dialog(page, SCRIPT_LABEL)
    expect(page.locator(".zones .count")).to_have_text(["1", "1"])

    # By keyboard: a working volume over the left side, which excludes the cup.
    get_button(page, "Draw the working volume").press("Enter")
    for key in ["ArrowLeft"] * 10 + ["Enter"]:
        page.keyboard.press(key)
    expect(get_chip_labels(page)).to_have_count(0)
    get_button(page, "Remove Working volume").tap()
    expect(get_chip_labels(page)).to_have_count(1)
    assert list(get_zones(server)) == [SCRIPT_LABEL]

    get_button(page, "Take the empty scene").tap()
    get_button(page, "Take it").tap()
    expect(get_button(page, "Forget the empty scene")).to_be_visible()
    expect(get_chip_labels(page)).to_have_count(0)

    assert page.evaluate("document.documentElement.scrollWidth") == TABLET["viewport"]["width"]
    expect(page.locator("html")).to_have_css("background-color", "rgb(13, 17, 22)")
    get_button(page, "Light or dark").tap()
    expect(page.locator("html")).to_have_css("background-color", "rgb(242, 244, 246)")


def test_zone_keeps_its_count_when_renamed_or_restored(server, scene, open_console):
    put_zones(server, {"bin": ZONE})
    scene.frames = [render_scene("cup", x_m=0.12)]
    page = open_console(server)
    counts = page.locator(".zones .count")
    get_button(page, "Zones").click()
    expect(counts).to_have_text(["1", "1"])
    scene.frames = [render_scene()]
    expect(counts).to_have_text(["0", "1"])

    get_button(page, "Rename bin").click()
    submit_dialog(page, "a\u200bb")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text(re.compile("^Name: "))
    submit_dialog(page, "tray")
    get_button(page, "Remove tray").click()
    expect(counts).to_have_count(0)
    get_button(get_toast(page, "Removed “tray”"), "Undo").click()
    expect(counts).to_have_text(["0", "1"])

    field = page.get_by_label("tray x from")
    submit_field(field, "5")
    expect(page.locator(".toast.error")).to_have_text(
        "In “tray”, x from (5 m) must be below x to (0.3 m)"
    )
    expect(field).to_have_value("0")


def test_stale_zone_table_does_not_revert_other_edits(server, open_console):
    put_zones(server, {"bin": ZONE, "tray": ZONE})
    page = open_console(server)
    get_button(page, "Zones").click()
    expect(page.get_by_label("bin z to")).to_have_value("1.2")
    # The table is not redrawn while its counts are pending.
    with hold_requests(page, "**/totals"):
        put_zones(server, {"bin": ZONE | {"max_m": [0.3, 0.3, 2.0]}, "belt": ZONE})
        submit_field(page.get_by_label("bin x from"), "-0.25")
        submit_field(page.get_by_label("tray x from"), "-0.1")
        expect(page.locator(".toast.error")).to_contain_text("“tray” was removed")
    expected = {"bin": {"min_m": [-0.25, -0.3, 0.3], "max_m": [0.3, 0.3, 2.0]}, "belt": ZONE}
    assert get_zones(server) == expected
    expect(page.get_by_label("bin z to")).to_have_value("2")


def test_hidden_page_requests_no_previews_and_a_down_camera_is_reported(
    server, scene, open_console
):
    scene.frames = [render_scene("cup")]
    page = open_console(server)
    page.locator(".chip").click()
    navigate_to(page, "Classes")
    wait_until(lambda: page.title() and server.context.quotas.websockets.used == 0)
    scene.frames = []
    navigate_to(page, "Live")
    expect(page.get_by_text("The camera is down")).to_be_visible()
    expect(page.locator("#inspector")).to_contain_text("It is out of view")
    scene.frames = [render_scene("cup")]
    expect(get_chip_labels(page)).to_have_text(["cup"])
