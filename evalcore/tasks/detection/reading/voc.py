"""Pascal VOC's truth: an XML file for each image."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import polars as pl

from evalcore.errors import EvalcoreError
from evalcore.tasks.detection.reading.boxes import COORDINATES, ONLY_BOXES, BoxBatch

CORNERS = ("xmin", "ymin", "xmax", "ymax")


class VocDataset(NamedTuple):
    images: pl.DataFrame
    """The `image`, its `width` and its `height`."""
    boxes: BoxBatch


def read_voc(files: Sequence[Path]) -> VocDataset:
    images, boxes = [], []
    for file in files:
        annotation = _parsed(file)
        images.append((file.stem, annotation.findtext("size/width"), annotation.findtext("size/height")))
        for found in annotation.iter("object"):  # and not the parts within one, such as a person's hands
            if found.find("robndbox") is not None or found.find("bndbox") is None:
                raise EvalcoreError(f"In {file}, an object has no upright <bndbox>. {ONLY_BOXES}")
            if not (found.findtext("name") or "").strip():
                raise EvalcoreError(f"In {file}, an object has no <name>. Give it its class.")
            corners = (found.findtext(f"bndbox/{corner}") for corner in CORNERS)
            boxes.append((str(file), file.stem, found.findtext("name"), found.findtext("difficult"), *corners))
    rows = _table(boxes, ["file", "image", "class", "difficult"], COORDINATES)
    rows = rows.with_columns(pl.col("class", "difficult").str.strip_chars().replace("", None))
    return VocDataset(_table(images, ["image"], ["width", "height"]), BoxBatch(rows, "xyxy", "the folder"))


def _parsed(file: Path) -> ElementTree.Element:
    try:
        root = ElementTree.parse(file).getroot()
    except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
        raise EvalcoreError(f"Cannot read {file} as XML: {error}. Mend it, or save it as UTF-8.") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()  # without a namespace
    if root.tag != "annotation":
        raise EvalcoreError(f"{file} is not Pascal VOC's XML, which starts with <annotation>. Export it as that.")
    return root


def _table(rows: Sequence[tuple[str | None, ...]], texts: Sequence[str], numbers: Sequence[str]) -> pl.DataFrame:
    table = pl.DataFrame(rows, dict.fromkeys([*texts, *numbers], pl.String), orient="row")
    return table.with_columns(pl.col(numbers).str.strip_chars().cast(pl.Float64, strict=False))
