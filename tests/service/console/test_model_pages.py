"""The pages that need no camera, in Chromium: Classes and Try a frame."""

import json
import re

import numpy as np
import pytest
import trimesh
from browser_fixtures import (
    SCRIPT_LABEL,
    expect_image_to_load,
    get_button,
    get_chip_labels,
    get_example_counts,
    get_toast,
    hold_requests,
    navigate_to,
    submit_dialog,
)
from playwright.sync_api import expect
from pose_fixtures import BRACKET, CAMERA, build_mesh
from scene_fixtures import render_scene
from server_fixtures import build_form, encode_png

from rangesight.drivers import sim
from rangesight.models import Lesson, Model

MARKUP_LABEL = '"><img src=x onerror=alert(1)> a/b?#%'
INITIAL_COUNTS = {"cup": 4, "shoe": 4}
CREATE_DATA_TRANSFER = """files => {
    const transfer = new DataTransfer();
    for (const [name, hex] of Object.entries(files)) {
        const bytes = Uint8Array.from(hex.match(/../g), byte => parseInt(byte, 16));
        transfer.items.add(new File([bytes], name));
    }
    return transfer;
}"""
COUNT_PIXELS_OF_COLOUR = """(canvas, rgb) => canvas.getContext("2d")
    .getImageData(0, 0, canvas.width, canvas.height).data
    .filter((_, i, data) => i % 4 === 0 && rgb.every((value, j) => data[i + j] === value)).length"""
X_AXIS_RGB = [255, 70, 70]


def drop_files(page, contents_by_name):
    files = {name: contents.hex() for name, contents in contents_by_name.items()}
    transfer = page.evaluate_handle(CREATE_DATA_TRANSFER, files)
    page.dispatch_event("main", "drop", {"dataTransfer": transfer})


def encode_depth(frame, depth_scale=0.001):
    return encode_png(np.rint(frame.depth_m / depth_scale).astype(np.uint16))


def encode_camera_json(frame, depth_scale=0.001):
    fields = {key: getattr(frame.lens, key) for key in ("fx", "fy", "cx", "cy")}
    return json.dumps(fields | {"depth_scale": depth_scale}).encode()


def test_classes_are_renamed_moved_deleted_and_downloaded(server, open_console):
    page = open_console(server)
    page.locator("#taught").get_by_role("link", name="shoe").click()
    detail, tiles = page.locator(".detail"), page.locator(".detail .tile")
    class_names = page.locator(".class-list strong")
    expect(tiles).to_have_count(4)
    expect_image_to_load(tiles.locator("img"))
    expect(detail).to_contain_text("Needs more views")

    get_button(detail, "Rename").click()
    submit_dialog(page, "cup")
    expect(page.get_by_role("dialog")).to_contain_text("already")
    submit_dialog(page, MARKUP_LABEL)
    expect(detail.get_by_role("heading")).to_have_text(MARKUP_LABEL)

    for index in (0, 2):
        tiles.nth(index).click()
    get_button(detail, "Move to…").click()
    submit_dialog(page, SCRIPT_LABEL)
    expect(class_names).to_have_text([MARKUP_LABEL, SCRIPT_LABEL, "cup"])

    page.get_by_label("Find a class").fill("SCRIPT")
    page.locator(".class-list a").click()
    expect(detail.get_by_role("heading")).to_have_text(SCRIPT_LABEL)
    tiles.first.click()
    get_button(detail, "Forget").click()
    get_button(page.get_by_role("dialog"), "Forget").click()
    expect(tiles).to_have_count(1)

    get_button(detail, "Delete").click()
    page.keyboard.press("Enter")  # Cancel has the initial focus.
    get_button(detail, "Delete").click()
    assert SCRIPT_LABEL in get_example_counts(server)
    get_button(page.get_by_role("dialog"), "Delete").click()
    expect(detail.get_by_role("heading")).to_have_text(MARKUP_LABEL)

    with page.expect_download() as download:
        page.get_by_role("link", name="Download the model").click()
    with Model.open(download.value.path(), read_only=True) as copy:
        assert {info.label: info.examples for info in copy.classes()} == {MARKUP_LABEL: 2, "cup": 4}


