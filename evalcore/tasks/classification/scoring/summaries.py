"""From tallies to metrics, curves and operating points, through the queries of `sql/`."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, concatenate, length, run_lengths, run_starts
from evalcore.engine import Engine, shared_engine
from evalcore.metrics import CLASSIFICATION_METRICS, z_score
from evalcore.tables import BIN_COLUMNS
from evalcore.tasks.classification.scoring.depths import Depths, deciles_of_bins
from evalcore.tasks.classification.scoring.losses import losses_of_bins
from evalcore.tasks.classification.scoring.operating_points import requests_of
from evalcore.tasks.classification.scoring.series import SeriesSet
from evalcore.tasks.classification.scoring.tally import (
    SIDES,
    RangeOfSeries,
    thinned,
    weight_of,
    with_fewer_bins,
    with_running_totals,
)

Parts = dict[str, list[pl.DataFrame]]
"""Tables whose rows each have a `series`."""

MERGED_BY_MAX = [
    column
    for metric in CLASSIFICATION_METRICS
    if metric.merge == "max"
    for column in (metric.name, f"{metric.name}_bound")
]


NO_POINTS = pl.DataFrame(
    schema={"series": pl.Int32, "request": pl.Int32}
    | dict.fromkeys(["merit", "threshold", "tp", "fp", "reach", "area", "area_error"], pl.Float64)
)


class Summariser:
    """Takes tallies, and queries them whenever enough have gathered."""

    def __init__(self, series: SeriesSet) -> None:
        """It also serves other series of the same model, if those too are micro averages or are not."""
        self._series = series
        self._parts: Parts = defaultdict(list)
        self._waiting: list[Columns] = []
        self._arrays: defaultdict[str, list[Columns]] = defaultdict(list)

    def add_bins(
        self, tally: Columns, series: SeriesSet, *, within: RangeOfSeries | None = None, strides: Array | None = None
    ) -> None:
        """A tally of some of these series, none of whose bins have been joined yet."""
        asked, longest_whole = (
            series.scoring.operating_points,
            0 if within or series.scoring.are_replicates else series.longest_whole_curve,
        )
        apart = Depths.of_tally(tally, within).budgets(asked) if asked.flag_rate or asked.top else np.zeros(0, np.intp)
        losses = losses_of_bins(tally) if series.scoring.are_probabilities else None
        steps = with_fewer_bins(tally, longest_whole, apart, strides)
        self.add(steps, losses, deciles_of_bins(tally, within), series.curve_resolution, within)

    def add(
        self,
        tally: Columns,
        losses: Columns | None,
        deciles: Columns,
        curve_resolution: int,
        within: RangeOfSeries | None,
    ) -> None:
        """`tally` says of each bin whether its series `is_short` enough for its curves to keep every point."""
        running = with_running_totals(tally, within)
        self._waiting.append(as_bins(running))
        self._arrays["curves"] += [] if self._series.scoring.are_replicates else [thinned(running, curve_resolution)]
        self._arrays["deciles"].append(deciles)
        self._arrays["losses"] += [losses] if losses else []
        if sum(map(length, self._waiting)) >= self._series.scoring.sizes.bins_per_query:
            self._query()

    def publish(self, tally: Columns) -> None:
        """Add to the `tallies` table, which has a row for each series and a list for each of a tally's columns."""
        self._arrays["tallies"].append({name: tally[name] for name in ("series", *BIN_COLUMNS) if name in tally})
        if sum(map(length, self._arrays["tallies"])) >= self._series.scoring.sizes.bins_per_query:
            self._pack_tallies()

    def parts(self) -> Parts:
        """What the tallies so far add to each series. `finish` makes tables of them."""
        self._query()
        self._pack_tallies()
        return self._parts | {name: [pl.DataFrame(concatenate(parts))] for name, parts in self._arrays.items() if parts}

    def _pack_tallies(self) -> None:
        if tallies := self._arrays.pop("tallies", None):
            self._parts["tallies"].append(_as_lists(pl.DataFrame(concatenate(tallies))))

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
            for request in [] if series.is_micro else requests_of(series.scoring.operating_points).to_dicts():
                if request["point"] == "partial_auc":
                    found = engine.query(
                        "classification/partial_area", request=request["request"], target=request["target"]
                    )
                else:
                    found = engine.query(
                        "classification/best_point", **request, interpolates=series.scoring.are_replicates
                    )
                self._parts["points"].append(found)


