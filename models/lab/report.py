"""Write results as one HTML page that needs no other file, with the same figures as JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from .results import Evaluation, ExperimentResult

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_REPORT_TAG = "rangesight_report"


def format_json(results: Sequence[ExperimentResult] | Evaluation) -> str:
    if isinstance(results, Evaluation):
        return json.dumps({_REPORT_TAG: 1, **asdict(results, dict_factory=_omit_images)})
    experiments = [asdict(experiment, dict_factory=_omit_images) for experiment in results]
    return json.dumps({_REPORT_TAG: 1, "studies": experiments})


def write_report(path: Path, title: str, results: Sequence[ExperimentResult] | Evaluation) -> None:
    """Write `path`, and the JSON beside it under the same stem."""
    template = "evaluation.html" if isinstance(results, Evaluation) else "experiments.html"
    html = _TEMPLATES.get_template(template).render(mark=_REPORT_TAG, title=title, results=results)
    path.write_text(html, encoding="utf-8", errors="replace")
    path.with_suffix(".json").write_text(format_json(results), encoding="utf-8")


def _omit_images(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in fields if name != "uri"}
