import numpy as np
import polars as pl
import pytest

import evalcore

pytestmark = pytest.mark.usefixtures("no_resampling")


def slices_alike(random, size, slices):
    """Slices of very different sizes and shares of positives, in which the model is equally good."""
    shares = 1 / np.arange(1, slices + 1)
    g = random.choice(slices, size, p=shares / shares.sum())
    y = random.random(size) < random.uniform(0.05, 0.5, slices)[g]
    return pl.DataFrame({"y": y, "s": random.standard_normal(size) + 1.2 * y, "g": g})


def test_a_weak_slice_is_found_and_a_tiny_unlucky_one_is_not(tmp_path):
    random = np.random.default_rng(0)
    frame = slices_alike(random, 40_000, 30)
    frame = frame.with_columns(s=pl.col("s") - 0.7 * (pl.col("y") & (pl.col("g") == 3)))
    unlucky = pl.DataFrame({"y": [True, False, False], "s": [0.0, 0.3, -0.2], "g": [99] * 3})
    result = evalcore.evaluate([frame, unlucky], label="y", models={"m": "s"}, by="g", output=tmp_path)
    assert result.worst_slices.select("slice", "metric").rows() == [("3", "roc_auc")]
    assert evalcore.connect(tmp_path).sql("select slice from worst_slices").fetchall() == [("3",)]
    assert (result.path / "plots" / "worst_slices.png").exists()


@pytest.mark.parametrize("model", ["score", "prediction"])
@pytest.mark.long
def test_slices_that_do_not_differ_are_rarely_listed(model):
    """Each of many models is an independent trial on the same slices."""
    random, trials = np.random.default_rng(1), 200
    frame = slices_alike(random, 4_000, 25)
    scores = {f"m{trial}": random.standard_normal(4_000) + 1.2 * frame["y"].to_numpy() for trial in range(trials)}
    frame = frame.with_columns(**{name: s if model == "score" else s > 0.6 for name, s in scores.items()})
    result = evalcore.evaluate(frame, label="y", models={name: {model: name} for name in scores}, by="g")
    empty = 1 - result.worst_slices["model"].n_unique() / trials
    print(model, empty)
    assert 0.92 <= empty < 1


def test_confused_pairs():
    frame = pl.DataFrame({"y": list("aaaabbc"), "p": list("abbcbac")})
    pairs = evalcore.evaluate(frame, label="y", models={"m": {"prediction": "p"}}).confused_pairs
    assert pairs.select("actual", "predicted", "count", "share_of_actual").rows() == [
        ("a", "b", 2, 0.5),
        ("a", "c", 1, 0.25),
        ("b", "a", 1, 0.5),
    ]


def test_slices_sampled_at_different_rates_raise_no_more_alarms():
    random, trials = np.random.default_rng(2), 60
    y, is_heavy = random.random(5_500) < 0.3, np.arange(5_500) < 500
    guesses = {f"m{trial}": y ^ (random.random(5_500) < 0.2) for trial in range(trials)}
    frame = pl.DataFrame({"y": y, "g": is_heavy, "w": np.where(is_heavy, 100, 1), **guesses})
    result = evalcore.evaluate(
        frame, label="y", models={name: {"prediction": name} for name in guesses}, by="g", weight="w"
    )
    assert result.worst_slices["model"].n_unique() <= 0.1 * trials
