"""The tables of the report, as cells that are ready to show. Each is cut short, so the page stays small."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import polars as pl

from evalcore.aggregate.slices import describe_slice
from evalcore.metrics import metric_named
from evalcore.results.class_table import metrics_by_class
from evalcore.results.formatting import ABSENT, chance, number, title_of, with_interval
from evalcore.results.overview import Overview
from evalcore.results.summary import describe_view, headline_metrics
from evalcore.results.weak_spots import confused_pairs
from evalcore.tables import headline_rows

MAX_ROWS = 200
MAX_CONFUSED_PAIRS = 10
SLICE = ["slice_by", "slice"]

type Row = Mapping[str, Any]


class Cell(NamedTuple):
    text: str
    value: float | None = None
    """What a column of numbers is sorted by."""
    detail: str = ""
    look: str = ""
    """A CSS class."""


class Grid(NamedTuple):
    words: list[str]
    """The headings of the first columns, which hold words."""
    numbers: list[str]
    rows: list[list[Cell]]
    footnote: str = ""


def _grid(
    words: list[str], numbers: Iterable[str], rows: pl.DataFrame, cells: Callable[[Row], list[Cell]], source: str
) -> Grid:
    more = f"{rows.height - MAX_ROWS:,} more rows are in the table {source}." if rows.height > MAX_ROWS else ""
    return Grid(words, list(numbers), [cells(row) for row in rows.head(MAX_ROWS).iter_rows(named=True)], more)


def _measured(row: Row | None) -> Cell:
    text, interval = with_interval(row) if row else (ABSENT, "")
    return Cell(text, row["value"] if row else None, interval)


def _whole(count: float) -> Cell:
    return Cell(f"{count:,.0f}", count)


def _plain(value: float | None) -> Cell:
    return Cell(number(value), value)


def _change(row: Row) -> str:
    metric = metric_named(row["metric"])
    assert metric
    if abs(row["difference"]) <= row["error_bound"] or row["ci_low"] is None or row["ci_low"] <= 0 <= row["ci_high"]:
        return "unclear"
    return "better" if (row["difference"] > 0) == metric.higher_is_better else "worse"


def _difference(row: Row) -> Cell:
    text, interval = with_interval(row, "difference")
    return Cell(text, row["difference"], interval, _change(row))


def gates(checks: pl.DataFrame) -> Grid:
    def cells(row: Row) -> list[Cell]:
        words = [row["gate"], row["model"], describe_view(row), row["reason"] or ""]
        return [*map(Cell, words), _plain(row["value"])]

    return _grid(["Gate", "Model", "Where", "Note"], ["Value"], checks, cells, "gates")


def models(overview: Overview, metrics: list[str]) -> Grid:
    found = {(row["model"], row["metric"]): row for row in headline_metrics(overview.tables).to_dicts()}
    metrics = [
        name for name in metrics if any(row["value"] is not None for key, row in found.items() if key[1] == name)
    ]
    rows = [[Cell(model), *(_measured(found.get((model, name))) for name in metrics)] for model in overview.models()]
    return Grid(["Model"], [title_of(name, is_mean=True) for name in metrics], rows if metrics else [])


def comparisons(overview: Overview, metrics: list[str]) -> Grid:
    def cells(row: Row) -> list[Cell]:
        words = [Cell(row["model"]), Cell(title_of(row["metric"], is_mean=True)), Cell(_change(row), look=_change(row))]
        return [*words, _difference(row), Cell(chance(row["p_value"]), row["p_value"])]

    rows = overview.overall("comparisons").filter(pl.col("metric").is_in(metrics)).drop_nulls("difference")
    in_order = pl.col("model").cast(pl.Enum(overview.models())), pl.col("metric").cast(pl.Enum(metrics))
    rows = headline_rows(rows, overview.task).sort(in_order)
    return _grid(["Model", "Metric", "Change"], ["Difference", "p-value"], rows, cells, "comparisons")


def operating_points(overview: Overview) -> Grid:
    rates = {"tpr": "Recall", "precision": "Precision"} | ({} if overview.task == "detection" else {"fpr": "FPR"})

    def cells(row: Row) -> list[Cell]:
        goal = row["point"].replace("_", " ") + ("" if row["target"] is None else f" {row['target']:g}")
        # Rounding a threshold moves rows across it, so it is also given in full.
        threshold = _plain(row["threshold"])
        if threshold.value is not None and float(threshold.text.replace(",", "")) != threshold.value:
            threshold = threshold._replace(detail=f"{threshold.value}")
        words = [Cell(row["model"]), Cell(row["class"] or "All classes"), Cell(goal, detail=row["reason"] or "")]
        return [*words, threshold, _measured(row), *(_plain(row[rate]) for rate in rates)]

    rows = overview.overall("operating_points").sort(pl.col("class").is_not_null(), maintain_order=True)
    return _grid(["Model", "Class", "Goal"], ["Threshold", "Value", *rates.values()], rows, cells, "operating_points")


def classes(overview: Overview) -> Grid:
    """If there are too many, those with the lowest first metric."""
    names, rows = metrics_by_class(overview)
    rows = rows.drop_nulls("class")
    if rows.height > MAX_ROWS:
        rows = rows.sort(pl.col(names[0]).struct["value"].min().over("class"), nulls_last=True, maintain_order=True)

    def cells(row: Row) -> list[Cell]:
        return [Cell(row["class"]), Cell(row["model"]), _whole(row["support"]), *(_measured(row[own]) for own in names)]

    return _grid(["Class", "Model"], ["Support", *map(title_of, names)], rows, cells, "metrics")


def most_confused(overview: Overview) -> Grid:
    def cells(row: Row) -> list[Cell]:
        words = row["model"], row["actual"], row["predicted"]
        return [*map(Cell, words), _whole(row["count"]), _plain(row["share_of_actual"])]

    rows = confused_pairs(overview.tables).sort("weight", descending=True, maintain_order=True).head(MAX_CONFUSED_PAIRS)
    return _grid(
        ["Model", "True class", "Taken for"], ["Count", "Share of the true class"], rows, cells, "confused_pairs"
    )


def slices(overview: Overview, metrics: list[str]) -> tuple[Grid, Grid]:
    """The models side by side in the main metric, and then each model in all of `metrics`."""
    main, baseline = overview.main_metric or metrics[0], overview.spec.get("baseline")
    chosen, count = _chosen_slices(overview, main)

    def rows_of(table: str, names: list[str]) -> dict[tuple[Any, ...], Row]:
        is_chosen = pl.col("slice").is_in(chosen["slice"].implode(), nulls_equal=True) & (pl.col("slice_by") != "all")
        rows = overview.tables.all_time(table).filter(is_chosen, pl.col("metric").is_in(names)).collect()
        return {
            (row["slice_by"], row["slice"], row["model"], row["metric"]): row
            for row in headline_rows(rows, overview.task).to_dicts()
        }

    values, differences = rows_of("metrics", [*metrics, main]), rows_of("comparisons", [main])
    measured = {key[2] for key, row in values.items() if key[3] == main and row["value"] is not None}
    shown = [model for model in overview.models() if model in measured]
    reference = baseline if baseline in shown else next(iter(shown), "")
    rivals = [model for model in shown if model != reference]

    def difference(key: tuple[Any, ...], model: str) -> Cell:
        if (tested := differences.get((*key, model, main))) and tested["difference"] is not None:
            return _difference(tested)
        own, other = (_measured(values.get((*key, name, main))).value for name in (model, reference))
        return Cell(ABSENT) if own is None or other is None else Cell(number(own - other, sign="+"), own - other)

    side_by_side, in_full = [], []
    for *keys, support in chosen.select(*SLICE, "support").iter_rows():
        key, name = tuple(keys), Cell(describe_slice(*keys))
        cells = [
            *(_measured(values.get((*key, model, main))) for model in shown),
            *(difference(key, own) for own in rivals),
        ]
        side_by_side.append([name, _whole(support), *cells])
        in_full += [
            [name, Cell(model), *(_measured(values.get((*key, model, own))) for own in metrics)]
            for model in overview.models()
        ]
    more = "These are any slices that are clearly worse, and then the largest. "
    more += f"{count - MAX_ROWS:,} more rows are in the table metrics."
    headings = ["Support", *shown, *(f"{model} − {reference}" for model in rivals)]
    titles = [title_of(name, is_mean=True) for name in metrics]
    return (
        Grid(["Slice"], headings, side_by_side, more if count > MAX_ROWS else ""),
        Grid(
            ["Slice", "Model"],
            titles,
            in_full[:MAX_ROWS],
            f"These are the first {MAX_ROWS} rows." if len(in_full) > MAX_ROWS else "",
        ),
    )


def _chosen_slices(overview: Overview, metric: str) -> tuple[pl.DataFrame, int]:
    """And how many there are, which may be too many to fetch the metrics of all."""
    rows = overview.tables.all_time("metrics").filter(pl.col("slice_by") != "all", metric=metric)
    every = rows.group_by(SLICE, maintain_order=True).agg(pl.max("support")).collect()
    if every.height <= MAX_ROWS:
        return every, every.height
    weak = overview.worst_slices.select(SLICE).unique(maintain_order=True).with_row_index("rank")
    ranked = every.join(weak, SLICE, "left", nulls_equal=True, maintain_order="left")
    return ranked.sort("rank", -pl.col("support"), nulls_last=True, maintain_order=True).head(MAX_ROWS), every.height
