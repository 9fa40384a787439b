"""Folders and files as they come: YOLO's variants, Pascal VOC, other text, data.yaml, and other sets of labels."""

import numpy as np
import pytest
from detection_support import (
    BACKGROUND,
    assert_agrees,
    detections,
    our_cells,
    our_figures,
    random_scene,
    true_boxes,
    write_coco,
)
from PIL import Image

import evalcore
from evalcore import EvalcoreError

LABELS = {"a": "0 .3 .4 .2 .2\n1 .7 .6 .3 .4", "b": "1 .5 .5 .4 .6"}
FOUND = {name: text.replace("\n", " .9\n") + " .05" for name, text in LABELS.items()}


def write(folder, texts, suffix=".txt"):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / f"{name}{suffix}").write_text(text, encoding="utf-8")
    return folder


def mean_ap(*source, **keys):
    return our_figures(evalcore.evaluate_detection(*source, **keys))["ap", None]


@pytest.mark.parametrize(
    ("line", "refusal", "fields"),
    [
        ("{0} .6 {1} {2} {3} {4}", "fit the true boxes as `class score", "class score cx cy w h"),
        ("{0} {1} {2} {3} {4} .6 7", "`fields`", "class cx cy w h score _"),
        ("{0} {1} {2} {3} {4} 7", "the id of a track", "class cx cy w h score"),
    ],
)
def test_lines_in_another_order_are_refused_until_it_is_stated(tmp_path, line, refusal, fields):
    texts = {name: "\n".join(line.format(*own.split()) for own in text.splitlines()) for name, text in LABELS.items()}
    keys = {"source": write(tmp_path / "found", texts), "truth": write(tmp_path / "labels", LABELS)}
    with pytest.raises(EvalcoreError, match=refusal):
        mean_ap(**keys)
    assert mean_ap(**keys, fields=fields) == 1


def test_polygons_repeated_lines_and_linked_folders(tmp_path):
    labels = write(tmp_path / "labels", {"a": "0 .2 .3 .4 .3 .3 .5\n1 .7 .6 .3 .4\n1 .7 .6 .3 .4"})
    (labels / "more").symlink_to(write(tmp_path / "elsewhere", {"b": LABELS["b"]}))
    (tmp_path / "elsewhere" / "back").symlink_to(labels)
    assert mean_ap(write(tmp_path / "found", FOUND), truth=labels) == 1


@pytest.mark.parametrize(
    ("side", "line", "message"),
    [
        ("labels", "0 .5 .3 .7 .5 .5 .7 .3 .5", "oriented boxes do"),
        ("labels", "0 .5 .5 .4 .4 .4 .4 2 .6 .6 1", "boxes with keypoints"),
        ("labels", "0 .5 .5 .4 .4 .4 .4 2", "Masks, oriented boxes and keypoints"),
        ("found", "0 .2 .3 .4 .3 .3 .5 .9", "Masks, oriented boxes and keypoints"),
    ],
)
def test_other_shapes_in_text_files_are_refused(tmp_path, side, line, message):
    folders = {
        "labels": write(tmp_path / "labels", {"a": LABELS["a"]}),
        "found": write(tmp_path / "found", {"a": FOUND["a"]}),
    }
    write(folders[side], {"a": line})
    with pytest.raises(EvalcoreError, match=message):
        mean_ap(folders["found"], truth=folders["labels"])


def test_the_result_says_when_low_scores_are_missing(tmp_path):
    truth = write(tmp_path / "labels", LABELS)
    cut = write(tmp_path / "cut", {name: text.replace(".05", ".26") for name, text in FOUND.items()})
    assert "no score below 0.26" in repr(evalcore.evaluate_detection(cut, truth=truth))
    assert not evalcore.evaluate_detection(write(tmp_path / "all", FOUND), truth=truth).run["notes"]


@pytest.mark.parametrize(
    "split", ["val: images/val", "path: pets\nval: [images/val]", "val: ../images/val", "val: val.txt"]
)
def test_data_yaml_is_the_truth_and_its_pictures_show_the_failures(tmp_path, split):
    root = write(tmp_path / "pets", {"val": "./images/val/a.jpg\n./images/val/b.jpg\n./images/val/empty.jpg"})
    write(root / "labels/val", LABELS)
    (root / "images/val").mkdir(parents=True)
    for name in ("a", "b", "empty"):
        Image.new("RGB", (200, 100), "grey").save(root / "images/val" / f"{name}.jpg")
    (root / "data.yaml").write_text(f"{split}\nnames: [cat, dog]")
    found = write(tmp_path / "found", FOUND | {"empty": "0 .5 .5 .1 .1 .3"})
    result = evalcore.evaluate_detection(found, truth=root / "data.yaml")
    assert our_figures(result)["ap_medium", "dog"] == 1 and our_cells(result)[BACKGROUND, "cat"] == 1
    assert result.matches.filter(image="empty").collect()["picture"].item() == str(root / "images/val/empty.jpg")
    with pytest.raises(EvalcoreError, match="no split 'test'"):
        evalcore.evaluate_detection(found, truth=root / "data.yaml", split="test")


