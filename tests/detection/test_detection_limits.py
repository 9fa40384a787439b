import polars as pl
import pytest

import evalcore


def grid(size, image):
    number = pl.int_range(size)
    boxes = pl.select(image=image, label=pl.lit("cell"), x1=number % 1000 * 20, y1=number // 1000 * 20)
    return boxes.with_columns(x2=pl.col("x1") + 10, y2=pl.col("y1") + 10)


def recall(truth, found):
    metrics = evalcore.evaluate_detection(found.with_columns(score=0.9), truth=truth, box_format="xyxy").metrics
    return metrics.filter(metric="recall", average="micro")["value"].item()


def test_an_image_with_too_many_pairs_is_refused_and_its_tiles_are_not():
    slide = pl.concat([grid(3, pl.lit("a")), grid(100_000, pl.lit("slide"))])
    with pytest.raises(evalcore.EvalcoreError, match=r"'slide' has 100,000 true boxes and 100,000 detections.*tile"):
        recall(slide, slide)
    tiles = slide.with_columns(image=pl.format("{}/{}/{}", "image", pl.col("x1") // 200, pl.col("y1") // 200))
    assert recall(tiles, tiles) == 1


def test_many_boxes_on_one_side_are_within_the_limit():
    many, few = grid(100_000, pl.lit("slide")), grid(10, pl.lit("slide"))
    assert (recall(many, few), recall(few, many)) == (1e-4, 1)


def test_the_limit_is_on_one_image_and_not_on_its_neighbours_together():
    others = grid(5000, pl.int_range(5000) + 2)
    truth = pl.concat([grid(1, pl.lit(0, pl.Int64)), grid(40_000, pl.lit(1, pl.Int64)), others])
    assert recall(truth, grid(40_000, pl.lit(0, pl.Int64))) == 1 / 45_001
