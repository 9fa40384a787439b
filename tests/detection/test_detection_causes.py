"""Why AP is low, against the tidecv package, and other caps and IoUs against pycocotools."""

import numpy as np
import polars as pl
import pytest
import tidecv
from detection_support import (
    TINY_SIZES,
    detections,
    evaluate_scene,
    evaluate_with,
    our_figures,
    random_scene,
    run_pycocotools,
    true_boxes,
    write_coco,
)
from pytest import approx
from support import value

import evalcore

TIDES_NAMES = {"Cls": "wrong_class", "Loc": "poor_location", "Both": "both", "Dupe": "duplicate"}
TIDES_NAMES |= {"Bkg": "background", "Miss": "missed"}


def run_tide(dataset, results):
    truth, found = tidecv.Data("truth", max_dets=10_000), tidecv.Data("found")
    for image in dataset["images"]:
        truth.add_image(image["id"], image["file_name"])
    for box in dataset["annotations"]:
        truth.add_ground_truth(box["image_id"], box["category_id"], box["bbox"])
    for box in results:
        found.add_detection(box["image_id"], box["category_id"], box["score"], box["bbox"])
    run = tidecv.TIDE().evaluate(truth, found, mode=tidecv.TIDE.BOX)
    return {
        TIDES_NAMES[kind.short_name]: (len(run.error_dict[kind]), lost / 100)
        for kind, lost in run.fix_main_errors().items()
    }


@pytest.mark.parametrize(("seed", "is_published"), [(0, False), (1, True), (2, False)])
def test_each_cause_costs_what_tide_says(tmp_path, no_pictures, monkeypatch, seed, is_published):
    # TIDE's recall levels differ from COCO's in their last bit, which decides where a recall lands on one.
    monkeypatch.setattr("evalcore.tasks.detection.scoring.precision.RECALL_LEVELS", np.arange(101) / 100)
    dataset, results = random_scene(seed, images=70, score_steps=10**9, grid=7.3)
    random = np.random.default_rng(seed)
    for box in (*dataset["annotations"], *results):  # so that no two overlaps tie
        box |= {"iscrowd": 0, "bbox": (box["bbox"] + random.uniform(0.1, 1, 4)).tolist()}
    files = write_coco(tmp_path, dataset, results)
    result = evaluate_with(TINY_SIZES if seed else None, **files, output=tmp_path / "out" if is_published else None)
    costs = result.error_causes.filter(average="macro").select("cause", "count", "ap_50_lost")
    expected = run_tide(dataset, results)
    assert min(count for count, _ in expected.values()) > 0
    assert {cause: (count, approx(lost, abs=1e-9)) for cause, count, lost in costs.rows()} == expected


def test_each_false_positive_has_a_cause_and_its_best_overlap():
    truth = true_boxes(("a", "cat", 0, 0, 10, 10), ("a", "dog", 50, 0, 60, 10))
    boxes = [
        ("cat", 0, 10),
        ("dog", 50, 60),
        ("cat", 0, 9),
        ("cat", 0, 3),
        ("cat", 50, 58),
        ("cat", 50, 53),
        ("cat", 80, 90),
    ]
    found = detections(*(("a", name, x1, 0, x2, 10, 0.9 - n / 20) for n, (name, x1, x2) in enumerate(boxes)))
    matches = evalcore.evaluate_detection(found, truth=truth).matches.collect()
    assert matches.select("cause", "best_iou").rows() == [
        *[(None, None)] * 2,
        *[("duplicate", 0.9), ("poor_location", 0.3), ("wrong_class", 0.8), ("both", 0.3), ("background", 0)],
    ]


@pytest.mark.parametrize("cap", [3, 30, 300])
def test_other_caps_and_ious_are_those_of_pycocotools(tmp_path, cap):
    scene = random_scene(3, images=4, classes=2, boxes=40, guesses=400, score_steps=50)
    ious = [0.1, 0.3, 0.6, 0.99]
    result = evaluate_scene(tmp_path, *scene, max_detections=cap, ap_iou=ious)
    at_cap = run_pycocotools(*scene, maxDets=[cap]).eval
    for metric, array, area in [
        ("ap", "precision", 0),
        ("ap_medium", "precision", 2),
        ("ar", "recall", 0),
        ("ar_small", "recall", 1),
    ]:
        assert value(result, metric, average="macro") == approx(at_cap[array][..., area, 0].mean(), abs=1e-12)
    precision = run_pycocotools(*scene, maxDets=[cap], iouThrs=np.array(ious)).eval["precision"][..., 0, 0]
    assert [value(result, f"ap_{100 * iou:.0f}", average="macro") for iou in ious] == approx(
        precision.mean(axis=(1, 2))
    )
    assert result.curves.equals(
        evaluate_scene(tmp_path, *scene, max_detections=10_000).curves.with_columns(run_id=pl.lit(result.run["run_id"]))
    )


def test_a_perfect_detector_of_a_dense_scene_is_perfect():
    number = pl.int_range(300)
    truth = pl.select(image=1, label=pl.lit("cell"), x1=number * 20, y1=0, x2=number * 20 + 10, y2=10)
    found = truth.with_columns(score=1 - number / 301)
    result, capped = (evalcore.evaluate_detection(found, truth=truth, max_detections=cap) for cap in (None, 100))
    assert (our_figures(result)["ap", None], our_figures(capped)["ap", None]) == approx((1, 34 / 101))
    assert "count every detection" in repr(result) and result.run["max_detections"] is None
    for own in (result, capped):
        best = own.operating_points.row(0, named=True)
        assert (best["value"], best["threshold"]) == (1, found["score"].min())


def test_the_best_cut_off_of_all_classes_has_one_kind_of_average():
    truth = true_boxes(("a", "cat", 0, 0, 10, 10), ("a", "dog", 20, 0, 30, 10))
    wrong = [("a", "dog", 50, n * 20, 60, n * 20 + 10, 0.95) for n in range(18)]
    found = detections(*((*box, 0.9) for box in truth.rows()), *wrong)
    best = evalcore.evaluate_detection(found, truth=truth).operating_points.filter(pl.col("class").is_null())
    assert best.select("value", "precision", "tpr", "tp").row(0) == approx((0.55, (1 + 1 / 19) / 2, 1, None))