def voc(*objects):
    def box(x1, x2):
        return f"<bndbox><xmin>{x1}</xmin><ymin>0</ymin><xmax>{x2}</xmax><ymax>10</ymax></bndbox>"

    hand = f"<part><name>hand</name>{box(1, 2)}</part>"
    tags = (f"<name>{name}</name>{hand}{box(x1, x2)}<difficult>{hard}</difficult>" for name, x1, x2, hard in objects)
    size = "<size><width>100</width><height>50</height></size>"
    return f"<annotation>{size}{''.join(f'<object>{own}</object>' for own in tags)}</annotation>"


def test_a_difficult_box_is_neither_a_hit_nor_a_miss(tmp_path):
    boxes = {
        "a": [("traffic light", 0, 10, 0), ("traffic light", 20, 30, 1)],
        "b": [("café", 0, 10, 0), ("café", 50, 60, 1)],
        "c": [],
    }
    as_xml = write(tmp_path / "xml", {name: voc(*own) for name, own in boxes.items()}, ".xml")
    lines = {
        name: "\n".join(f"{n} {x1} 0 {x2} 10{' difficult' * hard}" for n, x1, x2, hard in own)
        for name, own in boxes.items()
    }
    as_text = {"source": write(tmp_path / "text", lines), "fields": "class left top right bottom"}
    found = {
        "a": "traffic light 0.9 20 0 30 10\ntraffic light 0.8 20 0 30 10\ntraffic light 0.7 0 0 10 10",
        "b": "café,0.5,0,0,10,10",
    }
    for truth in (as_xml, as_text):
        result = evalcore.evaluate_detection(
            write(tmp_path / "found", found), truth=truth, fields="class score x1 y1 x2 y2"
        )
        assert our_figures(result)["ap", None] == 1
        assert our_cells(result) == {("café", "café"): 1, ("traffic light", "traffic light"): 1}
    yolo = write(tmp_path / "yolo", {"a": "0 .05 .1 .1 .2 .9", "b": "1 .05 .1 .1 .2 .9"})
    assert mean_ap(yolo, truth=as_xml, names=["traffic light", "café"]) == 1
    write(as_xml, {"c": "<annotation><object>"}, ".xml")
    with pytest.raises(EvalcoreError, match=r"c\.xml as XML"):
        mean_ap(yolo, truth=as_xml)


def test_coco_in_memory_and_wrapped_in_an_object(tmp_path):
    dataset, results = random_scene(1)
    with_arrays = [own | {"bbox": np.array(own["bbox"]), "score": np.float64(own["score"])} for own in results]
    assert_agrees(evalcore.evaluate_detection(with_arrays, truth=dataset), dataset, results)
    assert_agrees(evalcore.evaluate_detection([], truth=dataset), dataset, [])
    renumbered = {
        "categories": [own | {"id": 3 - own["id"]} for own in dataset["categories"]],
        "annotations": [own | {"category_id": 3 - own["category_id"]} for own in results],
    }
    for wrapped in ({"model": {"layers": [1]}, "predictions": results}, renumbered):
        assert_agrees(evalcore.evaluate_detection(**write_coco(tmp_path, dataset, wrapped)), dataset, results)
    images = [own | {"file_name": "other.jpg"} for own in dataset["images"]]
    with pytest.raises(EvalcoreError, match="another picture"):
        evalcore.evaluate_detection(renumbered | {"images": images}, truth=dataset)


def test_results_with_masks_are_named_as_box_ap_and_masks_alone_are_refused():
    dataset, results = random_scene(1)
    masked = [own | {"segmentation": {"size": [9, 9], "counts": b"ab"}} for own in results]
    assert "box AP" in repr(evalcore.evaluate_detection(masked, truth=dataset))
    with pytest.raises(EvalcoreError, match="'segmentation' but no 'bbox'"):
        evalcore.evaluate_detection([{key: own[key] for key in own.keys() - {"bbox"}} for own in masked], truth=dataset)


