"""The classes of an evaluation, and how each source refers to them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.errors import EvalcoreError, listing
from evalcore.labels import in_natural_order, label_texts, refuse_lookalikes
from evalcore.spec import DetectionSpec
from evalcore.tables import BACKGROUND
from evalcore.tasks.detection.reading.boxes import BoxBatch
from evalcore.tasks.detection.reading.class_map import ClassMap
from evalcore.tasks.detection.reading.inputs import BoxInput
from evalcore.tasks.detection.reading.lookup import UNKNOWN, Lookup, key_text
from evalcore.tasks.detection.reading.names import spelled

MAX_CLASSES = 65_535
DROPPED = -2


@dataclass(frozen=True)
class ClassKeys:
    lookup: Lookup
    known: str
    """What to say when a class is unknown."""
    numbering: dict[str, str]
    class_map: ClassMap
    places: dict[str, int]
    takes_names: bool

    def numbers(self, batch: BoxBatch) -> Array:
        """Each box's class, `DROPPED` or `UNKNOWN`."""
        numbers = self.lookup.find(batch.rows["class"])
        if (is_unknown := numbers == UNKNOWN).any():  # "*" in the class map may still take them
            names = self.names_of(batch, is_unknown)
            others = np.array([DROPPED if name is None else self.places.get(name, UNKNOWN) for name in names.values()])
            found = Lookup(pl.Series(list(names), dtype=pl.String), others).find(batch.rows["class"])
            return np.where(is_unknown, found, numbers)
        return numbers

    def names_of(self, batch: BoxBatch, is_chosen: Array) -> dict[str, str | None]:
        """The final name of each of these boxes' classes. A number that stands for no name is left out."""
        keys = key_text(batch.rows["class"].filter(is_chosen).unique().drop_nulls())
        is_word = keys.cast(pl.Float64, strict=False).is_null() & self.takes_names
        names = {key: key for key in keys.filter(is_word)} | {
            key: self.numbering[key] for key in keys if key in self.numbering
        }
        return {key: self.class_map(name) for key, name in names.items()}

    def refuse_unknown(self, batch: BoxBatch, is_unknown: Array) -> None:
        batch.refuse(is_unknown, f"has the unknown class {{}}. {self.known}", "class")


