import io
import os
import re
import resource
import shutil
from datetime import date, datetime

import matplotlib
import numpy as np
import polars as pl
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from playwright.sync_api import sync_playwright
from sklearn.metrics import roc_auc_score

import evalcore
from evalcore.results.plots.style import installed_cjk_fonts

HOSTILE = [
    "<script>document.title='x'</script>",
    '"><img src=x onerror="document.title=\'x\'">',
    "$\\frac{$ & {{ 7*7 }}",
    "_猫",
]


def multiclass(classes, size=400, **keys):
    random = np.random.default_rng(0)
    y = random.integers(0, len(classes), size)
    scores = random.dirichlet([1] * len(classes), size) / 2 + np.eye(len(classes))[y] * random.random((size, 1)) / 4
    frame = pl.DataFrame({"y": pl.Series(classes).gather(y), "p": scores, "g": random.choice(classes, size)})
    return evalcore.evaluate(frame, **{"label": "y", "classes": classes, "models": {"m": {"scores": "p"}}} | keys)


def legend(figure):
    return [text.get_text() for text in (figure.axes[0].get_legend() or figure.legends[0]).get_texts()]


def test_the_models_roc_chart_has_their_aucs_and_the_diagonal():
    frame = pl.DataFrame({"y": [0, 0, 1, 1], "a": [0.1, 0.2, 0.8, 0.9], "b": [0.1, 0.8, 0.2, 0.9]})
    plots = evalcore.evaluate(frame, label="y", models={"_a": "a", "b": "b", "rule": {"prediction": "y"}}).plots
    assert [label[:13] for label in legend(plots["roc"])] == ["_a (AUC 1.000", "b (AUC 0.750,", "rule", "Chance"]
    assert {"precision_recall", "calibration", "b/confusion_matrix", "rule/confusion_matrix_normalized"} <= set(plots)
    assert plots["b/confusion_matrix_normalized"].axes[0].images[0].get_array().tolist() == [[0.5, 0.5], [0.5, 0.5]]


def test_eighty_classes_keep_their_names_and_a_short_legend():
    plots = multiclass([f"class {number}" for number in range(80)], 2_000).plots
    assert len(plots["m/confusion_matrix"].axes[0].get_yticklabels()) == 80
    assert len(legend(plots["m/roc"])) == 10 and "74 better classes" in legend(plots["m/roc"])


@pytest.mark.filterwarnings("error")
def test_japanese_names_find_a_font():
    if not installed_cjk_fonts():
        pytest.skip("no Japanese font is installed")
    # Matplotlib warns of each glyph that it lacks.
    multiclass(["猫", "犬", "きつね"]).plots["m/confusion_matrix"].savefig(picture := io.BytesIO())
    assert picture.getvalue().startswith(b"\x89PNG")


