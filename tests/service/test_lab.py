"""`lab`, `evaluate` and `simulate`, as their users run them."""

import json
import re
import shlex
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from requirements import get_dataset_path
from server_fixtures import run_cli

from rangesight.drivers import sim
from rangesight.drivers.datasets.labelled_dataset import scan_dataset
from rangesight.drivers.sim.paper_datasets import make_binding_dataset
from rangesight.models.channels import CHANNELS
from rangesight.models.lab import experiment_plans
from rangesight.models.lab.datasets import Dataset
from rangesight.models.lab.experiment import run_experiment
from rangesight.models.lab.protocol import SplitConfig

KINDS = ("cup", "pot", "bottle")
MARKUP_LABEL = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """teach/ has two objects of each kind, and test/ two others."""
    root = tmp_path_factory.mktemp("my data")
    sim.write_directory(root / "teach", sim.views(KINDS, (0, 1), 4))
    sim.write_directory(root / "test", sim.views(KINDS, (2, 3), 4))
    return root


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_json(*arguments):
    completed = run_cli(*arguments, "--json")
    assert completed.code == 0, completed.err
    return json.loads(completed.out)


def get_scores(experiment):
    return {score["name"]: score for table in experiment["tables"] for score in table["scores"]}


def test_lab_compares_channels_and_prints_a_working_teach_command(data, tmp_path):
    completed = run_cli(
        "lab", data / "teach", "--channels", "gift-sw,normals,hog+size", "--runs", 3
    )
    assert completed.code == 0, completed.err
    (experiment,) = json.loads((tmp_path / "lab.json").read_text())["studies"]
    report = get_scores(experiment)
    assert {"gift-sw", "hog+size", "all, o2nbnn", "all, nbnn", "without normals"} <= set(report)
    assert all(len(s["errors"]) == 3 and s["ms_per_frame"] > 0 for s in report.values())
    assert "instances" in experiment["protocol"]
    assert experiment["best"]["error"] == pytest.approx(min(s["error"] for s in report.values()))
    assert experiment["best"]["error"] < 40
    assert experiment["curves"]["taught_views"] == [3, 6, 12]
    assert list(experiment["regularisation"]) == ["0", "1", "2", "3"]
    assert experiment["regularisation"]["1"][1]["errors"] == report["all, o2nbnn"]["errors"]

    page = (tmp_path / "lab.html").read_text(encoding="utf-8")
    assert "<svg" in page
    assert [source[:15] for source in re.findall('(?:src|href)="(.*?)"', page)] == [
        "data:image/png;"
    ] * 2
    program, *arguments = shlex.split(completed.out.splitlines()[-1])
    assert (program, run_cli(*arguments).code) == ("rangesight", 0)


@pytest.mark.parametrize(
    ("channels", "fusion"),
    [
        ("sift-ii,gift-dd", "o2nbnn"),
        ("sift-ii,shape-dist-masked", "blend"),
        ("sift-ii,sift-di", "onbnn"),
        ("hog+shape-dist-edges", "nbnn"),
    ],
)
def test_lab_error_equals_that_of_a_taught_model(data, channels, fusion):
    choice = ("--channels", channels, "--fusion", fusion)
    (experiment,) = run_json("lab", data, *choice, "--no-curves")["studies"]
    assert run_cli("teach", "m.rsm", data / "teach", *choice).code == 0
    evaluation = run_json("evaluate", "m.rsm", data / "test")
    assert get_scores(experiment)["all" if "," in channels else channels]["error"] == pytest.approx(
        evaluation["error"]
    )


def test_lab_computes_descriptors_once_for_all_runs(data, monkeypatch):
    calls = Counter()

    def describe(view, codebook, real=CHANNELS["normals"].describe):
        calls[runs] += 1
        return real(view, codebook)

    monkeypatch.setitem(CHANNELS, "normals", replace(CHANNELS["normals"], describe=describe))
    for runs in (2, 6):
        run_json(
            "lab", data / "teach", "--channels", "normals", "--split", "random", "--runs", runs
        )
    # A few more are timed.
    assert 24 <= calls[2] == calls[6] <= 30


def test_subsampling_and_missing_images_are_reported(data, tmp_path):
    shutil.copytree(data / "teach", "bare", ignore=shutil.ignore_patterns("*amplitude*"))
    (experiment,) = run_json("lab", "bare", "--channels", "hog,normals", "--max-views", 12)[
        "studies"
    ]
    assert "hog" not in get_scores(experiment)
    assert "12 of 24 views" in experiment["notes"][0]
    assert "lack what hog" in experiment["notes"][-1]
    assert "lack what hog" in run_cli("lab", "bare", "--channels", "hog").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--channels", "hog+sift-dd"], "use a comma"),
        (["--channels", "hug"], "no channel 'hug'"),
        (["--fusion", "vote"], "no fusion 'vote'"),
        (["--paper", "fusion", "--channels", "hog"], "leave out --channels"),
        (["--channels", "hog", "--split", "given"], "--test"),
        (["--report", "absent/lab.html"], "no directory absent"),
        (["--report", "camera.html"], "camera.json exists and is not a report"),
    ],
)
def test_lab_rejects_invalid_input_with_a_one_line_error(data, tmp_path, arguments, message):
    (tmp_path / "camera.json").write_text("{}")
    completed = run_cli("lab", data / "teach", *arguments)
    assert (completed.code, completed.err.count("\n")) == (1, 1)
    assert message in completed.err


