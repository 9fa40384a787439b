"""COCO's two JSON files: the ground truth, and a list of results."""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import duckdb
import polars as pl

from evalcore.errors import EvalcoreError, first_line
from evalcore.sizes import Sizes
from evalcore.sources import DataFile
from evalcore.tasks.detection.reading.boxes import BoxBatch
from evalcore.tasks.detection.reading.json_arrays import (
    open_json,
    query_array,
    read_stretch,
    stretches,
    top_level_arrays,
)

DATASET = "COCO ground truth is a JSON object in UTF-8 with lists of 'images', 'annotations' and 'categories'"
RESULTS = (
    "COCO results are a JSON list in UTF-8, whose objects have image_id, category_id, a bbox of four numbers "
    'and score. For JSON Lines, set `format = "table"`'
)


@dataclass(frozen=True)
class CocoDataset:
    images: list[dict[str, Any]]
    categories: dict[str, str]
    """Names by id."""
    annotations: list[BoxBatch]

    @property
    def has_text_ids(self) -> bool:
        return all(isinstance(image["id"], str) for image in self.images)

    def image_field(self, name: str, dtype: type[pl.DataType]) -> pl.Series:
        return pl.Series(name, [image.get(name) for image in self.images], dtype, strict=False)

    def image_attributes(self) -> pl.DataFrame:
        names = dict.fromkeys(name for image in self.images for name in image)
        fields = pl.DataFrame({name: _field([image.get(name) for image in self.images]) for name in names})
        return fields.with_columns(image=self.image_field("id", pl.String))


def _field(values: list[Any]) -> pl.Series:
    """Values that share no type become text."""
    types = {type(value) for value in values if value is not None}
    if types == {int, float}:
        return pl.Series(values, dtype=pl.Float64, strict=False)
    if len(types) == 1 and {} not in values:
        with suppress(TypeError, OverflowError, pl.exceptions.PolarsError):  # they may differ further down
            return pl.Series(values)
    texts = [value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False) for value in values]
    return pl.Series(texts, dtype=pl.String)


def read_dataset(file: DataFile, sizes: Sizes) -> CocoDataset:
    with _blaming(file, DATASET):
        with open_json(file) as stream:
            text = stream.read().removeprefix(codecs.BOM_UTF8)
        if not re.match(rb"\s*\{", text):
            raise ValueError("it does not start with {")
        arrays = top_level_arrays(text, sizes.json_bytes_per_read)
        for key in ("images", "annotations", "categories"):
            if key not in arrays:
                raise ValueError(f"it has no list of {key!r}")
        images, categories = (_entries(key, text[arrays[key]]) for key in ("images", "categories"))
        annotations = query_array("detection/coco_annotations", [memoryview(text)[arrays["annotations"]]])
        return CocoDataset(
            images,
            {str(entry["id"]): str(entry.get("name", entry["id"])) for entry in categories},
            [BoxBatch(rows, "xywh", repr(file)) for rows in annotations],
        )


def _entries(key: str, text: bytes) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = json.loads(text)
    seen = set()
    for entry in entries:
        if not isinstance(entry, dict) or entry.get("id") is None:
            raise ValueError(f"an entry of {key!r} has no id")
        if str(entry["id"]) in seen:
            raise ValueError(f"two entries of {key!r} have the id {entry['id']!r}")
        seen.add(str(entry["id"]))
    return entries


@dataclass(frozen=True)
class ResultsPart:
    file: DataFile
    start: int
    stop: int | None
    bytes_per_read: int

    @property
    def size(self) -> int:
        return (self.stop or self.file.size) - self.start

    def batches(self) -> Iterator[BoxBatch]:
        with _blaming(self.file, RESULTS):
            text = read_stretch(self.file, self.start, self.stop, self.bytes_per_read)
            for rows in query_array("detection/coco_results", text):
                yield BoxBatch(rows, "xywh", repr(self.file))


def results_parts(file: DataFile, sizes: Sizes) -> list[ResultsPart]:
    with _blaming(file, RESULTS):
        with open_json(file) as stream:
            if not stream.read(1 << 12).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"["):
                raise ValueError("it does not start with [")
        ranges = stretches(file, sizes.json_bytes_per_partition)
        return [ResultsPart(file, start, stop, sizes.json_bytes_per_read) for start, stop in ranges]


@contextmanager
def _blaming(file: DataFile, expected: str) -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno and not error.filename:
            raise  # the disk's or the network's fault
        # DuckDB's file names and positions are those of a temporary copy.
        problem = re.sub(r'^.*Error: | in file ".*?"|, (at byte \d+ )?in record/value \d+', "", first_line(error))
        raise EvalcoreError(f"Cannot read {file}: {problem.rstrip('. ')}. {expected}.") from None