def test_confused_classes_link_to_each_other(server, open_console):
    cups = sim.views(["cup"], instances=1, views=6, seed=1, masks=True)
    lessons = [Lesson("mug", frame, group=str(index)) for index, (*_, frame) in enumerate(cups)]
    server.context.model.teach_all(lessons)
    page = open_console(server, "/#/classes")
    page.locator(".class-list a", has_text="confused").first.click()
    expect(page.locator(".detail .warning a").first).to_have_text(re.compile("cup|mug"))


@pytest.mark.parametrize(("opener", "confirmer"), [("Forget", "Forget"), ("Move to…", "Move")])
def test_cancel_during_a_bulk_change_leaves_the_model_unchanged(
    server, open_console, opener, confirmer
):
    page = open_console(server, "/#/classes")
    dialog = page.get_by_role("dialog")
    get_button(page, "Select all").click()
    get_button(page, opener).click()
    if confirmer == "Move":
        dialog.get_by_label("Name").fill("shoe")
    with hold_requests(page, f"**/examples/{confirmer.lower()}"):
        get_button(dialog, confirmer).click()
        expect(dialog.get_by_role("progressbar")).to_be_visible()
        get_button(dialog, "Cancel").click()
    expect(get_toast(page, "Cancelled")).to_be_visible()
    assert get_example_counts(server) == INITIAL_COUNTS


def test_deleted_class_is_counted_at_once_and_restored_from_the_history(server, open_console):
    page = open_console(server, "/#/try")
    changes, class_names = page.get_by_label("Recent changes"), page.locator(".class-list strong")
    with hold_requests(page, "**/cup/examples"):
        navigate_to(page, "Classes")
        get_button(page, "Delete").click()
        expect(page.get_by_role("dialog")).to_contain_text("Its 4 views")
    get_button(page.get_by_role("dialog"), "Delete").click()
    expect(class_names).to_have_text(["shoe"])

    latest_change = changes.get_by_role("listitem").first
    expect(latest_change).to_contain_text("4 views removed")
    get_button(latest_change, "Undo").click()
    expect(get_button(latest_change, "Redo")).to_be_visible()
    expect(class_names).to_have_text(["cup", "shoe"])

    get_button(changes, "Purge").click()
    get_button(page.get_by_role("dialog"), "Purge").click()
    expect(changes).to_be_hidden()
    assert not server.context.model.list_changes()


def test_uploaded_model_replaces_the_served_one_until_undone(server, open_console, tmp_path):
    server.context.model.export(tmp_path / "other.rsm")
    server.context.model.rename("cup", "mug")
    page = open_console(server, "/#/classes")
    dialog, class_names = page.get_by_role("dialog"), page.locator(".class-list strong")
    get_button(page, "Upload a model").click()
    not_a_model = {"name": "notes.rsm", "mimeType": "text/plain", "buffer": b"hello"}
    dialog.get_by_label("Model file").set_input_files(not_a_model)
    get_button(dialog, "Replace the model").click()
    expect(dialog.get_by_role("alert")).to_contain_text("uploaded file")
    dialog.get_by_label("Model file").set_input_files(tmp_path / "other.rsm")
    get_button(dialog, "Replace the model").click()
    expect(class_names).to_have_text(["cup", "shoe"])
    get_button(get_toast(page, "other.rsm"), "Undo").click()
    expect(class_names).to_have_text(["mug", "shoe"])


def test_typing_none_of_these_selects_the_background_class(server, open_console):
    page = open_console(server, "/#/classes")
    page.locator(".detail .tile").first.click()
    get_button(page, "Move to…").click()
    submit_dialog(page, " none of  These")
    expect(get_toast(page, "Moved 1 view to “None of these”")).to_be_visible()
    assert get_example_counts(server) == {"_none": 1, "cup": 3, "shoe": 4}


