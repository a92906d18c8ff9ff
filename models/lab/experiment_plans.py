"""What to compare: the user's own choice, or the tables and figures of either paper."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...drivers import InputError
from ..channels import SETS, Channel, resolve_channels
from ..fusion import Fusion

DEFAULT_CHANNELS = "default,paper,hog,normals"
DEFAULT_FUSIONS = ("blend", "o2nbnn", "onbnn", "nbnn")
_PYRAMIDS = {
    "gift-pr-jw1": "first round, before codewords",
    "gift-pr-sw1": "first round, after codewords",
    "gift-pr-jw2": "second round, before codewords",
    "gift-pr": "second round, after codewords",
}


class ModelConfig(NamedTuple):
    """A model to try, by the options that `teach` takes."""

    channels: tuple[Channel, ...]
    fusion: Fusion

    @classmethod
    def from_names(cls, channels: str | Sequence[str], fusion: str) -> "ModelConfig":
        return cls(resolve_channels(channels), Fusion.parse(fusion))

    @property
    def channel_names(self) -> str:
        names = tuple(channel.name for channel in self.channels)
        return next((name for name, members in SETS.items() if members == names), ",".join(names))


NamedConfigs = dict[str, ModelConfig]
"""By the name that a report shows."""


@dataclass(frozen=True)
class Plan:
    tables: dict[str, NamedConfigs]
    regularisation: dict[str, list[ModelConfig]] = field(default_factory=dict)
    curves: NamedConfigs = field(default_factory=dict)
    confusions: NamedConfigs = field(default_factory=dict)
    """The best configuration's is shown in any case."""

    @property
    def configs(self) -> list[ModelConfig]:
        named = [*self.tables.values(), self.curves, self.confusions]
        rows = [*(configs.values() for configs in named), *self.regularisation.values()]
        return list(dict.fromkeys(config for row in rows for config in row))

    @property
    def channels(self) -> list[Channel]:
        return list(
            dict.fromkeys(channel for config in self.configs for channel in config.channels)
        )

    def drop_channels(self, unusable_channels: Sequence[Channel]) -> "Plan":
        """Drop the configurations that have only `unusable_channels`."""

        def filter_configs(configs: NamedConfigs) -> NamedConfigs:
            return {
                name: config
                for name, config in configs.items()
                if not set(config.channels) <= set(unusable_channels)
            }

        tables = {
            title: usable
            for title, configs in self.tables.items()
            if (usable := filter_configs(configs))
        }
        if not tables:
            names = ", ".join(channel.name for channel in unusable_channels)
            raise InputError(
                f"these frames lack what {names} need, such as an image: "
                "try --channels sift-dd,shape-context,normals"
            )
        return Plan(
            tables,
            self.regularisation,
            filter_configs(self.curves),
            filter_configs(self.confusions),
        )


def plan_comparison(channels: str, fusions: Sequence[str]) -> Plan:
    """Each channel alone, each named set and all together under every fusion, and all but one."""
    names = [channel.name for channel in resolve_channels(channels)]
    first = fusions[0]
    single_channels = {name: ModelConfig.from_names(name, first) for name in names}
    given = [name.strip().lower() for name in channels.split(",")]
    sets = {name: resolve_channels(name) for name in given if name in SETS}
    if resolve_channels(names) not in sets.values():
        sets["all" if len(names) > 1 else names[0]] = resolve_channels(names)
    fused = {
        f"{name}, {fusion}": ModelConfig(members, Fusion.parse(fusion))
        for name, members in sets.items()
        for fusion in fusions
    }
    tables = {f"Each channel alone ({first})": single_channels, "Fusions": fused}
    if len(names) == 1:
        return Plan(
            tables if len(fusions) > 1 else {"The channel": single_channels}, curves=single_channels
        )
    tables[f"Leaving one channel out ({first})"] = _make_ablation_configs(names, first)
    has_linear_program = any(config.fusion.r is not None for config in fused.values())
    curves = single_channels | {
        name: config for name, config in fused.items() if name.endswith(f", {first}")
    }
    return Plan(tables, _make_regularisation_configs(names) if has_linear_program else {}, curves)


def plan_fusion_paper() -> Plan:
    """Bar-Hillel et al. 2011: Tables 1 and 2, Figure 3, and the figures in its text."""
    singles = ("sift-ii", "sift-dd", "shape-context", "shape-context,sift-dd", "sift-di", "gift-sw")
    fused = {
        f"paper, {name}": ModelConfig.from_names("paper", name) for name in DEFAULT_FUSIONS[::-1]
    }
    gifts = ("gift-ii", "gift-dd", "gift-jw", "gift-sw", "gift-pr")
    return Plan(
        {
            "Table 1: single modalities and fusions": _make_configs(singles, "o2nbnn") | fused,
            "Figure 3: GIFT channels (R = 0)": _make_configs(gifts, "o2nbnn:r=0"),
            "Where a GIFT pyramid fuses (R = 0)": {
                f"{name}: {fusion_point}": ModelConfig.from_names(name, "o2nbnn:r=0")
                for name, fusion_point in _PYRAMIDS.items()
            },
            "Leaving one channel out": _make_ablation_configs(SETS["paper"], "o2nbnn"),
        },
        _make_regularisation_configs(SETS["paper"]),
        confusions={"paper, o2nbnn": fused["paper, o2nbnn"]},
    )


def plan_binding_problem() -> Plan:
    """The fusion paper's Figure 1. Chance is 50 %."""
    high = ("sift-ii,sift-dd", "gift-ii,gift-dd", "sift-ii,sift-dd,shape-context")
    return Plan(
        {
            "One modality": _make_configs(("sift-ii", "sift-dd", "shape-context"), "o2nbnn"),
            "High-level fusion": _make_configs(high, "o2nbnn"),
            "Low-level fusion": _make_configs(("sift-di", "gift-jw", "gift-sw", "paper"), "o2nbnn"),
        }
    )


def plan_feature_lab_paper() -> Plan:
    """Figures 3 and 4 of the feature-lab paper. With one channel, `nbnn` is the bare SVM."""
    shapes = ("shape-dist", "shape-dist-masked", "shape-dist-edges")
    names = ("hog", "depth-hog", "normals", *shapes, "hog+normals", "normals+shape-dist")
    features = _make_configs(names, "nbnn")
    return Plan(
        {
            "Each feature under a linear SVM": features,
            "Densities against probabilities": _make_configs(
                ("shape-dist", "shape-dist-probability"), "nbnn"
            ),
        },
        curves=features,
        confusions=_make_configs(names[:4], "nbnn"),
    )


def _make_configs(channel_lists: Sequence[str], fusion: str) -> NamedConfigs:
    return {channels: ModelConfig.from_names(channels, fusion) for channels in channel_lists}


def _make_ablation_configs(names: Sequence[str], fusion: str) -> NamedConfigs:
    remaining_channels = {
        f"without {omitted}": [name for name in names if name != omitted] for omitted in names
    }
    return {
        title: ModelConfig.from_names(channel_names, fusion)
        for title, channel_names in ({"all": names} | remaining_channels).items()
    }


def _make_regularisation_configs(names: Sequence[str]) -> dict[str, list[ModelConfig]]:
    return {
        str(r): [
            ModelConfig.from_names(names, f"o2nbnn:r={r},sigmoids={switch}")
            for switch in ("off", "on")
        ]
        for r in range(4)
    }
