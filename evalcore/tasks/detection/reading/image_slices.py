"""The slices of a detector's evaluation. They are sets of images, and a box is in those of its image."""

from typing import NamedTuple

import numpy as np
import polars as pl

from evalcore.aggregate.arrays import Array
from evalcore.aggregate.slices import slice_name
from evalcore.spec import DetectionSpec


class ImageSlices(NamedTuple):
    names: pl.DataFrame
    """The `slicing` and the `slice` of each. The first is the whole input."""
    places: list[Array]
    """For each entry of `by`, every image's place in `names`."""


def slice_images(spec: DetectionSpec, image_count: int, attributes: pl.DataFrame) -> ImageSlices:
    """`attributes` are those of `ImageTable.attributes`."""
    names = [pl.DataFrame({"slicing": [0], "slice": [None]}, {"slicing": pl.UInt16, "slice": pl.String})]
    places = []
    for slicing, entry in enumerate(spec.by, 1):
        keys = [str(spec.slice_columns.index(column)) for column in entry]
        distinct = attributes.select(keys).unique()
        members = attributes.join(distinct.with_row_index("place", sum(map(len, names))), keys, nulls_equal=True)
        place = np.zeros(image_count, np.int32)
        place[members["number"].to_numpy()] = members["place"].to_numpy()
        places.append(place)
        names.append(distinct.select(slicing=pl.lit(slicing, pl.UInt16), slice=slice_name(distinct.get_columns())))
    return ImageSlices(pl.concat(names), places)
