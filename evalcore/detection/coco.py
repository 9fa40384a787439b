"""COCO's two JSON files: the ground truth, and a list of results."""

import codecs
import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import polars as pl

from evalcore.detection.box_tables import spread_boxes
from evalcore.detection.boxes import BoxBlock
from evalcore.engine import Engine, open_duckdb
from evalcore.errors import EvalcoreError, first_line
from evalcore.sources import DataFile

ROWS_PER_BLOCK = 1 << 18
BYTES_PER_RESULT = 70

_DATASET: dict[str, dict[str, Any]] = {
    "images": {"id": pl.String, "file_name": pl.String, "width": pl.Float64, "height": pl.Float64},
    "categories": {"id": pl.String, "name": pl.String},
    "annotations": {
        "image_id": pl.String,
        "category_id": pl.String,
        "bbox": pl.List(pl.Float64),
        "area": pl.Float64,
        "iscrowd": pl.String,
    },
}


@dataclass(frozen=True)
class CocoDataset:
    images: pl.DataFrame
    categories: pl.DataFrame
    annotations: BoxBlock
    has_text_ids: bool


def read_dataset(file: DataFile) -> CocoDataset:
    text = _read_object(file)
    schema = {key: pl.List(pl.Struct(fields)) for key, fields in _DATASET.items()}
    try:
        dataset = pl.read_json(text, schema=schema)
    except pl.exceptions.PolarsError as error:
        raise _unreadable(file, error) from None
    for key in _DATASET:
        if dataset[key].has_nulls():
            raise EvalcoreError(
                f"{file} has no list of {key!r}. COCO ground truth needs 'images', 'annotations' and 'categories'."
            )
    images, categories, annotations = (dataset[key][0].struct.unnest() for key in _DATASET)
    for key, ids in (("images", images["id"]), ("categories", categories["id"])):
        if ids.has_nulls() or ids.n_unique() < len(ids):
            culprit = "no id" if ids.has_nulls() else f"the id {ids.filter(ids.is_duplicated())[0]} twice"
            raise EvalcoreError(
                f"In {file}, {key!r} has an entry with {culprit}. Give each an id of its own."
            )
    names = {"image_id": "image", "category_id": "class", "bbox": "box", "iscrowd": "crowd"}
    first_reference = re.search(rb'"image_id"\s*:\s*(.)', text)
    return CocoDataset(
        images,
        categories,
        BoxBlock(spread_boxes(annotations.rename(names), repr(file)), "xywh", repr(file)),
        has_text_ids=first_reference is not None and first_reference[1] == b'"',
    )


def read_image_attributes(file: DataFile) -> pl.DataFrame:
    """Every field of `images`, which takes a second, slower reading."""
    images = json.loads(_read_object(file))["images"]
    return pl.DataFrame(images, infer_schema_length=None, strict=False).rename({"id": "image"})


def _read_object(file: DataFile) -> bytes:
    with file.open() as stream:
        text = stream.read()
    if file.compression:
        import pyarrow

        text = pyarrow.input_stream(pyarrow.py_buffer(text), file.compression).read()
    text = text.removeprefix(codecs.BOM_UTF8)
    if not re.match(rb"\s*\{", text):
        raise EvalcoreError(
            f"{file} is not COCO ground truth, which is a JSON object in UTF-8 with 'images', 'annotations' and "
            "'categories'. If it lists detections, give it as the source and not as `truth`."
        )
    return text


@dataclass(frozen=True)
class ResultsPart:
    file: DataFile

    def blocks(self) -> Iterator[BoxBlock]:
        with ExitStack() as stack:
            path = self.file.location
            if self.file.is_remote:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="evalcore-"))
                path = str(Path(folder) / Path(repr(self.file)).name)
                with self.file.open() as remote, Path(path).open("wb") as local:
                    shutil.copyfileobj(remote, local)
            engine = Engine(stack.enter_context(open_duckdb(threads=1)))
            try:
                for rows in engine.batches("detection/coco_results", ROWS_PER_BLOCK, path=path):
                    yield BoxBlock(rows, "xywh", repr(self.file))
            except (duckdb.Error, OSError) as error:
                raise _unreadable(self.file, error) from None


def _unreadable(file: DataFile, error: Exception) -> EvalcoreError:
    return EvalcoreError(
        f"Cannot read {file} as COCO JSON: {first_line(error)}. It must be whole, in UTF-8 and free of NaN. Results "
        "are a list of objects, each with image_id, category_id, a bbox of four numbers and score. For JSON "
        'Lines, set `format = "table"`.'
    )
