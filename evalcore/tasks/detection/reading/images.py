"""The images of an evaluation: their numbers, their sizes and their attributes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
lazy from PIL import Image

from evalcore.aggregate.arrays import Array
from evalcore.errors import EvalcoreError, first_line, listing
from evalcore.sources import Column, Kind, Source
from evalcore.sources.columns import find_column, matching_names
from evalcore.sources.expressions import parse_expressions
from evalcore.spec.detection import BoxSource, DetectionSpec
from evalcore.spelling import value_text
from evalcore.tasks.detection.reading.box_tables import column_for, open_table, required_column
from evalcore.tasks.detection.reading.lookup import PICTURE_SUFFIXES, UNKNOWN, Lookup, key_text
from evalcore.tasks.detection.reading.yolo import files_below

EXIF_ORIENTATION, FIRST_SIDEWAYS_ORIENTATION = 0x0112, 5


@dataclass
class Images:
    """An image's number is its place in the order of ids, which is how COCO breaks ties of score."""

    ids: pl.Series
    by_id: Lookup
    file_names: pl.Series | None = None
    sizes: Array | None = None
    """Width and height in pixels. NaN where unknown."""
    is_kept: Array | None = None
    """Which pass `where`, if there is one."""


def id_order(ids: pl.Series, *, as_text: bool = False) -> pl.Series:
    numbers = ids.cast(pl.Int128, strict=False)
    return ids.arg_sort() if as_text or numbers.has_nulls() else numbers.arg_sort()