def test_dropped_frame_teaches_the_mask_of_an_occluded_object(server, open_console):
    objects = [
        sim.Placed(sim.instance("teddy bear"), 0.03, 0.12),
        sim.Placed(sim.instance("cup"), 0, -0.03),
    ]
    frame = sim.render(objects).frame
    form = build_form(frame)
    detections = server.http.post("/v1/detect?masks=true", **form).json()["objects"]
    index = int(np.argmax([detection["position_m"][2] for detection in detections]))
    assert len(detections) == 2 and detections[index]["occluded"] > 0

    page = open_console(server, "/#/try")
    files = {f"{name}.png": contents for name, contents in form["files"].items()}
    drop_files(page, files | {"camera.json": encode_camera_json(frame)})
    page.locator(".chip").nth(index).click()
    page.keyboard.type("baer\n")
    expect(get_chip_labels(page).nth(index)).to_have_text("baer")
    model = server.context.model
    (example,) = model.list_examples("baer")
    assert model.get_example_frame(example.id).mask.sum() == sum(
        detections[index]["mask"]["counts"][1::2]
    )

    page.locator("#page-try").get_by_label("Name").fill("bear")
    page.keyboard.press("Enter")
    get_button(get_toast(page, "Moved 1 view from “baer” to “bear”"), "Undo").click()
    expect(get_chip_labels(page).nth(index)).to_have_text("baer")


def test_dropped_mesh_is_taught_and_its_pose_is_drawn(server, open_console):
    mesh = build_mesh(BRACKET)
    stl_mm = trimesh.Trimesh(1000 * mesh.vertices_m, mesh.faces).export(file_type="stl")
    page = open_console(server, "/#/inbox")
    dialog = page.get_by_role("dialog")
    drop_files(page, {"bracket.STL": stl_mm})
    get_button(dialog, "Teach").click()
    expect(dialog.get_by_label("Unit")).to_be_focused()
    dialog.get_by_label("Unit").select_option("Millimetres")
    get_button(dialog, "Teach").click()
    expect(page.locator(".detail")).to_contain_text(re.compile(r"Mesh: 16\.0 . 8\.0 . 10\.0 cm"))

    frame = sim.render([sim.Placed(BRACKET, yaw_deg=30)], CAMERA).frame
    drop_files(page, {"depth.png": encode_depth(frame), "camera.json": encode_camera_json(frame)})
    expect(get_chip_labels(page)).to_have_text(["bracket"])
    canvas, measurements = page.locator("canvas:visible"), page.locator("#page-try dl")
    assert canvas.evaluate(COUNT_PIXELS_OF_COLOUR, X_AXIS_RGB) == 0
    get_button(page, "Poses").click()
    page.locator(".chip").click()
    expect(measurements).to_contain_text(re.compile(r"Pose\d+% fit"))
    origin_m = re.search(r"Origin(\S+), (\S+), (\S+) m", measurements.text_content()).groups()
    assert np.array(origin_m, float) == pytest.approx(CAMERA.from_table[:3, 3], abs=0.005)
    assert canvas.evaluate(COUNT_PIXELS_OF_COLOUR, X_AXIS_RGB) > 10

    navigate_to(page, "Classes")
    get_button(page, "Forget the mesh").click()
    get_button(dialog, "Forget").click()
    expect(page.locator(".class-list strong")).to_have_text(["cup", "shoe"])


def test_unknown_object_gets_its_reason_and_advice(server, open_console):
    page = open_console(server)
    frame = render_scene("teddy bear")
    server.context.model.teach("_none", render_scene("teddy bear", yaw_deg=10))
    files = {f"{name}.png": contents for name, contents in build_form(frame)["files"].items()}
    drop_files(page, files | {"camera.json": encode_camera_json(frame)})
    page.locator("#page-try .chip").click()
    inspector = page.locator("#page-try .inspector")
    expect(inspector).to_contain_text("resembles a view that was taught as “None of these”")
    server.context.model.undo()
    expect(inspector.locator(".advice")).to_contain_text(re.compile("^Next: .*[Tt]each (th|it )"))
    expect(inspector).to_contain_text(re.compile("“(cup|shoe)”.* a name needs 50%"))
    expect(inspector).not_to_contain_text("None of these")


