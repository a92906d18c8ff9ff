"""The formats other than ROS and our own, on generated files."""

import sys

import numpy as np
import pytest
from bags import build_k4a_json, write_mkv
from files import (
    SHAPE,
    assert_reads_or_rejects,
    assert_same_frame,
    corrupt_bytes,
    get_depth_mm,
    make_colour,
    make_depth_mm,
    save_image,
)
from hypothesis import given
from hypothesis import strategies as st
from pypcd4 import Encoding, MetaData, PointCloud

from rangesight import drivers
from rangesight.drivers import Frame, InputError, Lens, Source, formats, register_format
from rangesight.drivers.datasets import labelled_dataset
from rangesight.drivers.errors import TooLargeError, UnavailableError
from rangesight.drivers.sources import SourceOptions, open_source

LENS = Lens(20, 20, 7.5, 5.5)
Z = make_depth_mm() / 1000
X, Y = np.moveaxis(LENS.rays(SHAPE), 2, 0) * Z
COLOUR = make_colour()


def read_frames(path, **options):
    return list(open_source(path, SourceOptions(**options)).frames())


def build_dat_text():
    amplitude, confidence = make_depth_mm(1), np.full(SHAPE, 7)
    amplitude[0, 0], confidence[1, 1] = 65535, 0
    blocks = {
        "Calibrated Distance": Z,
        "Calibrated xVector": -X,
        "Calibrated yVector": -Y,
        "Amplitude": amplitude,
        "Confidence map": confidence,
        "additional data / time stamp [ms]": [[32, np.nan]],
    }
    return "".join(
        f"% {heading}\n" + "".join("\t".join(f"{v:.5g}" for v in row) + "\n" for row in rows)
        for heading, rows in blocks.items()
    )


DAT = build_dat_text()


@pytest.mark.parametrize(
    "text",
    [
        DAT,
        "\ufeff" + DAT.replace("\n", "\t\r\n\r\n"),
        DAT.upper().replace(" ", "\xa0").replace("\t", "  "),
    ],
    ids=["clean", "windows", "capitals"],
)
def test_dat_reads_depth_rays_and_flags(tmp_path, text):
    (tmp_path / "frm_0001.dat").write_bytes(text.encode())
    (frame,) = read_frames(tmp_path)
    np.testing.assert_allclose(frame.depth_m, Z, atol=1e-4)
    np.testing.assert_allclose(frame.lens.rays(SHAPE), LENS.rays(SHAPE), atol=1e-3)
    assert (frame.image_kind, frame.time_s) == ("amplitude", 0.032)
    assert np.argwhere(frame.unreliable).tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize(
    "text",
    [DAT[:30], DAT[:700], DAT[:2000], DAT[:-200], DAT.split("% Calibrated y")[0], DAT * 2],
    ids=len,
)
def test_truncated_or_doubled_dat_is_rejected(tmp_path, text):
    (tmp_path / "a.dat").write_text(text)
    with pytest.raises(InputError, match=r"a\.dat.*(truncated|one frame)"):
        read_frames(tmp_path / "a.dat")


def test_class_directory_accepts_frames_but_rejects_recording(tmp_path):
    (tmp_path / "cup").mkdir()
    (tmp_path / "cup/1.dat").write_text(DAT)
    assert [entry.load().name for entry in labelled_dataset.scan_dataset(tmp_path)] == ["cup/1.dat"]
    (tmp_path / "cup/take.oni").write_bytes(b"NI10")
    with pytest.raises(InputError, match=r"take\.oni is a recording.*--label"):
        labelled_dataset.scan_dataset(tmp_path)


@pytest.mark.parametrize(("name", "text"), [("2.DAT", ""), ("2.pcd", "\0" * 99)])
def test_truncated_frame_file_is_reported(tmp_path, caplog, name, text):
    (tmp_path / "1.dat").write_text(DAT)
    (tmp_path / name).write_text(text)
    assert len(read_frames(tmp_path)) == 1
    assert name in caplog.text


def test_dat_beside_depth_images_is_reported(tmp_path, caplog):
    save_image(tmp_path / "1_depth.png", make_depth_mm())
    (tmp_path / "2.dat").write_text(DAT)
    assert len(read_frames(tmp_path)) == 1
    assert "2.dat" in caplog.text


