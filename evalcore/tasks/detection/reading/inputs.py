"""Which of the three formats a source is in, and the parts that it is read in."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from evalcore.errors import EvalcoreError, without_credentials
from evalcore.sizes import Sizes
from evalcore.sources import DataFile
from evalcore.sources.expressions import parse_expressions
from evalcore.sources.formats import FORMATS, suffixes
from evalcore.sources.search import search
from evalcore.spec.detection import BoxSource, DetectionSpec, SourceFormat
from evalcore.tasks.detection.reading.box_tables import TablePart, open_table
from evalcore.tasks.detection.reading.boxes import BoxPart
from evalcore.tasks.detection.reading.coco import results_parts
from evalcore.tasks.detection.reading.yolo import files_below, label_files, yolo_parts

SETTLED_BY_FORMAT: dict[str, dict[SourceFormat, object]] = {
    "box_format": {"coco": "xywh", "yolo": "cxcywh"},
    "normalized": {"coco": False, "yolo": True},
    "box": {"coco": "bbox", "yolo": None},
}


@dataclass(frozen=True)
class BoxInput:
    layout: BoxSource
    format: SourceFormat
    parts: Sequence[BoxPart]
    files: Sequence[DataFile | Path]
    files_skipped: int = 0

    def __str__(self) -> str:
        first = self.layout.source[0]
        return without_credentials(first) if isinstance(first, str) else f"the {type(first).__name__}"

    @property
    def is_normalized(self) -> bool:
        if self.format == "yolo":
            return self.layout.normalized is not False
        return self.layout.normalized is True

    @property
    def yolo_images(self) -> pl.Series:
        return pl.Series([file.stem for file in self.files if isinstance(file, Path)], dtype=pl.String)


def open_inputs(spec: DetectionSpec, sizes: Sizes) -> tuple[BoxInput, dict[str, BoxInput]]:
    """The truth, and each model's detections."""
    sources = [(own, own.format or _format_of(own.source)) for own in (spec.truth, *spec.model_sources.values())]
    _refuse_unheeded_keys(spec, sources)
    all_are_yolo = all(kind == "yolo" for _, kind in sources[1:])
    truth, *models = (
        _open_input(spec, own, spec.layout_of(own, kind, all_models_are_yolo=all_are_yolo), kind, sizes, is_truth=not n)
        for n, (own, kind) in enumerate(sources)
    )
    return truth, dict(zip(spec.model_sources, models, strict=True))


def _refuse_unheeded_keys(spec: DetectionSpec, sources: Sequence[tuple[BoxSource, SourceFormat]]) -> None:
    """A key for tables that no table takes must have been meant for another source."""
    for key, settled in SETTLED_BY_FORMAT.items():
        value = getattr(spec, key)
        heirs = [(own, kind) for own, kind in reversed(sources) if getattr(own, key) is None]
        if value is None or any(kind == "table" for _, kind in heirs):
            continue
        for own, kind in heirs:
            if settled[kind] != value:
                remedy = "set it in that source's own table of keys" if key == "normalized" else "convert the boxes"
                raise EvalcoreError(
                    f"`{key}` at the top of the spec is for tables, and no table takes it: "
                    f"{without_credentials(str(own.source[0]))} is in {kind.upper()}'s format, which settles "
                    f"it otherwise. Remove it, and if the file departs from its format, {remedy}."
                )


def _open_input(
    spec: DetectionSpec, own: BoxSource, layout: BoxSource, kind: SourceFormat, sizes: Sizes, *, is_truth: bool
) -> BoxInput:
    if kind == "table":
        source = open_table(spec, layout, parse_expressions(layout.where, layout.derive, spec.timezone, spec.as_of))
        if not source.reading.names(source.largest):
            raise EvalcoreError(
                f"{source} is empty, as after a failed export. A table without boxes still needs its header."
            )
        partitions = source.partitions(sizes.boxes_per_partition)
        parts = [TablePart(partition, source.reading, layout, is_truth) for partition in partitions]
        return BoxInput(layout, kind, parts, source.files, source.files_skipped)
    if own.where or own.derive or own.box or own.box_format or own.columns:
        raise EvalcoreError(
            f"{own.source[0]} is in {kind.upper()}'s format, and a source's `where`, `derive`, `box`, "
            "`box_format` and `columns` are for tables. Remove them."
        )
    if not all(isinstance(location, str) for location in layout.source):
        raise EvalcoreError(f"`format = {kind!r}` is for files, and a frame is a table. Remove `format`.")
    if kind == "yolo":
        labels = label_files(layout.source)
        return BoxInput(layout, kind, yolo_parts(labels, spec.encoding, is_truth=is_truth), labels)
    files, skipped = search(layout.source)
    if is_truth:
        return BoxInput(layout, kind, [], files, skipped)  # `read_dataset` reads it, with its images and classes
    return BoxInput(layout, kind, [part for file in files for part in results_parts(file, sizes)], files, skipped)


def _format_of(locations: list[Any]) -> SourceFormat:
    """By the files' names alone."""
    if not all(isinstance(location, str) for location in locations):
        return "table"
    if all(_is_yolo_folder(location) for location in locations):
        return "yolo"
    is_json = [suffixes(repr(file))[0] == ".json" for file in search(locations).files]
    if any(is_json) and not all(is_json):
        raise EvalcoreError(f"{locations[0]} has both JSON and other files. Choose one kind with a glob.")
    return "coco" if all(is_json) else "table"


def _is_yolo_folder(location: str) -> bool:
    files = files_below([location]) if Path(location).is_dir() else []
    texts = sum(path.suffix.lower() == ".txt" for path in files)
    table_suffixes = FORMATS.keys() - {"", ".json"}
    tables = [path for path in files if path.suffix.lower() in table_suffixes]
    if 0 < len(tables) < texts:
        raise EvalcoreError(
            f"{location} has both .txt files, as YOLO writes them, and tables such as {tables[0].name}. Name the "
            'folder of labels or the table itself, or set `format` to "yolo" or "table".'
        )
    return texts > 0 and not tables
