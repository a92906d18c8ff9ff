"""No command replaces an input, or an existing file of another kind."""

import inspect
import json
import re
from importlib import import_module

import pytest
from server_fixtures import run_cli

from rangesight.drivers import sim
from rangesight.service.cli import COMMANDS

OUTPUTS = {
    "calibrate --output": ("pairs.csv", "out.json"),
    "detect --bop": ("model.rsm views/cup/0", None),
    "detect --coco": ("model.rsm views/cup/0", "out.json"),
    "detect --out": ("model.rsm views/cup/0/1_depth.png", "out.png"),
    "evaluate --report": ("model.rsm views", "out.html"),
    "export": ("model.rsm", None),
    "export --examples": ("model.rsm", None),
    "inspect --overlay": ("views/cup/0/1_depth.png", "out.png"),
    "lab --report": ("views --channels size --fusion blend --no-curves", "out.html"),
    "record": ("views/cup/0", None),
    "replay --save": ("model.rsm take.rsr", "out.json"),
}
"""For each output: the command's other arguments, and a name if it may replace its own file."""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("outputs")
    views = sim.write_directory(directory / "views", sim.views(["cup", "shoe"], 1, 2))
    assert run_cli("teach", directory / "model.rsm", views, "--channels", "geometry").code == 0
    assert run_cli("record", views / "cup/0", directory / "take.rsr").code == 0
    (directory / "model.rsm.lock").unlink()
    points = ["0,0,1", "0.3,0,1", "0,0.3,1", "0.3,0.3,1.2"]
    (directory / "pairs.csv").write_text("".join(f"{point},{point}\n" for point in points))
    (directory / "layout.json").write_text(json.dumps({"zones": {}}))
    (directory / "page.html").write_text("<p>text</p>")
    (directory / "take.mkv").write_bytes(b"\x1a\x45\xdf\xa3 V_MS/VFW/FOURCC DEPTH")
    (directory / "link.png").symlink_to(directory / "model.rsm")
    return directory


def run_command(output, path):
    name, *flag = output.split()
    return run_cli(name, *OUTPUTS[output][0].split(), *flag, path)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("output", OUTPUTS)
def test_command_refuses_to_replace_any_other_file(directory, monkeypatch, output):
    monkeypatch.chdir(directory)
    before = read_files(directory)
    for path in before:
        if "shoe" not in path.parts:
            result = run_command(output, path)
            assert (result.code, result.err.count("\n")) == (1, 1), path
    assert read_files(directory) == before


@pytest.mark.parametrize("output", [output for output, (_, name) in OUTPUTS.items() if name])
def test_command_replaces_its_own_earlier_output(directory, tmp_path, monkeypatch, output):
    monkeypatch.chdir(directory)
    results = [run_command(output, tmp_path / OUTPUTS[output][1]) for _ in range(2)]
    assert [result.code for result in results] == [0, 0], results[-1].err


def test_every_option_that_writes_a_path_is_tested_here():
    for name in COMMANDS:
        command = import_module(f"rangesight.service.cli.{name}").command
        for parameter in inspect.signature(command).parameters.values():
            text = repr(
                [getattr(a, "help", "") for a in getattr(parameter.annotation, "__metadata__", ())]
            )
            if "Path" in str(parameter.annotation) and re.search(r"'(Write|Save|Draw) ", text):
                assert f"{name} --{parameter.name.replace('_', '-')}" in OUTPUTS
