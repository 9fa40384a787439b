"""A detector's intervals, weak slices, periods and cache."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from detection_support import (
    TINY_SIZES,
    assert_agrees,
    detector_trials,
    evaluate_with,
    random_scene,
    street,
    write_coco,
)
from support import assert_same_results, row, stored

import evalcore
from evalcore.sizes import Sizes

pytestmark = pytest.mark.usefixtures("no_pictures")


def test_intervals_cover_the_truth_and_equal_detectors_seldom_differ():
    """benchmarks/intervals.py has more trials and conditions."""
    found = detector_trials(60, 400, frames=4, truth_images=30_000)
    assert 0.92 < found["covers"].mean() < 0.98 and found["differs"].mean() < 0.08 and found["missing"].max() < 0.1


def test_a_video_is_less_sure_than_as_many_images_and_a_gate_knows():
    truth, models = street(np.random.default_rng(0), 2_000, frames=10)
    keys = {"models": models, "truth": truth, "baseline": "b"}
    by_image, by_video = (
        row(evalcore.evaluate_detection(**keys, unit=unit), "ap", model="a", average="macro")
        for unit in (None, "video")
    )
    assert by_video["ci_high"] - by_video["ci_low"] > 2 * (by_image["ci_high"] - by_image["ci_low"])
    gate = {"metric": "ap", "model": "a", "min": (by_image["ci_high"] + by_video["ci_high"]) / 2, "significant": True}
    assert [evalcore.evaluate_detection(**keys, gates=gate, unit=unit).passed for unit in (None, "video")] == [
        False,
        True,
    ]


def test_intervals_do_not_depend_on_how_the_work_is_split():
    truth, models = street(np.random.default_rng(1), 200)
    keys = {"models": models, "truth": truth, "baseline": "b", "derive": {"half": "image % 2"}, "by": "half"}
    small = Sizes(boxes_per_shard=500, boxes_per_ranking=300, boxes_per_sort=150, series_per_query=100)
    assert_same_results(
        evaluate_with(small, **keys), evaluate_with(None, **keys), ["metrics", "comparisons"], with_resampled=True
    )


def test_a_weak_slice_is_named():
    truth, models = street(np.random.default_rng(2), 2_000, "a")
    found = models["a"].filter((pl.col("image") % 5 > 0) | (pl.col("score") > 0.7))
    result = evalcore.evaluate_detection(found, truth=truth, derive={"camera": "image % 5"}, by="camera")
    assert result.worst_slices.select("slice", "metric").rows() == [("0", "ap")]


def dated(seed, images=36, days=6):
    """Its ids are in no order of time, and its scores tie."""
    dataset, results = random_scene(seed, images=images, classes=2)
    for number, image in enumerate(dataset["images"]):
        image["taken"] = str(datetime(2026, 1, 1 + number % days, 9, number))
    return dataset, results


def until(dataset, last, first=date.min):
    return [image["id"] for image in dataset["images"] if first <= date.fromisoformat(image["taken"][:10]) <= last]


@pytest.mark.parametrize("sizes", [None, TINY_SIZES])
def test_periods_windows_and_their_slices_are_those_of_pycocotools(tmp_path, sizes):
    dataset, results = dated(0)
    result = evaluate_with(sizes, **write_coco(tmp_path, dataset, results), time="taken", windows=3, by="camera")
    overall = type(result)({name: [result.all_time(name)] for name in ("metrics", "confusion")}, {}, {}, "")
    assert_agrees(overall, dataset, results)
    for day, periods in [(1, 1), (2, 3), (5, 1), (5, 3), (6, 3)]:
        images = until(dataset, end := date(2026, 1, day), end - timedelta(periods - 1))
        keys = {"period": datetime(2026, 1, day), "periods": periods}
        assert_agrees(result, dataset, results, images, slice_by="all", **keys)
    of_camera = [image["id"] for image in dataset["images"] if image["id"] in images and image["camera"] == "b"]
    assert_agrees(result, dataset, results, of_camera, slice="b", **keys)


def test_a_night_matches_only_the_periods_that_are_new_or_changed(tmp_path):
    dataset, results = dated(1)
    keys = {"time": "taken", "windows": 2, "by": "camera", "on_unlabelled": "skip"}

    def night(last_day, **further):
        known = until(dataset, date(2026, 1, last_day))
        labelled = dataset | {
            "images": [image for image in dataset["images"] if image["id"] in known],
            "annotations": [box for box in dataset["annotations"] if box["image_id"] in known],
        }
        files = write_coco(tmp_path, labelled, results)
        result = evalcore.evaluate_detection(**files, **keys, **further, output=tmp_path / "out")
        tables = ["metrics", "confusion", "curves", "error_causes", "left_out"]
        assert_same_results(
            result if further else stored(tmp_path / "out", tables),
            evalcore.evaluate_detection(**files, **keys, **further),
            tables,
        )
        return result.run

    first = night(4)
    awaiting = {box["image_id"] for box in results} - set(until(dataset, date(2026, 1, 4)))
    assert (first["images_matched"], first["images_unlabelled"], first["rows_read"]) == (
        24,
        len(awaiting),
        len(results),
    )
    assert night(5)["images_matched"] == 6
    dataset["annotations"][0]["bbox"][2] += 1
    assert night(6)["images_matched"] == (
        6 if dataset["annotations"][0]["image_id"] not in until(dataset, date(2026, 1, 5)) else 12
    )
    assert [night(6, lookback=2, as_of="2026-01-06T12:00")[key] for key in ("images_used", "images_matched")] == [12, 0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"windows": 7}, "`windows` needs `time`"),
        ({"time": "camera"}, "not an ISO time"),
        ({"time": "t", "derive": {"t": "null::date"}}, "is missing for the images"),
        ({"time": "taken", "lookback": 2}, "no rows to evaluate"),
        ({"gates": {"metric": "ap_30", "min": 0}}, "needs its IoU in `ap_iou`"),
        ({"ap_iou": 0.333}, "whole hundredths"),
    ],
)
def test_keys_that_do_not_fit_are_refused(tmp_path, keys, message):
    with pytest.raises(evalcore.EvalcoreError, match=message):
        evalcore.evaluate_detection(**write_coco(tmp_path, *dated(0, images=4)), **keys)
