"""Every way of writing the same scene gives the same result."""

import gzip
import json

import polars as pl
import pytest
from detection_support import (
    as_tables,
    assert_agrees,
    coco_figures,
    evaluate_scene,
    evaluate_with,
    looped_cells,
    our_cells,
    our_figures,
    random_scene,
    write_coco,
)
from PIL import Image
from support import row

import evalcore
from evalcore import EvalcoreError
from evalcore.sizes import Sizes

X, Y, W, H = (pl.col("bbox").list.get(n) for n in range(4))
SIZE = (256, 512)


@pytest.fixture
def scene():
    return random_scene(11, images=15)


@pytest.fixture
def plain_scene(scene):
    """With nothing that YOLO cannot say, and with numeric file names."""
    dataset, results = scene
    for entry in dataset["annotations"]:
        entry |= {"iscrowd": 0, "area": entry["bbox"][2] * entry["bbox"][3]}
    for image in dataset["images"]:
        image["file_name"] = f"{image['id']:06}.png"
    return dataset, results


def write_yolo(folder, entries, newline="\n"):
    folder.mkdir()
    for entry in entries:
        x, y, w, h = entry["bbox"]
        shares = [(x + w / 2) / SIZE[0], (y + h / 2) / SIZE[1], w / SIZE[0], h / SIZE[1]]
        fields = [entry["category_id"] - 1, *shares, *([entry["score"]] if "score" in entry else [])]
        with (folder / f"{entry['image_id']:06}.txt").open("a", newline="") as file:
            file.write(" ".join(map(str, fields)) + newline)
    return folder


@pytest.fixture
def yolo(tmp_path, plain_scene):
    dataset, results = plain_scene
    (tmp_path / "data.yaml").write_text("path: x\nnames:\n  0: c1\n  1: c2\n  2: c3\n")
    (tmp_path / "images").mkdir()
    for image in dataset["images"]:
        Image.new("L", SIZE).save(tmp_path / "images" / image["file_name"])
    return {
        "source": write_yolo(tmp_path / "predictions", results),
        "truth": write_yolo(tmp_path / "labels", dataset["annotations"], newline=" \r\n\r\n"),
        "names": tmp_path / "data.yaml",
        "images": tmp_path / "images",
    }


@pytest.mark.parametrize(
    ("columns", "keys"),
    [
        ({"x1": X, "y1": Y, "x2": X + W, "y2": Y + H}, {}),
        ({"XMin": X, "YMin": Y, "XMax": X + W, "YMax": Y + H}, {}),
        ({"cx": X + W / 2, "cy": Y + H / 2, "w": W, "h": H}, {}),
        ({"x": X, "y": Y, "w": W, "h": H}, {"box_format": "xywh"}),
        ({"x": X + W / 2, "y": Y + H / 2, "width": W, "height": H}, {"box_format": "cxcywh"}),
        ({"a": X, "b": Y, "c": X + W, "d": Y + H}, {"box": list("abcd"), "box_format": "xyxy"}),
        (
            {
                "x1": X / 256,
                "y1": Y / 512,
                "x2": (X + W) / 256,
                "y2": (Y + H) / 512,
                "image_width": 256,
                "image_height": 512,
            },
            {"normalized": True},
        ),
    ],
)
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_box_tables(tmp_path, scene, columns, keys, suffix):
    for name, table in zip(("found", "truth"), as_tables(*scene), strict=True):
        table = table.with_columns(**columns, category_id=pl.format("c{}", "category_id")).drop("bbox")
        getattr(table, f"write_{suffix}")(tmp_path / f"{name}.{suffix}")
    result = evalcore.evaluate_detection(tmp_path / f"found.{suffix}", truth=tmp_path / f"truth.{suffix}", **keys)
    assert_agrees(result, *scene)


