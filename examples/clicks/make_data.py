"""Simulates two weeks of an ad server's log, from 1 March 2026.

Requests are split between two arms, of which the treatment has the better model. From 8 March a challenger scores a
fifth of them in the shadow, and the log gains its column and `device`. Only one in five negatives is kept.
"""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl

FOLDER = Path(__file__).parent / "data"
DAYS, REQUESTS, KEPT_NEGATIVES = 14, 20_000, 0.2

random = np.random.default_rng(0)


def predict(log_odds: np.ndarray, noise: float | np.ndarray) -> np.ndarray:
    return (1 / (1 + np.exp(-log_odds - noise * random.standard_normal(REQUESTS)))).astype(np.float32)


for number in range(DAYS):
    log_odds, is_treated = random.normal(-3.5, 1.3, REQUESTS), random.random(REQUESTS) < 0.3
    clicked = random.random(REQUESTS) < 1 / (1 + np.exp(-log_odds))
    requests = pl.DataFrame(
        {
            "arm": np.where(is_treated, "treatment", "control"),
            "p_served": predict(log_odds, np.where(is_treated, 0.7, 1.1)),
            "clicked": clicked,
            "weight": np.where(clicked, 1, 1 / KEPT_NEGATIVES),
        }
    )
    if number >= DAYS // 2:
        requests = requests.with_columns(
            device=random.choice(["mobile", "desktop"], REQUESTS),
            p_shadow=pl.when(pl.Series(random.random(REQUESTS) < 0.2)).then(pl.Series(predict(log_odds, 0.3))),
        )
    kept = requests.filter(clicked | (random.random(REQUESTS) < KEPT_NEGATIVES))
    kept.write_parquet(FOLDER / f"day={date(2026, 3, 1) + timedelta(number)}" / "0.parquet", mkdir=True)
