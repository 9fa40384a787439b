"""Seeded trials of how often intervals cover the truth, and of how often two equal models differ.

Each trial is a slice of one run. The truth is the same spec's value on a very large sample.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import polars as pl
from support import evaluate

from evalcore.spec.operating_points import point_name

POINTS = {"fpr": 0.1, "recall": 0.8, "flag_rate": 0.2, "f1": True}
KEYS = ["metric", "class", "average"]


def binary_rows(random, size, base_rate=0.3, per_user=1):
    """Users differ in their activity and their base rate, and each model errs alike on all rows of a user."""
    users = size // per_user
    user = np.repeat(np.arange(users), random.geometric(1 / per_user, users))
    shared = 0.7 * (per_user > 1)

    def noise():
        return shared * random.standard_normal(users)[user] + (1 - shared**2) ** 0.5 * random.standard_normal(len(user))

    y = noise() > NormalDist().inv_cdf(1 - base_rate)
    common = noise()
    # Too high by a third of a logit, so that the calibration errors are not 0.
    logits = (
        1.5 * (1.5 * y + 0.6 * common + 0.8 * noise() - 0.75) + np.log(base_rate / (1 - base_rate)) + 0.33 for _ in "ab"
    )
    return pl.DataFrame(
        {"user": user, "y": y, **{name: 1 / (1 + np.exp(-own)) for name, own in zip("ab", logits, strict=True)}}
    )


def downsampled(random, size):
    rows = binary_rows(random, 4 * size, base_rate=0.05)
    return rows.filter(pl.col("y") | (random.random(rows.height) < 0.2)).with_columns(
        w=pl.when("y").then(1.0).otherwise(5.0)
    )


def three_classes(random, size):
    y, common, columns = random.integers(0, 3, size), random.standard_normal((3, size)), {}
    for name in "ab":
        scores = np.exp(2 * (1.2 * np.eye(3)[y].T + 0.6 * common + 0.8 * random.standard_normal((3, size))))
        columns |= {f"{name}_{label}": own for label, own in enumerate(scores / scores.sum(axis=0))}
    return pl.DataFrame({"y": y, **columns})


def three_labels(random, size):
    """A row's labels go together, and so do a model's errors on them."""

    def noise():
        return 0.7 * random.standard_normal(size) + 0.7 * random.standard_normal((3, size))

    y = noise() > 0.5
    columns = {"y": y} | {name: 1 / (1 + np.exp(1.6 - 2.2 * y - 1.5 * noise())) for name in "ab"}
    return pl.DataFrame({f"{name}_{label}": own[label] for name, own in columns.items() for label in range(3)})


class Condition(NamedTuple):
    rows: object
    size: int
    keys: dict


SCORED = {"models": {"a": "a", "b": "b"}, "operating_points": POINTS}
CONDITIONS = {
    "independent": Condition(binary_rows, 2_000, SCORED),
    "clustered": Condition(
        lambda random, size: binary_rows(random, size, per_user=20), 6_000, SCORED | {"unit": "user"}
    ),
    "rare positives": Condition(
        lambda random, size: binary_rows(random, size, 0.01), 10_000, SCORED | {"threshold": 0.05}
    ),
    "weights": Condition(downsampled, 2_000, SCORED | {"weight": "w", "threshold": 0.2}),
    "tied scores": Condition(
        lambda random, size: binary_rows(random, size).with_columns((pl.col("a", "b") * 10).floor() / 10 + 0.05),
        2_000,
        SCORED,
    ),
    "hard labels": Condition(
        lambda random, size: binary_rows(random, size).with_columns(pl.col("a", "b") > 0.5),
        1_000,
        {"models": {name: {"prediction": name} for name in "ab"}},
    ),
    "150 rows, 3 classes": Condition(
        three_classes, 150, {"models": {name: f"{name}_{{class}}" for name in "ab"}, "k": 2}
    ),
    "multilabel": Condition(
        three_labels,
        500,
        {"task": "multilabel", "label": "y_{class}", "models": {name: f"{name}_{{class}}" for name in "ab"}},
    ),
    "groups": Condition(
        lambda random, size: binary_rows(random, size, per_user=10),
        3_000,
        SCORED | {"unit": "user", "group": "user", "k": 3},
    ),
}


def numbers_of(result):
    points = result.operating_points.with_columns(
        metric=pl.struct("point", "target").map_elements(lambda own: point_name(**own), pl.String)
    )
    return pl.concat([result.metrics, points], how="diagonal").filter(pl.col("metric") != "coverage", model="a")


def run_trials(name, trials, truth_rows=4_000_000):
    """For each number, the shares of trials in which its interval `covers` or is `missing`, and its test `differs`."""
    rows, size, keys = CONDITIONS[name]
    random, keys = np.random.default_rng(0), {"label": "y"} | keys
    alone = keys | {"models": {"a": keys["models"]["a"]}, "unit": None}
    truth = numbers_of(evaluate(rows(random, truth_rows), **alone)).select(*KEYS, truth="value")
    found = []
    for first in range(0, trials, 125):
        samples = [rows(random, size).with_columns(trial=trial) for trial in range(first, min(first + 125, trials))]
        if "user" in samples[0]:
            samples = [own.with_columns(pl.col("user") + pl.col("trial") * 1_000_000) for own in samples]
        result = evaluate(pl.concat(samples), by="trial", baseline="b", **keys)
        differences = result.comparisons.select("slice", *KEYS, "p_value")
        found.append(numbers_of(result).filter(slice_by="trial").join(differences, ["slice", *KEYS], nulls_equal=True))
    judged = pl.concat(found).join(truth.drop_nulls("truth"), KEYS, nulls_equal=True)
    return judged.group_by(KEYS, maintain_order=True).agg(
        covers=pl.col("truth").is_between("ci_low", "ci_high").mean(),
        missing=pl.col("ci_low").is_null().mean(),
        differs=(pl.col("p_value") < 0.05).mean(),
    )