def test_pandas_frames_whose_nulls_are_nan(scene):
    found, truth = (
        table.with_columns(x=X, y=Y, w=W, h=H, category_id=pl.format("c{}", "category_id")).drop("bbox").to_pandas()
        for table in as_tables(*scene)
    )
    assert truth["x"].isna().any()
    assert_agrees(evalcore.evaluate_detection(found, truth=truth, box_format="xywh"), *scene)


def test_huge_image_ids(scene):
    found, truth = (
        table.with_columns(pl.col("image_id") + 2**62, category_id=pl.format("c{}", "category_id"))
        for table in as_tables(*scene)
    )
    assert_agrees(evalcore.evaluate_detection(found, truth=truth, box_format="xywh"), *scene)


@pytest.mark.parametrize("spelling", ["{}", "img {}", "0{}"])
def test_coco_with_text_ids_breaks_ties_in_their_order(tmp_path, scene, spelling):
    dataset, results = scene
    for entry in (*dataset["annotations"], *results):
        entry["image_id"] = spelling.format(entry["image_id"])
    for image in dataset["images"]:
        image["id"] = spelling.format(image["id"])
    assert_agrees(evaluate_scene(tmp_path, dataset, results), dataset, results)


def test_coco_as_exporters_write_it(tmp_path, plain_scene):
    dataset, results = json.loads(json.dumps(plain_scene))
    awkward = 'a "}], {"image_id": [{ \\'
    for number, entry in enumerate(dataset["annotations"]):
        entry |= {"id": number, "iscrowd": False, "segmentation": [[1, 2]], "attributes": [{"a": awkward}, {}]}
        if number % 2:
            del entry["iscrowd"], entry["area"]
    for entry in results:
        entry |= {"category_id": float(entry["category_id"]), "note": awkward, "parts": [{"a": 1}, {"a": 2}]}
    dataset = {"info": {"annotations": [awkward]}, "licenses": [], "note": awkward} | {
        key: dataset[key] for key in ("annotations", "categories", "images")
    }
    files = write_coco(tmp_path, dataset, results, indent=2)
    for file in files.values():
        file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert_agrees(evaluate_with(Sizes(json_bytes_per_partition=2000), **files), *plain_scene)


def test_compressed_coco_in_a_folder_with_brackets(tmp_path, scene):
    (tmp_path / "run[1]").mkdir()
    for name, content in zip(("truth", "results"), scene, strict=True):
        (tmp_path / f"run[1]/{name}.json.gz").write_bytes(gzip.compress(json.dumps(content).encode()))
    result = evalcore.evaluate_detection(tmp_path / "run[1]/results.json.gz", truth=tmp_path / "run[1]/truth.json.gz")
    assert_agrees(result, *scene)


def test_an_empty_results_list(tmp_path, scene):
    result = evaluate_scene(tmp_path, scene[0], [])
    assert row(result, "ap", average="macro")["value"] == 0
    assert row(result, "precision", average="macro")["value"] is None


def test_an_unused_parent_category_may_repeat_a_name(tmp_path, scene):
    scene[0]["categories"].append({"id": 0, "name": "c1"})
    assert evaluate_scene(tmp_path, *scene).run["classes"] == ["c1 (0)", "c1", "c2", "c3"]


def test_yolo_folders(yolo, plain_scene):
    assert_agrees(evalcore.evaluate_detection(**yolo), *plain_scene)


def test_yolo_without_sizes_has_no_figures_by_area(yolo, plain_scene):
    labelled = {path.name for path in yolo["truth"].iterdir()}
    assert {path.name for path in yolo["source"].iterdir()} - labelled
    (yolo["truth"] / "blank.txt").touch()
    (yolo["truth"] / "classes.txt").write_text("c1\nc2\nc3\n\n")
    result = evalcore.evaluate_detection(yolo["source"], truth=yolo["truth"])
    by_area = ("small", "medium", "large")
    expected = {key: None if key[0].endswith(by_area) else value for key, value in coco_figures(*plain_scene).items()}
    assert our_figures(result) == pytest.approx(expected, abs=1e-12)
    assert our_cells(result) == looped_cells(*plain_scene)
    assert "sizes of the images are unknown" in row(result, "ap_small", average="macro")["reason"]