def test_hostile_names_stay_text_in_a_browser(tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    models = {name: {"scores": "p"} for name in (HOSTILE[0], "../../escape")}
    gate = {"metric": "recall", "class": HOSTILE[1], "by": "g", "min": 0.99}
    keys = {
        "name": HOSTILE[1],
        "models": models,
        "baseline": HOSTILE[0],
        "by": "g",
        "gates": gate,
        "operating_points": {"f1": True},
    }
    result = multiclass(HOSTILE, output=tmp_path / "out", **keys)
    assert [path.name for path in tmp_path.iterdir()] == ["out"] and len(list(result.path.glob("plots/*/roc.png"))) == 2
    assert "<script>" not in result._repr_html_()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((result.path / "report.html").as_uri())
        assert page.title().startswith(HOSTILE[1]) and page.locator("script").count() == 1
        assert all(name in page.inner_text("body") for name in HOSTILE)
        assert page.locator("h2").all_inner_texts()[:3] == ["Models", "Gates", f"Compared with {HOSTILE[0]}"]
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 9
        assert len([url for url in requests if not url.startswith("data:")]) == 1


def test_the_report_stays_small_with_ten_thousand_slices(tmp_path):
    random = np.random.default_rng(0)
    frame = pl.DataFrame(
        {"y": random.random(60_000) < 0.5, "s": random.random(60_000), "g": np.arange(60_000) % 10_000}
    )
    gate = {"metric": "accuracy", "by": "g", "min": 0.5}
    result = evalcore.evaluate(frame, label="y", models={"m": "s"}, by="g", gates=gate, output=tmp_path)
    page = (result.path / "report.html").read_text()
    assert len(page) < 1_000_000 and page.count("9,800 more rows") == 1


def test_the_report_knows_which_way_is_better(tmp_path):
    random = np.random.default_rng(0)
    y = random.random(2_000) < 0.5
    frame = pl.DataFrame({"y": y, "noise": random.random(2_000), "good": (y + random.random(2_000)) / 2})
    models = {"noise": "noise", "good": "good", "same": "noise"}
    result = evalcore.evaluate(frame, label="y", models=models, baseline="noise", output=tmp_path)
    changes = re.findall(
        r'<td>(\w+)</td><td>(ROC AUC|Log loss)</td><td class="\w+">(\w+)', (result.path / "report.html").read_text()
    )
    assert changes == [
        ("good", "ROC AUC", "better"),
        ("good", "Log loss", "better"),
        ("same", "ROC AUC", "unclear"),
        ("same", "Log loss", "unclear"),
    ]


def test_the_summary_shows_a_target_of_zero():
    frame = pl.DataFrame({"y": [0, 1], "s": [0.1, 0.9]})
    assert "fpr 0.0 " in repr(evalcore.evaluate(frame, label="y", models={"m": "s"}, operating_points={"fpr": 0}))


PAIR = pl.DataFrame({"y": [0, 1], "s": [0.1, 0.9]})


def assert_is_whole(result):
    assert (result.path / "report.html").exists() and not (result.path / "errors.txt").exists()


@pytest.mark.parametrize(("label", "prediction"), [(0, 0), (1, 0), ("cat", "cat")])
def test_one_class_alone_gets_its_report(tmp_path, label, prediction):
    frame = pl.DataFrame({"y": [label] * 3, "p": prediction, "g": list("aab")})
    result = evalcore.evaluate(frame, label="y", models={"m": {"prediction": "p"}}, by="g", output=tmp_path)
    assert_is_whole(result)
    assert result.overall("metrics").filter(metric="accuracy")["value"].item() == (label == prediction)


@pytest.mark.parametrize(
    ("odd", "period"), [(date.max, "day"), (date.min, "day"), (date.max, "hour"), (date.min, "month")]
)
def test_a_date_that_stands_for_unknown_is_in_the_tables_but_off_the_plot(tmp_path, odd, period):
    frame = pl.concat(PAIR.with_columns(t=day) for day in (date(2026, 1, 1), date(2026, 3, 1), odd))
    keys = {"time": "t", "period": period, "windows": [2], "gates": {"metric": "roc_auc", "min": 0.9}}
    result = evalcore.evaluate(frame, label="y", models={"m": "s"}, output=tmp_path, **keys)
    assert_is_whole(result)
    assert result.passed and odd.year in result.metrics["period"].dt.year()
    axes = result.plots["over_time"].axes[0]
    assert axes.get_title("left").endswith("not shown: 1)") and np.nansum(axes.lines[0].get_ydata()) == 2


def test_a_long_gap_in_time_is_a_short_break_in_the_line():
    hours = [datetime(1970, 1, 1), datetime(2026, 1, 1, 0), datetime(2026, 1, 1, 1)]
    frame = pl.concat(PAIR.with_columns(t=hour) for hour in hours)
    plots = evalcore.evaluate(frame, label="y", models={"m": "s"}, time="t", period="hour").plots
    np.testing.assert_equal(plots["over_time"].axes[0].lines[0].get_ydata(), [1, np.nan, np.nan, 1, 1])


def test_a_failed_plot_costs_nothing_else(tmp_path, caplog):
    with matplotlib.rc_context({"legend.numpoints": 0}):  # which no legend can be drawn with
        result = evalcore.evaluate(PAIR, label="y", models={"m": "s"}, output=tmp_path)
    assert evalcore.connect(tmp_path).sql("select value from metrics where metric = 'roc_auc'").fetchall() == [(1,)]
    assert {file.stem for file in result.path.rglob("*.png")} == {"confusion_matrix", "confusion_matrix_normalized"}
    for text in (caplog.text, (result.path / "report.html").read_text(), (result.path / "errors.txt").read_text()):
        assert "Could not make the plot roc: " in text
    assert "errors.txt" in repr(result)


@pytest.mark.parametrize(
    ("package", "lost", "kept"), [("matplotlib", "the plots", "report.html"), ("jinja2", "the report", "plots")]
)
def test_a_broken_library_does_not_cost_the_tables(tmp_path, cli, package, lost, kept):
    (tmp_path / f"{package}.py").write_text("raise ImportError('a broken install')")
    PAIR.write_csv(tmp_path / "log.csv")
    done = cli("evaluate", "log.csv", "--label", "y", "--score", "s", "--output", "out", cwd=tmp_path)
    assert done.returncode == 0 and f"Could not make {lost}: ImportError: a broken install" in done.stderr
    [run] = tmp_path.glob("out/*/runs/*")
    assert (run / kept).exists() and "Traceback" in (run / "errors.txt").read_text()
    assert evalcore.connect(tmp_path / "out").sql("select rows_used from runs").fetchall() == [(2,)]


@pytest.mark.skipif(os.name != "posix", reason="limits the size of files")
def test_a_disk_that_fills_at_the_report_is_still_a_full_disk(tmp_path, cli):
    PAIR.write_csv(tmp_path / "log.csv")
    arguments = ["evaluate", tmp_path / "log.csv", "--label", "y", "--score", "s", "--output", tmp_path / "out"]
    done = cli(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000)))
    assert done.returncode == 3 and "The disk is full" in done.stderr and not list(tmp_path.glob("out/*/runs/*"))


