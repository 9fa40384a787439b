"""Bad input is refused with its cause, place and remedy. It never becomes a quiet mAP of 0."""

import json
import re

import polars as pl
import pytest
from detection_support import CORNERS, detections, random_scene, true_boxes, write_coco
from support import row

import evalcore

CAT = ("a", "cat", 0, 0, 10, 10)
TRUTH, FOUND = true_boxes(CAT, ("b", "dog", 0, 0, 10, 10)), detections((*CAT, 0.9))
NAN = float("nan")


def refusal(*phrases):
    return pytest.raises(evalcore.EvalcoreError, match="(?s)" + ".*".join(map(re.escape, phrases)))


@pytest.mark.parametrize(
    ("found", "phrases"),
    [
        ([(*CAT, 0.9), ("z{0}", *CAT[1:], 0.9)], ["image 'z{0}'", "does not declare", "null box"]),
        ([("y", *CAT[1:], 0.9), ("z", *CAT[1:], 0.9)], ["share no image", "include 'a', 'b'"]),
        ([(None, *CAT[1:], 0.9)], ["does not declare"]),
        ([("a", "cow", 0, 0, 1, 1, 0.9)], ["unknown class 'cow'", "'cat', 'dog'", "`classes`"]),
        ([("a", None, 0, 0, 1, 1, 0.9)], ["unknown class"]),
        ([("a", "cat", 9, 0, 1, 5, 0.9)], ["[9, 0, 1, 5] on image 'a' is inverted", "`box_format`"]),
        ([("a", "cat", 0, NAN, 1, 5, 0.9)], ["NaN or infinite coordinate"]),
        ([("a", "cat", 0, None, 1, 5, 0.9)], ["[0, null, 1, 5]", "missing"]),
        ([(*CAT, NAN)], ["NaN or infinite score"]),
        ([(*CAT, None)], ["missing, NaN or infinite score"]),
        ([("a", "cat", 0, 0, 0.5, 0.5, 0.9)], ["all end within 0.5", "`normalized`"]),
    ],
)
def test_bad_detections(tmp_path, found, phrases):
    detections(*found).write_parquet(tmp_path / "found.parquet")
    with refusal("found.parquet", *phrases):
        evalcore.evaluate_detection(tmp_path / "found.parquet", truth=TRUTH)


@pytest.mark.parametrize(
    ("truth", "phrase"),
    [
        (true_boxes(("a", "cat", 0, 9, 5, 1)), "is inverted"),
        (true_boxes(("a", "cat", 0, 0, 5)), "missing"),
        (true_boxes(("a", "cat", NAN, NAN, NAN, NAN)), "NaN"),
        (true_boxes(CAT, ("a", None, 0, 0, 5, 5)), "unknown class"),
        (true_boxes(CAT, (None, *CAT[1:])), "has no image"),
        (true_boxes(), "no images"),
        (true_boxes(("a",)), "list the classes"),
        (true_boxes(CAT, ("a", "Cat", 0, 0, 5, 5)), "differ only by case"),
        (true_boxes(CAT, ("a", "(background)", 0, 0, 5, 5)), "Rename that class"),
        (TRUTH.with_columns(crowd=2), "crowd flag 2"),
        (TRUTH.with_columns(area=-1), "area -1"),
        (TRUTH.drop("class"), "no column for the class"),
        (TRUTH.drop("x1"), "no columns for the box"),
    ],
)
def test_bad_truth(truth, phrase):
    with refusal(phrase):
        evalcore.evaluate_detection(FOUND, truth=truth)


@pytest.mark.parametrize(
    ("keys", "phrase"),
    [
        ({"source": FOUND.rename(dict(zip(CORNERS, "xywh", strict=True)))}, "does not say its format"),
        ({"source": FOUND.select("image", "class", "score", box=pl.concat_list(CORNERS))}, "Set `box_format`"),
        ({"source": {"source": FOUND.with_columns(b=[1, 2, 3]), "box": "b", "box_format": "xyxy"}}, "four numbers"),
        ({"box_format": "xywh"}, "say 'xyxy'"),
        ({"source": FOUND.drop("score")}, "no column for the score"),
        ({"source": None}, "give either `source`"),
        ({"models": {"v1": FOUND}}, "give either `source`"),
        ({"confidense": 0.5}, "Did you mean 'confidence'"),
        ({"iou": 45}, "iou"),
        ({"normalized": True}, "far beyond 1"),
        ({"by": "camera"}, "no column 'camera'"),
        ({"truth": true_boxes(CAT, ("a", "dog", 0, 0, 5, 5)), "by": "class"}, "several values of 'class'"),
        ({"truth": true_boxes(CAT, ("a", "cat", 0, 0, 5, 5)), "where": "x2 > 5"}, "only some rows of image 'a'"),
        ({"derive": {"class": "lower(class)"}}, "put it in that source"),
        ({"where": "image = 'z'"}, "passes `where`"),
        ({"images": pl.DataFrame({"image": ["a"], "site": [1]}), "by": "site"}, "no row for the images 'b'"),
    ],
)
def test_bad_specs(keys, phrase):
    with refusal(phrase):
        evalcore.evaluate_detection(**{"source": FOUND, "truth": TRUTH} | keys)


def test_an_empty_file_is_not_a_model_that_found_nothing(tmp_path):
    (tmp_path / "found.csv").touch()
    with refusal("found.csv is empty"):
        evalcore.evaluate_detection(tmp_path / "found.csv", truth=TRUTH)
    FOUND.clear().write_csv(tmp_path / "found.csv")
    assert evalcore.evaluate_detection(tmp_path / "found.csv", truth=TRUTH).run["rows_used"] == 0


