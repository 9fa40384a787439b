"""Simulates 40 days of card payments, from 1 March 2026, and the disputes that follow up to 20 days later.

Some disputes are withdrawn two days after they are opened. From 5 April a broken feature shifts the scores.
"""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl

FOLDER = Path(__file__).parent / "data"
DAYS, PAYMENTS = 40, 4_000

random = np.random.default_rng(0)
disputes = []
for number in range(DAYS):
    day, log_odds = date(2026, 3, 1) + timedelta(number), random.normal(-5, 2, PAYMENTS)
    seen = log_odds + 0.8 * random.standard_normal(PAYMENTS) - 1.5 * (day >= date(2026, 4, 5))
    payments = pl.DataFrame(
        {
            "payment_id": np.arange(PAYMENTS) + number * PAYMENTS,
            "channel": random.choice(["online", "store"], PAYMENTS),
            "amount": random.lognormal(3.5, 0.8, PAYMENTS).round(2),
            "risk": (1 / (1 + np.exp(-seen))).astype(np.float32),
        }
    )
    payments.write_parquet(FOLDER / "payments" / f"day={day}" / "0.parquet", mkdir=True)

    disputed = payments.filter(random.random(PAYMENTS) < 1 / (1 + np.exp(-log_odds)))
    opened = pl.lit(day) + pl.duration(days=pl.Series(random.integers(2, 21, disputed.height)))
    rows = disputed.select("payment_id", opened=opened, updated=opened, status=pl.lit("open"), fee=15.0)
    withdrawn = rows.filter(random.random(rows.height) < 0.1)
    disputes += [rows, withdrawn.with_columns(pl.col("updated") + timedelta(2), status=pl.lit("withdrawn"), fee=0.0)]

for (updated,), rows in pl.concat(disputes).group_by("updated"):
    rows.drop("updated").write_parquet(FOLDER / "disputes" / f"updated={updated}" / "0.parquet", mkdir=True)
