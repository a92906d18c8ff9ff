import json
import os

import numpy as np
import pytest
from files import SHAPE, get_depth_mm, make_colour, make_depth_mm, save_image
from requirements import get_dataset_path

from rangesight.drivers import Frame, InputError, Lens, sources
from rangesight.drivers.datasets import labelled_dataset
from rangesight.drivers.sources import SourceOptions, open_source

MASK = np.eye(*SHAPE, dtype=np.uint8)


def read_frames(path, **options):
    return list(open_source(str(path), SourceOptions(**options)).frames())


def add_system_files(directory):
    for name in (".DS_Store", "Thumbs.db", "._1_depth.png", "notes.txt", "__MACOSX/1_depth.png"):
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(b"\0\5\x16\7")


NAMINGS = [
    ("x{}_depth.png", "x{}_color.png", "x{}_mask.png"),
    ("x_{}_depth.png", "x_{}.png", None),
    ("X{}_DEPTH.PNG", "x{}_RGB.Png", None),
    ("frame-{}.depth.pgm", "frame-{}.colour.ppm", None),
    ("depth_{}.tiff", "rgb_{}.tif", "mask_{}.png"),
    ("Depth{}.png", "Image{}.png", None),
    ("cupDepth{}.png", "cupColor{}.png", None),
    ("{}_aligned_depth_image.png", "{}_color_image.png", None),
    ("tasse à café ({}) depth.png", "tasse à café ({}).png", None),
    ("depth_gauge_{}_depth.png", "depth_gauge_{}.png", None),
    ("{}_face_mask_depth.png", "{}_face_mask.png", "{}_face_mask_mask.png"),
    ("{}.npy", "{}.png", None),
    ("{}.png", "{}_color.png", None),
    ("depth/{}.png", "rgb/{}.png", "masks/{}.png"),
    ("Depth/d_{}_depth.png", "Color/d_{}_color.png", None),
    ("depth_images/{}.png", "images/{}.png", None),
    ("depth.{}.png", "rgb.{}.png", None),
    ("grey_cup_depth_{}.png", "grey_cup_rgb_{}.png", "grey_cup_mask_{}.png"),
    ("color_chart_depth_{}.png", "color_chart_color_{}.png", None),
    ("{}_aligned_depth_to_color.png", "{}_color.png", None),
    ("aligned_depth_to_color/{}.png", "color/{}.png", None),
    ("depth_to_rgb/{}.png", "rgb/{}.png", None),
]


@pytest.mark.parametrize(("depth", "image", "mask"), NAMINGS)
def test_files_pair_by_common_naming_schemes(tmp_path, monkeypatch, depth, image, mask):
    for number in (10, 1, 2):
        path = save_image(tmp_path / depth.format(number), make_depth_mm(number))
        save_image(tmp_path / image.format(number), make_colour(number))
        if mask:
            save_image(tmp_path / mask.format(number), MASK)
    add_system_files(tmp_path)
    results = [
        ((1, 2, 10), read_frames(tmp_path)),
        ((1, 2, 10), read_frames(path.parent)),
        ((2,), read_frames(path)),
    ]
    monkeypatch.chdir(path.parent)
    results += [((2,), read_frames(path.name)), ((1, 2, 10), read_frames("."))]
    for numbers, frames in results:
        assert [frame.number for frame in frames] == list(range(len(numbers)))
        for number, frame in zip(numbers, frames, strict=True):
            np.testing.assert_array_equal(get_depth_mm(frame), make_depth_mm(number))
            np.testing.assert_array_equal(frame.image, make_colour(number))
            assert (frame.mask is not None) == bool(mask)


def test_timestamp_names_sort_numerically(tmp_path):
    for name in ("10.5", "10.25", "9.75"):
        save_image(tmp_path / f"{name}.png", make_depth_mm())
    assert [frame.name for frame in read_frames(tmp_path)] == ["9.75.png", "10.25.png", "10.5.png"]


def test_colour_is_preferred_to_amplitude(tmp_path):
    for name in ("1_depth.png", "2_depth.png"):
        save_image(tmp_path / name, make_depth_mm())
        save_image(tmp_path / name.replace("depth", "ir"), MASK)
    save_image(tmp_path / "2_color.jpg", make_colour())
    assert [frame.image_kind for frame in read_frames(tmp_path)] == ["amplitude", "colour"]