def _as_lists(tally: pl.DataFrame) -> pl.DataFrame:
    """A row for each run of `series`."""
    starts = run_starts(tally["series"].to_numpy())
    runs = pl.Series("run", np.repeat(np.arange(len(starts)), run_lengths(starts, tally.height))).set_sorted()
    return (
        tally.with_columns(runs)
        .group_by("run", maintain_order=True)
        .agg(pl.first("series"), pl.exclude("series"))
        .drop("run")
    )


def as_bins(running: Columns) -> Columns:
    """The columns that the SQL takes."""
    bins = {name: values for name, values in running.items() if name not in ("score_max", "is_short")}
    return bins | {"is_mixed": (running["score_min"] < running["score_max"]) & (running["positives"] > 0)}


def register_ranked(engine: Engine, bins: Columns) -> None:
    """Make these bins the ones that queries see as `ranked`."""
    for side in SIDES:
        weights = weight_of(bins, side).astype(np.float64, copy=False)
        bins = {f"{side}_weight": weights, f"{side}_weight_squares": weights} | bins
    engine.register(bins=pl.DataFrame(bins))
    engine.execute("classification/ranked")


def joined(some_parts: Iterable[Parts]) -> dict[str, pl.DataFrame]:
    """One frame for each table, and in `ranking` one row for each series."""
    collected: Parts = defaultdict(list)
    for parts in some_parts:
        for name, frames in parts.items():
            collected[name] += frames
    found = {name: pl.concat(frames, how="diagonal") for name, frames in collected.items()}
    if "ranking" in found and not (ranking := found["ranking"])["series"].is_unique().all():  # it came in ranges
        sums = pl.exclude("series", *MERGED_BY_MAX)
        merged = ranking.group_by("series").agg(pl.col(MERGED_BY_MAX).max(), pl.when(sums.count() > 0).then(sums.sum()))
        found["ranking"] = merged.select(ranking.columns)
    return found


def finish(series: SeriesSet, parts: Iterable[Parts]) -> dict[str, pl.DataFrame]:
    """The tables `series`, `curves`, `calibration`, `deciles`, `operating_points` and `tallies`, if there are any."""
    found, scoring = joined(parts), series.scoring
    if not (ranking := found.pop("ranking", pl.DataFrame())).height:
        return {}
    if not series.has_one_vs_one:
        ranking = ranking.with_columns(roc_auc_ovo="roc_auc", roc_auc_ovo_bound="roc_auc_bound")
    with shared_engine() as engine:
        engine.register(ranking=(summary := ranking), decile_sums=found.pop("deciles"))
        if scoring.are_probabilities:
            engine.register(losses=found.pop("losses"))
        if not scoring.are_replicates:
            z = z_score(scoring.level)
            summary = engine.query("classification/auc_intervals", z=z, level=scoring.level)
            if scoring.positive is not None:
                summary = summary.with_columns(roc_auc_ovo_low="roc_auc_low", roc_auc_ovo_high="roc_auc_high")
            found |= _curves(engine, found["curves"], are_probabilities=scoring.are_probabilities)
        for formulas in ("probabilities", "deciles") if scoring.are_probabilities else ():
            summary = summary.join(engine.query(f"metrics/{formulas}"), "series")
        if "points" in found:
            points = pl.concat([NO_POINTS, found.pop("points")], how="diagonal")
            engine.register(best_points=points, requests=requests_of(scoring.operating_points))
            found["operating_points"] = engine.query(
                "classification/operating_points", are_replicates=scoring.are_replicates
            )
    return found | {"series": summary}


def _curves(engine: Engine, kept_bins: pl.DataFrame, *, are_probabilities: bool) -> dict[str, pl.DataFrame]:
    engine.register(kept_bins=kept_bins)
    found = {
        "curves": engine.query("classification/curves").sort("series", "threshold", descending=[False, True]),
        "deciles": engine.query("classification/deciles", are_probabilities=are_probabilities).sort("series", "decile"),
    }
    if are_probabilities:
        found["calibration"] = engine.query("classification/calibration").sort("series", "score_low")
    return found


def without(tables: dict[str, pl.DataFrame], numbers: Array) -> Parts:
    """Leave out the series of these numbers."""
    is_kept = ~pl.col("series").is_in(pl.Series(numbers, dtype=pl.Int32).implode())
    return {name: [rows.filter(is_kept) if len(numbers) else rows] for name, rows in tables.items()}
