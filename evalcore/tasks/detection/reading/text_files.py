"""A text file for each image, with a line for each box: YOLO's lines, or those whose `fields` the spec states."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import polars as pl

from evalcore.errors import EvalcoreError, listing
from evalcore.sources import DataFile
from evalcore.spec.detection import BoxFormat, BoxSource
from evalcore.tasks.detection.reading.box_tables import USUAL_BOXES, USUAL_NAMES
from evalcore.tasks.detection.reading.boxes import COORDINATES, ONLY_BOXES, BoxBatch
from evalcore.tasks.detection.reading.folders import read_text
from evalcore.tasks.detection.reading.polygons import boxes_around

FILES_PER_PART = 5_000
FILES_IN_A_SAMPLE = 50
UNUSED = "_"
SEPARATOR, WORD = r"[\s,;]+", r"[^\s,;]+"
CLASS_NAME = rf"{WORD}(?: [^\s,;\d.+-][^\s,;]*)*"
"""It may have several words, as long as no later one looks like a number."""
STATING_FIELDS = "For another order, or for further fields, give `fields`, as in 'class cx cy w h score _'."


@dataclass(frozen=True)
class Fields:
    stated: Sequence[str]
    roles: Sequence[str]
    """Each field's column in a `BoxBatch`, or `UNUSED`."""
    box_format: BoxFormat

    @classmethod
    def of(cls, layout: BoxSource, *, is_truth: bool) -> Self | None:
        if not (stated := layout.fields):
            return None
        box = next((names for names in USUAL_BOXES if len(names) == 4 and set(names) <= set(stated)), ())
        known = {name: role for role in ("class", "score", "crowd", "difficult") for name in USUAL_NAMES[role]}
        known |= dict(zip(box, COORDINATES, strict=False)) | {UNUSED: UNUSED}
        roles = [known.get(name, "") for name in stated]
        needed = {"class", *COORDINATES, *([] if is_truth else ["score"])}
        if "" in roles or any(roles.count(role) != 1 for role in needed):
            raise EvalcoreError(
                f"`fields` is {listing(stated)}. Give 'class', four for the box such as 'x1 y1 x2 y2' or 'cx cy w h', "
                f"and for detections 'score', each once. Write {UNUSED!r} for a field that is of no use."
            )
        if not (box_format := layout.box_format or USUAL_BOXES[box]):
            raise EvalcoreError(f"The fields {listing(box)} do not say the box's format. Set `box_format` beside them.")
        return cls(stated, roles, box_format)

    @property
    def pattern(self) -> str:
        """A line may end with the word difficult, as scripts that convert Pascal VOC write it."""
        parts = (
            WORD if role == UNUSED else f"(?<{role}>{CLASS_NAME if role == 'class' else WORD})" for role in self.roles
        )
        return rf"^{SEPARATOR.join(parts)}(?:{SEPARATOR}(?<marked>difficult))?[\s,;]*$"


@dataclass(frozen=True)
class TextPart:
    files: list[Path]
    encoding: str
    fields: Fields | None
    is_truth: bool
    size = 0

    @cached_property
    def file(self) -> DataFile:
        return DataFile(str(self.files[0].parent) if self.files else "the folder", "yolo")

    def sample(self) -> BoxBatch:
        """The boxes of its first few files that have any."""
        filled = (path for path in self.files if path.stat().st_size)
        return next(
            replace(self, files=[path for path, _ in zip(filled, range(FILES_IN_A_SAMPLE), strict=False)]).batches()
        )

    def batches(self) -> Iterator[BoxBatch]:
        files = pl.DataFrame(
            {
                "file": map(str, self.files),
                "image": [path.stem for path in self.files],
                "line": [read_text(path, self.encoding) for path in self.files],
            },
            dict.fromkeys(("file", "image", "line"), pl.String),
        )
        lines = files.with_columns(pl.col("line").str.extract_all(r"\S[^\r\n]*")).explode("line", empty_as_null=False)
        rows = _stated_fields(lines, self.fields) if self.fields else _yolo_fields(lines, is_truth=self.is_truth)
        rows = rows.drop("line")
        if self.is_truth:  # as in Ultralytics, a label that is written twice counts once
            rows = rows.unique(maintain_order=True)
        yield BoxBatch(rows, self.fields.box_format if self.fields else "cxcywh", self.file.location)


def text_parts(files: list[Path], encoding: str, fields: Fields | None, *, is_truth: bool) -> list[TextPart]:
    starts = range(0, len(files) or 1, FILES_PER_PART)
    return [TextPart(files[start : start + FILES_PER_PART], encoding, fields, is_truth) for start in starts]


def _stated_fields(lines: pl.DataFrame, fields: Fields) -> pl.DataFrame:
    numbers = [role for role in fields.roles if role in (*COORDINATES, "score")]
    rows = lines.hstack(lines["line"].str.extract_groups(fields.pattern).struct.unnest())
    rows = rows.with_columns(pl.col(numbers).cast(pl.Float64, strict=False))
    is_malformed = pl.any_horizontal(pl.col(numbers).is_null())
    _refuse_lines(rows.filter(is_malformed), f"is not `{' '.join(fields.stated)}`. Mend it, or check `fields`.")
    flag = pl.col("difficult") if "difficult" in rows else pl.lit("0")
    return rows.with_columns(difficult=pl.when(pl.col("marked").is_null()).then(flag).otherwise(pl.lit("1"))).drop(
        "marked"
    )


def _yolo_fields(lines: pl.DataFrame, *, is_truth: bool) -> pl.DataFrame:
    names = ["class", *COORDINATES, *([] if is_truth else ["score"])]
    fields = lines["line"].str.extract_all(r"\S+").cast(pl.List(pl.Float64), strict=False)
    sizes = fields.list.len()
    if (
        is_truth
        and (is_polygon := (sizes >= 7) & (sizes % 2 == 1) & (fields.list.drop_nulls().list.len() == sizes)).any()
    ):
        fields = boxes_around(fields, is_polygon, lines["file"][0])
    rows = lines.with_columns(
        fields.list.get(number, null_on_oob=True).alias(name) for number, name in enumerate(names)
    )
    malformed = rows.filter((fields.list.len() != len(names)) | pl.any_horizontal(pl.col(names).is_null()))
    remedy = STATING_FIELDS if is_truth else f"Ultralytics writes the confidence with save_conf=True. {STATING_FIELDS}"
    layout = "class x_center y_center width height" + ("" if is_truth else " confidence")
    is_long = malformed.height and len(malformed["line"][0].split()) > 7
    _refuse_lines(malformed, f"is not the numbers `{layout}`. {ONLY_BOXES if is_long else remedy}")
    if not is_truth and (rows["score"] == rows["score"].round()).all():
        _refuse_lines(
            rows.filter(pl.col("score") > 1),
            "ends with a whole number above 1, as the id of a track does. Write the confidence too, with "
            "save_conf=True, and give `fields = 'class cx cy w h score _'`. If it is a score, leave out the '_'.",
        )
    return rows


def _refuse_lines(lines: pl.DataFrame, problem: str) -> None:
    if lines.height:
        raise EvalcoreError(f"In {lines['file'][0]}, the line {lines['line'][0][:80]!r} {problem}")