def test_evaluate_counts_unknowns_and_shows_misleading_examples(data, tmp_path):
    shutil.copytree(data / "teach", "teach")
    (tmp_path / "teach/pot").rename(tmp_path / "teach" / MARKUP_LABEL)
    assert run_cli("teach", "m.rsm", "teach", "--channels", "geometry").code == 0
    shutil.copytree("teach", "test")
    (tmp_path / "test" / MARKUP_LABEL / "1").rename(tmp_path / "test/cup/mislabelled")
    sim.write_directory(tmp_path / "test", sim.views(["remote control"], 1, 2))

    report = run_json("evaluate", "m.rsm", "test", "--mistakes", 3)
    classes = {c.pop("label"): c for c in report["classes"]}
    assert classes["cup"] == {"taught": True, "views": 12, "right": 8, "unknown": 0}
    assert classes["remote control"] == {"taught": False, "views": 2, "right": 0, "unknown": 2}
    assert report["error"] == pytest.approx(100 * 4 / 24)
    rows, columns, counts = (report["confusion"][key] for key in ("rows", "columns", "counts"))
    assert counts[rows.index("cup")][columns.index(MARKUP_LABEL)] == 4
    assert [m["name"].split("/")[1] for m in report["mistakes"]] == ["mislabelled"] * 3
    assert all(m["misled_by"][0]["caption"].startswith(MARKUP_LABEL) for m in report["mistakes"])

    page = (tmp_path / "evaluation.html").read_text(encoding="utf-8")
    assert MARKUP_LABEL not in page
    assert page.count("data:image/png") >= 6
    assert "24 views of taught classes: 16.7% error" in run_cli("evaluate", "m.rsm", "test").out


def test_strictness_curve_predicts_the_scores_of_a_stored_strictness(data):
    shutil.copytree(data / "test", "test")
    sim.write_directory(Path("test"), sim.views(["remote control"], 1, 4))
    assert run_cli("teach", "m.rsm", data / "teach", "--channels", "geometry").code == 0
    curve = {
        p.pop("strictness"): p for p in run_json("evaluate", "m.rsm", "test")["strictness_curve"]
    }
    named_right = [point["named_right"] for point in curve.values()]
    assert named_right == sorted(named_right, reverse=True)
    assert named_right[0] > named_right[-1]
    assert run_json("evaluate", "m.rsm", "test", "--strictness", 0.98)["naming"] == curve[0.98]
    assert run_cli("teach", "m.rsm", "--strictness", 0.9).code == 0
    assert run_json("evaluate", "m.rsm", "test")["naming"] == curve[0.9]


def test_simulate_writes_a_readable_directory_and_overwrites_nothing():
    arguments = ("simulate", "views", "--kinds", "Teddy bear", "--instances", 1, "--views", 2)
    assert run_cli(*arguments).code == 0
    actual, expected = scan_dataset("views")[1].load(), sim.view("teddy bear", 0, 1)
    assert actual.depth_m == pytest.approx(expected.depth_m, abs=1e-6)
    assert (actual.image == expected.image).all()
    assert (actual.lens, actual.image_kind) == (expected.lens, "amplitude")
    assert "not empty" in run_cli(*arguments).err


def test_lab_evaluates_washington_with_leave_one_instance_out():
    options = ("--split", "leave-one-out", "--channels", "hog+normals", "--fusion", "nbnn")
    (experiment,) = run_json("lab", get_dataset_path("data/washington"), *options, "--no-curves")[
        "studies"
    ]
    assert experiment["protocol"].startswith("7 classes. 5 runs")
    assert experiment["best"]["error"] < 40


def test_each_lab_channel_separates_real_hand_shapes():
    arguments = ("--paper", "feature-lab", "--no-curves")
    (experiment,) = run_json("lab", get_dataset_path("data/hands"), *arguments)["studies"]
    for name, score in get_scores(experiment).items():
        assert score["error"] <= (85 if name.startswith("shape-dist") else 40), name


def test_only_low_level_fusion_solves_the_binding_problem():
    configs = {
        names: experiment_plans.ModelConfig.from_names(names, "nbnn")
        for names in ("gift-ii,gift-dd", "gift-jw")
    }
    boxes = Dataset("boxes", make_binding_dataset(4, 8))
    report = run_experiment(boxes, experiment_plans.Plan({"": configs}), SplitConfig(runs=2))
    high, low = report.tables[0].scores
    assert high.error > 30
    assert low.error < 10
