"""Small scenes in COCO's shape, and the oracles that score them."""

import contextlib
import copy
import io
import json
from collections import Counter
from itertools import batched

import numpy as np
import polars as pl
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import evalcore
from evalcore.pipeline import run_evaluation
from evalcore.sizes import Sizes
from evalcore.spec import DetectionSpec, parse_spec

BACKGROUND = "(background)"
CORNERS = ["x1", "y1", "x2", "y2"]
# Each figure's array in pycocotools, and its IoU thresholds, area range and limit on detections.
FIGURES = {
    "ap": ("precision", slice(None), 0, 2),
    "ap_50": ("precision", slice(0, 1), 0, 2),
    "ap_75": ("precision", slice(5, 6), 0, 2),
    "ap_small": ("precision", slice(None), 1, 2),
    "ap_medium": ("precision", slice(None), 2, 2),
    "ap_large": ("precision", slice(None), 3, 2),
    "ar_1": ("recall", slice(None), 0, 0),
    "ar_10": ("recall", slice(None), 0, 1),
    "ar_100": ("recall", slice(None), 0, 2),
    "ar_small": ("recall", slice(None), 1, 2),
    "ar_medium": ("recall", slice(None), 2, 2),
    "ar_large": ("recall", slice(None), 3, 2),
}

TINY_SIZES = Sizes(
    rows_per_batch=30,
    series_per_query=7,
    boxes_per_partition=50,
    json_bytes_per_partition=3000,
    json_bytes_per_read=101,
    boxes_per_shard=40,
    box_pairs_per_step=7,
    boxes_per_ranking=100,
    boxes_per_sort=25,
    scratch_bytes_in_memory=0,
)
"""They make a small scene take the ways of a huge one."""


def evaluate_with(sizes, **keys):
    return run_evaluation(parse_spec(DetectionSpec, keys), sizes)


def true_boxes(*rows):
    schema = {"image": pl.String, "class": pl.String} | dict.fromkeys(CORNERS, pl.Float64)
    return pl.DataFrame([(*row, *[None] * (6 - len(row))) for row in rows], schema, orient="row")


def detections(*rows):
    schema = {"image": pl.String, "class": pl.String} | dict.fromkeys([*CORNERS, "score"], pl.Float64)
    return pl.DataFrame(list(rows), schema, orient="row")


def random_scene(seed, images=12, classes=3, boxes=6, guesses=14, grid=8, score_steps=10):
    """Boxes on a coarse grid, so that IoUs tie and land on thresholds, and areas on the ends of ranges."""
    random = np.random.default_rng(seed)
    ids = random.choice(1000, images, replace=False).tolist()

    def box():
        return (
            np.array([*random.integers(0, 4, 2), *random.choice([0, 2, 3, 4, 4, 5, 8, 10, 12, 12, 16], 2)]) * grid
        ).tolist()

    def category():
        return int(random.integers(1, classes + 1))

    annotations, results = [], []
    for image in ids:
        own = [(box(), category()) for _ in range(random.integers(0, boxes + 1))]
        for bbox, label in own:
            area = bbox[2] * bbox[3] * random.choice([1, 1, 0.5])
            crowd = int(random.random() < 0.15)
            annotations.append({"image_id": image, "category_id": label, "bbox": bbox, "area": area, "iscrowd": crowd})
        for _ in range(random.integers(0, guesses + 1)):
            bbox, label = own[random.integers(len(own))] if own and random.random() < 0.7 else (box(), category())
            moved = np.abs(bbox + random.choice([-grid, 0, 0, 0, grid], 4)).tolist()
            score = int(random.integers(0, score_steps + 1)) / score_steps
            label = label if random.random() < 0.8 else category()
            results.append({"image_id": image, "category_id": label, "bbox": moved, "score": score})
    random.shuffle(annotations)
    random.shuffle(results)
    dataset = {
        "info": {},
        "images": [
            {"id": image, "file_name": f"shot_{image}.jpg", "width": 256, "height": 512, "camera": "abc"[image % 3]}
            for image in ids
        ],
        "categories": [{"id": number, "name": f"c{number}"} for number in range(1, classes + 1)],
        "annotations": [{"id": number, **entry} for number, entry in enumerate(annotations, 1)],
    }
    return dataset, results


def write_coco(folder, dataset, results, name="results.json", **style):
    (folder / "truth.json").write_text(json.dumps(dataset, **style))
    (folder / name).write_text(json.dumps(results, **style))
    return {"source": folder / name, "truth": folder / "truth.json"}


def evaluate_scene(folder, dataset, results, **keys):
    return evalcore.evaluate_detection(**write_coco(folder, dataset, results), **keys)


def as_tables(dataset, results):
    """Detections and truth, with a list column in COCO's format."""
    truth = pl.DataFrame(dataset["images"]).select(image_id="id", camera="camera")
    return pl.DataFrame(results), truth.join(
        pl.DataFrame(dataset["annotations"]).drop("id"), on="image_id", how="left", maintain_order="left_right"
    )


def run_pycocotools(dataset, results, images=None, **params):
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = copy.deepcopy(dataset)
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(copy.deepcopy(results)) if results else COCO(), "bbox")
        evaluation.params.imgIds = images or evaluation.params.imgIds
        vars(evaluation.params).update(params)
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation


def coco_figures(dataset, results, images=None):
    """By metric and class, where the class None is the mean."""
    arrays = run_pycocotools(dataset, results, images).eval
    names = [category["name"] for category in sorted(dataset["categories"], key=lambda entry: entry["id"])]
    figures = {}
    for metric, (array, thresholds, area, most) in FIGURES.items():
        values = arrays[array][thresholds, ..., area, most]
        for name, own in [(None, values), *((name, values[..., n]) for n, name in enumerate(names))]:
            figures[metric, name] = own[own > -1].mean() if (own > -1).any() else None
    return figures


def our_figures(result, **keys):
    rows = result.metrics.filter(**keys or {"slice_by": "all"})
    rows = rows.filter(pl.col("metric").is_in(list(FIGURES)), pl.col("average").fill_null("macro") == "macro")
    return {(metric, name): value for metric, name, value in rows.select("metric", "class", "value").rows()}


def our_cells(result, **keys):
    rows = result.confusion.filter(**keys or {"slice_by": "all"}).select("actual", "predicted", "count")
    return {(actual, predicted): count for actual, predicted, count in rows.rows()}


def overlap(one, other):
    width, height = (min(one[a] + one[a + 2], other[a] + other[a + 2]) - max(one[a], other[a]) for a in (0, 1))
    shared = max(width, 0) * max(height, 0)
    return shared and shared / (one[2] * one[3] + other[2] * other[3] - shared)


def looped_cells(dataset, results, images=None, iou=0.45, confidence=0.25):
    names = {category["id"]: category["name"] for category in dataset["categories"]}
    cells = Counter()
    for image in images or [entry["id"] for entry in dataset["images"]]:
        free = [box for box in dataset["annotations"] if box["image_id"] == image and not box["iscrowd"]]
        found = [guess for guess in results if guess["image_id"] == image and guess["score"] > confidence]
        for guess in sorted(found, key=lambda guess: -guess["score"]):
            overlaps = [overlap(guess["bbox"], box["bbox"]) for box in free]
            is_paired = overlaps and max(overlaps) > iou
            actual = names[free.pop(overlaps.index(max(overlaps)))["category_id"]] if is_paired else BACKGROUND
            cells[actual, names[guess["category_id"]]] += 1
        cells.update((names[box["category_id"]], BACKGROUND) for box in free)
    return dict(cells)


def assert_agrees(result, dataset, results, images=None, **keys):
    assert our_figures(result, **keys) == pytest.approx(coco_figures(dataset, results, images), abs=1e-12)
    assert our_cells(result, **keys) == looped_cells(dataset, results, images)


def street(random, images, models="ab", frames=1, classes=3):
    """True boxes, and the detections of equally good models. A video's `frames` are nearly alike."""
    videos = images // frames
    video = np.repeat(np.arange(videos), random.poisson(4, videos))
    sides = np.exp(random.uniform(3, 5, (len(video), 1))) * random.uniform(0.8, 1.25, (len(video), 2))
    boxes, label = np.hstack([random.uniform(0, 600, (len(video), 2)), sides]), random.integers(0, classes, len(video))
    haze = random.uniform(0.5, 2, videos)[video]

    def table(video, label, boxes, **columns):
        rows = pl.DataFrame(boxes, ["left", "top", "width", "height"]).with_columns(video=video, label=label, **columns)
        each = rows.join(pl.DataFrame({"frame": range(frames)}), how="cross")
        return each.with_columns(image=pl.col("video") * frames + pl.col("frame")).drop("frame")

    def model():
        near = random.integers(0, len(video), 3 * len(video) // 2)
        slip = random.normal(0, 0.06, (len(near), 4)) * haze[near, None] * random.choice([1, 3], (len(near), 1))
        score = 1 / (1 + np.exp(4 * np.abs(slip).sum(axis=1) - 2 + random.normal(0, 1, len(near))))
        named = np.where(random.random(len(near)) < 0.1, random.integers(0, classes, len(near)), label[near])
        moved = np.hstack([boxes[near, :2] + slip[:, :2] * sides[near], sides[near] * np.exp(slip[:, 2:])])
        return table(video[near], named, moved, score=score)

    blank = pl.DataFrame({"image": np.arange(videos * frames)}).with_columns(video=pl.col("image") // frames)
    return pl.concat([table(video, label, boxes), blank], how="diagonal_relaxed"), {name: model() for name in models}


def detector_trials(trials, images, frames=1, classes=3, truth_images=200_000):
    """As `trials.run_trials`, for the macro averages and each class."""
    random, keys = np.random.default_rng(0), ["metric", "class", "average"]
    truth, models = street(random, truth_images, "a", classes=classes)
    exact = evaluate_with(Sizes(exact_scores=0), models=models, truth=truth).metrics.select(*keys, truth="value")
    derive, unit, found = {"trial": f"image // {images}"}, "video" if frames > 1 else None, []
    for some in batched(range(trials), 2_500 // classes, strict=False):  # as many slices as are resampled
        truth, models = street(random, len(some) * images, frames=frames, classes=classes)
        result = evalcore.evaluate_detection(
            models=models, truth=truth, derive=derive, by="trial", baseline="b", unit=unit
        )
        differences = result.comparisons.select("slice", *keys, "p_value")
        found.append(
            result.metrics.filter(slice_by="trial", model="a").join(differences, ["slice", *keys], nulls_equal=True)
        )
    found = pl.concat(found)
    return (
        found.join(exact, keys, nulls_equal=True)
        .group_by(keys, maintain_order=True)
        .agg(
            covers=pl.col("truth").is_between("ci_low", "ci_high").mean(),
            missing=pl.col("ci_low").is_null().mean(),
            differs=(pl.col("p_value") < 0.05).mean(),
        )
    )