def test_depth_preview_is_skipped_but_two_depth_files_are_rejected(tmp_path):
    save_image(tmp_path / "1_depth.npy", make_depth_mm())
    save_image(tmp_path / "1_depth.png", make_colour())
    save_image(tmp_path / "1_depth_vis.png", make_colour())
    assert [frame.name for frame in read_frames(tmp_path)] == ["1_depth.npy"]
    save_image(tmp_path / "1_depth.png", make_depth_mm())
    with pytest.raises(InputError, match="keep one"):
        read_frames(tmp_path)


def test_image_without_depth_is_reported(tmp_path, caplog):
    save_image(tmp_path / "1_depth.png", make_depth_mm())
    save_image(tmp_path / "2_color.png", make_colour())
    assert len(read_frames(tmp_path)) == 1
    assert "2_color.png" in caplog.text


def test_group_without_frames_is_reported(tmp_path, caplog):
    save_image(tmp_path / "cup/a/1_depth.png", make_depth_mm())
    save_image(tmp_path / "cup/flat/1_color.png", make_colour())
    save_image(tmp_path / "cup/b/c/deep/1_depth.png", make_depth_mm())
    assert len(labelled_dataset.scan_dataset(tmp_path)) == 1
    assert "flat, which has images but no depth" in caplog.text
    assert "deep, which lies too far down" in caplog.text


def test_system_directories_are_not_classes(tmp_path):
    for name in ("cup", "lost+found"):
        save_image(tmp_path / name / "1_depth.png", make_depth_mm())
    assert [entry.label for entry in labelled_dataset.scan_dataset(tmp_path)] == ["cup"]


def test_negative_number_is_a_distinct_frame(tmp_path):
    for number, angle in enumerate((30, -30)):
        save_image(tmp_path / f"cup_{angle}_depth.png", make_depth_mm())
        save_image(tmp_path / f"cup_{angle}_rgb.png", make_colour(number))
    np.testing.assert_array_equal(
        [frame.image for frame in read_frames(tmp_path)], [make_colour(0), make_colour(1)]
    )


def test_two_depth_directories_require_naming_one(tmp_path):
    save_image(tmp_path / "depth/1.png", make_depth_mm(0))
    path = save_image(tmp_path / "depth_aligned/1.png", make_depth_mm(1))
    save_image(tmp_path / "rgb/1.png", make_colour())
    with pytest.raises(InputError, match="both one frame's depth"):
        read_frames(tmp_path)
    for (frame,) in (read_frames(path), read_frames(path.parent)):
        np.testing.assert_array_equal(get_depth_mm(frame), make_depth_mm(1))
        np.testing.assert_array_equal(frame.image, make_colour())


@pytest.mark.parametrize("name", ["1_{}.png", "{}/1.png"])
def test_aligned_image_is_preferred(tmp_path, name):
    save_image(tmp_path / name.format("depth"), make_depth_mm())
    save_image(tmp_path / name.format("color"), make_colour(0))
    save_image(tmp_path / name.format("color_aligned"), make_colour(1))
    np.testing.assert_array_equal(read_frames(tmp_path)[0].image, make_colour(1))


@pytest.mark.parametrize("name", ["1_{}.png", "{}/1.png"])
def test_amplitude_is_not_read_as_depth(tmp_path, name):
    layers = {
        "color": make_colour(),
        "depth": make_depth_mm(),
        "ir": make_depth_mm(1),
        "mask": MASK,
    }
    paths = {
        role: str(save_image(tmp_path / name.format(role), pixels))
        for role, pixels in layers.items()
    }
    assert list(dict(sources.open_sources(["sim", *paths.values()]))) == ["sim", paths["depth"]]
    with pytest.raises(InputError, match=f"is not depth.*{paths['depth']}"):
        read_frames(paths["ir"])


