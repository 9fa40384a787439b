"""Writes a seeded data set shaped like COCO: 7 boxes and 100 detections an image, in 80 uneven classes.

python benchmarks/detection_data.py FOLDER IMAGES [--json] [--rescored] [--shuffled] [--classes N]
"""

import argparse
import json
from pathlib import Path

import numpy as np
import polars as pl

IMAGES_PER_FILE = 50_000
BOXES_PER_IMAGE, DETECTIONS_PER_IMAGE = 7, 100
WIDTH, HEIGHT = 640, 480
BOX = ["x", "y", "w", "h"]


def random_boxes(random: np.random.Generator, count: int) -> np.ndarray:
    sides = np.exp(random.uniform(np.log(8), np.log(300), (count, 1)) + random.normal(0, 0.25, (count, 2)))
    sides = np.minimum(sides, [WIDTH, HEIGHT])
    return np.hstack([random.random((count, 2)) * ([WIDTH, HEIGHT] - sides), sides])


def random_classes(random: np.random.Generator, count: int, classes: int) -> np.ndarray:
    shares = 1 / np.arange(1, classes + 1)
    return random.choice(classes, count, p=shares / shares.sum()) + 1


def make_part(images: np.ndarray, classes: int, seed: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    random = np.random.default_rng(seed)
    count = len(images) * BOXES_PER_IMAGE
    busyness = random.gamma(1.5, size=len(images))
    place = np.sort(random.choice(len(images), count, p=busyness / busyness.sum()))
    # Half of an image's objects are of its main class.
    main_class = random_classes(random, len(images), classes)[place]
    label = np.where(random.random(count) < 0.5, main_class, random_classes(random, count, classes))
    boxes = random_boxes(random, count).round(2)
    truth = pl.DataFrame({"image_id": images[place], "category_id": label, **dict(zip(BOX, boxes.T, strict=True))})
    truth = truth.with_columns(
        area=(boxes[:, 2] * boxes[:, 3] * random.uniform(0.5, 0.9, count)).round(2),
        iscrowd=(random.random(count) < 0.01).astype(int),
    )

    # Each object draws a good detection and three sloppy ones; clutter fills the image up to 100.
    target = np.concatenate([np.flatnonzero(random.random(count) < 0.85), random.integers(0, count, 3 * count)])
    is_good = np.arange(len(target)) < len(target) - 3 * count
    noise = random.normal(0, 1, (len(target), 4)) * np.where(is_good, 0.06, 0.25)[:, None]
    sides = boxes[target, 2:]
    near = np.hstack([boxes[target, :2] + noise[:, :2] * sides, sides * np.exp(noise[:, 2:])])
    is_confused = random.random(len(target)) < np.where(is_good, 0.08, 0.3)
    near_label = np.where(is_confused, random_classes(random, len(target), classes), label[target])
    near_score = np.where(is_good, random.beta(4, 2, len(target)), random.beta(1, 7, len(target)))
    clutter = len(images) * DETECTIONS_PER_IMAGE
    detections = pl.DataFrame(
        {
            "image_id": np.concatenate([images[place[target]], images.repeat(DETECTIONS_PER_IMAGE)]),
            "category_id": np.concatenate([near_label, random_classes(random, clutter, classes)]),
            **dict(zip(BOX, np.vstack([near, random_boxes(random, clutter)]).round(2).T, strict=True)),
            "score": np.concatenate([near_score, random.beta(0.6, 14, clutter)]).round(5),
        }
    )
    kept = detections.filter(pl.int_range(pl.len()).over("image_id") < DETECTIONS_PER_IMAGE)
    return truth, kept.sort("image_id", "score", descending=[False, True])


def write_coco(folder: Path, images: np.ndarray, classes: int, truth: pl.DataFrame, found: pl.DataFrame) -> None:
    """With `json.dump`'s spacing, since that is what exporters call."""
    dataset = {
        "info": {},
        "images": [{"id": n, "file_name": f"{n:012}.jpg", "width": WIDTH, "height": HEIGHT} for n in images.tolist()],
        "annotations": truth.with_columns(bbox=pl.concat_list(BOX)).drop(BOX).with_row_index("id", 1).to_dicts(),
        "categories": [{"id": n, "name": f"class {n}"} for n in range(1, classes + 1)],
    }
    (folder / "truth.json").write_text(json.dumps(dataset))
    write_results(folder / "detections.json", found)


def write_results(file: Path, found: pl.DataFrame) -> None:
    results = found.select("image_id", "category_id", pl.concat_list(BOX).alias("bbox"), "score")
    records = (json.dumps(rows.to_dicts())[1:-1] for rows in results.iter_slices(100_000))
    file.write_text(f"[{', '.join(records)}]")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("images", type=int)
    parser.add_argument("--json", action="store_true", help="also write COCO JSON")
    parser.add_argument("--rescored", action="store_true", help="also write a second model's JSON")
    parser.add_argument("--shuffled", action="store_true", help="put images and rows in no order")
    parser.add_argument("--classes", type=int, default=80)
    given = parser.parse_args()
    (given.folder / "detections").mkdir(parents=True, exist_ok=True)
    ids = np.arange(1, given.images + 1)
    order = np.random.default_rng(0).permutation(ids) if given.shuffled else ids
    truths, for_json = [], []
    for number, start in enumerate(range(0, len(ids), IMAGES_PER_FILE)):
        truth, found = make_part(order[start : start + IMAGES_PER_FILE], given.classes, seed=number)
        found = found.sample(fraction=1, shuffle=True, seed=number) if given.shuffled else found
        found.write_parquet(given.folder / "detections" / f"part-{number}.parquet")
        truths.append(truth)
        for_json += [found] if given.json else []
    truth = pl.concat(truths)
    if given.json:
        write_coco(given.folder, ids, given.classes, truth, pl.concat(for_json))
    if given.rescored:
        found = pl.concat(for_json)
        factors = np.exp(np.random.default_rng(1).normal(0, 0.1, found.height))
        write_results(given.folder / "rescored.json", found.with_columns((pl.col("score") * factors).round(5)))
    empty_images = pl.DataFrame({"image_id": np.setdiff1d(ids, truth["image_id"])})
    pl.concat([truth, empty_images], how="diagonal").write_parquet(given.folder / "truth.parquet")


if __name__ == "__main__":
    main()
