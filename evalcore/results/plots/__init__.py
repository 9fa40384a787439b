"""The plots, by name. Each draws on any axes, from the result tables alone."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from matplotlib.axes import Axes
lazy from matplotlib import pyplot

from evalcore.errors import EvalcoreError, listing, suggestion
from evalcore.layout import file_name
from evalcore.results.overview import Overview
from evalcore.results.plots import charts
from evalcore.results.plots.curves import draw_curves
from evalcore.results.plots.detection import draw_error_causes, draw_f1
from evalcore.results.plots.drawing import Drawing
from evalcore.results.plots.failures import draw_failures
from evalcore.results.plots.matrix import draw_matrix
from evalcore.results.plots.scores import draw_scores
from evalcore.results.plots.slices import draw_worst_slices
from evalcore.results.plots.style import LITERAL
from evalcore.results.plots.trends import draw_over_time

type Draw = Callable[..., Drawing]

OF_ANY_TASK: dict[str, Draw] = {"over_time": draw_over_time, "worst_slices": draw_worst_slices}
MATRICES: dict[str, Draw] = {
    "confusion_matrix": draw_matrix,
    "confusion_matrix_normalized": partial(draw_matrix, normalized=True),
}
OF_CLASSIFIERS: dict[str, Draw] = {
    "roc": partial(draw_curves, charts.ROC),
    "precision_recall": partial(draw_curves, charts.PRECISION_RECALL),
    "calibration": partial(draw_curves, charts.CALIBRATION),
    "gains": partial(draw_curves, charts.GAINS),
    "scores": draw_scores,
}
OF_DETECTORS: dict[str, Draw] = {
    "precision_recall": partial(draw_curves, charts.BOX_PRECISION_RECALL),
    "f1_confidence": draw_f1,
    "error_causes": draw_error_causes,
    "failures": draw_failures,
}


def plots_of(task: str) -> dict[str, Draw]:
    return (
        (OF_DETECTORS if task == "detection" else OF_CLASSIFIERS)
        | ({} if task == "multilabel" else MATRICES)
        | OF_ANY_TASK
    )


def draw_on(axes: Axes | None, overview: Overview, name: str, options: dict[str, Any]) -> Axes:
    """In the style that Matplotlib has at the moment. A name such as 'v1/roc' also gives the model."""
    folder, _, name = name.rpartition("/")
    if folder:
        options = {"model": next((own for own in overview.models() if file_name(own) == folder), folder)} | options
    if not (draw := (known := plots_of(overview.task)).get(name)):
        raise EvalcoreError(f"There is no plot {name!r}.{suggestion(name, known)} The plots are {listing(known)}.")
    takes = list(inspect.signature(draw).parameters)[2:]
    if unknown := options.keys() - takes:
        raise EvalcoreError(f"The plot {name!r} takes no {listing(sorted(unknown))}. Its options are {listing(takes)}.")
    if axes is None:
        _, axes = pyplot.subplots(layout="constrained")
    drawing = draw(axes, overview, **options)
    axes.set_title(drawing.title, **LITERAL)
    drawing.add_legend(axes)
    return axes
