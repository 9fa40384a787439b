"""A detector's F1 against its confidence cut-off."""

import polars as pl
from matplotlib.figure import Figure

from evalcore.plots.curves import MOST_NAMED_CLASSES, WORST_CLASSES_NAMED
from evalcore.plots.style import FAINT, line_style, shortened

TITLE = "F1 against confidence at IoU 0.5"
LEGEND_TITLE = "Best F1 and its cut-off"
F1 = (2 * pl.col("tp") / (2 * pl.col("tp") + pl.col("fp") + pl.col("fn"))).alias("f1")


class _Chart:
    def __init__(self) -> None:
        self._lines: list[tuple[pl.DataFrame, str, dict[str, object], pl.DataFrame | None]] = []

    def add(self, points: pl.DataFrame, name: str, style: dict[str, object], best: pl.DataFrame | None) -> None:
        if best is not None:
            value, cut_off = best.select("value", "threshold").row(0)
            name = f"{shortened(name)} ({'never right' if cut_off is None else f'{value:.3f} at {cut_off:.3g}'})"
        self._lines.append((points, name, style, best))

    def draw(self, title: str) -> Figure | None:
        if not self._lines:
            return None
        labels = [label for _, label, _, _ in self._lines]
        # With width to spare, the height sets the square's size and the y label keeps its margin.
        figure = Figure(figsize=(5.7 + 0.08 * max(map(len, [*labels, LEGEND_TITLE])), max(4.7, 0.22 * len(labels))))
        axes = figure.subplots()
        handles = []
        for points, _, style, best in self._lines:
            [line] = axes.plot(points["threshold"].to_numpy(), points["f1"].to_numpy())
            line.set(**style)
            handles.append(line)
            if best is not None:
                axes.plot(best["threshold"], best["value"], "o", color=line.get_color(), markersize=4.5, zorder=4)
        axes.set(xlabel="Confidence", ylabel="F1", ylim=(-0.01, 1.01), box_aspect=1)
        axes.margins(x=0.01)
        axes.set_title(title, loc="left")
        axes.set_axisbelow(True)
        axes.grid()
        figure.legend(handles, labels, loc="outside right center", title=LEGEND_TITLE, alignment="left")
        return figure


def draw_f1_of_models(curves: pl.DataFrame, best: pl.DataFrame) -> Figure | None:
    chart = _Chart()
    for number, ((model,), of_model) in enumerate(best.group_by("model", maintain_order=True)):
        mean = _mean_f1(curves.filter(model=model))
        chart.add(mean, str(model), line_style(number), of_model.filter(pl.col("class").is_null()))
    return chart.draw(f"{TITLE}, macro average")


def draw_f1_of_classes(curves: pl.DataFrame, best: pl.DataFrame) -> Figure | None:
    if best.is_empty():
        return None
    chart, by_class = _Chart(), best.drop_nulls("class")
    style: dict[str, object] = {"color": "black", "zorder": 3}
    chart.add(_mean_f1(curves), "macro average", style, best.filter(pl.col("class").is_null()))
    lines = curves.drop_nulls("class").select("class", "threshold", F1).partition_by("class", as_dict=True)
    others: list[str] = []
    if by_class.height > MOST_NAMED_CLASSES:
        by_class = by_class.sort("value", maintain_order=True)
        by_class, others = (by_class.head(WORST_CLASSES_NAMED), by_class["class"][WORST_CLASSES_NAMED:].to_list())
    for number, name in enumerate(by_class["class"]):
        chart.add(lines[name,], name, line_style(number) | {"linewidth": 1.2}, by_class[number])
    if others:  # one line with gaps draws far faster than a thousand lines
        joined = pl.concat(part for name in others for part in (lines[name,], lines[name,].clear(1)))
        chart.add(joined, f"{len(others):,} better classes", {"color": FAINT, "linewidth": 0.5, "zorder": 1}, None)
    return chart.draw(f"{TITLE}: {shortened(best['model'][0], 40)}")


def _mean_f1(curves: pl.DataFrame) -> pl.DataFrame:
    """At the thresholds where every class has a point."""
    points = curves.drop_nulls("class")
    means = points.group_by("threshold").agg(F1.mean(), pl.len())
    return means.filter(pl.col("len") == points["class"].n_unique()).sort("threshold")