def test_calibration_applies_on_any_page_and_to_the_next_frame(server, open_console):
    page = open_console(server, "/#/classes")
    expect(page.locator(".detail .tile")).to_have_count(4)
    workspace = page.locator("#page-try")
    notes, distance = workspace.locator(".note"), workspace.locator("dd").first
    cup, shoe = render_scene("cup"), render_scene("shoe")
    camera_json = encode_camera_json(cup, 0.0001).upper().decode().encode("utf-8-sig")
    drop_files(page, {"a_depth.png": encode_depth(cup, 0.0001), "camera.json": camera_json})
    page.locator(".chip").click()
    expect(distance).to_have_text(re.compile(r"0\.[67]\d m"))
    expect(page.get_by_label("depth_scale")).to_have_value("0.0001")

    # The name implies no role, so the format decides.
    drop_files(page, {"0001.PNG": encode_depth(shoe, 0.0001)})
    expect(notes).to_contain_text("those of the previous frame")
    page.locator(".chip").click()
    expect(distance).to_have_text(re.compile(r"0\.[67]\d m"))

    get_button(page, "Clear lens and scale").click()
    expect(page.get_by_label("depth_scale")).to_have_value("")
    for name, value in (("fx", "200"), ("cx", "88"), ("cy", "72"), ("depth_scale", "0.0001")):
        page.get_by_label(name, exact=True).fill(value)
    page.keyboard.press("Enter")
    drop_files(page, {"0002.png": encode_depth(cup, 0.0001)})
    expect(notes).to_contain_text("those of the previous frame")
    expect(notes).not_to_contain_text("millimetres")

    drop_files(page, {"0003.png": encode_png(np.full((90, 120), 700, np.uint16))})
    expect(get_toast(page, "a frame of another size")).to_be_visible()
    expect(page.get_by_label("cx")).to_have_value("")


def test_roles_follow_names_and_formats_and_the_encoding_is_selectable(server, open_console):
    page = open_console(server)
    workspace = page.locator("#page-try")
    millimetres = np.rint(render_scene("cup").depth_m * 1000).astype(np.uint16)
    grey = encode_png(np.zeros(millimetres.shape, np.uint8))
    files = {
        "depth_grey_cup.png": encode_png(millimetres << 3),
        "depth_preview.png": grey,
        "conf_1.png": grey,
    }
    drop_files(page, files | {"camera.json": encode_camera_json(render_scene("cup"))})
    for name, role in zip(files, ["depth", "", ""], strict=True):
        expect(workspace.get_by_label(name)).to_have_value(role)
    workspace.get_by_label("depth_encoding").select_option("sun-rgbd")
    workspace.locator(".chip", has_not_text=re.compile(r"[1-9]\.\d\d m")).click()
    expect(workspace.locator("dd").first).to_have_text(re.compile(r"0\.[67]\d m"))


def test_unusable_files_are_explained(server, open_console):
    page = open_console(server)
    workspace, frame = page.locator("#page-try"), render_scene("cup")
    drop_files(page, {"notes.pdf": b"hello"})
    expect(workspace).to_contain_text("needs a depth file")
    drop_files(page, {f"{SCRIPT_LABEL}_depth.png": b"not an image"})
    expect(workspace.locator(".notice")).to_contain_text(re.compile("cannot be used.*[Dd]epth"))

    drop_files(page, {"depth.png": encode_png(np.zeros(frame.shape, np.uint16))})
    expect(workspace).to_contain_text(re.compile("no (readings|valid depth)"))
    empty_mask = encode_png(np.zeros(frame.shape, np.uint8))
    with hold_requests(page, "**/v1/view?*"):
        drop_files(page, {"depth.png": encode_depth(frame), "mask.png": empty_mask})
        expect(workspace.get_by_role("progressbar")).to_be_visible()
    expect(workspace).to_contain_text("mask is empty")
