"""Runs one contender, and prints COCO's twelve figures as JSON.

python benchmarks/detection_contenders.py CONTENDER TRUTH DETECTIONS [OUTPUT]
"""

import json
import sys
from importlib import import_module

FIGURES = (
    *("ap", "ap_50", "ap_75", "ap_small", "ap_medium", "ap_large"),
    *("ar_1", "ar_10", "ar_100", "ar_small", "ar_medium", "ar_large"),
)


def run_evalcore(
    truth: str, detections: str, output: str | None = None, *, with_causes: bool = False
) -> dict[str, float]:
    import evalcore

    result = evalcore.evaluate_detection(detections, truth=truth, box_format="xywh", output=output)
    assert (result.error_causes if with_causes else result.confusion).height
    return dict(result.metrics.filter(average="macro").select("metric", "value").iter_rows())


def run_evalcore_causes(truth: str, detections: str) -> dict[str, float]:
    return run_evalcore(truth, detections, with_causes=True)


def run_evalcore_comparison(truth: str, baseline: str, other: str) -> dict[str, float]:
    import evalcore

    found = evalcore.evaluate_detection(models={"a": baseline, "b": other}, truth=truth, baseline="a").comparisons
    return found.filter(metric="ap", average="macro").select("difference", "ci_low", "ci_high").row(0, named=True)


def run_hotcoco_comparison(truth: str, *models: str) -> dict[str, float]:
    import hotcoco

    dataset = hotcoco.COCO(truth)
    evaluations = [hotcoco.COCOeval(dataset, dataset.loadRes(file), "bbox") for file in models]
    for evaluation in evaluations:
        evaluation.evaluate()
    found = hotcoco.compare(*evaluations, n_bootstrap=200)
    return {
        "difference": found["deltas"]["AP"],
        "ci_low": found["ci"]["AP"]["lower"],
        "ci_high": found["ci"]["AP"]["upper"],
    }


def run_peer(package: str, truth: str, detections: str) -> dict[str, float]:
    peer = import_module(package)
    dataset = peer.COCO(truth)
    evaluation = peer.COCOeval(dataset, dataset.loadRes(detections), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return dict(zip(FIGURES, map(float, evaluation.stats), strict=True))


if __name__ == "__main__":
    contender, *files = sys.argv[1:]
    run = globals().get(f"run_{contender}")
    print(json.dumps(run(*files) if run else run_peer(contender, *files)))