def test_open_sources_keeps_order_and_lists_directory_once(tmp_path, monkeypatch):
    for number in range(30):
        save_image(tmp_path / f"{number}_depth.png", make_depth_mm(number))
        save_image(tmp_path / f"{number}.png", make_colour(number))
    listed, scandir = [], os.scandir
    monkeypatch.setattr(
        os, "scandir", lambda directory: listed.append(directory) or scandir(directory)
    )
    names = [f"{number}{role}.png" for number in range(29, -1, -1) for role in ("", "_depth")]
    opened = sources.open_sources([str(tmp_path / name) for name in names])
    images = [frame.image for _, source in opened for frame in source.frames()]
    np.testing.assert_array_equal(images, [make_colour(number) for number in range(29, -1, -1)])
    assert 0 < len(listed) < 10


def test_file_without_role_opens_as_depth(tmp_path):
    save_image(tmp_path / "1_depth.png", make_colour())
    assert len(read_frames(save_image(tmp_path / "1.npy", make_depth_mm()))) == 1


def test_depth_txt_alone_is_not_tum_layout(tmp_path):
    (tmp_path / "depth.txt").write_text("in millimetres")
    (frame,) = read_frames(save_image(tmp_path / "cup/1_depth.png", make_depth_mm()))
    np.testing.assert_array_equal(get_depth_mm(frame), make_depth_mm())


def test_float_and_integer_scales_are_checked_separately(tmp_path):
    save_image(tmp_path / "1_depth.png", make_depth_mm())
    save_image(tmp_path / "2_depth.npy", make_depth_mm() * 1.0)
    with pytest.raises(InputError, match=r"2_depth\.npy.*--depth-scale"):
        read_frames(tmp_path)


def test_fx_option_completes_principal_point(tmp_path):
    (tmp_path / "camera.json").write_text('{"cx": 7, "cy": 5}')
    (frame,) = read_frames(save_image(tmp_path / "1_depth.png", make_depth_mm()), fx=20)
    assert frame.lens == Lens(20, 20, 7, 5)


def test_assumed_scale_is_checked_on_first_frame_only(tmp_path):
    for number, depth in enumerate([make_depth_mm() * 0, make_depth_mm(), make_depth_mm() // 100]):
        save_image(tmp_path / f"{number}_depth.png", depth)
    assert len(read_frames(tmp_path)) == 3
    with pytest.raises(InputError, match=r"2_depth\.png.*--depth-scale"):
        read_frames(tmp_path / "2_depth.png")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_nearest_camera_json_applies_and_options_override_it(tmp_path, encoding):
    path = save_image(tmp_path / "a/b/1_depth.png", make_depth_mm())
    (tmp_path / "camera.json").write_text('{"fx": 1}')
    camera = {"Fx": 20, "fy": "21", "cx": 7, "cy": 5, "depth_scale": 0.002, "note": "é"}
    (tmp_path / "a/Camera.json").write_text(json.dumps(camera), encoding)
    (frame,) = read_frames(path)
    assert (frame.lens, frame.assumed) == (Lens(20, 21, 7, 5), ())
    np.testing.assert_array_equal(get_depth_mm(frame), make_depth_mm() * 2)
    (frame,) = read_frames(path, fx=30, depth_scale=0.001)
    assert frame.lens == Lens(30, 30, 7, 5)
    np.testing.assert_array_equal(get_depth_mm(frame), make_depth_mm())


def test_camera_json_is_ignored_beyond_three_parent_directories(tmp_path):
    (tmp_path / "camera.json").write_text('{"fx": 20}')
    assert (
        read_frames(save_image(tmp_path / "a/b/c/d/1_depth.png", make_depth_mm()))[0].lens is None
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"fx": NaN}', "focal length"),
        ('{"fx": "wide"}', "fx"),
        ('{"fx": 20,}', "not valid JSON"),
        ('{"fx": 20, "cx": 3}', "together"),
        ('{"depth_scale": 1000}', "metres per unit"),
        ('{"focal": 20}', "none of the keys"),
        ("[1]", "none of the keys"),
    ],
)
def test_invalid_camera_json_is_named(tmp_path, text, cause):
    save_image(tmp_path / "1_depth.png", make_depth_mm())
    (tmp_path / "camera.json").write_text(text)
    with pytest.raises(InputError, match=rf"camera\.json.*{cause}"):
        read_frames(tmp_path)


