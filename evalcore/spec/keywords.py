"""The keys of a spec as keywords, for editors and type checkers. `docs/spec.md` says what each means."""

from collections.abc import Mapping, Sequence
from datetime import date
from os import PathLike
from typing import Any, Literal, TypedDict

from numpy.typing import ArrayLike

type Column = str | ArrayLike
type ClassLabel = str | float | bool
type Place = str | PathLike[str]
type PlotFormat = Literal["png", "svg", "pdf"]


class CommonKeys(TypedDict, total=False):
    name: str
    output: Place | None
    plot_formats: PlotFormat | Sequence[PlotFormat]
    by: Column | Sequence[str | Sequence[str]] | Mapping[str, ArrayLike]
    where: str | None
    derive: Mapping[str, str]
    encoding: str
    sheet: str | None
    time: Column | None
    period: Literal["hour", "day", "week", "month"]
    windows: int | Sequence[int]
    lookback: int | None
    timezone: str
    as_of: date | str | None
    baseline: str | None
    unit: Column | None
    level: float
    paired_tests: bool
    gates: Mapping[str, Any] | Sequence[Mapping[str, Any]]
    schedule: str | None
    cluster: str | None
    memory_limit: str | int | None
    threads: int | None
    classes: Sequence[ClassLabel] | ArrayLike | None
    ignore: ClassLabel | Sequence[ClassLabel]


class ClassifierKeys(CommonKeys, total=False):
    task: Literal["classification", "multilabel"]
    label: Column | None
    models: Mapping[str, Any] | ArrayLike
    model_column: Column | None
    class_names: Sequence[str] | Mapping[Any, str] | ArrayLike
    positive: ClassLabel | None
    threshold: float | None
    weight: Column | None
    count: Column | None
    trials: Column | None
    group: Column | None
    k: int | Sequence[int]
    tolerance: float
    on_invalid: Literal["error", "skip"]
    psi_reference: date | str | Sequence[date | str] | None
    labels: Mapping[str, Any] | None
    operating_points: Mapping[str, Any]


class DetectorKeys(CommonKeys, total=False):
    task: Literal["detection"]
    truth: Any
    models: Mapping[str, Any]
    images: Any
    pictures: Place | None
    split: str
    iou: float
    confidence: float
    max_detections: int | None
    ap_iou: float | Sequence[float]
    on_unlabelled: Literal["error", "skip"]
    box_format: Literal["xyxy", "xywh", "cxcywh"] | None
    normalized: bool | None
    columns: Mapping[str, str]
    box: str | Sequence[str] | None
    category_offset: int | None
    truth_class_ids: bool | None
    image_key: Literal["id", "file_name"] | None
    names: Place | Sequence[str] | Mapping[Any, str] | None
    fields: str | Sequence[str] | None
    class_map: Mapping[Any, ClassLabel | None]
