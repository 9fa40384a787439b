"""COCO's figures against pycocotools and published values, and the matrix against a plain loop."""

import json
import tracemalloc

import numpy as np
import polars as pl
import pytest
from detection_support import (
    BACKGROUND,
    TINY_SIZES,
    as_tables,
    assert_agrees,
    evaluate_scene,
    evaluate_with,
    looped_cells,
    our_cells,
    our_figures,
    random_scene,
    run_pycocotools,
    write_coco,
)
from hypothesis import given
from hypothesis import strategies as st

import evalcore
from evalcore.sizes import Sizes
from evalcore.tasks.detection.scoring.ordering import order_by_group_and_score

PUBLISHED_NAMES = {
    **{"AP": "ap", "AP50": "ap_50", "AP75": "ap_75", "APs": "ap_small", "APm": "ap_medium", "APl": "ap_large"},
    **{"AR1": "ar_1", "AR10": "ar_10", "AR100": "ar_100", "ARs": "ar_small", "ARm": "ar_medium", "ARl": "ar_large"},
}


@pytest.fixture
def coco(shared_data):
    return shared_data / "coco_val2014_100"


@pytest.mark.parametrize(("truth", "prefix"), [("gt.json", ""), ("gt_nocrowd_boxarea.json", "nocrowd_boxarea.")])
def test_published_figures(coco, truth, prefix):
    result = evalcore.evaluate_detection(coco / "detections.json", truth=coco / truth)
    published = json.loads((coco / "expected.json").read_text())["published"]
    for name, metric in PUBLISHED_NAMES.items():
        expected = published[prefix + name]
        assert our_figures(result)[metric, None] == pytest.approx(expected["value"], abs=expected["abs_tol"])
    assert_agrees(result, *(json.loads((coco / name).read_text()) for name in (truth, "detections.json")))


@pytest.mark.parametrize("confidence", [0.25, 0.001])
def test_reference_matrix(coco, confidence):
    result = evalcore.evaluate_detection(coco / "detections.json", truth=coco / "gt.json", confidence=confidence)
    matrices = json.loads((coco / "confusion_recomputed.json").read_text())["matrices"]
    cells = matrices[f"confidence_first_8.4.190.conf_{confidence}"]["cells_predicted_true_count"]
    ours = {"background": BACKGROUND}
    assert our_cells(result) == {(ours.get(t, t), ours.get(p, p)): count for p, t, count in cells}


@given(
    seed=st.integers(0, 10**6),
    images=st.integers(1, 15),
    classes=st.integers(1, 4),
    boxes=st.sampled_from([0, 2, 8, 25]),
    guesses=st.sampled_from([0, 5, 30]),
    grid=st.sampled_from([8, 8, 3.3]),
    score_steps=st.sampled_from([1, 4, 1000]),
)
def test_scenes_with_crowds_ties_and_empty_images(tmp_path_factory, **shape):
    scene = random_scene(**shape)
    assert_agrees(evaluate_scene(tmp_path_factory.mktemp("scene"), *scene), *scene)


@pytest.mark.parametrize("seed", range(6))
def test_dense_scenes(tmp_path, seed):
    scene = random_scene(seed, images=10, classes=2, boxes=25, guesses=50)
    assert_agrees(evaluate_scene(tmp_path, *scene), *scene)


def test_only_the_top_hundred_of_an_image_and_class_count(tmp_path):
    dataset, results = random_scene(3, images=3, classes=2, boxes=60, guesses=500)
    assert pl.DataFrame(results).group_by("image_id", "category_id").len()["len"].max() > 100
    assert_agrees(evaluate_scene(tmp_path, dataset, results), dataset, results)


@pytest.mark.parametrize(("iou", "confidence"), [(0.5, 0.3), (0, -1), (0.75, 0.5)])
def test_the_cut_offs_of_the_matrix_are_strict(tmp_path, iou, confidence):
    scene = random_scene(5, images=30)
    result = evaluate_scene(tmp_path, *scene, iou=iou, confidence=confidence)
    assert our_cells(result) == looped_cells(*scene, iou=iou, confidence=confidence)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("as_json", [True, False])
