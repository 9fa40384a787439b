"""A made-up click log with a spec, for a first look."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from evalcore.errors import OutsideFault

DAYS = 28
ROWS_PER_DAY = 10_000
COUNTRIES = ["US", "JP", "DE", "BR", "IN", "FR"]
SPEC = """\
name = "demo"
source = "log"
output = ".."
label = "clicked"
by = [["country", "device"]]
time = "day"
windows = [7]
baseline = "v1"

[models]
v1 = "p_v1"
v2 = { score = "p_v2", threshold = 0.3 }
rules = { prediction = "flagged" }

[[gates]]
model = "v2"
metric = "roc_auc"
against = "baseline"
min = 0.01
"""


def write_demo(output: Path) -> Path:
    """Write the log and its spec below `output`, unless they are there, and return the spec's path."""
    folder = output / "demo-input"
    spec = folder / "demo.toml"
    try:
        if not spec.exists():
            (folder / "log").mkdir(parents=True, exist_ok=True)
            for number in range(DAYS):
                day = date(2026, 3, 1) + timedelta(number)
                _one_day(number).with_columns(day=day).write_parquet(folder / "log" / f"{day}.parquet")
            spec.write_text(SPEC)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise OutsideFault(f"Cannot write to {output}: {error}. Choose another --output.") from None
    return spec


def _one_day(number: int) -> pl.DataFrame:
    """v2 is the better model, except on mobile in Japan. v1 slowly goes stale."""
    random = np.random.default_rng(number)
    country = random.choice(COUNTRIES, ROWS_PER_DAY, p=[0.35, 0.2, 0.15, 0.12, 0.1, 0.08])
    device = random.choice(["mobile", "desktop"], ROWS_PER_DAY, p=[0.7, 0.3])
    log_odds = random.normal(-2.2, 1.7, ROWS_PER_DAY)

    def score(noise: float | np.ndarray) -> np.ndarray:
        guess = log_odds + noise * random.standard_normal(ROWS_PER_DAY)
        return np.asarray(1 / (1 + np.exp(1.95 - 0.65 * (guess + 2.2))), np.float32)

    return pl.DataFrame(
        {
            "country": country,
            "device": device,
            "clicked": random.random(ROWS_PER_DAY) < 1 / (1 + np.exp(-log_odds)),
            "p_v1": score(1.3 + 0.015 * number),
            "p_v2": score(np.where((country == "JP") & (device == "mobile"), 1.9, 0.5)),
            "flagged": score(2.5) > 0.5,
        }
    )
