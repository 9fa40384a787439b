"""What an evaluation returns."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal

import polars as pl
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from evalcore.paths import AnyPath
from evalcore.results.csv_fields import as_csv_fields
from evalcore.results.weak_spots import confused_pairs, worst_slices
from evalcore.tables import Tables
lazy from evalcore.results.class_table import class_table
lazy from evalcore.results.overview import Overview
lazy from evalcore.results.plots import draw_on
lazy from evalcore.results.plots.publishing import draw_all
lazy from evalcore.results.report import summary_html
lazy from evalcore.results.summary import summary_text


class Table(pl.DataFrame):
    """A Polars frame that can be written as CSV, although some of its columns hold maps and lists."""

    def write_csv(self, *arguments: Any, **options: Any) -> Any:
        return as_csv_fields(self).write_csv(*arguments, **options)

    def filter(self, *arguments: Any, **options: Any) -> Table:
        return Table(super().filter(*arguments, **options))

    def sort(self, *arguments: Any, **options: Any) -> Table:
        return Table(super().sort(*arguments, **options))


def _table(name: str) -> cached_property[pl.DataFrame]:
    return cached_property(lambda result: Table(result.scan(name).collect()))


class Result(Tables):
    """The tables and plots of one run. `docs/tables.md` describes the columns."""

    path: AnyPath | None = None
    """The run's folder, if it was published."""

    on_demand: Mapping[str, Callable[[], None]] = MappingProxyType({})
    """What makes each table that has not been made yet."""

    metrics = _table("metrics")
    confusion = _table("confusion")
    curves = _table("curves")
    calibration = _table("calibration")
    deciles = _table("deciles")
    operating_points = _table("operating_points")
    comparisons = _table("comparisons")
    error_causes = _table("error_causes")
    gates = _table("gates")
    left_out = _table("left_out")
    runs = _table("runs")

    def scan(self, table: str) -> pl.LazyFrame:
        if make := self.on_demand.get(table):
            make()
            self.on_demand = {name: own for name, own in self.on_demand.items() if name != table}
        return super().scan(table)

    @property
    def tallies(self) -> pl.LazyFrame:
        return self.scan("tallies")

    @property
    def matches(self) -> pl.LazyFrame:
        return self.scan("matches")

    @property
    def passed(self) -> bool:
        """Whether every gate passed."""
        return self.gates["passed"].all()

    @cached_property
    def plots(self) -> dict[str, Figure]:
        """Matplotlib figures, by the names that their files get."""
        return draw_all(self._overview)

    def plot(self, name: str, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw a plot such as "roc" on `ax`, or in a new pyplot figure, in your Matplotlib style.

        `docs/plots.md` lists the plots and their options, such as `model`, `class_`, `intervals` and `log`.
        """
        return draw_on(ax, self._overview, name, options)

    def table(
        self,
        format: Literal["text", "markdown", "latex"] = "text",
        *,
        model: str | None = None,
        metrics: Sequence[str] = (),
    ) -> str:
        """The metrics of each class and their macro average, with intervals."""
        return class_table(self._overview, format, model, metrics)

    @cached_property
    def _overview(self) -> Overview:
        return Overview(self)

    @cached_property
    def worst_slices(self) -> pl.DataFrame:
        return worst_slices(self)

    @cached_property
    def confused_pairs(self) -> pl.DataFrame:
        return confused_pairs(self)

    def _repr_html_(self) -> str:
        return summary_html(self)

    def __repr__(self) -> str:
        return summary_text(self, self.path)
