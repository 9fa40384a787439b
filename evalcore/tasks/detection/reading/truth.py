"""The ground truth: its images, its classes and its boxes, read once for all models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array, Columns, concatenate, take
from evalcore.aggregate.task import Workspace
from evalcore.errors import EvalcoreError, listing
from evalcore.sources import DataFile
from evalcore.spec import DetectionSpec
from evalcore.tasks.detection.reading.boxes import (
    COORDINATES,
    NO_BOXES,
    SURELY_PIXELS,
    BoxBatch,
    checked_boxes,
    in_pixels,
    reach,
)
from evalcore.tasks.detection.reading.class_map import ClassMap
from evalcore.tasks.detection.reading.classes import DROPPED, Classes, ClassKeys, decide_classes
from evalcore.tasks.detection.reading.coco import CocoDataset, read_dataset
from evalcore.tasks.detection.reading.folders import files_below
from evalcore.tasks.detection.reading.image_slices import ImageSlices, slice_images
from evalcore.tasks.detection.reading.images import (
    Images,
    ImageTable,
    id_order,
    open_image_table,
    picture_files,
    picture_paths,
)
from evalcore.tasks.detection.reading.inputs import BoxInput
from evalcore.tasks.detection.reading.lookup import PICTURE_SUFFIXES, UNKNOWN, Lookup, key_text, stems
from evalcore.tasks.detection.reading.voc import read_voc
from evalcore.tasks.detection.rules import area_bits
from evalcore.timeframe import Timeframe

FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False, "": False}


@dataclass(frozen=True)
class Truth:
    input: BoxInput
    images: Images
    classes: Classes
    slices: ImageSlices
    boxes: Columns
    reach: float
    """How far the boxes extend, in the units that they are matched in."""
    attributes: pl.DataFrame
    """Those of `ImageTable.attributes`, if the spec needs any."""
    pictures: pl.Series | None
    """The path of each image's."""
    are_images_listed: bool
    """YOLO's labels alone do not say which images there are."""

    @property
    def why_areas_are_unknown(self) -> str | None:
        if self.input.is_normalized:
            return "the sizes of the images are unknown" if self.images.sizes is None else None
        is_unit_stated = self.input.format in ("coco", "voc") or self.input.layout.normalized is False
        if is_unit_stated or not 0 < self.reach < SURELY_PIXELS:
            return None
        return "the boxes look like shares of the image: set `normalized`, and give the images' sizes if it is true"


def read_truth(spec: DetectionSpec, source: BoxInput, detections: Sequence[BoxInput], workspace: Workspace) -> Truth:
    table = open_image_table(spec, pictures := picture_files(spec))
    batches = [batch for part in source.parts for batch in part.batches()]
    categories: dict[str, str] = {}
    needs_attributes = bool(spec.attribute_columns or spec.where)
    if source.format == "coco":
        dataset = read_dataset(_only_file(source), workspace.sizes)
        batches, categories, images = dataset.annotations, dataset.categories, _coco_images(dataset)
        if needs_attributes and not table:
            table = ImageTable(spec, [dataset.image_attributes()], place=f"the images of {source}")
    elif source.format == "voc":
        listed, annotations = read_voc([file for file in source.files if isinstance(file, Path)])
        batches, images = [annotations], _listed_images(listed["image"], by_stem=True)
        images.sizes = listed[id_order(listed["image"])].select("width", "height").to_numpy()
    elif source.format == "yolo":
        images = _yolo_images(source, table, detections)
    else:
        # An image stays declared when `where` removes all of its boxes.
        ids = _boxes_as_image_table(spec, source).ids() if source.layout.where else _distinct(batches, "image")
        images = _listed_images(ids)
        batches = list(map(_without_blank_rows, batches))
    if images.ids.is_empty():
        raise EvalcoreError(f"There are no images in {source}. Check `truth`.")

    if source.is_normalized or any(found.is_normalized for found in detections):
        images.sizes = _sizes(spec, source, table, images)
    attributes = pl.DataFrame()
    if needs_attributes:
        attributes = (table or _own_image_table(spec, source, images)).attributes(images)
    attributes = _without_unused_images(spec, source, images, attributes, workspace.timeframe)
    if spec.pictures and not (pictures := files_below([str(spec.pictures)], PICTURE_SUFFIXES)):
        raise EvalcoreError(f"There are no pictures in {spec.pictures}. Check `pictures`.")

    classes = decide_classes(spec, source, categories, _distinct(batches, "class").to_list())
    keys = classes.keys_of_truth(source, ClassMap.of(spec, source.layout))
    boxes = concatenate([_numbered(batch, source, images, keys) for batch in batches or [NO_BOXES]])
    slices = slice_images(spec, len(images.ids), attributes)
    are_images_listed = source.format != "yolo" or table is not None
    paths = picture_paths(pictures, images) if pictures else None
    return Truth(source, images, classes, slices, boxes, reach(boxes), attributes, paths, are_images_listed)


