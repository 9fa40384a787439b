"""COCO's two JSON files: the ground truth, and a list of results."""

import codecs
import json
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import polars as pl

from evalcore.errors import EvalcoreError, first_line
from evalcore.sizes import Sizes
from evalcore.sources import DataFile
from evalcore.spec.detection import CocoInMemory
from evalcore.tasks.detection.reading.boxes import ONLY_BOXES, BoxBatch
from evalcore.tasks.detection.reading.json_arrays import (
    BYTES_SEARCHED,
    open_json,
    query_array,
    read_stretch,
    stretches,
    top_level_arrays,
)

DATASET = "COCO ground truth is a JSON object in UTF-8 with lists of 'images', 'annotations' and 'categories'"
USUAL_WRAPPERS = ("annotations", "results", "predictions", "detections")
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
        listed = memoryview(text)[arrays["annotations"]]
        _refuse_other_shapes(file, bytes(listed[:BYTES_SEARCHED]))
        annotations = query_array("detection/coco_annotations", [listed])
        return CocoDataset(
            images,
            _category_names(categories),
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


class CocoResults(NamedTuple):
    parts: list[ResultsPart]
    has_masks: bool
    categories: dict[str, str]
    """If the list is wrapped in an object that has its own."""
    file_names: dict[str, str]
    """Likewise, by the id of the image."""


def open_results(file: DataFile, sizes: Sizes) -> CocoResults:
    with _blaming(file, RESULTS):
        with open_json(file) as stream:
            text = stream.read(BYTES_SEARCHED)
            is_wrapped = (opening := text.removeprefix(codecs.BOM_UTF8).lstrip()[:1]) == b"{"
            text += stream.read() if is_wrapped else b""
        if is_wrapped:
            return _wrapped_results(file, text, sizes)
        if opening != b"[":
            raise ValueError("it does not start with [")
        ranges = stretches(file, sizes.json_bytes_per_partition)
        parts = [ResultsPart(file, start, stop, sizes.json_bytes_per_read) for start, stop in ranges]
        return CocoResults(parts, _has_masks(file, text), {}, {})


def _wrapped_results(file: DataFile, text: bytes, sizes: Sizes) -> CocoResults:
    arrays = top_level_arrays(text, sizes.json_bytes_per_read)
    starts = {key: text[place.start : min(place.stop, place.start + BYTES_SEARCHED)] for key, place in arrays.items()}
    scored = [key for key in arrays if b'"score"' in starts[key]] or [
        key for key in arrays if key in USUAL_WRAPPERS and not starts[key].strip(b"[] \r\n")
    ]
    if len(scored) != 1:
        raise ValueError(f"it is an object with {len(scored) or 'no'} lists of detections with scores")
    categories, images = (_entries(key, text[arrays[key]]) if key in arrays else [] for key in ("categories", "images"))
    place = arrays[scored[0]]
    return CocoResults(
        [ResultsPart(file, place.start + 1, place.stop - 1, sizes.json_bytes_per_read)],
        _has_masks(file, starts[scored[0]]),
        _category_names(categories),
        {str(image["id"]): str(image["file_name"]) for image in images if "file_name" in image},
    )


def _refuse_other_shapes(file: DataFile, start: bytes) -> None:
    """By the start of a list."""
    is_cut_short = start.count(b'"image_id"') < 2 and len(start) == BYTES_SEARCHED
    if (other := re.search(rb'"(segmentation|keypoints|rbox)"', start)) and b'"bbox"' not in start and not is_cut_short:
        raise EvalcoreError(f"{file} has {other[1].decode()!r} but no 'bbox'. {ONLY_BOXES}")
    if re.search(rb'"rbox"|"bbox"\s*:\s*\[([^,\]]*,){4}[^,\]]*\]', start):
        raise EvalcoreError(f"{file} has oriented boxes, and a bbox must be four numbers. {ONLY_BOXES}")


def _has_masks(file: DataFile, start: bytes) -> bool:
    """Beside its boxes, which it must have."""
    _refuse_other_shapes(file, start)
    return re.search(rb'"(segmentation|keypoints)"\s*:\s*(\{|\[\s*[^\]\s])', start) is not None


def _category_names(categories: list[dict[str, Any]]) -> dict[str, str]:
    return {str(entry["id"]): str(entry.get("name", entry["id"])) for entry in categories}


def as_file(held: CocoInMemory, folder: Path) -> DataFile:
    """So that it is read just as a file is."""
    path = folder / uuid.uuid4().hex[:8] / "COCO in memory.json"
    path.parent.mkdir()
    try:
        size = path.write_bytes(json.dumps(held.content, default=_plain_value).encode())
    except TypeError as error:
        raise EvalcoreError(f"The COCO data in memory is not what a JSON file could hold: {error}.") from None
    return DataFile(str(path), "json_lines", size)


def _plain_value(value: Any) -> Any:
    """Arrays and tensors, and the bytes of a mask."""
    if isinstance(value, bytes):
        return ""
    if not hasattr(value, "tolist"):
        raise TypeError(f"it has a {type(value).__name__}")
    return value.tolist()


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
