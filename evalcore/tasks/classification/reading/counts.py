"""Rows that stand for several: `count` equal ones, or `trials` of which some are positive."""

import polars as pl

from evalcore.tasks.classification.reading.faults import MAX_COUNT, is_count


def with_counts(frame: pl.DataFrame) -> pl.DataFrame:
    """Give each row its `count`, and make two of a row of trials: one of its positives, and one of its negatives.

    A row with an invalid number counts once, and keeps that number, so that it is refused or skipped as any other.
    """

    def or_once(name: str) -> pl.Series:
        return pl.select(pl.when(is_count(frame[name], MAX_COUNT)).then(frame[name]).otherwise(1)).to_series()

    repeats = or_once("repeats").cast(pl.Int64) if "repeats" in frame else pl.repeat(1, frame.height, eager=True)
    if "trials" not in frame:
        return frame.with_columns(count=repeats).filter(pl.col("count") > 0)
    frame = frame.with_columns(positives=pl.col("label").fill_nan(None))
    trials, is_known = or_once("trials").cast(pl.Int64), frame["positives"].is_not_null()
    is_valid = is_count(frame["positives"], frame["trials"]) & is_count(frame["trials"], MAX_COUNT)
    positives = pl.when(is_valid).then("positives").otherwise(0).cast(pl.Int64)
    sides = [
        frame.with_columns(label=pl.when(is_known).then(pl.lit(label, pl.Int8)), count=count * repeats)
        for label, count in ((0, trials - positives), (1, positives))
    ]
    return pl.concat(side.filter(pl.col("count") > 0) for side in sides)
