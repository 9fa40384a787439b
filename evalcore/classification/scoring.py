"""From one model's merged score tallies to its score metrics and curves, a part at a time."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from evalcore.classification.bin_pile import merge_bins
from evalcore.classification.bins import Bins
from evalcore.classification.classes import Classes
from evalcore.classification.merge import Extent, with_bins, with_running_totals
from evalcore.classification.operating_points import doubts_about_points, find_operating_points
from evalcore.classification.views import Views
from evalcore.engine import Engine
from evalcore.spec import ClassificationSpec
from evalcore.spill import Pile, Shelf

MICRO = -1
CURVE_STEPS_IN_ALL = 200_000
SCORES_PER_RANGE = 2_000_000
"""How many raw scores exact mode sorts at a time."""


class TooCoarse(Exception):
    """The input was read on bins that cannot be merged into the ones now wanted."""


@dataclass
class Scored:
    """What the scores of some views gave on these bins."""

    bins: Bins
    is_complete: bool = False
    doubts: list[pl.DataFrame] = field(default_factory=list)
    series: list[pl.DataFrame] = field(default_factory=list)
    tables: defaultdict[str, Shelf] = field(default_factory=lambda: defaultdict(Shelf))


@dataclass(frozen=True)
class Scorer:
    engine: Engine
    spec: ClassificationSpec
    classes: Classes
    views: Views
    read_on: Bins
    extent: Extent

    def score(self, pile: Pile, scored: Scored, *, sliced: bool) -> None:
        bins = scored.bins
        members = self.views.members.filter(is_sliced=sliced)
        spans = members.partition_by("periods", as_dict=True)
        pooled = {span: Pile(lambda rows: merge_bins(rows, "series"), lambda rows: rows["series"]) for span in spans}
        for part in pile.loose_parts():
            part = self._rebinned(part, bins)
            for span, cells in spans.items():
                tally = self._one_vs_rest(part, cells)
                self._summarise(tally, cells, scored)
                if scored.doubts:
                    continue
                if span in ((None,), (1,)):
                    scored.tables["tallies"].add(self._unpacked(tally), _in_full)
                if self.classes.positive is None:
                    pooled[span].add(tally.with_columns(pl.col("series") // self._stride * self._stride))
        if self.classes.positive is None and not scored.doubts:
            for span, cells in spans.items():
                for tally in pooled[span].parts():
                    self._summarise(tally, cells, scored, is_pool=True)

    @property
    def scored_class(self) -> pl.Expr:
        """The class that a score `column` is for."""
        positive = self.classes.positive
        return pl.col("column").cast(pl.Int32) if positive is None else pl.lit(positive, pl.Int32)

    def series_number(self, class_: pl.Expr) -> pl.Expr:
        """One number for a `view` and a class, or the pool of all classes."""
        return pl.col("view").cast(pl.Int32) * self._stride + class_ + 1

    @property
    def _stride(self) -> int:
        return len(self.classes.names) + 1

    def _unpacked(self, rows: pl.DataFrame) -> pl.DataFrame:
        series = pl.col("series")
        unpacked = {"view": series // self._stride, "class": (series % self._stride).cast(pl.Int32) - 1}
        return rows.with_columns(**unpacked).drop("series")

    def _rebinned(self, part: pl.DataFrame, bins: Bins) -> pl.DataFrame:
        if bins == self.read_on:
            return part
        part = with_bins(part, bins)
        if any((part[name].to_numpy() != key).any() for name, key in bins.keys(part["score_max"].to_numpy()).items()):
            raise TooCoarse
        return part

    def _one_vs_rest(self, part: pl.DataFrame, cells: pl.DataFrame) -> pl.DataFrame:
        positive = self.classes.positive
        is_positive = pl.col("actual") == self.scored_class
        is_weighted = "weight" in part.columns
        sums = {"s": "count", "_margin": "margin"}
        if is_weighted:
            sums |= {"_weight": "weight", "_weight_squares": "weight_squares"}
        sides = {
            f"{side}{suffix}": pl.when(is_side).then(column).otherwise(0)
            for side, is_side in (("positive", is_positive), ("negative", ~is_positive))
            for suffix, column in sums.items()
        }
        if positive is None:
            sides["balanced_weight"] = sides["negative_weight" if is_weighted else "negatives"] * pl.col("balance")
        rows = (
            part.lazy()
            .join(cells.lazy(), "cell")
            .select(
                pl.col("^(sub_)?bin$"),
                pl.col("score_min", "score_max").cast(pl.Float64),
                series=self.series_number(self.scored_class),
                **sides,
            )
        )
        return merge_bins(rows, "series").collect()

    def _summarise(self, tally: pl.DataFrame, cells: pl.DataFrame, scored: Scored, *, is_pool: bool = False) -> None:
        engine = self.engine
        running = with_running_totals(tally.drop("bin", "sub_bin", strict=False))
        engine.register(tally=_in_full(running.lazy()).collect())
        engine.execute("classification/ranked")
        summary = engine.query("classification/summary")
        if not is_pool:  # the pool reports whatever bound the classes' bins give it
            engine.register(summary=summary)
            self._find_doubts(scored, is_overall=cells["periods"][0] is None and not cells["is_sliced"][0])
        if scored.doubts:
            return

        calibration = engine.query("classification/calibration")
        engine.register(calibration=calibration)
        ece = engine.query("classification/calibration_error")
        scored.series.append(self._unpacked(summary.join(ece, "series")))
        if self.extent.are_probabilities:
            scored.tables["calibration"].add(self._unpacked(calibration.sort("series", "score_low")))
        curves = engine.query("classification/curves", steps=self.curve_steps(cells))
        scored.tables["curves"].add(self._unpacked(curves.sort("series", "threshold", descending=[False, True])))

    def _find_doubts(self, scored: Scored, *, is_overall: bool) -> None:
        """Note the bins that must be split. Operating points come first, since they have doubts of their own."""
        engine, spec = self.engine, self.spec
        doubts = []
        if (points := find_operating_points(engine, spec, self.extent)) is not None:
            scored.tables["operating_points"].add(self._unpacked(points))
            doubts += [doubts_about_points(engine, spec)] if is_overall else []
        will_sort = is_overall and spec.tolerance == 0
        doubts.append(
            engine.query(
                "classification/doubts",
                tolerance=spec.binning_tolerance,
                most_rows=SCORES_PER_RANGE // len(self.classes.names) if will_sort else None,
                overall=is_overall,
                probabilities=self.extent.are_probabilities,
            )
        )
        scored.doubts += [frame for frame in doubts if frame.height]

    def curve_steps(self, cells: pl.DataFrame) -> int:
        """The more curves there are, the fewer points each keeps."""
        curves = cells["view"].n_unique() * (len(self.classes.names) if self.classes.positive is None else 1)
        return int(np.clip(CURVE_STEPS_IN_ALL // curves, 25, 500 if cells["view"].max() == 0 else 100))


def _in_full(tally: pl.LazyFrame) -> pl.LazyFrame:
    """Add the columns that a tally does without when it has no weights, no zones or just two classes."""
    present = tally.collect_schema()
    implied = {"sub_bin": pl.lit(0)}
    for side in ("positive", "negative"):
        implied |= dict.fromkeys([f"{side}_weight", f"{side}_weight_squares"], pl.col(f"{side}s").cast(pl.Float64))
    tally = tally.with_columns(**{name: column for name, column in implied.items() if name not in present})
    return tally if "balanced_weight" in present else tally.with_columns(balanced_weight="negative_weight")
