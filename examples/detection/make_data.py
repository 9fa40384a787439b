"""Simulates street cameras and two detectors, which mix up cars and vans and do worse at night."""

from pathlib import Path

import numpy as np
import polars as pl

FOLDER = Path(__file__).parent / "data"
IMAGES, BOXES, CLUTTER = 2_000, 10_000, 12_000
CLASSES = np.array(["car", "van", "bus", "bicycle", "person"])
LOOKALIKES = np.array([1, 0, 1, 4, 3])
USUAL_SIZES = np.array([[90, 60], [110, 80], [220, 130], [35, 40], [20, 50]])

random = np.random.default_rng(0)
names = np.array([f"frame_{number:04}" for number in range(IMAGES)])
is_night = random.random(IMAGES) < 0.35


def scatter(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Images, classes and corners."""
    label = random.choice(len(CLASSES), count, p=[0.45, 0.15, 0.05, 0.1, 0.25])
    size = USUAL_SIZES[label] * random.uniform(0.4, 1.8, (count, 1))
    corner = random.random((count, 2)) * ([1280, 720] - size)
    return random.integers(0, IMAGES, count), label, np.hstack([corner, corner + size])


def table(image: np.ndarray, label: np.ndarray, corners: np.ndarray) -> pl.DataFrame:
    boxes = dict(zip(["x1", "y1", "x2", "y2"], corners.round(1).T, strict=True))
    return pl.DataFrame({"image": names[image], "class": CLASSES[label], **boxes})


def detect(image: np.ndarray, label: np.ndarray, corners: np.ndarray, sloppiness: float) -> pl.DataFrame:
    trouble = sloppiness * np.where(is_night[image], 1.8, 1) * random.uniform(0.3, 1.7, BOXES)
    size = np.tile(corners[:, 2:] - corners[:, :2], 2)
    moved = corners + size * (random.normal(size=(BOXES, 4)) * trouble[:, None]).clip(-0.4, 0.4)
    guess = np.where(random.random(BOXES) < 1.5 * trouble, LOOKALIKES[label], label)
    found = table(image, guess, moved).with_columns(score=random.beta(4, 25 * trouble))
    clutter = table(*scatter(CLUTTER)).with_columns(score=random.beta(1, 0.45 / sloppiness, CLUTTER))
    return pl.concat([found.filter(random.random(BOXES) > trouble), clutter])


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    objects = scatter(BOXES)
    # A row with a null box declares an image without objects.
    pl.DataFrame({"image": names}).join(table(*objects), on="image", how="left").write_parquet(FOLDER / "boxes.parquet")
    cameras = random.choice(["bridge", "market", "station"], IMAGES)
    attributes = {"image": names, "light": np.where(is_night, "night", "day"), "camera": cameras}
    pl.DataFrame(attributes).write_csv(FOLDER / "images.csv")
    detect(*objects, sloppiness=0.07).write_parquet(FOLDER / "small.parquet")
    detect(*objects, sloppiness=0.045).write_parquet(FOLDER / "large.parquet")
