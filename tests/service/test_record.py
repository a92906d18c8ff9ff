import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from files import (
    assert_reads_or_rejects,
    assert_same_frame,
    corrupt_bytes,
    get_depth_mm,
    make_depth_mm,
    save_image,
)
from hypothesis import given
from requirements import get_dataset_path
from server_fixtures import TIMEOUT_S, run_cli

from rangesight.drivers import Frame, InputError, Lens
from rangesight.drivers.formats.rangesight import Writer
from rangesight.drivers.sources import SourceOptions, open_source

VERSION_1 = Path(__file__).parents[1] / "fixtures/recording-v1.rsr"
VERSION_1_BYTES = VERSION_1.read_bytes()


def read_frames(path):
    return list(open_source(path).frames())


def test_version_1_recording_is_readable():
    frames = read_frames(VERSION_1)
    assert [frame.time_s for frame in frames] == [100.0, 100.25, 100.5]
    assert [frame.image_kind for frame in frames] == ["colour", "amplitude", "amplitude"]
    assert [frame.lens.measured_rays is None for frame in frames] == [True, False, False]
    assert [round(float(frame.depth_m.sum()), 1) for frame in frames] == [671.9, 671.7, 671.6]


@pytest.mark.parametrize("name", ["swissranger_dat/Y1", "k4a_mkv", "fakenect"])
def test_real_sources_are_recorded_losslessly(tmp_path, name):
    source = get_dataset_path(f"recordings/{name}")
    assert run_cli("record", source, tmp_path / "a.rsr").code == 0
    for actual, expected in zip(read_frames(tmp_path / "a.rsr"), read_frames(source), strict=True):
        assert_same_frame(actual, expected)


def test_rays_are_stored_only_when_they_change(tmp_path):
    rays = np.random.default_rng(0).random((2, 30, 30, 2), np.float32)
    lenses = [Lens(9, 9, measured_rays=rays[index]) for index in (0, 0, 0, 0, 1)]
    lenses += [Lens(9, 9), lenses[-1]]
    frames = [Frame(np.ones((30, 30)), lens=lens, number=n) for n, lens in enumerate(lenses)]
    with (tmp_path / "a.rsr").open("wb") as file:
        writer = Writer(file)
        for frame in frames:
            writer.write(frame)
    assert (tmp_path / "a.rsr").stat().st_size < 3.5 * rays[0].nbytes
    for actual, expected in zip(read_frames(tmp_path / "a.rsr"), frames, strict=True):
        assert_same_frame(actual, expected)


@pytest.mark.parametrize(("flags", "count"), [(("--frames", 1), 1), (("--seconds", 0.4), 2)])
def test_record_stops_at_frame_or_time_limit(tmp_path, flags, count):
    run_cli("record", VERSION_1, tmp_path / "a.rsr", *flags)
    assert len(read_frames(tmp_path / "a.rsr")) == count


def test_record_never_overwrites_and_creates_no_file_for_invalid_source(tmp_path):
    (path := tmp_path / "a.rsr").write_text("precious")
    assert "exists" in run_cli("record", VERSION_1, path).err and path.read_text() == "precious"
    (tmp_path / "bad.png").write_text("not depth")
    assert run_cli("record", tmp_path / "bad.png", tmp_path / "b.rsr").code == 1
    assert not (tmp_path / "b.rsr").exists()


@pytest.mark.parametrize("tail", [b"", bytes(len(VERSION_1_BYTES))], ids=["kill", "power cut"])
def test_truncated_recording_yields_complete_frames(tmp_path, tail):
    expected, counts = read_frames(VERSION_1), []
    for length in range(12, len(VERSION_1_BYTES) - 20, 211):
        (tmp_path / "a.rsr").write_bytes(VERSION_1_BYTES[:length] + tail)
        frames = assert_reads_or_rejects(lambda: read_frames(tmp_path / "a.rsr")) or []
        for actual, frame in zip(frames, expected, strict=False):
            assert "cut off" in actual.assumed[-1]
            assert_same_frame(replace(actual, assumed=frame.assumed), frame)
        counts.append(len(frames))
    assert counts == sorted(counts) and set(counts) == {0, 1, 2}


def test_corruption_and_newer_version_are_reported(tmp_path):
    for offset, cause in ((500, "frame 0 is damaged"), (8, "version 9; upgrade")):
        (tmp_path / "a.rsr").write_bytes(
            VERSION_1_BYTES[:offset] + b"\t" + VERSION_1_BYTES[offset + 1 :]
        )
        with pytest.raises(InputError, match=cause):
            read_frames(tmp_path / "a.rsr")


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_live_recording_survives_signal(tmp_path, signal_number):
    path = tmp_path / "a.rsr"
    command = [sys.executable, "-m", "rangesight.service.cli", "record", "sim", path]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)) as recorder:
        deadline_s = time.monotonic() + TIMEOUT_S
        while time.monotonic() < deadline_s and not (path.exists() and path.stat().st_size > 4e5):
            time.sleep(0.05)
        recorder.send_signal(signal_number)
    assert recorder.returncode == (0 if signal_number == signal.SIGINT else -signal_number)
    times_s = [frame.time_s for frame in read_frames(path)]
    assert len(times_s) >= 2 and times_s == sorted(times_s)


@given(data=corrupt_bytes(VERSION_1_BYTES))
def test_fuzzed_recording_never_yields_wrong_frame(tmp_path_factory, data):
    (path := tmp_path_factory.getbasetemp() / "fuzzed.rsr").write_bytes(data)
    for actual, frame in zip(
        assert_reads_or_rejects(lambda: read_frames(path)) or [],
        read_frames(VERSION_1),
        strict=False,
    ):
        assert_same_frame(replace(actual, assumed=frame.assumed), frame)


def test_depth_scale_overrides_recorded_assumption(tmp_path):
    run_cli("record", save_image(tmp_path / "1_depth.png", make_depth_mm()), tmp_path / "a.rsr")
    assert "millimetres" in read_frames(tmp_path / "a.rsr")[0].assumed[0]
    (frame,) = open_source(tmp_path / "a.rsr", SourceOptions(depth_scale=0.002)).frames()
    np.testing.assert_array_equal(get_depth_mm(frame), 2 * make_depth_mm())
    assert frame.assumed == ()
