"""The classes of an evaluation, and how each source refers to them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.errors import EvalcoreError, listing
from evalcore.labels import in_natural_order, label_texts, refuse_lookalikes
from evalcore.spec import DetectionSpec
from evalcore.tables import BACKGROUND
from evalcore.tasks.detection.reading.boxes import BoxBatch
from evalcore.tasks.detection.reading.inputs import BoxInput
from evalcore.tasks.detection.reading.lookup import UNKNOWN, Lookup
from evalcore.tasks.detection.reading.yolo import NAMES_FILE, read_names

MAX_CLASSES = 65_535


@dataclass(frozen=True)
class ClassKeys:
    lookup: Lookup
    known: str
    """What to say when a class is unknown."""

    def numbers(self, batch: BoxBatch) -> Array:
        numbers = self.lookup.find(batch.rows["class"])
        batch.refuse(numbers == UNKNOWN, f"has the unknown class {{}}. {self.known}", "class")
        return numbers.astype(np.uint16)


@dataclass(frozen=True)
class Classes:
    names: list[str]
    categories: dict[str, str]
    """Names by COCO's category ids, if the truth has any."""
    yolo_names: dict[str, str]
    """Names by YOLO's class numbers, if known."""
    in_truth: frozenset[str]
    """The classes that the truth's boxes have, as it spells them."""

    def keys_of_truth(self, truth: BoxInput) -> ClassKeys:
        if truth.format == "coco":
            return self._keys(self.categories, "Add it to 'categories'")
        or_by_name = truth.format == "table" or not self.yolo_names
        return self._keys(self.yolo_names, "Check `names` and `classes`", self.names if or_by_name else ())

    def keys_of_detections(self, found: BoxInput, truth: BoxInput, *, by_file_name: bool) -> ClassKeys:
        offset = found.layout.category_offset
        words = [name for name in self.names if found.format == "table" and not name.isdecimal()]
        if doubt := self._doubt_about_numbers(found, truth, by_file_name=by_file_name):
            if found.format != "table":
                raise EvalcoreError(f"{doubt}.")
            return self._keys({}, doubt, words)  # a table may not use numbers at all
        numbering = self._numbering(found, truth)
        remedy = "List it in `classes` if the truth merely lacks it, or check `names` and `category_offset`"
        if offset is None and not (found.layout.truth_class_ids and numbering):
            return self._keys(numbering, remedy, self.names if found.format == "table" or not numbering else ())
        numbering = numbering or {name: name for name in self.names}
        shifted = {
            str(int(key) + offset) if offset else key: name
            for key, name in numbering.items()
            if key.isdecimal() or not offset
        }
        return self._keys(shifted, remedy, words)

    def _doubt_about_numbers(self, found: BoxInput, truth: BoxInput, *, by_file_name: bool) -> str | None:
        """What the user has yet to state. Most numbers are valid either way, so a shift would go unnoticed."""
        offset = found.layout.category_offset
        if found.layout.truth_class_ids:
            return None
        if truth.format == "coco":
            return self._doubt_against_coco(found, truth, by_file_name=by_file_name)
        if offset is not None or found.format == "table":
            return None
        if truth.format == "table" and self.in_truth and all(name.isdecimal() for name in self.in_truth):
            return (
                f"The class numbers in {found} and in {truth} may each count from 0 or from 1, and the wrong "
                "choice shifts every class. Set `category_offset` to a class's number in the former minus its "
                "number in the latter: 0 if they agree"
            )
        if found.format == "coco" and (truth.format == "yolo" or self.yolo_names):
            return (
                f"The category ids in {found} may count from 0 or from 1, depending on the version of "
                "Ultralytics that wrote them, and the wrong choice shifts every class. Set "
                "`category_offset` to the id of YOLO's class 0"
            )
        return None

    def _doubt_against_coco(self, found: BoxInput, truth: BoxInput, *, by_file_name: bool) -> str | None:
        offset = found.layout.category_offset
        may_be_of_ultralytics = found.format == "coco" and by_file_name
        # Roboflow's category 0 is a parent of the classes, and so is not YOLO's class 0.
        lands_on_parent = offset in (0, 1) and "0" in self.categories and "0" not in self.in_truth
        if not self.yolo_names and (found.format == "yolo" or (may_be_of_ultralytics and lands_on_parent)):
            return (
                f"YOLO's class numbers in {found} are not the category ids of {truth}. Give `names`, the "
                "model's data.yaml or names file, so that the classes can be matched by name"
            )
        names_disagree = any(self.categories.get(number) != name for number, name in self.yolo_names.items())
        if found.format != "yolo" and offset is None and (names_disagree or may_be_of_ultralytics):
            return (
                f"The class numbers in {found} may be YOLO's, counted from 0 or from 1, or the category ids of "
                f"{truth}, and the wrong choice shifts every class. Set `category_offset` to the number of "
                "YOLO's class 0 and give `names`, or else set `truth_class_ids = true`"
            )
        return None

    def _numbering(self, found: BoxInput, truth: BoxInput) -> dict[str, str]:
        """What the detections' class numbers stand for, before the offset."""
        if truth.format != "coco":
            return self.yolo_names
        are_yolos = found.format == "yolo" or found.layout.category_offset is not None
        return (are_yolos and not found.layout.truth_class_ids and self.yolo_names) or self.categories

    def _keys(self, numbering: dict[str, str], remedy: str, by_name: Sequence[str] = ()) -> ClassKeys:
        place = {name: number for number, name in enumerate(self.names)}
        numbered = [(key, name) for key, name in numbering.items() if name in place]
        entries = [*numbered, *((name, name) for name in by_name)]
        if any(numbering.get(name, name) != name for name in by_name):
            remedy = "Some names are other classes' numbers, so give numbers and set `category_offset = 0`"
        keys = pl.Series([key for key, _ in entries], dtype=pl.String)
        shown = [f"{key}: {name}" for key, name in numbered] or self.names
        lookup = Lookup(keys, np.array([place[name] for _, name in entries]))
        return ClassKeys(lookup, f"The classes are {listing(shown)}. {remedy}")


