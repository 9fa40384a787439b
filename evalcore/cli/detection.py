"""The `evaluate-detection` command."""

from typing import Any

import click

from evalcore.cli import options
from evalcore.cli.running import run_here


def _pairs(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str] | None:
    pairs = {name: value for name, _, value in (text.partition("=") for text in texts)}
    if len(pairs) < len(texts) or not all(pairs.values()):
        raise click.BadParameter("give NAME=VALUE, with each name once.")
    return pairs or None


def _class_map(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str] | None:
    if not all("=" in text for text in texts):
        raise click.BadParameter("give OLD=NEW, or OLD= to drop a class.")
    return {old: "" if new == "false" else new for old, _, new in (text.partition("=") for text in texts)} or None


def _box(_context: click.Context, _option: click.Parameter, text: str | None) -> str | list[str] | None:
    columns = options.comma_separated(text or "")
    return columns[0] if len(columns) == 1 else columns or None


@click.command()
@click.argument("source", nargs=-1)
@click.option(
    "--truth", metavar="BOXES", multiple=True, help="A box table, COCO JSON, YOLO or VOC folder, or data.yaml."
)
@click.option(
    "--model",
    "models",
    metavar="NAME=DETECTIONS",
    multiple=True,
    callback=_pairs,
    help="One of several models, in place of SOURCE. May repeat.",
)
@click.option("--box-format", metavar="xyxy|xywh|cxcywh", help="Of tables whose column names do not state it.")
@click.option("--box", metavar="COLUMNS", callback=_box, help="Four columns (a,b,c,d), or one list column.")
@click.option(
    "--column",
    "columns",
    metavar="ROLE=COLUMN",
    multiple=True,
    callback=_pairs,
    help="The column for image, class, score, crowd, area, width or height. May repeat.",
)
@click.option("--normalized/--pixels", default=None, help="The unit of tables' boxes. Default: pixels.")
@click.option("--images", metavar="PATH", help="A table of image attributes, or a folder of the pictures.")
@click.option("--image-key", metavar="id|file_name", help="How detections refer to COCO's images.")
@click.option("--names", metavar="FILE", help="YOLO's data.yaml, or a file with one class name a line.")
@click.option("--classes", metavar="A,B,C", help="All the classes, in the order of the matrix.")
@click.option("--category-offset", metavar="N", type=int, help="Subtract this from detections' class numbers.")
@click.option("--truth-class-ids", is_flag=True, default=None, help="Detections number classes as the truth does.")
@click.option("--iou", metavar="SHARE", type=float, help="The matrix pairs boxes above this. Default: 0.45.")
@click.option("--confidence", metavar="SCORE", type=float, help="The matrix's cut-off. Default: 0.25.")
@click.option("--fields", metavar="A,B,C", help="Of the detections' text files, such as class,score,x1,y1,x2,y2.")
@click.option("--class-map", metavar="OLD=NEW", multiple=True, callback=_class_map, help="OLD= drops it. May repeat.")
@click.option("--max-detections", metavar="N", type=int, help="For each image and class. Default: 100, unless dense.")
@click.option("--ap-iou", metavar="SHARE", type=float, multiple=True, help="Also give AP at this IoU. May repeat.")
@click.option("--pictures", metavar="FOLDER", help="For drawing the worst failures. Default: --images.")
@click.option("--split", metavar="NAME", help="Of a data.yaml, where the default is val, or of a VOC folder.")
@click.option("--on-unlabelled", metavar="error|skip", help="For images that await their labels.")
@options.common
def evaluate_detection(**given: Any) -> None:
    """Evaluate object detectors on box tables, COCO JSON or YOLO folders."""
    run_here("DetectionSpec", options.spec_keys(given))
