"""Two sides that number, name or measure things differently are reconciled or refused, never scored as they are."""

import gzip
import json
from pathlib import Path

import polars as pl
import pytest
from detection_support import BACKGROUND, CORNERS, detections, our_cells, true_boxes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from support import row

from evalcore import EvalcoreError, evaluate_detection

NAMES = ["cat", "dog", "fox"]
SIZES = pl.DataFrame({"image": list("abcd"), "width": 200, "height": 200})
TRUTH = true_boxes(*((image, name, 0, 0, 100, 100) for image, name in zip("abc", NAMES, strict=True)))
FOUND = TRUTH.with_columns(score=0.9)
ALL_RIGHT = {(name, name): 1 for name in NAMES}


@pytest.fixture(autouse=True)
def _in_a_folder_with_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("names.txt", "\n".join(NAMES))


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    data = (content if isinstance(content, str) else json.dumps(content)).encode()
    Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return name


def results(images="abc", first_class=0):
    return [
        {"image_id": image, "category_id": number, "bbox": [0, 0, 100, 100], "score": 0.9}
        for number, image in enumerate(images, first_class)
    ]


def roboflow(stems="abc", fields=({}, {}, {})):
    images = [{"id": n + 1, "file_name": f"{stem}.jpg"} | fields[n] for n, stem in enumerate(stems)]
    categories = [{"id": number, "name": name} for number, name in enumerate(["animals", *NAMES])]
    return write("truth.json", {"images": images, "categories": categories, "annotations": results([1, 2, 3], 1)})


def yolo(folder, images="abc", score=""):
    for number, image in enumerate(images):
        write(f"{folder}/{image}.txt", f"{number % 3} .25 .25 .5 .5 {score}")
    return folder


def numbered(table, first):
    return table.with_columns(pl.col("class").replace_strict(NAMES, range(first, first + 3)))


def refused(message, *source, **keys):
    with pytest.raises(EvalcoreError, match=message):
        evaluate_detection(*source, **keys)


def test_ultralytics_against_roboflow():
    keys = {"source": write("predictions.json", results()), "truth": roboflow()}
    refused("Set `category_offset`", **keys)
    refused("Set `category_offset`", **keys, names="names.txt")
    refused("Give `names`", **keys, category_offset=0)
    assert our_cells(evaluate_detection(**keys, names="names.txt", category_offset=0)) == ALL_RIGHT


def test_names_that_disagree_with_the_categories():
    keys = {"truth": roboflow(), "names": "names.txt"}
    table = FOUND.with_columns(image=pl.Series([1, 2, 3]))
    own_ids = write("results.json", results([1, 2, 3], 1))
    refused("Set `category_offset`", numbered(table, 0), **keys)
    refused("`truth_class_ids = true`", own_ids, **keys)
    assert our_cells(evaluate_detection(table, **keys)) == ALL_RIGHT
    assert our_cells(evaluate_detection(numbered(table, 0), **keys, category_offset=0)) == ALL_RIGHT
    assert our_cells(evaluate_detection(own_ids, **keys, truth_class_ids=True)) == ALL_RIGHT


def test_a_truth_table_of_class_numbers_needs_the_offset():
    for found, first, offset in ((write("r.json", results(first_class=1)), 0, 1), (yolo("found", score=0.9), 1, -1)):
        keys = {"truth": numbered(TRUTH, first), "images": SIZES}
        refused("Set `category_offset`", found, **keys)
        assert row(evaluate_detection(found, **keys, category_offset=offset), "ap", average="macro")["value"] == 1


def test_yolo_folders_share_the_offset():
    models = {name: yolo(name, score=0.9) for name in ("v1", "v2")}
    result = evaluate_detection(models=models, truth=numbered(TRUTH, 1), images=SIZES, category_offset=-1)
    assert our_cells(result, model="v2") == {(name, name): 1 for name in "123"}


def test_tiny_coco_boxes_may_be_declared_pixels():
    found = write("results.json", [results([1], 1)[0] | {"bbox": [0, 0, 1, 1]}])
    refused("Set `normalized`", found, truth=roboflow())
    assert evaluate_detection(found, truth=roboflow(), normalized=False).run["rows_used"] == 1


def test_an_offset_leaves_class_names_alone():
    assert our_cells(evaluate_detection(FOUND, truth=TRUTH, category_offset=1)) == ALL_RIGHT


@pytest.mark.parametrize(
    ("file", "source"),
    [("run/predictions.json", "run"), ("run/predictions.json.gz", "run/p*"), ("run/v8.json", "run/v8.json")],
)
def test_stems_that_look_like_ids_under_any_name(file, source):
    write(file, results([1, 2], 2))
    refused("Set `image_key`", source, truth=roboflow(["000", "001", "002"]))


@pytest.mark.parametrize("keys", [{"box_format": "xyxy"}, {"normalized": True}, {"box": "corners"}])
def test_keys_that_no_source_takes(keys):
    files = {"source": write("results.json", results([1, 2, 3], 1)), "truth": roboflow()}
    refused("no table takes it: results.json", **files, **keys)
    assert our_cells(evaluate_detection(**files, box_format="xywh")) == ALL_RIGHT


