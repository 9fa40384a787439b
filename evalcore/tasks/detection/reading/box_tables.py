"""Boxes in any tabular source: which columns hold them, and in which format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from evalcore.errors import EvalcoreError, listing
from evalcore.sources import Column, DataFile, Kind, Partition, Reading, Source
from evalcore.sources.columns import matching_names
from evalcore.sources.expressions import Expressions
from evalcore.spec.detection import BoxFormat, BoxSource, DetectionSpec, Role
from evalcore.tasks.detection.reading.boxes import COORDINATES, BoxBatch

USUAL_NAMES: dict[Role, tuple[str, ...]] = {
    "image": ("image", "image_id", "file_name", "filename"),
    "class": ("class", "label", "category", "class_name", "category_id", "class_id"),
    "score": ("score", "confidence", "conf"),
    "crowd": ("crowd", "iscrowd", "is_crowd"),
    "difficult": ("difficult",),
    "area": ("area",),
    "width": ("image_width", "width"),
    "height": ("image_height", "height"),
}
# The format that the names themselves state. `x, y` may be a corner or the centre.
USUAL_BOXES: dict[tuple[str, ...], BoxFormat | None] = {
    ("x1", "y1", "x2", "y2"): "xyxy",
    ("xmin", "ymin", "xmax", "ymax"): "xyxy",
    ("x_min", "y_min", "x_max", "y_max"): "xyxy",
    ("left", "top", "right", "bottom"): "xyxy",
    ("left", "top", "width", "height"): "xywh",
    ("cx", "cy", "w", "h"): "cxcywh",
    ("x_center", "y_center", "width", "height"): "cxcywh",
    ("x", "y", "w", "h"): None,
    ("x", "y", "width", "height"): None,
    ("bbox",): None,
    ("box",): None,
}


def open_table(spec: DetectionSpec, layout: BoxSource, expressions: Expressions) -> Source:
    usual = [name for names in (*USUAL_NAMES.values(), *USUAL_BOXES) for name in names]
    expected = [*layout.columns.values(), *layout.box_columns, *usual]
    return Source(layout.source, Reading(expected, spec.encoding, spec.sheet, expressions))


def column_for(role: Role, layout: BoxSource, names: Sequence[str]) -> str | None:
    """The column that the spec names, or else the first usual name that is there."""
    if role in layout.columns:
        return layout.columns[role]
    return next((name for name in USUAL_NAMES[role] if matching_names(name, names)), None)


def required_column(role: Role, layout: BoxSource, names: Sequence[str], place: object) -> str:
    if column := column_for(role, layout, names):
        return column
    raise EvalcoreError(
        f"There is no column for the {role} in {place}: its columns are {listing(names, 30)}. Call it "
        f'{USUAL_NAMES[role][0]!r}, or name it with `columns = {{ {role} = "..." }}`.'
    )


@dataclass(frozen=True)
class TablePart:
    partition: Partition
    reading: Reading
    layout: BoxSource
    is_truth: bool

    @property
    def file(self) -> DataFile:
        return self.partition.file

    @property
    def size(self) -> int:
        return self.partition.size

    def batches(self) -> Iterator[BoxBatch]:
        if not (names := self.reading.names(self.file)):
            return
        box, box_format = _box_columns(self.layout, names, self.file)
        for rows, filtered, _ in self.reading.batches(self.partition, self._columns(names, box, self.file)):
            if "box" in rows.columns:
                rows = spread_boxes(rows, repr(self.file))
            yield BoxBatch(rows, box_format, repr(self.file), filtered)

    def _columns(self, names: list[str], box: Sequence[str], place: object) -> dict[str, Column]:
        columns = {
            "image": Column(required_column("image", self.layout, names, place), Kind.KEY),
            "class": Column(required_column("class", self.layout, names, place), Kind.KEY),
        }
        if len(box) == 1:
            columns["box"] = Column(box[0], Kind.VECTOR)
        else:
            columns |= {key: Column(name, Kind.NUMBER) for key, name in zip(COORDINATES, box, strict=True)}
        if not self.is_truth:
            return columns | {"score": Column(required_column("score", self.layout, names, place), Kind.NUMBER)}
        for flag in ("crowd", "difficult"):
            if name := column_for(flag, self.layout, names):
                columns[flag] = Column(name, Kind.KEY)
        if area := column_for("area", self.layout, names):
            columns["area"] = Column(area, Kind.NUMBER)
        return columns


def spread_boxes(rows: pl.DataFrame, place: str) -> pl.DataFrame:
    """Turn the list column `box` into four columns."""
    misshapen = rows.filter(~pl.col("box").list.len().is_in([0, 4]))
    if misshapen.height:
        raise EvalcoreError(
            f"In {place}, image {misshapen['image'][0]!r} has the box {misshapen['box'][0].to_list()}. "
            "Give each box exactly four numbers."
        )
    numbers = {name: pl.col("box").list.get(n, null_on_oob=True) for n, name in enumerate(COORDINATES)}
    return rows.with_columns(**numbers).drop("box")


def _box_columns(layout: BoxSource, names: list[str], place: object) -> tuple[Sequence[str], BoxFormat]:
    present = [box for box in USUAL_BOXES if all(matching_names(name, names) for name in box)]
    fitting = [box for box in present if layout.box_format in (None, USUAL_BOXES[box] or layout.box_format)]
    box = tuple(layout.box_columns) or next(iter(fitting or present), ())
    if not box:
        raise EvalcoreError(
            f"There are no columns for the box in {place}: its columns are {listing(names, 30)}. Call them "
            "x1, y1, x2 and y2, or name them with `box` and state `box_format`."
        )
    stated = USUAL_BOXES.get(box)
    if stated and layout.box_format not in (None, stated) and not layout.box:
        raise EvalcoreError(
            f"`box_format` is {layout.box_format!r}, but the columns {listing(box)} in {place} say "
            f"{stated!r}. Set it for each source apart, or list the columns in `box` if their names mislead."
        )
    if box_format := layout.box_format or stated:
        return box, box_format
    raise EvalcoreError(
        f"The box in {place} is in {listing(box)}, which does not say its format. Set `box_format` to 'xyxy' "
        "(two corners), 'xywh' (top left corner and size) or 'cxcywh' (centre and size)."
    )
