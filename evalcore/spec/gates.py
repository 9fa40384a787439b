"""The keys of a gate: a condition that a run must meet."""

import re
from typing import Annotated, Any, Literal, Self
from unicodedata import normalize

from pydantic import BeforeValidator, ConfigDict, Field, StrictBool, model_validator

from evalcore.errors import listing, suggestion
from evalcore.metrics import METRICS, Metric, metric_named
from evalcore.spec.fields import Label, Name, Names, Number, Section, as_list
from evalcore.spec.operating_points import MEASURES, point_name


class Gate(Section):
    model_config = ConfigDict(serialize_by_alias=True)

    metric: Name
    min: Number | None = None
    max: Number | None = None
    at: dict[str, Number] | None = None
    significant: StrictBool = False
    against: Literal["baseline", "last_passed"] | None = None
    model: Label | None = None
    class_: Annotated[Label | None, Field(alias="class")] = None
    average: Literal["macro", "weighted", "micro"] | None = None
    by: Names | None = None
    min_support: Annotated[int, Field(ge=0)] = 0
    may_vanish: StrictBool | Annotated[list[Label], BeforeValidator(as_list)] = False
    max_skipped: Annotated[float, Field(ge=0, le=1)] = 0.05
    periods: int | Literal["all"] | None = None
    max_age: Annotated[int, Field(ge=1)] | None = None

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        known = list(METRICS)
        if not metric_named(self.metric):
            hint = suggestion(self.metric, known) or f" The metrics are {listing(known, 40)}."
            raise ValueError(f"unknown metric {self.metric!r}.{hint}")
        if self.min is None and self.max is None:
            raise ValueError("give `min`, `max` or both.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`.")
        if self.class_ and self.average:
            raise ValueError("give `class` or `average`, not both.")
        if self.may_vanish and not self.by:
            raise ValueError("`may_vanish` names slices, so it needs `by`.")
        if self.max_age and self.periods == "all":
            raise ValueError("`max_age` is about the period that is judged, so it cannot go with periods = 'all'.")
        return self

    @model_validator(mode="after")
    def _point_exists(self) -> Self:
        if self.at is None:
            return self
        if len(self.at) != 1 or not self.at.keys() <= MEASURES.keys():
            raise ValueError(f"`at` takes one of {listing(MEASURES)}, as in at = {{ fpr = 0.005 }}.")
        [(point, target)] = self.at.items()
        if not (target >= 1 if point == "top" else 0 <= target <= 1):
            raise ValueError("in `at`, `top` is a number of rows, and the others are shares from 0 to 1.")
        if self.metric not in ("recall", "precision") or self.average:
            raise ValueError("a gate `at` an operating point is on its 'recall' or its 'precision', with no `average`.")
        if self.significant and self.metric != MEASURES[point]:
            raise ValueError(
                f"at this point only {MEASURES[point]!r} has an interval. Judge that, or drop `significant`."
            )
        return self

    @property
    def definition(self) -> Metric:
        metric = metric_named(self.metric)
        assert metric
        return metric

    @property
    def compared_as(self) -> str | None:
        """Its `metric` in `comparisons`, if that has it."""
        if not self.at:
            return self.metric
        [(point, target)] = self.at.items()
        return point_name(point, target) if self.metric == MEASURES[point] else None

    @property
    def point(self) -> str | None:
        return next((f"{point} {target:.15g}" for point, target in (self.at or {}).items()), None)

    def refuse_other_class(self, classes: list[str] | None) -> None:
        if self.class_ and classes and label_gist(self.class_) not in map(label_gist, classes):
            raise ValueError(f"a gate is on the class {self.class_!r}, but there are metrics for {listing(classes)}.")

    @property
    def slice_by(self) -> str:
        return ",".join(self.by or ["all"])

    def __str__(self) -> str:
        parts: list[Any] = [self.average, self.metric, self.class_ and f"of {self.class_}"]
        parts.append(self.point and f"at {self.point}")
        parts.append(self.against and f"minus {self.against.replace('_', ' ')}")
        limits = [f"{sign} {limit:g}" for sign, limit in ((">=", self.min), ("<=", self.max)) if limit is not None]
        parts += [
            " and ".join(limits),
            self.by and f"in each {self.slice_by}",
            self.significant and "unless chance explains it",
        ]
        return " ".join(filter(None, parts))


def label_gist(label: str) -> str:
    """The same for all the spellings that the data may turn out to make one class."""
    text = normalize("NFC", label).strip().casefold()
    return {"true": "1", "false": "0"}.get(text) or re.sub(r"[.,]0+(e\+00)?$", "", text)
