"""`rangesight lab`: compare channels and fusions on labelled frames."""

import shlex
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from .options import Json, MaxRange, takes_source_options
from .output import print_status, show_progress
from .output_paths import check_report_path

if TYPE_CHECKING:
    from ...drivers.sources import SourceOptions
    from ...models.lab.results import ExperimentResult, Score

_SplitName = Literal["instance", "leave-one-out", "time", "random", "given"]


@takes_source_options
def command(
    directories: Annotated[
        list[str],
        Argument(
            metavar="DATASET...",
            help="What `teach` takes, or teach/ and test/ of that; or `sim`.",
        ),
    ],
    channels: Annotated[
        str | None,
        Option(metavar="A,B", help="Channels and sets.  [default: default,paper,hog,normals]"),
    ] = None,
    fusion: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Repeat for several.  [default: blend o2nbnn onbnn nbnn]"),
    ] = None,
    paper: Annotated[
        Literal["fusion", "feature-lab"] | None,
        Option(help="Regenerate a paper's tables and figures instead."),
    ] = None,
    split: Annotated[
        _SplitName | None, Option(help="[default: given, else instance, else time]")
    ] = None,
    test: Annotated[Path | None, Option(metavar="DATASET", help="Test on this directory.")] = None,
    runs: Annotated[
        int | None, Option(min=1, max=1000, metavar="N", help="Different splits.  [default: 5]")
    ] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="For the splits and `sim`.")] = 0,
    max_views: Annotated[
        int,
        Option(min=0, metavar="N", help="Subsample a larger data set to this; 0 uses every view."),
    ] = 5000,
    curves: Annotated[bool, Option(help="Learning curves take about as long again.")] = True,
    report: Annotated[
        Path, Option(metavar="FILE", help="The HTML report; its JSON goes beside it.")
    ] = Path("lab.html"),
    max_range_m: MaxRange = None,
    json: Json = False,
    *,
    options: "SourceOptions",
) -> None:
    """Find which channels and fusion work on your data, and print the teach command for them."""
    from ...drivers import InputError
    from ...drivers.sim.paper_datasets import make_binding_dataset, make_eight_kinds_dataset
    from ...models.lab import datasets, experiment_plans
    from ...models.lab.experiment import run_experiment
    from ...models.lab.protocol import SplitConfig
    from ...models.lab.report import format_json, write_report

    if paper and (channels or fusion):
        raise InputError("--paper sets the channels and fusions: leave out --channels and --fusion")
    if test and (len(directories) > 1 or directories == ["sim"]):
        raise InputError("--test goes with one DATASET to teach")
    check_report_path(report)
    split_config = SplitConfig(split, runs or 5, seed, max_views, max_range_m)
    simulated = split_config, datasets.Dataset("eight kinds", make_eight_kinds_dataset(seed=seed))
    if paper == "feature-lab":
        plan, split_config = (
            experiment_plans.plan_feature_lab_paper(),
            replace(split_config, runs=runs or 10),
        )
        random_split = replace(split_config, split=split or "random")
        simulated = (
            random_split,
            datasets.Dataset("eight kinds", make_eight_kinds_dataset(25, 25, seed, masks=True)),
        )
    elif paper == "fusion":
        plan = experiment_plans.plan_fusion_paper()
    else:
        plan = experiment_plans.plan_comparison(
            channels or experiment_plans.DEFAULT_CHANNELS,
            fusion or experiment_plans.DEFAULT_FUSIONS,
        )
    if not curves:
        plan = replace(plan, curves={})

    flags = {name: value for name, value in asdict(options).items() if value is not None}
    flags |= {"max_range": max_range_m} if max_range_m else {}
    experiments: list[ExperimentResult] = []
    with show_progress() as progress:
        progress("Listing", 0, len(directories))
        jobs = [
            simulated
            if name == "sim"
            else (split_config, datasets.open_dataset(Path(name), test, options))
            for name in directories
        ]
        progress("Listing", len(directories), len(directories))
        if paper == "fusion" and "sim" in directories:
            binding = datasets.Dataset("binding problem", make_binding_dataset(seed=seed))
            experiments.append(
                run_experiment(
                    binding, experiment_plans.plan_binding_problem(), split_config, progress
                )
            )
        for config, dataset in jobs:
            experiment = run_experiment(dataset, plan, config, progress)
            teach = _format_teach_command(
                dataset.directory or Path("DATASET"), experiment.best, flags
            )
            experiments.append(replace(experiment, teach_command=teach))
            # Rewritten after each, so that a bad directory does not cost the hours before it.
            write_report(
                report, f"The {paper} paper's experiments" if paper else "Lab", experiments
            )

    for experiment in experiments:
        for line in experiment.notes:
            print_status(f"{experiment.name}: {line}")
    print_status(f"wrote {report} and {report.with_suffix('.json')}")
    print(format_json(experiments) if json else "\n\n".join(map(_format_summary, experiments)))


def _format_teach_command(directory: Path, best: "Score", flags: dict[str, object]) -> str:
    config = {"channels": best.channels, "fusion": best.fusion} | flags
    words = [
        word
        for name, value in config.items()
        for word in (f"--{name.replace('_', '-')}", str(value))
    ]
    return shlex.join(["rangesight", "teach", "best.rsm", str(directory), *words])


def _format_summary(experiment: "ExperimentResult") -> str:
    def format_error(score: "Score") -> str:
        return f"{score.error:5.1f}" + ("" if score.spread is None else f" ± {score.spread:<4.1f}")

    lines = [experiment.name + " (simulated)" * experiment.simulated, experiment.protocol]
    width = max(len(score.name) for table in experiment.tables for score in table.scores)
    for table in experiment.tables:
        lines += ["", f"{table.title}: error %, time a frame"]
        lines += [
            f"  {s.name:{width}}  {format_error(s)} {s.ms_per_frame:6.1f} ms" for s in table.scores
        ]
    if experiment.regularisation:
        lines += ["", "O2NBNN: error % without and with sigmoids"]
        lines += [
            f"  R = {r}  {'  '.join(map(format_error, row))}"
            for r, row in experiment.regularisation.items()
        ]
    if experiment.teach_command:
        lines += [
            "",
            f"The best choice, with {experiment.best.error:.1f} % error:",
            experiment.teach_command,
        ]
    return "\n".join(lines)