def _without_unused_images(
    spec: DetectionSpec, source: BoxInput, images: Images, attributes: pl.DataFrame, timeframe: Timeframe
) -> pl.DataFrame:
    """Has `images` note why each is left out, and gives the attributes of the others."""

    def among(numbers: pl.Series | Array) -> Array:
        return np.bincount(np.asarray(numbers, np.intp), minlength=len(images.ids)) > 0

    if spec.where:
        images.leave_out(~among(attributes["number"]), "filtered")
    if timeframe.is_bounded:
        is_within = pl.col("period").is_between(timeframe.first, timeframe.last)
        images.leave_out(among(attributes.filter(~is_within)["number"]), "out_of_time")
    if source.format == "yolo" and spec.on_unlabelled == "skip":
        images.leave_out(~among(images.by_id.find(source.images_with_files)), "no_label")
    if images.left_out is None or attributes.is_empty():
        return attributes
    return attributes.filter(images.left_out[attributes["number"].to_numpy()] == 0)


def _only_file(source: BoxInput) -> DataFile:
    if len(source.files) > 1:
        raise EvalcoreError(f"{source} stands for {len(source.files)} files. COCO ground truth is one; name it.")
    assert isinstance(source.files[0], DataFile)
    return source.files[0]


def _distinct(batches: Sequence[BoxBatch], column: str) -> pl.Series:
    texts = [key_text(batch.rows[column].unique()) for batch in batches]
    return pl.concat([pl.Series(dtype=pl.String), *texts]).drop_nulls().unique()


def _listed_images(ids: pl.Series, *, by_stem: bool = False) -> Images:
    ids = ids.gather(id_order(ids))
    return Images(ids, Lookup(ids, by_stem=by_stem), None if by_stem else ids)


def _coco_images(dataset: CocoDataset) -> Images:
    ids = key_text(dataset.image_field("id", pl.String))
    order = id_order(ids, as_text=dataset.has_text_ids)
    sizes = pl.DataFrame([dataset.image_field(side, pl.Float64) for side in ("width", "height")])
    file_names = dataset.image_field("file_name", pl.String)
    return Images(ids[order], Lookup(ids[order]), file_names[order], sizes[order].to_numpy())


def _yolo_images(source: BoxInput, table: ImageTable | None, detections: Sequence[BoxInput]) -> Images:
    """An image needs no label file. So without `images`, the detections say which others there are."""
    if table:
        images = _listed_images(stems(table.ids()).unique(), by_stem=True)
        if unlisted := source.images_with_files.filter(
            images.by_id.find(source.images_with_files) == UNKNOWN
        ).to_list():
            raise EvalcoreError(
                f"{source} has label files for {listing(unlisted, 5)}, which are not in {table}. Check that "
                "`images` is of the same split, and has all the pictures."
            )
        return images
    ids, lookup = [source.images_with_files], Lookup(source.images_with_files, by_stem=True)
    for found in (found for found in detections if found.is_normalized or found.format == "yolo"):
        named = found.images_with_files
        if found.format != "yolo":
            named = pl.concat([named, *(_distinct([b], "image") for part in found.parts for b in part.batches())])
        ids.append(stems(named.filter(lookup.find(named) == UNKNOWN)))
    return _listed_images(pl.concat(ids).unique(), by_stem=True)