def test_errors_name_the_file(tmp_path):
    with pytest.raises(InputError, match="holds no depth frames"):
        read_frames(tmp_path)
    with pytest.raises(InputError, match="not a file, a directory or a device"):
        read_frames(tmp_path / "nothing")
    image = save_image(tmp_path / "1.png", make_colour()[:5])
    with pytest.raises(InputError, match="images but no depth"):
        read_frames(tmp_path)
    with pytest.raises(InputError, match=r"1\.png is an 8-bit image"):
        read_frames(image)
    save_image(tmp_path / "1_depth.png", make_depth_mm())
    with pytest.raises(InputError, match=r"1_depth\.png: the image is 16x5"):
        read_frames(tmp_path)
    image.write_bytes(image.read_bytes()[:90])
    with pytest.raises(InputError, match=r"1\.png is truncated"):
        read_frames(tmp_path)


def test_scan_dataset_finds_classes_and_groups(tmp_path):
    names = [
        "cup/2_depth.png",
        "cup/10_depth.png",
        "cup/grey/1_depth.png",
        "cup/take 2/depth/1.png",
        "cup/take 10/1_depth.png",
        "depth/1_depth.png",
        "mask/1_depth.png",
        "Tasse ü/depth/1.png",
    ]
    for name in names:
        save_image(tmp_path / name, make_depth_mm())
    save_image(tmp_path / "cup/take 2/rgb/1.png", make_colour())
    (tmp_path / "empty").mkdir()
    (tmp_path / "cup/take 10/up").symlink_to(tmp_path)
    (tmp_path / "camera.json").write_text('{"fx": 20}')
    add_system_files(tmp_path)
    entries = labelled_dataset.scan_dataset(tmp_path)
    assert [entry.name for entry in entries] == names
    assert [entry.label for entry in entries] == [name.split("/")[0] for name in names]
    assert [entry.group for entry in entries] == [
        None,
        None,
        "grey",
        "take 2",
        "take 10",
        *[None] * 3,
    ]
    frames = [entry.load() for entry in entries]
    assert {frame.lens for frame in frames} == {Lens(20, 20)}
    assert [frame.name for frame in frames if frame.image is not None] == [names[3]]
    assert all(frame.mask is None for frame in frames)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["1_depth.png", "cup/1_depth.png"], "--label"),
        (["depth/1.png", "rgb/1.jpg"], "--label"),
        (["cup/1_depth.png", "mug/1.jpg"], "mug has images but no depth"),
        ([], "no subdirectory with depth frames"),
    ],
)
def test_scan_dataset_explains_unlabelled_directory(tmp_path, names, cause):
    for name in names:
        save_image(tmp_path / name, make_depth_mm() if "depth" in name else make_colour())
    with pytest.raises(InputError, match=cause):
        labelled_dataset.scan_dataset(tmp_path)


def test_non_utf8_name_is_decoded(tmp_path):
    save_image(tmp_path / os.fsdecode(b"caf\xe9/1_depth.png"), make_depth_mm())
    (entry,) = labelled_dataset.scan_dataset(tmp_path)
    assert entry.load().name == "caf\ufffd/1_depth.png"


def test_washington_layout_gives_crop_intrinsics():
    entries = labelled_dataset.scan_dataset(get_dataset_path("data/washington"))
    assert (len(entries), len({entry.group for entry in entries})) == (116, 18)
    frame = next(entry for entry in entries if "ball_3_1_100" in entry.name).load()
    assert frame.lens == Lens(570.3, 570.3, 320 - 286, 240 - 236)
    assert frame.image_kind == "colour" and frame.mask.any()


@pytest.mark.parametrize(
    ("times_s", "expected_s"),
    [((5, 5.1), 0.1), ((None, None), 1 / 30), ((900, 2), 1 / 30), ((5, 900), 1)],
    ids=["recorded", "no timestamps", "clock stepped back", "long pause"],
)
def test_frame_interval_follows_plausible_timestamps(times_s, expected_s):
    frames = (Frame(np.ones(SHAPE), time_s=time_s) for time_s in times_s)
    assert sources.compute_frame_interval_s(*frames) == pytest.approx(expected_s)
