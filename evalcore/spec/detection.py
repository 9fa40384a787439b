"""The keys of an object detector's evaluation."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from evalcore.errors import listing
from evalcore.metrics import DETECTION_METRICS, names_of
from evalcore.spec.common import Spec
from evalcore.spec.fields import Label, LocalPath, Locations, Name, Number, Section, plain

BoxFormat = Literal["xyxy", "xywh", "cxcywh"]
SourceFormat = Literal["table", "coco", "yolo"]
Role = Literal["image", "class", "score", "crowd", "area", "width", "height"]
ONLY_MODEL = "model"


class BoxLayout(Section):
    """How to read boxes. At the top of a spec, these keys hold for every source that does not set its own."""

    box_format: BoxFormat | None = None
    normalized: bool | None = None
    columns: dict[Role, Name] = Field(default_factory=dict)
    box: Name | Annotated[list[Name], Field(min_length=4, max_length=4)] | None = None
    category_offset: int | None = None
    truth_class_ids: bool | None = None
    image_key: Literal["id", "file_name"] | None = None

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
        has_keys = isinstance(value, dict) and not value.keys() & {"database", "catalog"}
        return value if has_keys or isinstance(value, BoxSource) else {"source": value}


class DetectionSpec(BoxLayout, Spec):
    task: Literal["detection"] = "detection"
    source: BoxSource | None = None
    models: dict[Name, BoxSource] = Field(default_factory=dict)
    truth: BoxSource
    images: Locations | None = None
    names: LocalPath | None = None
    classes: Annotated[list[Label], BeforeValidator(plain), Field(min_length=1)] | None = None
    iou: Annotated[float, Field(ge=0, lt=1)] = 0.45
    confidence: Number = 0.25

    @model_validator(mode="after")
    def _has_detections(self) -> Self:
        if (self.source is None) == (not self.models):
            raise ValueError("give either `source`, for one model's detections, or `models`, for several.")
        return self

    @model_validator(mode="after")
    def _derived_columns_are_used(self) -> Self:
        expressions = {"": self.where or "", **self.derive}
        for name in self.derive.keys() - self.slice_columns:
            if not any(name.lower() in text.lower() for key, text in expressions.items() if key != name):
                raise ValueError(
                    f"`derive` makes attributes of images, and neither `by` nor `where` uses {name!r}. For a "
                    "column of boxes, put it in that source: truth = { source = ..., derive = { ... } }."
                )
        return self

    @model_validator(mode="after")
    def _gates_are_on_rows_that_exist(self) -> Self:
        for gate in self.gates:
            if gate.at or gate.significant:
                raise ValueError("a detector's gate takes neither `at` nor `significant`.")
            if gate.definition not in DETECTION_METRICS:
                raise ValueError(
                    f"a gate is on {gate.metric!r}, which is a classifier's metric. Choose one of a "
                    f"detector's: {listing(names_of(DETECTION_METRICS), 20)}."
                )
            if gate.average and gate.average not in gate.definition.averages:
                raise ValueError(f"{gate.metric!r} has no micro average. Give its gate 'macro' or 'weighted'.")
            gate.refuse_other_class(self.classes)
        return self

    @property
    def model_names(self) -> list[str]:
        return list(self.models) or [ONLY_MODEL]

    @property
    def model_sources(self) -> dict[str, BoxSource]:
        return {ONLY_MODEL: self.source} if self.source else self.models

    def layout_of(self, source: BoxSource, kind: SourceFormat, *, all_models_are_yolo: bool) -> BoxSource:
        """`source` with the shared keys filled in, but for those that its format settles."""
        shared = {key: getattr(self, key) for key in BoxLayout.model_fields if getattr(source, key) is None}
        if kind == "yolo" or (kind == "coco" and self.normalized):
            shared.pop("normalized", None)
        if kind == "yolo" and not all_models_are_yolo:  # they are meant for the other models
            shared.pop("category_offset", None)
            shared.pop("truth_class_ids", None)
        return source.model_copy(update=shared | {"columns": self.columns | source.columns})
