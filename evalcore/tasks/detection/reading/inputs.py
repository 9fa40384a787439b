"""Which format a source is in, and the parts that it is read in."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from evalcore.aggregate.task import Workspace
from evalcore.errors import EvalcoreError, without_credentials
from evalcore.sizes import Sizes
from evalcore.sources import DataFile
from evalcore.sources.expressions import parse_expressions
from evalcore.sources.formats import FORMATS, suffixes
from evalcore.sources.search import search
from evalcore.spec.detection import BoxSource, CocoInMemory, DetectionSpec, SourceFormat
from evalcore.tasks.detection.reading.box_tables import TablePart, open_table
from evalcore.tasks.detection.reading.boxes import BoxPart
from evalcore.tasks.detection.reading.coco import as_file, open_results
from evalcore.tasks.detection.reading.folders import NAMES_FILE, files_below, label_files
from evalcore.tasks.detection.reading.names import read_names, spelled
from evalcore.tasks.detection.reading.text_files import Fields, text_parts

SETTLED_BY_FORMAT: dict[str, dict[SourceFormat, object]] = {
    "box_format": {"coco": "xywh", "yolo": "cxcywh", "voc": "xyxy"},
    "normalized": {"coco": False, "yolo": True, "voc": False},
    "box": {"coco": "bbox", "yolo": None, "voc": None},
}


@dataclass(frozen=True)
class BoxInput:
    layout: BoxSource
    format: SourceFormat
    parts: Sequence[BoxPart]
    files: Sequence[DataFile | Path]
    files_skipped: int = 0
    names: dict[str, str] = field(default_factory=dict)
    """What its class numbers stand for, if that is known."""
    has_class_names: bool = False
    """Whether its classes may be words, as a table's may."""
    has_masks: bool = False
    file_names: dict[str, str] = field(default_factory=dict)
    """By their ids, the images that it lists itself."""

    def __str__(self) -> str:
        first = self.layout.source[0]
        return without_credentials(first) if isinstance(first, str) else f"the {type(first).__name__}"

    @property
    def is_normalized(self) -> bool:
        return self.layout.normalized is True

    @property
    def class_format(self) -> SourceFormat:
        """The format whose rules its classes follow."""
        return "table" if self.has_class_names else self.format

    @property
    def images_with_files(self) -> pl.Series:
        """Where each image has a file of its own."""
        return pl.Series([file.stem for file in self.files if isinstance(file, Path)], dtype=pl.String)


def open_inputs(spec: DetectionSpec, workspace: Workspace) -> tuple[BoxInput, dict[str, BoxInput]]:
    """The truth, and each model's detections."""
    sources = [(own, own.format or _format_of(own.source)) for own in (spec.truth, *spec.model_sources.values())]
    _refuse_unheeded_keys(spec, sources)
    all_are_yolo = all(kind == "yolo" for _, kind in sources[1:])
    truth, *models = (
        _open_input(
            spec, own, spec.layout_of(own, kind, all_models_are_yolo=all_are_yolo), kind, workspace, is_truth=not n
        )
        for n, (own, kind) in enumerate(sources)
    )
    return truth, dict(zip(spec.model_sources, models, strict=True))


def _refuse_unheeded_keys(spec: DetectionSpec, sources: Sequence[tuple[BoxSource, SourceFormat]]) -> None:
    """A key for tables that no table takes must have been meant for another source."""
    for key, settled in SETTLED_BY_FORMAT.items():
        value = getattr(spec, key)
        heirs = [(own, kind) for own, kind in reversed(sources) if getattr(own, key) is None]
        if value is None or any(kind == "table" or spec.has_stated_fields(own, kind) for own, kind in heirs):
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
    spec: DetectionSpec, own: BoxSource, layout: BoxSource, kind: SourceFormat, workspace: Workspace, *, is_truth: bool
) -> BoxInput:
    if kind != "yolo" and own.fields:
        raise EvalcoreError(f"`fields` is for a folder of text files, and {own.source[0]} is none. Remove it.")
    if kind != "table" and (
        own.where or own.derive or own.box or own.columns or (own.box_format and not layout.fields)
    ):
        raise EvalcoreError(
            f"{own.source[0]} is in {kind.upper()}'s format, and a source's `where`, `derive`, `box`, "
            "`box_format` and `columns` are for tables. Remove them."
        )
    if kind != "table" and not all(isinstance(location, str | CocoInMemory) for location in layout.source):
        raise EvalcoreError(f"`format = {kind!r}` is for files, and a frame is a table. Remove `format`.")
    if kind == "table":
        opened = _open_table(spec, layout, workspace.sizes, is_truth=is_truth)
    elif kind == "yolo":
        opened = _open_text_files(spec, layout, is_truth=is_truth)
    elif kind == "coco":
        opened = _open_coco(layout, workspace, is_truth=is_truth)
    elif is_truth:
        opened = BoxInput(layout, kind, [], label_files(layout.source, ".xml"), has_class_names=True)
    else:
        raise EvalcoreError(f"{own.source[0]} is in Pascal VOC's XML, which has no scores. Give it as the `truth`.")
    beside_labels = Path(str(layout.source[0])) / NAMES_FILE
    names = layout.names or (beside_labels if kind == "yolo" and is_truth and beside_labels.is_file() else None)
    return replace(opened, names=read_names(names, spec.encoding)) if names else opened