def test_boxes_within_the_unit_square_are_not_taken_for_small_objects():
    found, truth = (table.with_columns(pl.col(CORNERS) / 20) for table in (FOUND, TRUTH))
    result = evalcore.evaluate_detection(found, truth=truth)
    assert [row(result, metric, class_="cat")["value"] for metric in ("ap", "ap_small")] == [1, None]


@pytest.mark.parametrize(
    ("spoil", "phrases"),
    [
        (lambda truth, found: found[3].update(bbox=[1, 2, 3]), ["results.json", "four numbers"]),
        (lambda truth, found: found[3].update(bbox=[1, 2, 3, 4, 5]), ["results.json", "four numbers"]),
        (lambda truth, found: found[3].update(bbox=[1, 2, -3, 4]), ["results.json", "inverted"]),
        (lambda truth, found: found[3].update(score=NAN), ["results.json", "NaN"]),
        (lambda truth, found: found[3].update(score="high"), ["results.json", "high"]),
        (lambda truth, found: found[3].pop("score"), ["results.json", "missing"]),
        (lambda truth, found: found[3].update(category_id=0), ["unknown class '0'", "`category_offset`"]),
        (lambda truth, found: found[3].update(category_id=1.5), ["unknown class '1.5'"]),
        (lambda truth, found: found[3].update(image_id=5000), ["'5000'", "does not declare"]),
        (lambda truth, found: truth.pop("categories"), ["truth.json", "no list of 'categories'"]),
        (lambda truth, found: truth["images"].append(truth["images"][0]), ["two entries of 'images'"]),
        (lambda truth, found: truth["annotations"][0].update(image_id=5000), ["truth.json", "does not list"]),
        (lambda truth, found: truth["annotations"][0].update(category_id=9), ["unknown class '9'"]),
        (lambda truth, found: truth["annotations"][0].pop("bbox"), ["truth.json", "missing"]),
        (lambda truth, found: truth["categories"][0].update(name="c2"), ["several classes are called 'c2'"]),
    ],
)
def test_bad_coco(tmp_path, spoil, phrases):
    scene = random_scene(0)
    spoil(*scene)
    with refusal(*phrases):
        evalcore.evaluate_detection(**write_coco(tmp_path, *scene))


@pytest.mark.parametrize("side", ["source", "truth"])
@pytest.mark.parametrize("kept", [slice(0), slice(300), slice(-1)])
def test_json_that_was_cut_short(tmp_path, side, kept):
    files = write_coco(tmp_path, *random_scene(0))
    files[side].write_text(files[side].read_text()[kept])
    with refusal(f"Cannot read {files[side]}"):
        evalcore.evaluate_detection(**files)


def test_coco_files_the_wrong_way_round(tmp_path):
    files = write_coco(tmp_path, *random_scene(0))
    with refusal("truth.json", "results are a JSON list"):
        evalcore.evaluate_detection(files["truth"], truth=files["source"])


def test_class_names_that_are_other_classes_ids(tmp_path):
    dataset, results = random_scene(0)
    for category in dataset["categories"]:
        category["name"] = str(category["id"] - 1)
    (tmp_path / "truth.json").write_text(json.dumps(dataset))
    keys = {"source": pl.DataFrame(results), "truth": tmp_path / "truth.json", "box_format": "xywh"}
    with refusal("`category_offset = 0`"):
        evalcore.evaluate_detection(**keys)
    assert evalcore.evaluate_detection(**keys, category_offset=0).run["classes"] == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("file", "text", "phrases"),
    [
        ("found/a.txt", "0 .5 .5 .2 .2", ["a.txt", "save_conf"]),
        ("found/a.txt", "2 .5 .5 .2 .2 .9", ["a.txt", "unknown class"]),
        ("found/a.txt", "0 50 50 20 20 .9", ["a.txt", "far beyond 1"]),
        ("found/a.txt", "0 .5 nan .2 .2 .9", ["a.txt", "NaN"]),
        ("labels/a.txt", "0 .1 .1 .5 .1 .5", ["a.txt", "`fields`"]),
        ("labels/a.txt", "0 0,5 0,5 0,2 0,2", ["a.txt", "0,5"]),
        ("labels/a.txt", "0.5 .5 .5 .2 .2", ["a.txt", "unknown class"]),
        ("labels/train/a.txt", "", ["both for the image 'a'"]),
        ("names.txt", "cat\n\ndog", ["names.txt", "class '1'"]),
        ("names.txt", "", ["no class names"]),
    ],
)
def test_bad_yolo(tmp_path, file, text, phrases):
    files = {"labels/a.txt": "0 .5 .5 .2 .2", "found/a.txt": "0 .5 .5 .2 .2 .9", "names.txt": "cat\ndog"}
    for name, content in (files | {file: text}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    with refusal(*phrases):
        evalcore.evaluate_detection(tmp_path / "found", truth=tmp_path / "labels", names=tmp_path / "names.txt")


@pytest.mark.parametrize("images", [None, pl.DataFrame({"image": ["a.jpg", "b.jpg"]})])
def test_yolo_folders_of_different_splits(tmp_path, images):
    for name, content in {"labels/a.txt": "0 .5 .5 .2 .2", "found/b.txt": "0 .5 .5 .2 .2 .9"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(content)
    with refusal("share no image"):
        evalcore.evaluate_detection(tmp_path / "found", truth=tmp_path / "labels", images=images)