def _sizes(spec: DetectionSpec, source: BoxInput, table: ImageTable | None, images: Images) -> Array | None:
    sizes = table.sizes(images) if table else None
    if sizes is None:
        sizes = _own_image_table(spec, source, images).sizes(images) if source.format == "table" else images.sizes
    if sizes is None or np.isnan(sizes).all():
        return None
    if unknown := images.ids.gather(np.flatnonzero(~(sizes.min(axis=1) > 0))).to_list():
        raise EvalcoreError(
            f"Normalised boxes need their images' sizes, but there is no width and height in "
            f"{table or source} for {listing(unknown, 5)}. Add them."
        )
    return sizes


def _own_image_table(spec: DetectionSpec, source: BoxInput, images: Images) -> ImageTable:
    if source.format == "table":
        return _boxes_as_image_table(spec, source)
    return ImageTable(
        spec, [images.ids.to_frame("image")], place=f"{source.format.upper()}'s labels, for want of `images`"
    )


def _boxes_as_image_table(spec: DetectionSpec, source: BoxInput) -> ImageTable:
    return ImageTable(spec, source.layout.source, truth=source.layout)


def _without_blank_rows(batch: BoxBatch) -> BoxBatch:
    """A row without a box or a class only declares its image."""
    batch.refuse(batch.rows["image"].is_null().to_numpy(), "has no image. Fill it in")
    is_null = pl.all_horizontal(pl.col(COORDINATES).is_null())
    batch.refuse(
        batch.rows.select(is_null & pl.col("class").is_not_null()).to_series().to_numpy(),
        "has the class {} but no coordinates. Fill them in, or leave the class null too if the image has no objects",
        "class",
    )
    # pandas writes NaN for null.
    is_nan = pl.all_horizontal(pl.col(COORDINATES).is_nan()).fill_null(False) & pl.col("class").is_null()
    return replace(batch, rows=batch.rows.filter(~is_null & ~is_nan))


def _numbered(batch: BoxBatch, source: BoxInput, images: Images, classes: ClassKeys) -> Columns:
    image = images.by_id.find(batch.rows["image"])
    batch.refuse(image == UNKNOWN, "is on an image that `images` does not list. Add the image there")
    boxes = {name: values.astype(np.float64, copy=False) for name, values in checked_boxes(batch).items()}
    if source.is_normalized:
        boxes = in_pixels(batch, boxes, None if images.sizes is None else images.sizes[image])
    crowd, difficult, area = _flags(batch, "crowd"), _flags(batch, "difficult"), boxes["w"] * boxes["h"]
    if "area" in batch.rows.columns:
        if source.format == "table" or source.is_normalized:
            _refuse_areas_in_shares(batch, area)
        area = np.where(batch.rows["area"].is_null().to_numpy(), area, batch.rows["area"].to_numpy())
        batch.refuse(~np.isfinite(area) | (area < 0), "has the area {}. Mend it, or leave it null", "area")
    numbers = classes.numbers(batch)
    classes.refuse_unknown(batch, numbers == UNKNOWN)
    # A crowd or a difficult box counts in no area range.
    boxes |= {"image": image, "class": numbers.astype(np.uint16), "crowd": crowd, "difficult": difficult & ~crowd}
    boxes["areas"] = area_bits(area) * ~(crowd | difficult)
    is_used = (numbers != DROPPED) & (True if images.left_out is None else images.left_out[image] == 0)
    return boxes if is_used.all() else take(boxes, np.flatnonzero(is_used))


def _refuse_areas_in_shares(batch: BoxBatch, box_areas: Array) -> None:
    stated = batch.rows["area"].fill_null(0).to_numpy()
    if stated.max(initial=0) < SURELY_PIXELS:
        batch.refuse(
            (stated > 0) & (box_areas >= SURELY_PIXELS**2),
            "has the area {}, which like all near it looks like a share of the image. Give areas in pixels, "
            "or drop the column",
            "area",
        )


def _flags(batch: BoxBatch, name: str) -> Array:
    if name not in batch.rows.columns:
        return np.zeros(batch.rows.height, bool)
    values = batch.rows[name].cast(pl.String).fill_null("")
    distinct = values.unique()
    meanings = key_text(distinct).str.to_lowercase().replace_strict(FLAGS, default=None, return_dtype=pl.Boolean)
    flags = values.replace_strict(distinct, meanings, return_dtype=pl.Boolean)
    batch.refuse(flags.is_null().to_numpy(), f"has the {name} flag {{}}. Write 0, 1, true or false", name)
    return flags.to_numpy()