def test_two_images_with_one_stem_in_different_files():
    for split in ("train", "val"):
        FOUND.with_columns(image=pl.format(split + "/{}.jpg", "image")).write_csv(f"{split}.csv")
    refused("'train/a.jpg', 'val/a.jpg' have the same file stem", "*.csv", truth=roboflow(), image_key="file_name")


def test_a_true_class_without_a_box():
    refused("class 'dog' but no coordinates", FOUND, truth=pl.concat([TRUTH, true_boxes(("d", "dog"))]))


def test_folders_that_are_not_plainly_yolo():
    write("pictures/a.jpg", "")
    refused("a.jpg, but no .txt files", {"source": "pictures", "format": "yolo"}, truth=yolo("labels"))
    write(f"{yolo('found', score=0.9)}/results.csv", "a,b\n1,2")
    refused("tables such as results.csv", "found", truth="labels")


def test_hidden_folders_are_skipped_but_not_a_cameras_files():
    found, labels = yolo("found", ["a", "b", "_DSC1"], 0.9), yolo("labels", ["a", "b", "_DSC1"])
    for stray in ("labels/.backup/a.txt", "labels/_old/b.txt", "found/.cache/log.csv"):
        write(stray, "stale")
    assert our_cells(evaluate_detection(found, truth=labels, names="names.txt")) == ALL_RIGHT


def test_predictions_mostly_of_another_split():
    keys = {"source": yolo("found", "abcd", 0.9), "truth": yolo("labels", "a"), "names": "names.txt"}
    refused("3 of the 4 images in found have no label file", **keys)
    result = evaluate_detection(**keys, images=SIZES, where="image = 'd'")
    assert our_cells(result) == {(BACKGROUND, "cat"): 1}


def test_shares_that_stick_out_are_not_small_objects():
    truth = TRUTH.with_columns(pl.col(CORNERS) / 98)
    small = row(evaluate_detection(truth.with_columns(score=0.9), truth=truth), "ap_small", average="macro")
    assert small["value"] is None
    assert "set `normalized`" in small["reason"]


def test_areas_in_shares():
    found, truth = (table.with_columns(pl.col(CORNERS) / 200, area=0.25) for table in (FOUND, TRUTH))
    refused("area 0.25.*Give areas in pixels", found, truth=truth, normalized=True, images=SIZES)


def test_an_image_outlives_its_boxes():
    truth = pl.concat([TRUTH, true_boxes(("d", "cat", 0, 0, 9, 9), ("e",))]).with_columns(shot="image")
    found = pl.concat([FOUND, detections(*((image, "cat", 0, 0, 9, 9, 0.9) for image in "de"))])
    result = evaluate_detection(found, truth={"source": truth, "where": "x2 > 10"}, by="shot")
    assert our_cells(result) == ALL_RIGHT | {(BACKGROUND, "cat"): 2}
    assert our_cells(result, slice="d") == {(BACKGROUND, "cat"): 1}


@pytest.mark.parametrize(
    "values", [(["a"], "z", 1), ({"a": 1}, {}, None), ([1], ["a"], [[2]]), ({"a": 1}, {"a": [1]}, {"b": "x"})]
)
def test_image_fields_of_mixed_types(values):
    truth = roboflow(fields=[{"camera": camera, "extra": value} for camera, value in zip("xyy", values, strict=True)])
    result = evaluate_detection(write("results.json", results([1, 2, 3], 1)), truth=truth, by="camera")
    assert our_cells(result, slice="x") == {("cat", "cat"): 1}


def test_a_gate_without_a_row_to_judge():
    refused("no micro average", FOUND, truth=TRUTH, gates={"metric": "ap", "average": "micro", "min": 0.5})
    refused("class 'cow'", FOUND, truth=TRUTH, classes=["cat"], gates={"metric": "ap", "class": "cow", "min": 0.5})
    refused("'roc_auc', which is a classifier's", FOUND, truth=TRUTH, gates=[{"metric": "roc_auc", "min": 0.5}])


def test_the_plots_labels():
    plots = evaluate_detection(FOUND, truth=TRUTH).plots
    assert plots["precision_recall"].axes[0].get_legend().get_texts()[0].get_text() == "model (mAP50 1.000)"
    assert (3, 3) not in [text.get_position() for text in plots["model/confusion_matrix_normalized"].axes[0].texts]
    for name in ("f1_confidence", "model/f1_confidence"):
        FigureCanvasAgg(plots[name]).draw()
        assert plots[name].axes[0].yaxis.label.get_window_extent().x0 >= 0


@pytest.mark.parametrize(("names", "angle"), [(["false", "true"], 0), (["a rather long name", "another long one"], 45)])
def test_labels_slant_only_when_they_would_collide(names, angle):
    truth = true_boxes(*(("a", name, 0, 0, 10, 10) for name in names))
    axes = evaluate_detection(truth.with_columns(score=0.9), truth=truth).plots["model/confusion_matrix"].axes[0]
    assert axes.get_xticklabels()[0].get_rotation() == angle
