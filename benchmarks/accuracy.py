"""Errors, calibration and unknowns on the real data sets, through the command line and HTTP.

python benchmarks/accuracy.py [--channels paper]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from harness import DATA, load_forms, post_forms, run_command, run_server
from sklearn.metrics import roc_auc_score


def compute_calibration_error(confidences: np.ndarray, is_correct: np.ndarray) -> float:
    """The mean gap between confidence and accuracy over ten equal bins."""
    bins = np.minimum(confidences * 10, 9).astype(int)
    return float(np.abs(np.bincount(bins, confidences - is_correct)).sum() / len(is_correct))


def measure_dataset(name: str, model: Path, channels: str) -> None:
    run_command("teach", model, DATA / name / "teach", "--channels", channels)
    labels, requests = zip(*load_forms(DATA / name / "test"), strict=True)
    with run_server(model) as server:
        answers, _ = post_forms(server.url, "/v1/classify", requests)
        is_correct = np.array([a["candidates"][0]["label"] for a in answers]) == labels
        named = np.array([a["label"] for a in answers]) == labels
        gap = compute_calibration_error(np.array([a["confidence"] for a in answers]), is_correct)
        print(
            f"{name}: error {1 - is_correct.mean():.1%}, named right {named.mean():.1%}, ", end=""
        )
        print(f"calibration error {gap:.3f}")
        if (DATA / name / "untaught").is_dir():
            untaught_requests = [request for _, request in load_forms(DATA / name / "untaught")]
            others, _ = post_forms(server.url, "/v1/classify", untaught_requests)
            is_taught = [True] * len(answers) + [False] * len(others)
            auroc = roc_auc_score(is_taught, [a["familiarity"] for a in answers + others])
            refused = np.mean([a["label"] is None for a in others])
            print(f"  untaught: AUROC {auroc:.3f}, refused {refused:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--channels", default="default")
    channels = parser.parse_args().channels
    with tempfile.TemporaryDirectory() as scratch:
        for data_set in ("hands", "tabletop-objects", "rooms"):
            measure_dataset(data_set, Path(scratch, data_set), channels)
