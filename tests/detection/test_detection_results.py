"""Small cases with known answers, the result tables and the plots."""

import pickle
import re
import runpy
import shutil

import polars as pl
import pytest
from detection_support import (
    BACKGROUND,
    as_tables,
    assert_agrees,
    detections,
    evaluate_scene,
    our_cells,
    our_figures,
    random_scene,
    true_boxes,
    write_coco,
)
from support import ROOT, row

import evalcore
from evalcore.pipeline import start_run
from evalcore.spec import DetectionSpec, Spec, parse_spec
from evalcore.spec.detection import BoxSource

MANUAL = ROOT / "docs" / "detection.md"
CAT = ("a", "cat", 0, 0, 10, 10)
PETS = true_boxes(CAT, ("a", "dog", 50, 50, 90, 90), ("b", "cat", 0, 0, 20, 20), ("c", "cat", 5, 5, 9, 9), ("d",))
GUESSES = detections(
    (*CAT, 0.9),
    ("a", "dog", 50, 50, 90, 90, 0.8),
    ("b", "dog", 0, 0, 20, 16, 0.7),
    ("d", "dog", 1, 2, 3, 4, 0.6),
    ("c", "cat", 5, 5, 9, 9, 0.1),
)


@pytest.mark.parametrize(
    ("truth", "found", "cells"),
    [
        pytest.param(
            [CAT],
            [("a", "cat", 30, 30, 40, 40, 0.8)],
            {("cat", BACKGROUND): 1, (BACKGROUND, "cat"): 1},
            id="no match in an image",
        ),
        pytest.param([("a",)], [(*CAT, 0.9), (*CAT, 0.7)], {(BACKGROUND, "cat"): 2}, id="no boxes in an image"),
        pytest.param(
            [CAT, ("a", "cat", 4, 0, 14, 10)],
            [(*CAT, 0.9), ("a", "cat", 1, 0, 11, 10, 0.8)],
            {("cat", "cat"): 2},
            id="second choice",
        ),
        pytest.param(
            [CAT],
            [("a", "dog", 0, 0, 10, 10, 0.3), ("a", "cat", 2, 0, 12, 10, 0.9)],
            {("cat", "cat"): 1, (BACKGROUND, "dog"): 1},
            id="confidence goes first",
        ),
        pytest.param([CAT], [], {("cat", BACKGROUND): 1}, id="no detections"),
        pytest.param([("a",)], [], {}, id="nothing at all"),
    ],
)
def test_small_cases(truth, found, cells):
    result = evalcore.evaluate_detection(detections(*found), truth=true_boxes(*truth), classes=["cat", "dog"])
    assert our_cells(result) == cells
    assert result.metrics.select(pl.col("value").is_not_null() | pl.col("reason").is_not_null()).to_series().all()
    assert not result.metrics["value"].is_nan().any()
    assert repr(result)
    assert ("model/confusion_matrix" in result.plots) == bool(cells)


def test_metrics_of_the_matrix():
    result = evalcore.evaluate_detection(GUESSES, truth=PETS, classes=["cat", "dog", "fox"])
    expected = {"precision": (1, 1 / 3, 1 / 2), "recall": (1 / 3, 1, 1 / 2), "f1": (1 / 2, 1 / 2, 1 / 2)}
    for metric, (cat, dog, micro) in expected.items():
        assert [row(result, metric, class_=name)["value"] for name in ("cat", "dog", "fox")] == [cat, dog, None]
        averages = [row(result, metric, average=name)["value"] for name in ("macro", "weighted", "micro")]
        assert averages == pytest.approx([(cat + dog) / 2, (3 * cat + dog) / 4, micro])
    assert row(result, "ap", average="macro")["reason"].endswith("undefined: fox")
    assert row(result, "ap_large", average="macro")["reason"] == "there are no large true boxes"
    assert [row(result, metric, class_="cat")["support"] for metric in ("ap", "ap_medium", "f1")] == [3, 0, 3]
    assert (result.run["rows_used"], result.run["classes"]) == (5, ["cat", "dog", "fox"])


def test_a_float32_score_is_compared_in_its_own_type():
    found = detections((*CAT, 0.3)).cast({"score": pl.Float32})  # just above the float64 0.3
    result = evalcore.evaluate_detection(found, truth=true_boxes(CAT), confidence=0.3)
    assert our_cells(result) == {("cat", BACKGROUND): 1}