@dataclass(frozen=True)
class Classes:
    names: list[str]
    categories: dict[str, str]
    """Names by COCO's category ids, if the truth has any."""
    yolo_names: dict[str, str]
    """Names by YOLO's class numbers, if known."""
    in_truth: frozenset[str]
    """The classes that the truth's boxes have, as it spells them."""

    def keys_of_truth(self, truth: BoxInput, class_map: ClassMap) -> ClassKeys:
        if truth.format == "coco":
            return self._keys(self.categories, class_map, "Add it to 'categories'")
        or_by_name = truth.class_format == "table" or not self.yolo_names
        by_name = [*self.names, *class_map.old_names, *(name for name in self.in_truth if class_map(name) != name)]
        return self._keys(self.yolo_names, class_map, "Check `names` and `classes`", by_name if or_by_name else ())

    def keys_of_detections(
        self, found: BoxInput, truth: BoxInput, class_map: ClassMap, *, by_file_name: bool
    ) -> ClassKeys:
        if found.names and found.names != self.yolo_names:
            return replace(self, yolo_names=found.names).keys_of_detections(
                found, truth, class_map, by_file_name=by_file_name
            )
        offset, names, is_table = (
            found.layout.category_offset,
            [*self.names, *class_map.old_names],
            found.class_format == "table",
        )
        words = [name for name in names if is_table and not name.isdecimal()]
        if doubt := self._doubt_about_numbers(found, truth, by_file_name=by_file_name):
            if not is_table:
                raise EvalcoreError(f"{doubt}.")
            return self._keys({}, class_map, doubt, words)  # a table may not use numbers at all
        numbering = self._numbering(found, truth)
        remedy = (
            "List it in `classes` if the truth merely lacks it, rename or drop it with `class_map`, or check `names` "
            "and `category_offset`"
        )
        if offset is None and not (found.layout.truth_class_ids and numbering):
            return self._keys(numbering, class_map, remedy, names if is_table or not numbering else ())
        numbering = numbering or {name: name for name in names}
        shifted = {
            str(int(key) + offset) if offset else key: name
            for key, name in numbering.items()
            if key.isdecimal() or not offset
        }
        return self._keys(shifted, class_map, remedy, words)

    def _doubt_about_numbers(self, found: BoxInput, truth: BoxInput, *, by_file_name: bool) -> str | None:
        """What the user has yet to state. Most numbers are valid either way, so a shift would go unnoticed."""
        offset = found.layout.category_offset
        if found.layout.truth_class_ids:
            return None
        if truth.class_format == "coco":
            return self._doubt_against_coco(found, truth, by_file_name=by_file_name)
        if offset is not None or found.class_format == "table":
            return None
        if truth.class_format == "table" and self.in_truth and all(name.isdecimal() for name in self.in_truth):
            return (
                f"The class numbers in {found} and in {truth} may each count from 0 or from 1, and the wrong "
                "choice shifts every class. Set `category_offset` to a class's number in the former minus its "
                "number in the latter: 0 if they agree"
            )
        if found.class_format == "coco" and (truth.class_format == "yolo" or self.yolo_names):
            return (
                f"The category ids in {found} may count from 0 or from 1, depending on the version of "
                "Ultralytics that wrote them, and the wrong choice shifts every class. Set "
                "`category_offset` to the id of YOLO's class 0"
            )
        return None

    def _doubt_against_coco(self, found: BoxInput, truth: BoxInput, *, by_file_name: bool) -> str | None:
        offset = found.layout.category_offset
        may_be_of_ultralytics = found.class_format == "coco" and by_file_name
        # Roboflow's category 0 is a parent of the classes, and so is not YOLO's class 0.
        lands_on_parent = offset in (0, 1) and "0" in self.categories and "0" not in self.in_truth
        if not self.yolo_names and (found.class_format == "yolo" or (may_be_of_ultralytics and lands_on_parent)):
            return (
                f"YOLO's class numbers in {found} are not the category ids of {truth}. Give `names`, the "
                "model's data.yaml or names file, so that the classes can be matched by name"
            )
        names_disagree = any(self.categories.get(number) != name for number, name in self.yolo_names.items())
        if found.class_format != "yolo" and offset is None and (names_disagree or may_be_of_ultralytics):
            return (
                f"The class numbers in {found} may be YOLO's, counted from 0 or from 1, or the category ids of "
                f"{truth}, and the wrong choice shifts every class. Set `category_offset` to the number of "
                "YOLO's class 0 and give `names`, or else set `truth_class_ids = true`"
            )
        return None

    def _numbering(self, found: BoxInput, truth: BoxInput) -> dict[str, str]:
        """What the detections' class numbers stand for, before the offset."""
        if truth.class_format != "coco":
            return self.yolo_names
        are_yolos = found.class_format == "yolo" or found.layout.category_offset is not None
        return (are_yolos and not found.layout.truth_class_ids and self.yolo_names) or self.categories

    def _keys(
        self, numbering: dict[str, str], class_map: ClassMap, remedy: str, by_name: Sequence[str] = ()
    ) -> ClassKeys:
        places = {name: number for number, name in enumerate(self.names)}
        final = {name: class_map(name) for name in (*numbering.values(), *by_name)}
        number_of = {
            name: DROPPED if own is None else places[own] for name, own in final.items() if own is None or own in places
        }
        numbered = [(key, name) for key, name in numbering.items() if name in number_of]
        entries = [*numbered, *((name, name) for name in by_name if name in number_of)]
        if any(numbering.get(name, name) != name for name in by_name):
            remedy = "Some names are other classes' numbers, so give numbers and set `category_offset = 0`"
        keys = pl.Series([key for key, _ in entries], dtype=pl.String)
        shown = [f"{key}: {name}" for key, name in numbered] or self.names
        lookup = Lookup(keys, np.array([number_of[name] for _, name in entries]))
        lacking = {key: name for key, name in numbering.items() if name not in number_of}
        return ClassKeys(
            lookup, f"The classes are {listing(shown)}. {remedy}", lacking, class_map, places, bool(by_name)
        )


def decide_classes(spec: DetectionSpec, truth: BoxInput, categories: dict[str, str], seen: list[str]) -> Classes:
    """`seen` are the classes that the truth's boxes have, as it spells them."""
    by_id, class_map = _named_categories(spelled(categories), set(seen)), ClassMap.of(spec, truth.layout)
    declared = list((by_id or truth.names).values())
    own = list(dict.fromkeys(name for name in map(class_map, declared or in_natural_order(seen)) if name is not None))
    if not (spec.classes or declared):
        refuse_lookalikes(own, str(truth))
    names = label_texts(spec.classes) if spec.classes else own
    for listed, place in ((declared, truth if by_id else truth.layout.names or truth), (names, "`classes`")):
        if repeated := [name for name, count in Counter(listed).items() if count > 1]:
            raise EvalcoreError(f"In {place}, several classes are called {listing(repeated)}. Rename them.")
    if BACKGROUND in names:
        raise EvalcoreError(f"The class name {BACKGROUND!r} is kept for the matrix's own use. Rename that class.")
    if not 0 < len(names) <= MAX_CLASSES:
        raise EvalcoreError(
            f"{truth} has {len(names):,} classes, and there must be from 1 to {MAX_CLASSES:,}. Check its "
            "class column, or list the classes in `classes`."
        )
    return Classes(names, by_id, truth.names, frozenset(seen))


def _named_categories(names: dict[str, str], used: set[str]) -> dict[str, str]:
    """In the order of their ids. Roboflow repeats a class's name in an unused parent category."""
    count = Counter(names.values())
    return {
        key: f"{names[key]} ({key})" if count[names[key]] > 1 and key not in used else names[key]
        for key in in_natural_order(names)
    }
