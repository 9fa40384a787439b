"""From one-vs-rest tallies to score metrics, their bounds and curves, through the files of `sql/classification`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from evalcore.engine import Engine
from evalcore.metric_names import NEEDS_PROBABILITIES
from evalcore.spec import ClassificationSpec
from evalcore.spill import Shelf
from evalcore.tasks.classification.bins import Bins
from evalcore.tasks.classification.merge import Extent
from evalcore.tasks.classification.operating_points import doubts_about_points, find_operating_points
from evalcore.tasks.classification.running_totals import as_published, in_full, with_running_totals
from evalcore.tasks.classification.series import SeriesGroup

SCORES_PER_RANGE = 500_000
"""How many raw scores the external sort ranks at a time, unless the input is huge."""
STEPS_PER_QUERY = 300_000
POOL_SLACK = 10
"""No tolerance is promised for a pool. Bins are refined for it only when its bound is this many times too wide."""
LOSS_COLUMNS = [f"{name}{suffix}" for name in NEEDS_PROBABILITIES for suffix in ("", "_bound")]
LOSS_COLUMNS += ["positive_log_loss", "mean_score"]


@dataclass
class Scored:
    """What the scores of some series gave on these bins. Views and classes are still numbers."""

    bins: Bins
    is_complete: bool = False
    doubts: list[pl.DataFrame] = field(default_factory=list)
    exact: list[pl.DataFrame] = field(default_factory=list)
    """A row for each series that was ranked exactly."""
    binned: dict[SeriesGroup, list[pl.DataFrame]] = field(default_factory=dict)
    """A row for each other series, by the group that it is in."""
    every_score: pl.DataFrame | None = None
    """The tally of the series that holds them all, if it is binned."""
    shelves: defaultdict[str, Shelf] = field(default_factory=lambda: defaultdict(Shelf))
    tallies: list[tuple[SeriesGroup, pl.LazyFrame]] = field(default_factory=list)

    @property
    def series(self) -> list[pl.DataFrame]:
        return [*self.exact, *(group.numbered(pl.concat(rows)) for group, rows in self.binned.items())]

    @property
    def tables(self) -> dict[str, list[pl.LazyFrame]]:
        parts = {name: shelf.parts for name, shelf in self.shelves.items()}
        return parts | {"tallies": [as_published(group.numbered(part)) for group, part in self.tallies]}


@dataclass(frozen=True)
class Summariser:
    engine: Engine
    spec: ClassificationSpec
    extent: Extent

    @property
    def cuts(self) -> Sequence[float]:
        """The scores at which a step must end, for an operating point's sake."""
        thresholds = self.spec.operating_points.thresholds
        return Bins.cut_at(thresholds).cuts if thresholds else ()

    def add_bins(self, scored: Scored, group: SeriesGroup, tally: pl.DataFrame) -> None:
        running = self.rank(with_running_totals(tally))
        summary = self._ranking_metrics(group)
        if self.extent.are_probabilities:
            summary = summary.join(self.engine.query("classification/losses"), "series")
        self.engine.register(summary=_with_every_loss(summary))
        if not group.is_pool:
            self._add_operating_points(scored, group, may_doubt=group.is_overall or self.spec.tolerance == 0)
        if group.is_overall or not group.is_pool:
            self._find_doubts(scored, group)
        if scored.doubts:
            return
        if self.extent.are_probabilities:
            # In exact mode, the external sort makes the table.
            summary = summary.join(self._calibrate(scored if self.spec.tolerance else None, group, running), "series")
        scored.binned.setdefault(group, []).append(_with_every_loss(summary))
        self._add_curves(scored, group)
        if group.holds_every_score:
            scored.every_score = tally
        if group.has_tallies:
            scored.tallies.append((group, scored.shelves["tallies"].add(tally)))

    def summarise_steps(self, scored: Scored, group: SeriesGroup, steps: pl.DataFrame) -> pl.DataFrame:
        """Add the curves and operating points, and return the ranking metrics."""
        self.rank(steps)
        summary = self._ranking_metrics(group)
        if not group.is_pool:
            self.engine.register(summary=summary)
            self._add_operating_points(scored, group, may_doubt=False)
        self._add_curves(scored, group)
        return summary

    def add_exact(self, scored: Scored, group: SeriesGroup, summary: pl.DataFrame, tenths: list[pl.DataFrame]) -> None:
        if tenths:
            summary = summary.join(self.exact_losses(pl.concat(tenths, rechunk=True), group, scored), "series")
        scored.exact.append(group.numbered(_with_every_loss(summary)))

    def rank(self, running: pl.DataFrame) -> pl.DataFrame:
        """Make a tally with running totals the one that the queries see as `ranked`."""
        running = in_full(running)
        self.engine.register(tally=running)
        self.engine.execute("classification/ranked")
        return running

    def exact_losses(self, tenths: pl.DataFrame, group: SeriesGroup, scored: Scored) -> pl.DataFrame:
        ece = self._calibrate(scored, group, in_full(tenths))
        return ece.join(self.engine.query("classification/exact_losses"), "series")

    def _ranking_metrics(self, group: SeriesGroup) -> pl.DataFrame:
        summary = self.engine.query("classification/ranking")
        if group.has_one_vs_one:
            return summary.join(self.engine.query("classification/one_vs_one"), "series")
        return summary.with_columns(ovo="auc", ovo_bound="auc_bound")

    def _calibrate(self, scored: Scored | None, group: SeriesGroup, sums: pl.DataFrame) -> pl.DataFrame:
        """Return each series' calibration error, and add the table behind it to `scored`."""
        self.engine.register(sums=sums)
        calibration = self.engine.query("classification/calibration")
        if scored:
            scored.shelves["calibration"].add(group.numbered(calibration.sort("series", "score_low")))
        self.engine.register(calibration=calibration)
        return self.engine.query("classification/calibration_error")

    def _add_curves(self, scored: Scored, group: SeriesGroup) -> None:
        curves = self.engine.query(
            "classification/curves", resolution=group.curve_resolution, longest_whole=group.longest_whole_curve
        )
        scored.shelves["curves"].add(group.numbered(curves.sort("series", "threshold", descending=[False, True])))

    def _add_operating_points(self, scored: Scored, group: SeriesGroup, *, may_doubt: bool) -> None:
        if (points := find_operating_points(self.engine, self.spec, self.extent)) is not None:
            scored.shelves["operating_points"].add(group.numbered(points))
            if may_doubt and (doubts := doubts_about_points(self.engine, self.spec)).height:
                scored.doubts.append(doubts)

    def _find_doubts(self, scored: Scored, group: SeriesGroup) -> None:
        """Note the bins that must be split."""
        wide = self.engine.query(
            "classification/wide_series",
            tolerance=(tolerance := self.spec.binning_tolerance * (POOL_SLACK if group.is_pool else 1)),
            overall=group.is_overall and not group.is_pool,
        )
        found = []
        if wide.height:
            self.engine.register(wide_series=wide)
            found.append(self.engine.query("classification/doubts", tolerance=tolerance))
        if self.spec.tolerance == 0 and group.holds_every_score:
            found.append(self.engine.query("classification/crowded_bins", most_rows=SCORES_PER_RANGE))
        scored.doubts += [doubts for doubts in found if doubts.height]


def _with_every_loss(summary: pl.DataFrame) -> pl.DataFrame:
    """Scores that are not probabilities have none."""
    return summary.with_columns(pl.lit(None, pl.Float64).alias(name) for name in LOSS_COLUMNS if name not in summary)
