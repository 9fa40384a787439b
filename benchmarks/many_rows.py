"""Counts stay right past 2^32 rows, on real files that compress well."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import evalcore

FILES = 44
# Rows in each file, by label and score.
CELLS = {(False, 0.25): 98_000_000, (False, 0.75): 500_000, (True, 0.25): 500_000, (True, 0.75): 1_000_000}

with tempfile.TemporaryDirectory() as folder:
    labels, scores = (np.repeat(column, list(CELLS.values())) for column in zip(*CELLS, strict=True))
    first = Path(folder) / "0.parquet"
    pl.DataFrame({"y": labels, "s": scores.astype(np.float32)}).write_parquet(first)
    for number in range(1, FILES):
        os.link(first, first.with_stem(str(number)))
    started = time.perf_counter()
    result = evalcore.evaluate(folder, label="y", models={"m": "s"})
    seconds = time.perf_counter() - started

auc = result.metrics.filter(metric="roc_auc")["value"].item()
expected_auc = (2 / 3 + 98 / 98.5) / 2
if result.confusion["count"].to_list() != [FILES * rows for rows in CELLS.values()] or abs(auc - expected_auc) > 1e-12:
    raise SystemExit(f"Wrong: {result.confusion}, AUC {auc}")
largest = result.confusion["count"].max()
print(f"\n{result.run['rows_used']:,} rows, {largest:,} of them in one cell: right counts and AUC in {seconds:.0f} s")