class ImageTable:
    """A source with a row, or several alike, for each image."""

    def __init__(
        self, spec: DetectionSpec, locations: list[Any], *, place: str = "", truth: BoxSource | None = None
    ) -> None:
        """`truth` is given when the rows are the true boxes. `place` is what messages call a frame."""
        self._spec, self._place, self._is_boxes = spec, place, truth is not None
        self._layout = truth or BoxSource(source=locations, columns=spec.columns)
        self._source = self._open(None, {})
        if not truth and not matching_names(spec.columns.get("image", ""), self._source.names):
            # The spec's name for the boxes' image column need not hold here.
            others = {role: name for role, name in spec.columns.items() if role != "image"}
            self._layout = BoxSource(source=locations, columns=others)
        self._image = Column(required_column("image", self._layout, self._source.names, self), Kind.KEY)

    def __str__(self) -> str:
        return self._place or repr(self._source)

    def ids(self) -> pl.Series:
        return self._read(self._source, {})["image"].drop_nulls().unique()

    def sizes(self, images: Images) -> Array | None:
        # Among boxes, a plain `width` may be the box's own.
        names = [n for n in self._source.names if not self._is_boxes or n.lower().startswith("image_")]
        width, height = (column_for(role, self._layout, names) for role in ("width", "height"))
        if not (width and height):
            return None
        columns = {"width": Column(width, Kind.NUMBER), "height": Column(height, Kind.NUMBER)}
        rows = self._per_image(self._read(self._source, columns), columns, images)
        sizes = np.full((len(images.ids), 2), np.nan)
        sizes[rows["number"].to_numpy()] = rows.select("width", "height").to_numpy()
        return sizes

    def attributes(self, images: Images) -> pl.DataFrame:
        """The `number` of each image that passes `where`, and its values for `by` in "0", "1" and so on."""
        spec = self._spec
        listed = self._per_image(self._read(self._source, {}), {}, images)
        if listed.height < len(images.ids):
            absent = images.ids.filter(~np.isin(np.arange(len(images.ids)), listed["number"].to_numpy()))
            raise EvalcoreError(f"{self} has no row for the images {listing(absent, 5)}. Add them to it.")
        columns = {str(number): Column(name, Kind.KEY) for number, name in enumerate(spec.slice_columns)}
        source = self._open(spec.where, spec.derive)
        for name in spec.slice_columns:
            find_column(name, source.names, self)
        kept = self._per_image(self._read(source, columns), columns, images)
        split = kept.join(listed, on="number").filter(pl.col("rows") != pl.col("rows_right"))
        if split.height:
            raise EvalcoreError(
                f"`where` keeps only some rows of image {images.ids[split['number'][0]]!r} in {self}, but it "
                "chooses whole images. To choose boxes, put `where` in the table of `truth` or of a model."
            )
        if kept.is_empty():
            raise EvalcoreError(f"No image in {self} passes `where`. Check the expression.")
        return kept.drop("rows")

    def _open(self, where: str | None, derive: dict[str, str]) -> Source:
        """The truth's own `where` chooses boxes, and has no say in images."""
        expressions = parse_expressions(where, self._layout.derive | derive, self._spec.timezone, self._spec.as_of)
        return open_table(self._spec, self._layout, expressions)

    def _read(self, source: Source, columns: dict[str, Column]) -> pl.DataFrame:
        """The distinct rows of each batch, with keys as text, and how often each occurs."""
        columns = {"image": self._image, **columns}
        types = {key: pl.String if kind is Kind.KEY else pl.Float64 for key, (_, kind) in columns.items()}
        parts = [pl.DataFrame(schema={**types, "rows": pl.Int64})]
        for partition in source.partitions():
            for rows, *_ in source.reading.batches(partition, columns):
                distinct = rows.group_by(rows.columns).len("rows")
                texts = (value_text(distinct[key]) for key in types if key != "image" and types[key] == pl.String)
                parts.append(distinct.with_columns(key_text(distinct["image"]), *texts).cast(parts[0].schema))
        return pl.concat(parts)

    def _per_image(self, rows: pl.DataFrame, columns: dict[str, Column], images: Images) -> pl.DataFrame:
        numbers = images.by_id.find(rows["image"])
        if images.file_names is not None and (numbers == UNKNOWN).all():
            numbers = Lookup(images.file_names, by_stem=True).find(rows["image"])
        rows = rows.with_columns(number=numbers).filter(pl.col("number") != UNKNOWN)
        rows = rows.group_by("number", *columns).agg(pl.col("rows").sum())
        if rows["number"].n_unique() < rows.height:
            number = rows.filter(pl.col("number").is_duplicated())["number"].min()
            own = rows.filter(number=number)
            key = next(key for key in columns if own[key].n_unique() > 1)
            raise EvalcoreError(
                f"In {self}, image {images.ids[own['number'][0]]!r} has several values of "
                f"{columns[key].name!r}: {listing(own[key].unique().sort())}. An image's attribute must be "
                "the same in all of its rows."
            )
        return rows


def open_image_table(spec: DetectionSpec) -> ImageTable | None:
    """The spec's `images`. Folders of pictures become a table of their names and sizes."""
    if spec.images is None:
        return None
    are_folders = all(isinstance(location, str) and Path(location).is_dir() for location in spec.images)
    pictures = files_below(spec.images, PICTURE_SUFFIXES) if are_folders else []
    if not pictures:
        return ImageTable(spec, spec.images)
    rows = [(path.name, path.parent.name, *_picture_size(path)) for path in pictures]
    return ImageTable(
        spec, [pl.DataFrame(rows, ["image", "folder", "width", "height"], orient="row")], place=str(spec.images[0])
    )


def _picture_size(path: Path) -> tuple[int, int]:
    """As it is shown, and therefore as it was labelled."""
    try:
        with Image.open(path) as picture:
            # A PNG would be decoded whole in search of its EXIF batch.
            turn = picture.getexif().get(EXIF_ORIENTATION, 1) if "exif" in picture.info else 1
            return picture.size[::-1] if turn >= FIRST_SIDEWAYS_ORIENTATION else picture.size
    except (OSError, Image.DecompressionBombError) as error:
        raise EvalcoreError(
            f"Cannot read the size of {path}: {first_line(error)}. Replace it, or give `images` as a table."
        ) from None
