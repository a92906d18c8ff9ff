"""Execute a plan on a data set."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ..backbones.onnx_backbone import load_backbone
from ..channels import Channel
from ..channels.gift_variants import VARIANTS, get_mixture
from ..progress import Progress, ignore_progress
from .datasets import Dataset
from .descriptor_store import DescriptorStore
from .experiment_plans import ModelConfig, Plan
from .protocol import DatasetSplits, SplitConfig, split_dataset
from .results import Confusion, Curves, ExperimentResult, Figure, Score, Table
from .runs import EvaluationRun, RunResult, execute_runs
from .splits import Split, sample_fraction
from .thumbnails import render_codewords
from .workers import map_with_progress

_CURVE_FRACTIONS = (0.1, 0.25, 0.5)
_MAX_TEACH_VIEWS = 5000
_MAX_TEACH_VIEWS_LOCAL = 1500
"""A view has hundreds of local descriptors, and a class's must all be in memory to be searched."""


def run_experiment(
    dataset: Dataset, plan: Plan, split_config: SplitConfig, progress: Progress = ignore_progress
) -> ExperimentResult:
    has_local_channel = any(channel.kind == "local" for channel in plan.channels)
    partition = split_dataset(
        dataset, split_config, _MAX_TEACH_VIEWS_LOCAL if has_local_channel else _MAX_TEACH_VIEWS
    )
    backbone = load_backbone(progress) if any(c.network for c in plan.channels) else None
    with DescriptorStore(
        partition.entries, plan.channels, split_config.max_range_m, backbone
    ) as store:
        teach, test = (
            np.unique(np.concatenate(side)) for side in zip(*partition.splits, strict=True)
        )
        store.train_codebooks(partition.splits[0].teach, progress)
        store.describe(teach, test, progress)
        notes = [*partition.notes, *(f"assumed: {line}" for line in store.assumed)]
        if unusable_channels := [
            channel for channel in plan.channels if not store.has_descriptors(channel)
        ]:
            names = ", ".join(channel.name for channel in unusable_channels)
            notes.append(f"these frames lack what {names} need, such as an image or a focal length")
            plan = plan.drop_channels(unusable_channels)

        runs = _plan_runs(plan, partition, split_config.seed)
        results: dict[tuple[float, ModelConfig], list[RunResult]] = defaultdict(list)
        all_results = execute_runs(store, partition.labels, [run for _, run in runs], progress)
        for (fraction, _), run_results in zip(runs, all_results, strict=True):
            for config, result in run_results.items():
                results[fraction, config].append(result)
        channel_sets = list({result.channels for repeats in results.values() for result in repeats})
        durations_ms = map_with_progress(
            lambda channels: store.measure_description_ms(channels, test),
            channel_sets,
            "Timing",
            progress,
        )
        description_ms = dict(zip(channel_sets, durations_ms, strict=True))

    def build_score(name: str, config: ModelConfig, fraction: float = 1.0) -> Score:
        return _build_score(name, config, results[fraction, config], description_ms)

    def build_confusion(name: str, config: ModelConfig) -> Confusion:
        counts = np.sum([result.confusion for result in results[1.0, config]], axis=0)
        return Confusion(name, partition.names, partition.names, counts.tolist())

    named_configs = [pair for configs in plan.tables.values() for pair in configs.items()]
    best = min(
        named_configs,
        key=lambda pair: (round(build_score(*pair).error, 6), build_score(*pair).ms_per_frame),
    )
    sizes = {fraction: len(run.split.teach) for fraction, run in runs[::-1]}
    fractions = sorted(sizes)
    curves = {
        name: [build_score(name, config, s) for s in fractions]
        for name, config in plan.curves.items()
    }
    return ExperimentResult(
        dataset.name,
        simulated=dataset.directory is None,
        protocol=partition.description,
        notes=notes,
        tables=[
            Table(title, [build_score(*pair) for pair in configs.items()])
            for title, configs in plan.tables.items()
        ],
        regularisation={
            r: [build_score(config.fusion.name, config) for config in configs]
            for r, configs in plan.regularisation.items()
        },
        curves=Curves([sizes[fraction] for fraction in fractions], curves)
        if len(fractions) > 1
        else None,
        confusions=[build_confusion(*pair) for pair in (plan.confusions | dict([best])).items()],
        codewords=_render_codewords(store),
        best=build_score(*best),
    )


def _plan_runs(
    plan: Plan, partition: DatasetSplits, seed: int
) -> list[tuple[float, EvaluationRun]]:
    """Return every run with the fraction of its split's teaching views that it uses."""
    runs = [(1.0, EvaluationRun(split, plan.configs)) for split in partition.splits]
    previous_size = len(partition.splits[0].teach)
    for fraction in _CURVE_FRACTIONS[::-1] if plan.curves else ():
        subsets = [
            Split(sample_fraction(teach, partition.labels, fraction, seed + run_index), test)
            for run_index, (teach, test) in enumerate(partition.splits)
        ]
        if len(subsets[0].teach) < previous_size:
            previous_size = len(subsets[0].teach)
            runs += [
                (fraction, EvaluationRun(split, list(plan.curves.values()))) for split in subsets
            ]
    return runs


def _build_score(
    name: str,
    config: ModelConfig,
    results: Sequence[RunResult],
    description_ms: Mapping[tuple[Channel, ...], float],
) -> Score:
    errors = [result.error for result in results]
    return Score(
        name,
        config.channel_names,
        config.fusion.name,
        error=float(np.mean(errors)),
        spread=float(np.std(errors, ddof=1)) if len(errors) > 1 else None,
        errors=errors,
        ms_per_frame=float(
            np.mean([description_ms[result.channels] + result.decision_ms for result in results])
        ),
    )


def _render_codewords(store: DescriptorStore) -> list[Figure]:
    """Render the one-round variants, whose codewords are patches of the image."""
    figures = []
    for name, variant in VARIANTS.items():
        if variant.rounds == 1 and (codebook := store.codebooks.get(name)):
            joint = variant.fusion_point == (0, "before")
            streams = [" over ".join(variant.sources)] if joint else variant.sources
            figures += [
                render_codewords(f"{name}: {sources}", get_mixture(codebook, 0, stream).means)
                for stream, sources in enumerate(streams)
            ]
    return figures
