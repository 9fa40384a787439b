"""`result.plot` on the caller's axes, and `result.table`."""

import io

import matplotlib
import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from PIL import Image
from pytest import approx
from scipy.stats import binomtest
from sklearn.metrics import average_precision_score, recall_score, roc_auc_score

import evalcore
from evalcore import EvalcoreError

RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(0, 3, 300)
PROBA = RANDOM.dirichlet([1, 1, 1], 300) * 0.8 + np.eye(3)[Y] * 0.2
NAMES = ["cat", "$5_& 100%", "a|b"]


@pytest.fixture(scope="module")
def multiclass():
    return evalcore.evaluate(label=Y, models={"a": PROBA, "b": PROBA[::-1]}, class_names=NAMES)


@pytest.fixture(scope="module")
def binary():
    days = np.datetime64("2026-03-01") + (np.arange(300) % 3).astype("timedelta64[D]")
    return evalcore.evaluate(label=Y == 1, models={"a": PROBA[:, 1]}, time=days, operating_points={"fpr": 0.1})


def column_wide():
    return Figure(figsize=(3.5, 3.2), layout="constrained").subplots()


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def test_a_plot_takes_the_callers_style_and_leaves_the_axes_their_room(multiclass, binary):
    with matplotlib.rc_context({"axes.prop_cycle": "cycler(color=['red', 'green', 'blue'])", "lines.linewidth": 3}):
        before = dict(matplotlib.rcParams)
        axes = multiclass.plot("roc", ax=column_wide(), class_=NAMES[1], intervals=True)
        binary.plot("roc", axes)
        assert dict(matplotlib.rcParams) == before
    curves = [line for line in axes.lines if len(line.get_xdata()) > 2]
    assert [(line.get_color(), line.get_linewidth()) for line in curves] == [("red", 3), ("green", 3), ("blue", 3)]
    assert len(legend(axes)) == 4 and legend(axes)[0].startswith(f"a (AUC {roc_auc_score(Y == 1, PROBA[:, 1]):.3f}, 0.")
    axes.figure.savefig(io.BytesIO(), format="svg")
    assert axes.get_position().width * 3.5 > 2.5


def test_the_area_under_the_precision_recall_plot_is_the_macro_average_of_the_table(multiclass):
    recall, precision = multiclass.plot("precision_recall", column_wide()).lines[0].get_data()
    assert np.diff(recall) @ precision[1:] == approx(average_precision_score(np.eye(3)[Y], PROBA), abs=0.002)


def test_the_band_and_the_marks_of_a_roc_curve(binary):
    axes = binary.plot("roc", column_wide(), band=True, points=True, log=True)
    point = binary.overall("operating_points").row(0, named=True)
    assert [[point["fpr"], point["tpr"]]] in [line.get_xydata().tolist() for line in axes.lines]
    recall, alarms = (
        binomtest(int(point[hit]), int(point[hit] + point[miss])).proportion_ci(method="wilson")
        for hit, miss in (("tp", "fn"), ("fp", "tn"))
    )
    assert np.isclose(axes.patches[0].get_xy(), [alarms.low, recall.high]).all(axis=1).any()
    assert axes.get_xscale() == "log"


def test_gains_scores_counts_and_a_metric_over_time(binary):
    y, scores = Y == 1, PROBA[:, 1]
    flagged, found = binary.plot("gains", column_wide()).lines[0].get_data()
    assert np.interp(0.2, flagged, found) == approx(y[np.argsort(-scores)][:60].sum() / y.sum())
    shares, edges, _ = binary.plot("scores", column_wide()).patches[0].get_data()
    assert shares == approx(np.histogram(scores[y], [-1, *edges[1:-1], 2])[0] / y.sum())
    assert sum(int(text.get_text()) for text in binary.plot("calibration", column_wide(), counts=True).texts) == y.sum()
    daily = binary.plot("over_time", column_wide(), metric="recall").lines[0].get_ydata()
    assert daily == approx([recall_score(y[day::3], scores[day::3] >= 0.5) for day in range(3)])


