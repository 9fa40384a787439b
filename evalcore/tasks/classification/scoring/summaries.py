"""From tallies to metrics, curves and operating points, through the queries of `sql/`."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import NormalDist

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, concatenate, length
from evalcore.engine import Engine, shared_engine
from evalcore.metrics import CLASSIFICATION_METRICS
from evalcore.tasks.classification.scoring.operating_points import requests_of
from evalcore.tasks.classification.scoring.series import SeriesSet
from evalcore.tasks.classification.scoring.tally import SIDES, RangeOfSeries, weight_of, with_running_totals

Parts = dict[str, list[pl.DataFrame]]
"""Tables whose rows each have a `series`."""

MERGED_BY_MAX = [
    column
    for metric in CLASSIFICATION_METRICS
    if metric.merge == "max"
    for column in (metric.name, f"{metric.name}_bound")
]


class Summariser:
    """Takes tallies, and queries them whenever enough have gathered."""

    def __init__(self, series: SeriesSet) -> None:
        self._series = series
        self._parts: Parts = defaultdict(list)
        self._waiting: list[Columns] = []
        self._losses: list[Columns] = []
        self._has_origin = True

    def add(self, tally: Columns, losses: Columns | None, within: RangeOfSeries | None = None) -> None:
        """`tally` says of each bin whether its series `is_whole`: short enough for its curves to keep every point."""
        if not self._waiting:  # ranges come from the top down
            self._has_origin = not (within and (within.tp_above or within.fp_above))
        self._waiting.append(as_bins(with_running_totals(tally, within)))
        self._losses += [losses] if losses else []
        if sum(map(length, self._waiting)) >= self._series.scoring.sizes.bins_per_query:
            self._query()

    def publish(self, tally: Columns) -> None:
        """Add to the `tallies` table, which has a row for each series and a list for each of a tally's columns."""
        columns = {name: tally[name] for name in tally if name.startswith(("score", *SIDES))}
        lists = pl.DataFrame(columns | {"series": tally["series"]}).group_by("series", maintain_order=True).all()
        self._parts["tallies"].append(lists)

    def parts(self) -> Parts:
        """What the tallies so far add to each series. `finish` makes tables of them."""
        self._query()
        if self._losses:
            self._parts["losses"].append(pl.DataFrame(concatenate(self._losses)))
        return dict(self._parts)

    def _query(self) -> None:
        if not self._waiting:
            return
        bins, self._waiting, series = concatenate(self._waiting), [], self._series
        with shared_engine() as engine:
            register_ranked(engine, bins)
            ranking = engine.query("classification/ranking")
            if series.has_one_vs_one:
                ranking = ranking.join(engine.query("metrics/one_vs_one"), "series")
            self._parts["ranking"].append(ranking)
            curves = engine.query(
                "classification/curves", resolution=series.curve_resolution, has_origin=self._has_origin
            )
            self._parts["curves"].append(curves)
            if not series.is_micro and (requests := requests_of(series.scoring.operating_points)).height:
                engine.register(requests=requests)
                self._parts["points"].append(engine.query("classification/best_points"))


def as_bins(running: Columns) -> Columns:
    """The columns that the SQL takes."""
    bins = {name: values for name, values in running.items() if name != "score_max"}
    if running["score_max"] is running["score_min"]:
        return bins | {"is_mixed": np.zeros(length(running), np.bool_)}
    return bins | {"is_mixed": (running["score_min"] < running["score_max"]) & (running["positives"] > 0)}


def register_ranked(engine: Engine, bins: Columns) -> None:
    """Make these bins the ones that queries see as `ranked`."""
    for side in SIDES:
        weights = weight_of(bins, side).astype(np.float64, copy=False)
        bins = {f"{side}_weight": weights, f"{side}_weight_squares": weights} | bins
    engine.register(bins=pl.DataFrame(bins))
    engine.execute("classification/ranked" if bins["is_mixed"].any() else "classification/ranked_exactly")


def finish(series: SeriesSet, some_parts: Iterable[Parts]) -> dict[str, pl.DataFrame]:
    """The tables `series`, `curves`, `calibration`, `operating_points` and `tallies`, as far as there are any."""
    collected: Parts = defaultdict(list)
    for parts in some_parts:
        for name, frames in parts.items():
            collected[name] += frames
    found, scoring = {name: pl.concat(frames) for name, frames in collected.items()}, series.scoring
    ranking = found.pop("ranking")
    if not ranking["series"].is_unique().all():  # it came in ranges of scores
        columns, sums = ranking.columns, pl.exclude("series", *MERGED_BY_MAX)
        ranking = ranking.group_by("series").agg(
            pl.col(MERGED_BY_MAX).max(), pl.when(sums.count() > 0).then(sums.sum())
        )
        ranking = ranking.select(columns)
    if not series.has_one_vs_one:
        ranking = ranking.with_columns(roc_auc_ovo="roc_auc", roc_auc_ovo_bound="roc_auc_bound")
    found["curves"] = found["curves"].sort("series", "threshold", descending=[False, True])
    with shared_engine() as engine:
        engine.register(ranking=ranking)
        z = NormalDist().inv_cdf((1 + scoring.level) / 2)
        summary = engine.query("classification/auc_intervals", z=z, level=scoring.level)
        if scoring.are_probabilities:
            engine.register(losses=found.pop("losses"))
            summary = summary.join(engine.query("metrics/probabilities"), "series")
            found["calibration"] = engine.query("classification/calibration").sort("series", "score_low")
        if "points" in found:
            engine.register(best_points=found.pop("points"), requests=requests_of(scoring.operating_points))
            found["operating_points"] = engine.query("classification/operating_points")
    return found | {"series": summary}


def without(tables: dict[str, pl.DataFrame], numbers: Array) -> dict[str, pl.DataFrame]:
    """Leave out the series of these numbers."""
    is_kept = ~pl.col("series").is_in(pl.Series(numbers, dtype=pl.Int32).implode())
    return {name: rows.filter(is_kept) for name, rows in tables.items()} if len(numbers) else tables