@pytest.mark.parametrize(("scale", "shift"), [(100, 0), (20, -10), (1e-6, 0)])
def test_scores_on_any_scale(scale, shift):
    scaled = GUESSES.with_columns(pl.col("score") * scale + shift)
    result, plain = (evalcore.evaluate_detection(found, truth=PETS) for found in (scaled, GUESSES))
    assert our_figures(result) == our_figures(plain)
    assert result.operating_points["value"].to_list() == plain.operating_points["value"].to_list()


def test_matches_answer_questions_in_sql(tmp_path):
    evalcore.evaluate_detection(models={"v1": GUESSES, "v2": GUESSES.head(1)}, truth=PETS, output=tmp_path)
    query = """select image, outcome, actual, predicted, score, iou, y2, truth_y2
        from matches where model = 'v1' and outcome <> 'correct' order by image"""
    with evalcore.connect(tmp_path) as connection:
        assert connection.sql(query).fetchall() == [
            ("b", "confused", "cat", "dog", 0.7, 0.8, 16, 20),
            ("c", "missed", "cat", BACKGROUND, None, None, None, 9),
            ("d", "false_positive", BACKGROUND, "dog", 0.6, None, 4, None),
        ]
        counted = connection.sql("select model, actual, predicted, count(*) from matches group by all").fetchall()
        assert set(counted) == set(connection.sql("select model, actual, predicted, count from confusion").fetchall())
    plots = {path.relative_to(path.parents[1]).as_posix() for path in tmp_path.rglob("*.png")}
    assert {"v2/confusion_matrix.png", "v2/confusion_matrix_normalized.png", "v1/f1_confidence.png"} <= plots
    assert {"plots/precision_recall.png", "plots/f1_confidence.png"} <= plots
    assert not list(tmp_path.rglob("evalcore-boxes-*"))


def test_the_plot_has_predicted_classes_down_the_side():
    axes = evalcore.evaluate_detection(GUESSES, truth=PETS).plots["model/confusion_matrix"].axes[0]
    assert (axes.get_ylabel(), axes.get_xlabel()) == ("Predicted class", "True class")
    assert [label.get_text() for label in axes.get_yticklabels()] == ["cat", "dog", BACKGROUND]
    assert axes.images[0].get_array().tolist() == [[1, 0, 0], [1, 1, 1], [1, 0, 0]]


def test_slices_from_a_table_of_images_with_crosses_and_nulls(tmp_path):
    dataset, results = random_scene(1, images=20)
    lights = {image["id"]: ["day", "night", None][n % 3] for n, image in enumerate(dataset["images"])}
    images = pl.DataFrame({"file_name": [f"shot_{n}.jpg" for n in [*lights, -1]], "light": [*lights.values(), "?"]})
    by = ["light", ["light", "site"]]
    result = evaluate_scene(tmp_path, dataset, results, images=images, by=by, derive={"site": "'x'"})
    for light in ("day", "night"):
        own = [image for image in lights if lights[image] == light]
        assert_agrees(result, dataset, results, own, slice=light)
        assert_agrees(result, dataset, results, own, slice=f"{light},x")
    assert set(result.metrics.filter(slice_by="light")["slice"]) == {"day", "night", None}


def test_where_chooses_images(tmp_path):
    dataset, results = random_scene(2, images=20)
    result = evaluate_scene(tmp_path, dataset, results, where="camera <> 'a'")
    kept = [image["id"] for image in dataset["images"] if image["camera"] != "a"]
    assert_agrees(result, dataset, results, kept)
    assert result.run["rows_used"] == sum(guess["image_id"] in kept for guess in results)
    assert result.run["rows_read"] == len(results)


def test_models_that_share_a_table(tmp_path):
    dataset, results = random_scene(4)
    halves = {"v1": results[::2], "v2": results[1::2]}
    table = pl.concat(as_tables(dataset, half)[0].with_columns(model=pl.lit(name)) for name, half in halves.items())
    models = {name: {"source": table, "where": f"model = '{name}'"} for name in halves}
    truth = write_coco(tmp_path, dataset, results)["truth"]
    result = evalcore.evaluate_detection(models=models, truth=truth, box_format="xywh")
    for name, half in halves.items():
        assert_agrees(result, dataset, half, model=name)


def test_the_truth_may_derive_its_own_columns():
    truth = {"source": PETS.rename({"image": "shot"}), "derive": {"image": "shot"}}
    result = evalcore.evaluate_detection(GUESSES, truth=truth, by="shot")
    assert our_cells(result, slice="b") == {("cat", "dog"): 1}