def test_every_published_plot_can_be_drawn_by_its_name(multiclass):
    for name, figure in multiclass.plots.items():
        axes = multiclass.plot(name, column_wide())
        axes.figure.savefig(io.BytesIO(), format="pdf")
        assert axes.get_title() == figure.axes[0].get_title("left")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("rock", {}, "Did you mean 'roc'"),
        ("roc", {"colour": "red"}, "takes no 'colour'"),
        ("roc", {"model": "c"}, "no model 'c'"),
        ("roc", {"class_": "dog"}, "no curves for the class 'dog'"),
        ("roc", {"band": True}, "Choose it with `class_`"),
        ("confusion_matrix", {}, "Choose one of 'a', 'b'"),
        ("over_time", {}, "needs `time`"),
    ],
)
def test_a_plot_that_cannot_be_drawn_says_why(multiclass, name, options, message):
    with pytest.raises(EvalcoreError, match=message):
        multiclass.plot(name, column_wide(), **options)


def test_svg_and_pdf_are_published_and_the_report_keeps_its_pictures(tmp_path):
    result = evalcore.evaluate(label=[0, 1], models={"m": [0, 1]}, output=tmp_path, plot_formats=["svg", "pdf"])
    starts = {file.suffix: file.read_bytes()[:5] for file in result.path.glob("plots/m/confusion_matrix.*")}
    assert starts == {".svg": b"<?xml", ".pdf": b"%PDF-"} and not (result.path / "errors.txt").exists()


def test_the_table_by_class_in_each_format(multiclass):
    hits = ((PROBA.argmax(axis=1) == 1) & (Y == 1)).sum()
    low, high = binomtest(hits, rows := (Y == 1).sum()).proportion_ci(method="wilson")
    cell = f"{hits / rows:.3f} ({low:.3f} to {high:.3f})"
    tables = {style: multiclass.table(style, model="a", metrics=["recall"]) for style in ("text", "markdown", "latex")}
    assert tables["text"].splitlines()[2].split() == f"{NAMES[1]} {rows} {cell}".split()
    assert (
        tables["markdown"].splitlines()[3] == rf"| \$5\_\& 100\% | {rows} | {cell} |" and r"a\|b" in tables["markdown"]
    )
    assert tables["latex"].splitlines()[5] == rf"\$5\_\& 100\% & {rows} & {cell} \\"
    assert len(multiclass.table().splitlines()) == 1 + 2 * 4


def test_a_detectors_curves_all_end_at_zero_and_its_failures_are_drawn(tmp_path):
    Image.new("RGB", (200, 100), "navy").save(tmp_path / "a.png")
    box = {"image": "a.png", "x1": [10, 100], "y1": 10, "x2": [50, 160], "y2": 50}
    truth, found = (
        pl.DataFrame(box | {"class": ["cat", "dog"]}),
        pl.DataFrame(box | {"class": "cat", "score": [0.9, 0.8]}),
    )
    result = evalcore.evaluate_detection(found, truth=truth, pictures=tmp_path, output=tmp_path / "out")
    axes = result.plot("precision_recall", column_wide(), model="model")
    assert len(legend(axes)) == len(axes.lines) == 3
    assert all(line.get_xdata()[0] == 0 and line.get_xydata()[-1].tolist() == [1, 0] for line in axes.lines)
    failures = result.plot("failures", column_wide())
    assert failures.texts[0].get_text() == "dog as cat 0.80\na.png" and len(failures.patches) == 2
    assert failures.patches[0].get_width() / failures.patches[0].get_height() == approx(60 / 40)
    page = (result.path / "report.html").read_text()
    assert 'alt="failures"' in page and page.index("mAP") < page.index("By size") < page.index("Operating points")