def test_slices_and_any_split_of_the_work(tmp_path, seed, as_json):
    dataset, results = random_scene(seed, images=25, classes=seed + 1, score_steps=10**seed * 3)
    if as_json:
        result = evaluate_with(TINY_SIZES, **write_coco(tmp_path, dataset, results), by="camera")
    else:
        for entry in dataset["categories"]:
            entry["name"] = str(entry["id"])
        found, truth = as_tables(dataset, results)
        result = evaluate_with(TINY_SIZES, source=found, truth=truth, box_format="xywh", by="camera")
    assert_agrees(result, dataset, results)
    for camera in "abc":
        images = [image["id"] for image in dataset["images"] if image["camera"] == camera]
        assert_agrees(result, dataset, results, images, slice=camera)


@pytest.mark.parametrize("sizes", [Sizes(), TINY_SIZES])
def test_curves_and_best_cut_offs_are_exact(tmp_path, sizes):
    scene = random_scene(8, images=150, classes=2, score_steps=300)
    result, oracle = evaluate_with(sizes, **write_coco(tmp_path, *scene)), run_pycocotools(*scene)
    grid, f1_on_grid = np.arange(101) / 100, []
    for category in (1, 2):
        images = [e for e in oracle.evalImgs if e and e["category_id"] == category and e["aRng"] == [0, 1e10]]
        boxes = sum(np.sum(image["gtIgnore"] == 0) for image in images)
        counted = ~np.concatenate([image["dtIgnore"][0] for image in images]).astype(bool)
        scores = np.concatenate([image["dtScores"] for image in images])[counted]
        is_true = np.concatenate([image["dtMatches"][0] for image in images])[counted] > 0

        def counts(threshold, scores=scores, is_true=is_true, boxes=boxes):
            tp = is_true[scores >= threshold].sum()
            return tp, (scores >= threshold).sum() - tp, boxes - tp

        def f1(threshold, counts=counts):
            tp, fp, fn = counts(threshold)
            return 2 * tp / (2 * tp + fp + fn)

        own = pl.col("class") == f"c{category}"
        for threshold, *ours in result.curves.filter(own).select("threshold", "tp", "fp", "fn").rows():
            assert tuple(ours) == counts(threshold)
        [best] = result.operating_points.filter(own).to_dicts()
        assert best["value"] == pytest.approx(max(map(f1, scores))) == f1(best["threshold"])
        f1_on_grid.append(list(map(f1, grid)))

    [best] = result.operating_points.filter(pl.col("class").is_null()).to_dicts()
    mean = np.mean(f1_on_grid, axis=0)
    assert best["value"] == pytest.approx(mean.max()) == mean[grid == best["threshold"]]
    macro = result.curves.filter(average="macro")["precision"].to_numpy()
    assert macro == pytest.approx(oracle.eval["precision"][0, :, :, 0, 2].mean(axis=1))


@given(seed=st.integers(0, 10**6), group_bits=st.sampled_from([0, 3, 40]), spread=st.sampled_from([1e-15, 1e-6, 1]))
def test_packed_sorting_is_stable_however_close_the_scores(seed, group_bits, spread):
    random = np.random.default_rng(seed)
    groups = random.choice(random.integers(0, 1 << group_bits, 4), 500)
    scores = random.choice([-0.0, 0.0, *(0.5 + spread * random.normal(size=40))], 500)
    assert order_by_group_and_score(groups, scores).tolist() == np.lexsort((-scores, groups)).tolist()


def test_a_crowded_image_takes_little_memory():
    random = np.random.default_rng(0)

    def heap():  # in which every box overlaps every other
        corners = np.hstack([random.uniform(0, 5, (2000, 2)), random.uniform(95, 100, (2000, 2))])
        return pl.DataFrame(corners, ["x1", "y1", "x2", "y2"]).with_columns(image=1, label=1)

    found, truth = heap().with_columns(score=random.uniform(0.3, 1, 2000)), heap()
    tracemalloc.start()
    try:
        result = evalcore.evaluate_detection(found, truth=truth)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert our_cells(result) == {("1", "1"): 2000}
    assert our_figures(result)["ar_100", None] == pytest.approx(100 / 2000)
    assert peak < 2000 * 2000 * 8  # less than one table of IoUs
