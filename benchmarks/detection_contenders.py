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


def run_evalcore(truth: str, detections: str, output: str | None = None) -> dict[str, float]:
    import evalcore

    result = evalcore.evaluate_detection(detections, truth=truth, box_format="xywh", output=output)
    assert result.confusion.height
    return dict(result.metrics.filter(average="macro").select("metric", "value").iter_rows())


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
    print(json.dumps(run_evalcore(*files) if contender == "evalcore" else run_peer(contender, *files)))