def _open_table(spec: DetectionSpec, layout: BoxSource, sizes: Sizes, *, is_truth: bool) -> BoxInput:
    source = open_table(spec, layout, parse_expressions(layout.where, layout.derive, spec.timezone, spec.as_of))
    if not source.reading.names(source.largest):
        raise EvalcoreError(
            f"{source} is empty, as after a failed export. A table without boxes still needs its header."
        )
    parts = [TablePart(own, source.reading, layout, is_truth) for own in source.partitions(sizes.boxes_per_partition)]
    return BoxInput(layout, "table", parts, source.files, source.files_skipped)


def _open_text_files(spec: DetectionSpec, layout: BoxSource, *, is_truth: bool) -> BoxInput:
    files, fields = label_files(layout.source, ".txt"), Fields.of(layout, is_truth=is_truth)
    parts = text_parts(files, spec.encoding, fields, is_truth=is_truth)
    if layout.normalized is None and (not fields or fields.box_format == "cxcywh"):
        layout = layout.model_copy(update={"normalized": True})
    classes = parts[0].sample().rows["class"] if fields else pl.Series([0])
    has_words = classes.is_empty() or classes.cast(pl.Float64, strict=False).has_nulls()
    return BoxInput(layout, "yolo", parts, files, has_class_names=has_words)


def _open_coco(layout: BoxSource, workspace: Workspace, *, is_truth: bool) -> BoxInput:
    if isinstance(held := layout.source[0], CocoInMemory):
        assert isinstance(workspace.folder, Path)  # only a spec file runs on a cluster
        files, skipped = [as_file(held, workspace.folder)], 0
    else:
        files, skipped = search(layout.source)
    if is_truth:
        return BoxInput(layout, "coco", [], files, skipped)  # `read_dataset` reads it, with its images and classes
    results = [open_results(file, workspace.sizes) for file in files]
    names = spelled({key: name for own in results for key, name in own.categories.items()})
    if names and layout.category_offset is None and not layout.names:
        layout = layout.model_copy(update={"category_offset": 0})
    return BoxInput(
        layout,
        "coco",
        [part for own in results for part in own.parts],
        files,
        skipped,
        names,
        has_masks=any(own.has_masks for own in results),
        file_names={key: name for own in results for key, name in own.file_names.items()},
    )


def _format_of(locations: list[Any]) -> SourceFormat:
    """By the files' names alone."""
    if isinstance(locations[0], CocoInMemory):
        return "coco"
    if not all(isinstance(location, str) for location in locations):
        return "table"
    if (kinds := set(map(_format_of_folder, locations))) in ({"yolo"}, {"voc"}):
        return kinds.pop()
    is_json = [suffixes(repr(file))[0] == ".json" for file in search(locations).files]
    if any(is_json) and not all(is_json):
        raise EvalcoreError(f"{locations[0]} has both JSON and other files. Choose one kind with a glob.")
    return "coco" if all(is_json) else "table"


def _format_of_folder(location: str) -> SourceFormat:
    files = files_below([location]) if Path(location).is_dir() or location.lower().endswith(".xml") else []
    texts, xmls = (sum(path.suffix.lower() == suffix for path in files) for suffix in (".txt", ".xml"))
    table_suffixes = FORMATS.keys() - {"", ".json"}
    tables = [path for path in files if path.suffix.lower() in table_suffixes]
    if xmls and xmls >= max(texts, len(tables)):
        return "voc"
    if 0 < len(tables) < texts:
        raise EvalcoreError(
            f"{location} has both .txt files, as YOLO writes them, and tables such as {tables[0].name}. Name the "
            'folder of labels or the table itself, or set `format` to "yolo" or "table".'
        )
    return "yolo" if texts and not tables else "table"