def boxes(*names):
    return [("a", name, 20 * place, 0, 20 * place + 10, 10) for place, name in enumerate(names)]


def test_classes_that_only_the_detector_knows_are_its_false_positives():
    truth = true_boxes(*boxes("cat", "dog", "owl"))
    found = detections(*((*box, 0.9) for box in boxes("cat", "dog", "owl", "kite")))
    result = evalcore.evaluate_detection(found, truth=truth)
    assert our_cells(result)[BACKGROUND, "kite"] == 1 and our_figures(result)["ap", None] == 1
    for names, message in [(["cat", "hund", "eule"], "unknown class 'hund'"), (["cat", "dog", "Owl"], "only by case")]:
        with pytest.raises(EvalcoreError, match=message):
            evalcore.evaluate_detection(detections(*((*box, 0.9) for box in boxes(*names))), truth=truth)


def test_a_pretrained_detector_meets_another_set_of_labels(tmp_path):
    truth = true_boxes(*boxes("vehicle", "vehicle", "walker", "sign"))
    names = ["car", "truck", "person", "sign", "kite"]
    lines = "\n".join(f"{number} .9 {x1} {y1} {x2} {y2}" for number, (_, _, x1, y1, x2, y2) in enumerate(boxes(*names)))
    class_map = {"car": "vehicle", "truck": "vehicle", "person": "walker", "*": False}
    models = {
        "text": {
            "source": write(tmp_path, {"a": lines}),
            "fields": "class score x1 y1 x2 y2",
            "names": names,
            "class_map": class_map,
        },
        "table": {"source": detections(*((*box, 0.9) for box in boxes(*names))), "class_map": class_map},
    }
    result = evalcore.evaluate_detection(models=models, truth=truth, ignore="sign", class_map={"walker": "pedestrian"})
    for model in models:
        assert our_cells(result, model=model) == {("vehicle", "vehicle"): 2, ("pedestrian", "pedestrian"): 1}
    assert (result.run["classes"], result.run["rows_ignored"], result.run["rows_read"]) == (
        ["vehicle", "pedestrian"],
        4,
        10,
    )


CAT = {"fields": "class score x1 y1 x2 y2"}


def test_a_voc_split_in_any_letter_case(tmp_path):
    odd = voc(("cat", 0, 10, 0), ("cat", 20, 30, 1)).replace("object>", "Object>").replace("difficult>", "DIFFICULT>")
    write(tmp_path / "voc" / "Annotations", {"a": odd, "b": voc(("cat", 0, 10, 0))}, ".xml")
    write(tmp_path / "voc" / "ImageSets" / "Main", {"val": "a\n"})
    found = write(tmp_path / "found", {"a": "cat .9 0 0 10 10"})
    assert mean_ap(found, truth=tmp_path / "voc", split="val", **CAT) == pytest.approx(1)
    assert mean_ap(found, truth=tmp_path / "voc", **CAT) == pytest.approx(51 / 101)
    with pytest.raises(EvalcoreError, match=r"ImageSets/Main/test\.txt"):
        mean_ap(found, truth=tmp_path / "voc", split="test", **CAT)


def test_stated_fields_take_their_format_and_unit_from_the_top_of_the_spec(tmp_path):
    truth = write(tmp_path / "voc", {"a": voc(("cat", 10, 30, 0))}, ".xml")
    found = write(tmp_path / "found", {"a": "1 .9 .1 0 .2 .2"})
    keys = {"truth": truth, "fields": "class score x y w h", "box_format": "xywh", "names": ["dog", "cat"]}
    with pytest.raises(EvalcoreError, match="Set `normalized`"):
        mean_ap(found, **keys)
    assert mean_ap(found, normalized=True, **keys) == pytest.approx(1)


def test_the_command_drops_a_class_and_notes_one_that_is_not_there(tmp_path, cli):
    truth = write(tmp_path / "voc", {"a": voc(("cat", 0, 10, 0), ("dog", 20, 30, 0))}, ".xml")
    found = write(tmp_path / "found", {"a": "cat .09 0 0 10 10"})
    maps = "--class-map", "dog=", "--class-map", "cta=pet"
    done = cli("evaluate-detection", found, "--truth", truth, "--fields", CAT["fields"], *maps)
    assert "1 classes" in done.stdout and "model  1.0000" in done.stdout and "has 'cta', which" in done.stdout