def write_pcd(path, encoding, rgb_type="U", unit=1):
    layout = {"fields": ("x", "y", "z", "rgb"), "size": (4,) * 4, "count": (1,) * 4}
    header = MetaData(**layout, type=(*"FFF", rgb_type), width=16, height=12, points=Z.size)
    points = np.zeros(Z.size, header.build_dtype())
    for name, axis in zip("xyz", (X, Y, Z), strict=True):
        points[name] = axis.ravel() * unit
        points[name][5] = np.nan
    packed = (COLOUR.reshape(-1, 3) @ [1 << 16, 1 << 8, 1]).astype(np.uint32)
    points["rgb"] = packed.view(points["rgb"].dtype)
    if encoding == "ascii":
        rows = "".join(" ".join(f"{v:.9g}" for v in point) + " \n" for point in points.tolist())
        path.write_text(header.compose_header(Encoding.ASCII) + rows)
    else:
        PointCloud(header, points).save(path, Encoding(encoding))
    return path


@pytest.mark.parametrize("rgb_type", "UF")
@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_pcd_reads_every_encoding(tmp_path, encoding, rgb_type):
    path = write_pcd(tmp_path / "a.pcd", encoding, rgb_type)
    (frame,) = read_frames(path)
    assert frame.lens == LENS and np.argwhere(frame.depth_m == 0).tolist() == [[0, 5]]
    np.testing.assert_array_equal(frame.image, COLOUR)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="truncated"):
        read_frames(path)


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"COUNT 1 1 1 1\n", b""),
        (b"VERSION 0.7", b"VERSION .6"),
        (b"VERSION", b"# caf\xe9\nVERSION"),
        (b"VERSION", b"\xef\xbb\xbf# .PCD\r\nVERSION"),
    ],
    ids=["no count", "old", "latin-1", "bom"],
)
def test_pcd_header_variants_give_same_frame(tmp_path, encoding, old, new):
    path = write_pcd(tmp_path / "a.pcd", encoding)
    (clean,) = read_frames(path)
    path.write_bytes(path.read_bytes().replace(old, new))
    assert_same_frame(read_frames(path)[0], clean)


def test_invalid_pcd_header_names_its_line(tmp_path):
    path = write_pcd(tmp_path / "a.pcd", "binary")
    path.write_bytes(path.read_bytes().replace(b"TYPE F", b"TYPE D"))
    with pytest.raises(InputError, match="its header's TYPE"):
        read_frames(path)


def test_pcd_in_millimetres_requires_scale(tmp_path):
    path = write_pcd(tmp_path / "a.pcd", "binary", unit=1000)
    with pytest.raises(InputError, match="--depth-scale"):
        read_frames(path)
    assert read_frames(path, depth_scale=0.001)[0].depth_m[3, 3] == pytest.approx(Z[3, 3])


@pytest.mark.parametrize(
    ("old", "new"), [(b"WIDTH 16", b"WIDTH 9999999"), (b"COUNT 1", b"COUNT 999999999")]
)
def test_pcd_header_is_checked_against_limits(tmp_path, old, new):
    path = write_pcd(tmp_path / "a.pcd", "binary")
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(TooLargeError):
        read_frames(path)


def test_missing_library_error_names_the_extra(tmp_path, monkeypatch):
    path = write_pcd(tmp_path / "a.pcd", "binary")
    monkeypatch.setitem(sys.modules, "pypcd4.pypcd4", None)
    monkeypatch.delitem(sys.modules, "rangesight.drivers.formats.pcd", raising=False)
    with pytest.raises(UnavailableError, match=r"pip install 'rangesight\[recordings\]'"):
        read_frames(path)


def test_fakenect_reads_little_endian_disparity(tmp_path):
    raw = np.full((480, 640), 750, "<u2")
    raw[0, :2] = 2047, 1085
    for name in ("d-10.25-7.pgm", "d-10.5-8.pgm"):
        (tmp_path / name).write_bytes(b"P5 640 480 65535\n" + raw.tobytes())
    (tmp_path / "INDEX.txt").write_text("a-10.2-1.dump\r\nd-10.25-7.pgm\r\nd-10.5-8.pgm\r\n")
    assert [frame.time_s for frame in read_frames(tmp_path)] == [10.25, 10.5]
    (frame,) = read_frames(tmp_path / "d-10.5-8.pgm")
    assert frame.depth_m[0, :3] == pytest.approx([0, 0, 0.973], abs=0.001)