def decide_classes(spec: DetectionSpec, truth: BoxInput, categories: dict[str, str], seen: list[str]) -> Classes:
    """`seen` are the classes that the truth's boxes have, as it spells them."""
    beside_labels = Path(str(truth.layout.source[0])) / NAMES_FILE if truth.format == "yolo" else None
    file = spec.names or (beside_labels if beside_labels and beside_labels.is_file() else None)
    yolo_names = _spelled(read_names(file, spec.encoding)) if file else {}
    by_id = _named_categories(_spelled(categories), set(seen))
    declared = list((by_id or yolo_names).values())
    if not (spec.classes or declared):
        refuse_lookalikes(seen, str(truth))
    names = label_texts(spec.classes) if spec.classes else declared or in_natural_order(seen)
    for listed, place in ((declared, truth if by_id else file), (names, "`classes`")):
        if repeated := [name for name, count in Counter(listed).items() if count > 1]:
            raise EvalcoreError(f"In {place}, several classes are called {listing(repeated)}. Rename them.")
    if BACKGROUND in names:
        raise EvalcoreError(f"The class name {BACKGROUND!r} is kept for the matrix's own use. Rename that class.")
    if not 0 < len(names) <= MAX_CLASSES:
        raise EvalcoreError(
            f"{truth} has {len(names):,} classes, and there must be from 1 to {MAX_CLASSES:,}. Check its "
            "class column, or list the classes in `classes`."
        )
    return Classes(names, by_id, yolo_names, frozenset(seen))


def _named_categories(names: dict[str, str], used: set[str]) -> dict[str, str]:
    """In the order of their ids. Roboflow repeats a class's name in an unused parent category."""
    count = Counter(names.values())
    return {
        key: f"{names[key]} ({key})" if count[names[key]] > 1 and key not in used else names[key]
        for key in in_natural_order(names)
    }


def _spelled(names: dict[str, str]) -> dict[str, str]:
    return dict(zip(label_texts(names), label_texts(names.values()), strict=True))