def test_yolo_predictions_against_coco(tmp_path, yolo, plain_scene):
    truth = write_coco(tmp_path, *plain_scene)["truth"]
    assert_agrees(evalcore.evaluate_detection(yolo["source"], truth=truth, names=yolo["names"]), *plain_scene)
    with pytest.raises(EvalcoreError, match="Give `names`"):
        evalcore.evaluate_detection(yolo["source"], truth=truth)


@pytest.mark.parametrize("offset", [0, 1])
def test_ultralytics_predictions_against_yolo_need_the_offset(tmp_path, yolo, plain_scene, offset):
    dataset, results = plain_scene
    shifted = [entry | {"category_id": entry["category_id"] - 1 + offset} for entry in results]
    keys = yolo | {"source": write_coco(tmp_path, dataset, shifted, "predictions.json")["source"]}
    assert_agrees(evalcore.evaluate_detection(**keys, category_offset=offset), *plain_scene)
    with pytest.raises(EvalcoreError, match="Set `category_offset`"):
        evalcore.evaluate_detection(**keys)
    with pytest.raises(EvalcoreError, match="Give `images`"):
        evalcore.evaluate_detection(**keys | {"images": None}, category_offset=offset)


def test_ultralytics_predictions_against_coco_go_by_file_name(tmp_path, scene):
    dataset, results = scene
    dataset["images"][0]["file_name"] = "val/000777000.jpg"
    stems = {image["id"]: f"shot_{image['id']}" for image in dataset["images"]} | {dataset["images"][0]["id"]: 777000}
    named = [entry | {"image_id": stems[entry["image_id"]]} for entry in results]
    files = write_coco(tmp_path, dataset, named, "predictions.json")
    assert_agrees(evalcore.evaluate_detection(**files, truth_class_ids=True), *scene)
    assert_agrees(evaluate_scene(tmp_path, dataset, named, image_key="file_name", truth_class_ids=True), *scene)


def test_stems_that_look_like_other_ids_are_not_guessed(tmp_path, scene):
    dataset, results = scene
    for image, other in zip(dataset["images"], reversed(dataset["images"]), strict=True):
        image["file_name"] = f"{other['id']}.jpg"
    files = write_coco(tmp_path, dataset, results, "predictions.json")
    with pytest.raises(EvalcoreError, match="Set `image_key`"):
        evalcore.evaluate_detection(**files)
    assert_agrees(evalcore.evaluate_detection(**files, image_key="id"), *scene)


def test_a_photograph_on_its_side_has_the_size_that_it_is_shown_in(yolo, plain_scene):
    turned = Image.Exif()
    turned[0x0112] = 6
    for path in list(yolo["images"].iterdir()):
        Image.new("L", SIZE[::-1]).save(path.with_suffix(".JPG"), exif=turned)
        path.unlink()
    matches = evalcore.evaluate_detection(**yolo).matches.collect()
    widest = max(entry["bbox"][0] + entry["bbox"][2] for entry in plain_scene[0]["annotations"])
    assert matches["truth_x2"].max() == widest


@pytest.mark.parametrize("stem", ["12.0", "a.b c", "x_jpg.rf.1f", "写真"])
def test_yolo_file_names(tmp_path, stem):
    for folder, score in (("labels", ""), ("found", " .9")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / f"{stem}.txt").write_text(f"0 .5 .5 .2 .2{score}")
    images = pl.DataFrame({"image": [f"val/{stem}.jpg"]})
    for keys in ({}, {"images": images}):
        result = evalcore.evaluate_detection(tmp_path / "found", truth=tmp_path / "labels", **keys)
        assert our_cells(result) == {("0", "0"): 1}
        assert result.matches.collect()["image"].to_list() == [stem]


def test_class_names_stay_text(yolo):
    yolo["names"].write_text("names: [no, 007, '{x}']")
    assert evalcore.evaluate_detection(**yolo).run["classes"] == ["no", "007", "{x}"]