def test_jobs_for_other_processes_carry_no_boxes(tmp_path):
    class Afar:
        shares_memory = False

        def map(self, step, jobs):
            def sent(value):
                assert len(pickle.dumps(value)) < 10_000
                return pickle.loads(pickle.dumps(value))

            return (sent(sent(step)(sent(job))) for job in jobs)

    scene = random_scene(6, images=200)
    spec = parse_spec(DetectionSpec, write_coco(tmp_path, *scene) | {"by": "camera"})
    with start_run(spec, Afar()) as run:
        for stage in (run.plan, run.aggregate, run.merge, run.compute, run.judge):
            stage()
        result = run.publish()
    assert_agrees(result, *scene)  # though the scratch files are gone
    assert result.matches.collect().height == sum(our_cells(result).values())
    assert result.scan("tallies").collect().is_empty()


def test_a_model_that_finds_nothing_has_every_slice(tmp_path):
    dataset, results = random_scene(2)
    dataset["images"].append({"id": 5000, "camera": "unused"})
    sources = {name: write_coco(tmp_path, dataset, own, f"{name}.json") for name, own in [("a", results), ("b", [])]}
    models = {name: files["source"] for name, files in sources.items()}
    result = evalcore.evaluate_detection(models=models, truth=tmp_path / "truth.json", by="camera", baseline="a")
    recall = result.metrics.filter(model="b", metric="recall", average="micro", slice_by="camera")
    assert dict(recall.select("slice", "value").rows()) == {"a": 0, "b": 0, "c": 0, "unused": None}
    assert result.run["rows_used"] == len(results)


def test_many_small_files_are_counted_and_others_are_skipped(tmp_path):
    dataset, results = random_scene(4)
    for entry in dataset["categories"]:
        entry["name"] = str(entry["id"])
    found, truth = as_tables(dataset, results)
    for number, rows in enumerate(found.iter_slices(10)):
        rows.write_parquet(tmp_path / f"{number:03}.parquet")
    (tmp_path / "README.md").write_text("Detections of last night.")
    result = evalcore.evaluate_detection(tmp_path, truth=truth, box_format="xywh")
    assert_agrees(result, dataset, results)
    assert (result.run["files_read"], result.run["files_skipped"]) == (number + 2, 1)


def test_the_command(tmp_path, cli):
    GUESSES.rename({"class": "animal"}).write_csv(tmp_path / "found.csv")
    PETS.rename({"class": "animal"}).write_csv(tmp_path / "truth.csv")
    shared = ["--truth", "truth.csv", "--column", "class=animal", "--box", "x1,y1,x2,y2"]
    done = cli("evaluate-detection", "--model", "v1=found.csv", *shared, "--classes", "dog,cat", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "5 detections, 2 classes" in done.stdout
    refused = cli("evaluate-detection", "found.csv", *shared, "--classes", "cat", cwd=tmp_path)
    assert (refused.returncode, "unknown class 'dog'" in refused.stderr) == (2, True)
    assert "Traceback" not in refused.stderr


@pytest.mark.xdist_group("prefect")
def test_the_example_runs_through_the_flow(tmp_path, cli, prefect_server):
    folder = shutil.copytree(
        ROOT / "examples/detection", tmp_path / "example", ignore=shutil.ignore_patterns("data", "results")
    )
    runpy.run_path(str(folder / "make_data.py"), run_name="__main__")
    done = cli("run", folder / "traffic.toml")
    assert done.returncode == 0, done.stderr
    direct = evalcore.evaluate_detection(folder / "data/large.parquet", truth=folder / "data/boxes.parquet")
    query = """select value from metrics
        where model = 'large' and metric = 'ap' and average = 'macro' and slice_by = 'all' """
    with evalcore.connect(folder / "results") as connection:
        assert connection.sql(query).fetchall() == [(pytest.approx(our_figures(direct)["ap", None]),)]
        assert connection.sql("select passed from gates").fetchall() == [(True,), (True,)]
        queries = re.findall(r"```sql\n(.*?)```", MANUAL.read_text(), re.DOTALL)
        assert queries
        for query in queries:
            assert connection.sql(query).fetchall(), query


def test_every_key_is_in_the_manual():
    own_keys = (DetectionSpec.model_fields.keys() - Spec.model_fields.keys()) | BoxSource.model_fields.keys()
    assert not [key for key in own_keys if f"`{key}" not in MANUAL.read_text()]