@pytest.mark.parametrize("classes", [["a", "b", "c"], ["W" * 30, "M" * 30, "a"], [str(n) for n in range(100)]])
def test_labels_stay_inside_the_picture_and_clear_of_the_legend(classes):
    for name, figure in multiclass(classes).plots.items():
        FigureCanvasAgg(figure).draw()
        plot = figure.axes[0].get_tightbbox(for_layout_only=True)
        right = min([figure.bbox.x1, *(legend.get_window_extent().x0 for legend in figure.legends)])
        assert 0 <= plot.x0 < plot.x1 <= right and 0 <= plot.y0 < plot.y1 <= figure.bbox.y1, name


@pytest.mark.filterwarnings("error")
def test_a_japanese_slice_finds_a_font():
    if not installed_cjk_fonts():
        pytest.skip("no Japanese font is installed")
    frame = pl.DataFrame({"y": 1, "p": [0] * 50 + [1] * 50, "g": ["東京"] * 50 + ["Oslo"] * 50})
    figure = evalcore.evaluate(frame, label="y", models={"m": {"prediction": "p"}}, by="g").plots["worst_slices"]
    figure.savefig(io.BytesIO())
    assert figure.axes[0].get_yticklabels()[0].get_text() == "g = 東京"


def test_the_report_puts_a_slice_s_models_together_and_counts_unmatched_labels(tmp_path):
    log = pl.DataFrame({"id": [1, 2, 3, 4], "s": [0.1, 0.9, 0.2, 0.8], "g": list("aabb")})
    labels = {"source": pl.DataFrame({"id": [1, 2, 3, 4, 5], "y": [0, 1, 0, 1, 1]}), "on": "id"}
    result = evalcore.evaluate(log, label="y", labels=labels, models={"m": "s", "n": "s"}, by="g", output=tmp_path)
    page = (result.path / "report.html").read_text()
    assert re.findall(r"<td>g = (.)</td><td>(.)</td>", page) == [("a", "m"), ("a", "n"), ("b", "m"), ("b", "n")]
    assert all("matched no prediction: 1 of 5." in text for text in (page, repr(result)))


