"""The keys of an object detector's evaluation."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from evalcore.errors import listing
from evalcore.metrics import DETECTION_METRICS, Metric, Needs, metric_named, names_of
from evalcore.spec.common import Spec
from evalcore.spec.fields import Label, LocalPath, Locations, Name, Number, Section, as_list, plain

BoxFormat = Literal["xyxy", "xywh", "cxcywh"]
SourceFormat = Literal["table", "coco", "yolo", "voc"]
Role = Literal["image", "class", "score", "crowd", "difficult", "area", "width", "height"]
ONLY_MODEL = "model"
OTHER_CLASSES = "*"
MAX_FURTHER_IOUS = 6


def _as_class_map(pairs: Any) -> Any:
    """TOML has no null, so false drops a class too."""
    if not isinstance(pairs, dict):
        return pairs
    if any(new is True for new in pairs.values()):
        raise ValueError("give a class its new name, or false to drop it.")
    return {old: None if new is False or new == "" else new for old, new in pairs.items()}


ClassMap = Annotated[dict[Label, Label | None], BeforeValidator(_as_class_map)]


def _as_words(fields: Any) -> Any:
    text = " ".join(map(str, fields)) if isinstance(fields, list | tuple) else fields
    return text.replace(",", " ").lower().split() if isinstance(text, str) else text


@dataclass(frozen=True)
class CocoInMemory:
    """A COCO data set or list of results, as `json.load` gives it."""

    content: Any


class BoxLayout(Section):
    """How to read boxes. At the top of a spec, these keys hold for every source that does not set its own."""

    box_format: BoxFormat | None = None
    normalized: bool | None = None
    columns: dict[Role, Name] = Field(default_factory=dict)
    box: Name | Annotated[list[Name], Field(min_length=4, max_length=4)] | None = None
    category_offset: int | None = None
    truth_class_ids: bool | None = None
    image_key: Literal["id", "file_name"] | None = None
    names: LocalPath | Annotated[list[Label], Field(min_length=1)] | dict[Label, Label] | None = None
    fields: Annotated[list[Name], BeforeValidator(_as_words), Field(min_length=5)] | None = None
    class_map: ClassMap = {}

    @property
    def box_columns(self) -> list[str]:
        return [self.box] if isinstance(self.box, str) else self.box or []


class BoxSource(BoxLayout):
    source: Locations
    format: SourceFormat | None = None
    where: Name | None = None
    derive: dict[Name, Name] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        if isinstance(value, BoxSource):
            return value
        has_keys = isinstance(value, dict) and not value.keys() & {"database", "catalog", "annotations"}
        keys = value if has_keys else {"source": value}
        source = keys.get("source")
        is_dataset = isinstance(source, dict) and "annotations" in source
        is_results = isinstance(source, list) and all(isinstance(own, dict) and "image_id" in own for own in source[:1])
        return keys | {"source": CocoInMemory(source)} if is_dataset or is_results else keys


class DetectionSpec(BoxLayout, Spec):
    task: Literal["detection"] = "detection"
    source: BoxSource | None = None
    models: dict[Name, BoxSource] = Field(default_factory=dict)
    truth: BoxSource
    images: Locations | None = None
    pictures: LocalPath | None = None
    split: Name = "val"
    classes: Annotated[list[Label], BeforeValidator(plain), Field(min_length=1)] | None = None
    iou: Annotated[float, Field(ge=0, lt=1)] = 0.45
    confidence: Number = 0.25
    max_detections: Annotated[int, Field(ge=1)] | None = None
    ap_iou: Annotated[list[Annotated[float, Field(ge=0.01, le=0.99)]], BeforeValidator(as_list)] = []
    ignore: Annotated[list[Label], BeforeValidator(as_list), BeforeValidator(plain)] = []
    on_unlabelled: Literal["error", "skip"] = "error"

    @model_validator(mode="after")
    def _ious_have_names(self) -> Self:
        if any(abs(100 * iou - round(100 * iou)) > 1e-6 for iou in self.ap_iou):
            raise ValueError("`ap_iou` takes whole hundredths, such as 0.3 for `ap_30`.")
        if len(set(self.ap_percents) - set(range(50, 100, 5))) > MAX_FURTHER_IOUS:
            raise ValueError(f"`ap_iou` takes up to {MAX_FURTHER_IOUS} values besides COCO's 0.5, 0.55 and so on.")
        return self

    @model_validator(mode="after")
    def _has_detections(self) -> Self:
        if (self.source is None) == (not self.models):
            raise ValueError("give either `source`, for one model's detections, or `models`, for several.")
        return self

    @model_validator(mode="after")
    def _derived_columns_are_used(self) -> Self:
        expressions = {"": self.where or "", **self.derive}
        for name in self.derive.keys() - set(self.attribute_columns):
            if not any(name.lower() in text.lower() for key, text in expressions.items() if key != name):
                raise ValueError(
                    f"`derive` makes attributes of images, and no key uses {name!r}. For a "
                    "column of boxes, put it in that source: truth = { source = ..., derive = { ... } }."
                )
        return self

    @model_validator(mode="after")
    def _gates_are_on_rows_that_exist(self) -> Self:
        for gate in self.gates:
            if gate.at:
                raise ValueError("a detector's gate takes no `at`.")
            if gate.definition.needs is Needs.BOXES and gate.definition not in self.metrics:
                raise ValueError(f"a gate is on {gate.metric!r}, which needs its IoU in `ap_iou`.")
            if gate.definition not in self.metrics:
                raise ValueError(
                    f"a gate is on {gate.metric!r}, which is a classifier's metric. Choose one of a "
                    f"detector's: {listing(names_of(DETECTION_METRICS), 20)}."
                )
            if gate.average and gate.average not in gate.definition.averages:
                raise ValueError(f"{gate.metric!r} has no micro average. Give its gate 'macro' or 'weighted'.")
            gate.refuse_other_class(self.classes)
        return self

    @property
    def ap_percents(self) -> list[int]:
        """The IoUs that have an AP of their own, in hundredths."""
        return sorted({50, 75, *(round(100 * iou) for iou in self.ap_iou)})

    @property
    def metrics(self) -> list[Metric]:
        at_ious = filter(None, (metric_named(f"ap_{percent}") for percent in self.ap_percents))
        return list(dict.fromkeys([DETECTION_METRICS[0], *at_ious, *DETECTION_METRICS]))

    @property
    def attribute_columns(self) -> list[str]:
        """The attributes of images that keys name."""
        return [*self.slice_columns, *filter(None, [self.time, self.unit])]

    @property
    def model_names(self) -> list[str]:
        return list(self.models) or [ONLY_MODEL]

    @property
    def model_sources(self) -> dict[str, BoxSource]:
        return {ONLY_MODEL: self.source} if self.source else self.models

    def has_stated_fields(self, source: BoxSource, kind: SourceFormat) -> bool:
        """Such text files, like tables, leave the format and the unit of their boxes to the spec."""
        return kind == "yolo" and bool(source.fields or (self.fields and source is not self.truth))

    def layout_of(self, source: BoxSource, kind: SourceFormat, *, all_models_are_yolo: bool) -> BoxSource:
        """`source` with the shared keys filled in, but for those that its format settles."""
        shared = {key: getattr(self, key) for key in BoxLayout.model_fields if getattr(source, key) is None}
        if source is self.truth or kind != "yolo":  # at the top, they are those of detections
            shared.pop("fields", None)
        is_plain_yolo = kind == "yolo" and not self.has_stated_fields(source, kind)
        if is_plain_yolo or kind == "voc" or (kind == "coco" and self.normalized):
            shared.pop("normalized", None)
        if is_plain_yolo:
            shared.pop("box_format", None)
        if kind == "voc":  # which names its classes itself
            shared.pop("names", None)
        if kind == "yolo" and not all_models_are_yolo:  # they are meant for the other models
            shared.pop("category_offset", None)
            shared.pop("truth_class_ids", None)
        return source.model_copy(update=shared | {"columns": self.columns | source.columns})
