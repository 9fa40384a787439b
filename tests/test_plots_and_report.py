import io
import shutil

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright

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
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_the_models_roc_chart_has_their_aucs_and_the_diagonal():
    frame = pl.DataFrame({"y": [0, 0, 1, 1], "a": [0.1, 0.2, 0.8, 0.9], "b": [0.1, 0.8, 0.2, 0.9]})
    plots = evalcore.evaluate(frame, label="y", models={"_a": "a", "b": "b", "rule": {"prediction": "y"}}).plots
    assert legend(plots["roc"]) == ["_a (AUC 1.000)", "b (AUC 0.750)", "Chance"]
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
        assert page.title().startswith(HOSTILE[1]) and page.locator("script").count() == 0
        assert all(name in page.inner_text("body") for name in HOSTILE)
        assert page.locator("h2").all_inner_texts()[:3] == ["Gates", "Models", f"Compared with {HOSTILE[0]}"]
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 13
        assert len([url for url in requests if not url.startswith("data:")]) == 1


def test_the_report_stays_small_with_ten_thousand_slices(tmp_path):
    random = np.random.default_rng(0)
    frame = pl.DataFrame(
        {"y": random.random(60_000) < 0.5, "s": random.random(60_000), "g": np.arange(60_000) % 10_000}
    )
    gate = {"metric": "accuracy", "by": "g", "min": 0.5}
    result = evalcore.evaluate(frame, label="y", models={"m": "s"}, by="g", gates=gate, output=tmp_path)
    page = (result.path / "report.html").read_text()
    assert len(page) < 1_000_000 and page.count("9,960 more rows") == 2


def test_the_summary_shows_a_target_of_zero():
    frame = pl.DataFrame({"y": [0, 1], "s": [0.1, 0.9]})
    assert "fpr 0.0 " in repr(evalcore.evaluate(frame, label="y", models={"m": "s"}, operating_points={"fpr": 0}))