def test_tum_pairs_by_time_and_uses_its_unit(tmp_path):
    directory = tmp_path / "rgbd_dataset_freiburg2_desk"
    for name in ("1.00", "1.10"):
        path = save_image(directory / f"depth/{name}.png", make_depth_mm() * 5)
    for number, name in enumerate(("0.97", "1.01", "1.30")):
        save_image(directory / f"rgb/{name}.png", make_colour(number))
    for layer in ("depth", "rgb"):
        lines = [f"{file.stem}\t{layer}/{file.name}" for file in (directory / layer).iterdir()]
        (directory / f"{layer}.txt").write_text("\n\n".join(["# time file", *lines]), "utf-8-sig")
    first, second = read_frames(directory)
    np.testing.assert_array_equal(first.image, make_colour(1))
    assert (second.time_s, second.image, second.lens.fx) == (1.1, None, pytest.approx(520.9 / 40))
    for frame in (first, *read_frames(path)):
        np.testing.assert_array_equal(get_depth_mm(frame), make_depth_mm())
        assert "1/5000" in frame.assumed[0]
    (directory / "rgb.txt").write_text("rgb/1.01.png\n")
    with pytest.raises(InputError, match=r"rgb\.txt line 1"):
        read_frames(directory)
    (directory / "rgb.txt").unlink()
    assert "colour is left out" in " ".join(read_frames(directory)[0].assumed)


@pytest.mark.parametrize("height", [720, 2160])
def test_k4a_registers_colour_and_skips_damaged_jpeg(tmp_path, height):
    image = np.zeros((height, height * 16 // 9, 3), np.uint8)
    image[:, image.shape[1] * 5 // 8 :, 0] = 255  # Red from x/z = 0.25: column 224 of depth.
    depth = np.full((288, 320), 1234, np.uint16)
    captures = [{"COLOR": image, "DEPTH": depth} for image in (image, b"broken", image)]
    frames = read_frames(write_mkv(tmp_path / "a.mkv", captures, build_k4a_json()))
    assert [frame.time_s for frame in frames] == pytest.approx([0, 1 / 30, 2 / 30], abs=0.001)
    assert frames[1].image is None and "damaged" in frames[1].assumed[0]
    for frame in frames[::2]:
        assert (get_depth_mm(frame) == 1234).all()
        assert np.argmax(frame.image[144, :, 0] > 128) == 224


def test_k4a_uses_infrared_without_calibration(tmp_path):
    capture = {"COLOR": make_colour(), "DEPTH": make_depth_mm(), "IR": make_depth_mm(1)}
    (frame,) = read_frames(write_mkv(tmp_path / "a.mkv", [capture], None))
    np.testing.assert_array_equal(frame.image, make_depth_mm(1))
    assert frame.lens is None and "colour is left out" in frame.assumed[0]
    with pytest.raises(InputError, match="without a DEPTH track"):
        read_frames(write_mkv(tmp_path / "b.mkv", [{"COLOR": make_colour()}], None))


def test_truncated_mkv_is_reported(tmp_path):
    path = write_mkv(tmp_path / "a.mkv", [{"DEPTH": make_depth_mm()}] * 20, None)
    assert read_frames(path)[0].assumed == ()
    path.write_bytes(path.read_bytes()[:5000])
    frames = read_frames(path)
    assert len(frames) < 20 and "cut off" in frames[0].assumed[0]


@pytest.fixture(scope="module", params=["dat", "ascii", "binary", "binary_compressed", "mkv"])
def sample(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("sample") / "sample"
    if request.param == "dat":
        path.write_text(DAT)
    elif request.param == "mkv":
        path = write_mkv(
            path.with_suffix(".mkv"), [{"DEPTH": make_depth_mm(), "IR": make_depth_mm()}], None
        )
    else:
        write_pcd(path, request.param)
    return path, path.read_bytes()


@given(data=st.data())
def test_readers_handle_fuzzed_files(sample, data):
    path, content = sample
    path.write_bytes(data.draw(corrupt_bytes(content)))
    assert_reads_or_rejects(lambda: read_frames(path))


def test_register_format_adds_a_source_from_outside_the_package(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "_formats", list(formats.list_formats()))

    def open_recording(path, options):
        return Source("grid", lambda: (Frame(np.loadtxt(path)) for _ in range(1)), count=1)

    arguments = "grid", lambda path: path.suffix == ".grid", open_recording
    register_format(*arguments, frame_suffix=".grid")
    for name in ("1.grid", "2.grid"):
        np.savetxt(tmp_path / name, Z)
    np.testing.assert_allclose([frame.depth_m for frame in read_frames(tmp_path)], [Z, Z])
    (tmp_path / "2.grid").write_text("text")
    with pytest.raises(InputError, match=r"2\.grid is truncated or damaged"):
        read_frames(tmp_path)
    with pytest.raises(InputError, match="already registered"):
        register_format(*arguments)


@pytest.mark.parametrize("name", ["1_depth.h5", "depth/1.bin", "1.npz"])
def test_unusable_depth_file_is_named(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(b"unknown")
    save_image(tmp_path / "1_color.png", COLOUR)
    with pytest.raises(InputError, match=f"{name} is not"):
        read_frames(tmp_path)


def test_package_exports_resolve():
    assert all(getattr(drivers, name) for name in drivers.__all__)