def test_the_verdict_says_when_the_winner_has_lost_the_last_days(tmp_path):
    random = np.random.default_rng(0)
    day, y = np.arange(24_000) % 12, random.random(24_000) < 0.3
    old, new = (y + noise * random.normal(size=24_000) for noise in (1, np.where(day < 9, 0.6, 1.3)))
    days = np.datetime64("2026-03-01") + day.astype("timedelta64[D]")
    keys = {"time": days, "windows": [3], "baseline": "old", "gates": {"metric": "roc_auc", "min": 0.74}}
    result = evalcore.evaluate(label=y, models={"old": old, "new": new}, output=tmp_path, **keys)
    page = (result.path / "report.html").read_text()
    gates, overall, window, days = re.findall(r"<p>(.*?)</p>", page.partition("<dl>")[0])
    assert "1 of 2 gate checks failed" in gates and "(new, 2026-03-12)" in gates
    assert overall.startswith(f"Over all time, new is ahead of old in ROC AUC: {roc_auc_score(y, new):.3f} against")
    lead = roc_auc_score(y[day >= 9], old[day >= 9]) - roc_auc_score(y[day >= 9], new[day >= 9])
    assert window.startswith("In the 3 days up to 2026-03-12, old is ahead of new") and f"of {lead:+.3f} (+" in window
    assert days == "But new was behind in each of the last 3 days."
    assert "2026-03-01 to 2026-03-12" in page and f"{100 * y.mean():.3g}%" in page


def test_the_reports_tables_sort_and_filter_in_a_browser(tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    sizes = {"a": 1200, "b": 90, "c": 300, "d": 40, "e": 20, "ab": 100}
    groups = np.repeat(list(sizes), list(sizes.values()))
    random = np.random.default_rng(0)
    y, scores = random.random((2, len(groups)))
    result = evalcore.evaluate(label=(y < 0.5) & (groups != "d"), models=scores, by={"g": groups}, output=tmp_path)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(offline=True, viewport={"width": 390, "height": 800})
        page.goto((result.path / "report.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        table = page.locator("h2:has-text('by slice') + .grid")

        def shown():
            return [
                text.removeprefix("g = ") for text in table.locator("tbody tr:visible td:first-child").all_inner_texts()
            ]

        table.get_by_role("button", name="Support").click()
        assert shown() == sorted(sizes, key=sizes.get)
        table.get_by_role("button", name="Support").press("Enter")
        assert shown() == sorted(sizes, key=sizes.get, reverse=True)
        for _ in range(2):
            table.get_by_role("button", name="model").click()
            assert shown()[-1] == "d"  # which has no AUC
        table.get_by_role("button", name="Slice").click()
        table.get_by_role("searchbox").fill("B")
        assert shown() == ["ab", "b"]


@pytest.mark.parametrize(
    ("baseline", "verdict"),
    [("full", "full is ahead of shadow in ROC AUC on the rows that both scored, a"), (None, "scored different rows")],
)
def test_the_verdict_ranks_a_shadow_model_on_shared_rows_alone(tmp_path, baseline, verdict):
    random = np.random.default_rng(0)
    y, is_seen = random.random(2_000) < 0.5, np.arange(2_000) < 1_000
    full = np.where(is_seen, y + random.normal(0, 0.3, 2_000), random.normal(0.5, 2, 2_000))
    shadow = pl.Series(y + random.normal(0, 0.7, 2_000)).set(pl.Series(~is_seen), None)
    models = {"full": full, "shadow": {"score": shadow, "optional": True}}
    result = evalcore.evaluate(label=y, models=models, baseline=baseline, output=tmp_path)
    assert verdict in (result.path / "report.html").read_text()
