"""The images of an evaluation: their numbers, their sizes and their attributes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
lazy from PIL import Image

from evalcore.aggregate.arrays import Array
from evalcore.errors import BadValue, EvalcoreError, first_line, listing
from evalcore.sources import Column, Kind, Source
from evalcore.sources.columns import find_column, matching_names
from evalcore.sources.expressions import parse_expressions
from evalcore.sources.times import DateOrder, period_starts
from evalcore.spec.detection import BoxSource, DetectionSpec
from evalcore.spelling import value_text
from evalcore.tasks.detection.reading.box_tables import column_for, open_table, required_column
from evalcore.tasks.detection.reading.folders import files_below
from evalcore.tasks.detection.reading.lookup import PICTURE_SUFFIXES, UNKNOWN, Lookup, key_text

REASONS = ("out_of_time", "filtered", "no_label")
"""Those of `LEFT_OUT_REASONS`. The first is that of `lookback` and `as_of`, and is not counted."""
EXIF_ORIENTATION, FIRST_SIDEWAYS_ORIENTATION = 0x0112, 5

TYPES = {Kind.KEY: pl.String(), Kind.NUMBER: pl.Float64(), Kind.RAW: pl.Datetime("us")}


@dataclass
class Images:
    """An image's number is its place in the order of ids, which is how COCO breaks ties of score."""

    ids: pl.Series
    by_id: Lookup
    file_names: pl.Series | None = None
    sizes: Array | None = None
    """Width and height in pixels. NaN where unknown."""
    left_out: Array | None = None
    """For each, 0 if it is used, or else 1 plus the place of the reason in `REASONS`."""

    def leave_out(self, is_left_out: Array, reason: str) -> None:
        """The first reason stays."""
        so_far = np.zeros(len(self.ids), np.uint8) if self.left_out is None else self.left_out
        self.left_out = np.where(is_left_out & (so_far == 0), np.uint8(1 + REASONS.index(reason)), so_far)

    def find(self, names: pl.Series) -> Array:
        """By their ids, or if none is one, by their files."""
        numbers = self.by_id.find(names)
        if self.file_names is not None and (numbers == UNKNOWN).all():
            return Lookup(self.file_names, by_stem=True).find(names)
        return numbers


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
        """The `number` of each image that passes `where`, its `period`, its `unit`, and for `by` "0", "1" and so on."""
        spec = self._spec
        listed = self._per_image(self._read(self._source, {}), {}, images)
        if listed.height < len(images.ids):
            absent = images.ids.filter(~np.isin(np.arange(len(images.ids)), listed["number"].to_numpy()))
            raise EvalcoreError(f"{self} has no row for the images {listing(absent, 5)}. Add them to it.")
        columns = {str(number): Column(name, Kind.KEY) for number, name in enumerate(spec.slice_columns)}
        columns |= {"period": Column(spec.time, Kind.RAW)} if spec.time else {}
        columns |= {"unit": Column(spec.unit, Kind.KEY)} if spec.unit else {}
        source = self._open(spec.where, spec.derive)
        for name in spec.attribute_columns:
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
        for key in columns.keys() & {"period", "unit"}:
            if (lacking := kept.filter(pl.col(key).is_null())["number"]).len():
                raise EvalcoreError(
                    f"In {self}, {columns[key].name!r} is missing for the images "
                    f"{listing(images.ids.gather(lacking), 5)}. Fill it in, or leave them out with `where`."
                )
        return kept.drop("rows")

    def _open(self, where: str | None, derive: dict[str, str]) -> Source:
        """The truth's own `where` chooses boxes, and has no say in images."""
        expressions = parse_expressions(where, self._layout.derive | derive, self._spec.timezone, self._spec.as_of)
        return open_table(self._spec, self._layout, expressions)

    def _read(self, source: Source, columns: dict[str, Column]) -> pl.DataFrame:
        """The distinct rows of each batch, with keys as text, and how often each occurs."""
        columns = {"image": self._image, **columns}
        types = {key: TYPES[kind] for key, (_, kind) in columns.items()}
        order = source.date_order(columns["period"].name) if "period" in columns else None
        parts = [pl.DataFrame(schema={**types, "rows": pl.Int64})]
        for partition in source.partitions():
            for rows, *_ in source.reading.batches(partition, columns):
                distinct = rows.group_by(rows.columns).len("rows")
                if "period" in columns:
                    distinct = distinct.with_columns(period=self._periods(distinct["period"], order))
                texts = (value_text(distinct[key]) for key in types if key != "image" and types[key] == pl.String)
                parts.append(distinct.with_columns(key_text(distinct["image"]), *texts).cast(parts[0].schema))
        return pl.concat(parts)

    def _periods(self, times: pl.Series, order: DateOrder | None) -> pl.Series:
        try:
            return period_starts(times, self._spec.period, self._spec.timezone, order)
        except BadValue as bad:
            raise EvalcoreError(f"In {self}, the column {self._spec.time!r} {bad.problem}.") from None

    def _per_image(self, rows: pl.DataFrame, columns: dict[str, Column], images: Images) -> pl.DataFrame:
        rows = rows.with_columns(number=images.find(rows["image"])).filter(pl.col("number") != UNKNOWN)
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


def picture_files(spec: DetectionSpec) -> list[Path]:
    """Those of `images`, unless that is a table."""
    places = spec.images or []
    are_local = all(
        isinstance(place, str) and (place.lower().endswith(PICTURE_SUFFIXES) or Path(place).is_dir())
        for place in places
    )
    return files_below(places, PICTURE_SUFFIXES) if are_local else []


def picture_paths(files: list[Path], images: Images) -> pl.Series:
    """Each image's, or null."""
    paths = pl.Series([str(path.absolute()) for path in files], dtype=pl.String)
    by_stem = Lookup(paths, by_stem=True)
    places = by_stem.find(images.ids if images.file_names is None else images.file_names)
    return paths.extend_constant(None, 1).gather(places)


def open_image_table(spec: DetectionSpec, pictures: list[Path]) -> ImageTable | None:
    """The spec's `images`. Folders of pictures become a table of their names and sizes."""
    if spec.images is None:
        return None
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
