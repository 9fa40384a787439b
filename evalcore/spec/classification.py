"""The keys of a classifier's evaluation."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, ValidationInfo, field_validator, model_validator

from evalcore.errors import listing
from evalcore.metrics import CLASSIFICATION_METRICS, Metric, Needs, classification_metrics, names_of
from evalcore.spec.common import Spec
from evalcore.spec.fields import Label, Locations, Moment, Name, Number, Section, as_list, plain
from evalcore.spec.gates import Gate, label_gist
from evalcore.spec.labels import LabelTable
from evalcore.spec.operating_points import OperatingPoints

DEFAULT_TOLERANCE = 1e-4
Scale = Literal["logits", "raw", "confidence"]


class Model(Section):
    score: Name | None = None
    scores: Name | Annotated[list[Label], Field(min_length=2)] | None = None
    prediction: Name | None = None
    threshold: Number | None = None
    scale: Scale | None = None
    optional: StrictBool = False

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        if isinstance(value, list | tuple) or (isinstance(value, str) and "{class}" in value):
            return {"scores": value}
        return {"score": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if not (self.score or self.scores or self.prediction):
            raise ValueError("give `score`, `scores` or `prediction`.")
        if self.score and self.scores:
            raise ValueError("give `score` for one column or `scores` for a score for each class, not both.")
        if self.threshold is not None and self.prediction:
            raise ValueError("`threshold` turns a score into a prediction, so it cannot go with `prediction`.")
        if self.scale and not (self.score or self.scores):
            raise ValueError("`scale` says what the scores are, so it goes with `score` or `scores`.")
        if self.scale == "confidence" and not (self.score and self.prediction):
            raise ValueError('scale = "confidence" says that `score` is the confidence in `prediction`, so give both.')
        return self

    @property
    def columns(self) -> list[str]:
        """One of them may be a pattern."""
        scores = self.scores if isinstance(self.scores, list) else [self.scores]
        return [name for name in (self.score, self.prediction, *scores) if name]


class ClassificationSpec(Spec):
    task: Literal["classification"] = "classification"
    source: Locations
    label: Name | None = None
    models: Annotated[dict[Name, Model], Field(min_length=1)]
    model_column: Name | None = None
    classes: Annotated[list[Label], BeforeValidator(plain), Field(min_length=2)] | None = None
    class_names: dict[Label, Name] = {}
    positive: Label | None = None
    ignore: Annotated[list[Label], BeforeValidator(as_list), BeforeValidator(plain)] = []
    threshold: Number | None = None
    weight: Name | None = None
    count: Name | None = None
    trials: Name | None = None
    group: Name | None = None
    k: Annotated[list[Annotated[int, Field(ge=1, le=100_000)]], BeforeValidator(as_list), Field(max_length=20)] = []
    tolerance: Annotated[float, Field(ge=0, le=0.1)] = DEFAULT_TOLERANCE
    on_invalid: Literal["error", "skip"] = "error"
    psi_reference: Annotated[list[Moment], BeforeValidator(as_list), Field(min_length=1, max_length=2)] | None = None
    labels: LabelTable | None = None
    operating_points: OperatingPoints = OperatingPoints.model_construct()

    @model_validator(mode="before")
    @classmethod
    def _refuse_keys_of_a_model(cls, keys: Any) -> Any:
        for key in ("score", "scores", "prediction", "scale", "optional"):
            if key in keys:
                raise ValueError(f'`{key}` belongs to a model, as in models={{"v1": {{"{key}": ...}}}}.')
        if isinstance(keys.get("label"), list | tuple) and keys.get("task") != "multilabel":
            raise ValueError('`label` is one column. For several, set task = "multilabel".')
        return keys

    @field_validator("class_names", mode="before")
    @classmethod
    def _name_classes_in_order(cls, names: Any, info: ValidationInfo) -> Any:
        if not isinstance(names := plain(names), list | tuple):
            return names
        if len(classes := info.data.get("classes") or range(len(names))) != len(names):
            raise ValueError(f"give one name for each of the {len(classes):,} classes.")
        return dict(zip(classes, names, strict=True))

    @model_validator(mode="after")
    def _groups_rank_plain_rows(self) -> Self:
        if self.group and (self.weight or self.count or self.trials):
            raise ValueError("`group` ranks each row once, so it cannot go with `weight`, `count` or `trials`.")
        if self.group and not (self.label and self.is_binary):
            raise ValueError("`group` needs a `label`, and a model with one `score` to rank its rows by.")
        if self.k and not self.group and (self.is_binary or not any(model.scores for model in self.models.values())):
            raise ValueError("`k` needs a `group` to rank within, or a multiclass model with `scores`.")
        return self

    @model_validator(mode="after")
    def _keys_of_time_have_a_time(self) -> Self:
        table = self.labels
        self._require_time({"psi_reference": self.psi_reference, "labels.maturity": table and table.maturity})
        if self.time and table and table.missing is not None and not table.maturity:
            raise ValueError(
                "with `labels.missing`, a label that has not arrived yet would count as that label. Say how long "
                'labels take with `labels.maturity`, as in "45d", or "0d" if they are there when a period ends.'
            )
        ends = [moment.replace(tzinfo=None) for moment in self.psi_reference or ()]
        if ends != sorted(ends):
            raise ValueError("`psi_reference` gives its first period and then its last.")
        return self

    @model_validator(mode="after")
    def _keys_of_labels_have_a_label(self) -> Self:
        if self.label:
            return self
        needs_label = self.labels or self.trials or self.ignore or "operating_points" in self.model_fields_set
        needs_label = needs_label or any(gate.metric != "psi" for gate in self.gates)
        if needs_label or not self.time or not all(model.score or model.scores for model in self.models.values()):
            raise ValueError(
                "`label` is required. Without it, only `psi` is measured, which needs `time` and models with scores."
            )
        return self

    @model_validator(mode="after")
    def _rows_have_one_meaning(self) -> Self:
        if self.model_column and len(self.models) > 1:
            raise ValueError("with `model_column`, give one entry in `models`: the columns that all the models fill.")
        if self.trials and (self.classes or self.ignore or label_gist(self.positive or "1") != "1"):
            raise ValueError("with `trials`, `label` counts the positives. Remove `classes`, `positive` and `ignore`.")
        return self

    @model_validator(mode="after")
    def _thresholds_of_logits_are_probabilities(self) -> Self:
        scored = [model for model in self.models.values() if model.score or model.scores]
        of_logits = [model for model in scored if model.scale == "logits"]
        own = [self.threshold_of(model) for model in of_logits if not model.prediction]
        wrong = [threshold for threshold in own if threshold is not None and not 0 < threshold < 1]
        if of_logits and len(of_logits) == len(scored):
            wrong += [threshold for threshold in self.operating_points.thresholds if not 0 <= threshold <= 1]
        if wrong:
            raise ValueError(
                f'with scale = "logits", a threshold is a probability between 0 and 1. For the logit {wrong[0]:g}, '
                f'give {(1 + math.tanh(wrong[0] / 2)) / 2:.9g}, or keep it and use scale = "raw".'
            )
        return self

    @model_validator(mode="after")
    def _gates_are_on_rows_that_exist(self) -> Self:
        for gate in self.gates:
            metric = gate.definition
            if metric.needs is Needs.BOXES:
                raise ValueError(
                    f"a gate is on {gate.metric!r}, which is a detector's metric. Choose one of a "
                    f"classifier's: {listing(names_of(CLASSIFICATION_METRICS), 20)}."
                )
            if gate.metric not in names_of(self.metrics):
                raise ValueError(
                    f"a gate is on {gate.metric!r}, which this spec does not measure. Metrics within groups need "
                    "`group`, those at a k need it in `k`, and 'kappa_quadratic' needs the order of the `classes`."
                )
            if (
                gate.against == "baseline"
                and not gate.compared_as
                and any(own.optional for own in self.models.values())
            ):
                raise ValueError(
                    f"with an optional model, {gate.metric!r} at {gate.point} cannot be compared on shared rows. "
                    "Judge the point's own measure."
                )
            if gate.at and not self.is_binary and not gate.class_:
                raise ValueError("a gate `at` an operating point needs its `class`, since each has its own threshold.")
            if not metric.averages and (gate.class_ or gate.average):
                raise ValueError(f"{gate.metric!r} is of the whole matrix, so its gate takes no `class` or `average`.")
            if metric.needs is Needs.SCORES and (not self.time or gate.periods == "all"):
                raise ValueError(
                    f"{gate.metric!r} is measured by period, so its gate needs `time`, and not all periods."
                )
            if metric.needs is Needs.SCORES and self.lookback in (1, 2) and not self.psi_reference:
                raise ValueError("in so short a `lookback`, 'psi' would judge its own reference. Give `psi_reference`.")
            if gate.average and self.is_binary:
                raise ValueError("a binary task has no averages over classes. Remove the gate's `average`.")
            if gate.average and gate.average not in metric.averages:
                others = " or ".join(map(repr, metric.averages))
                raise ValueError(f"{metric.name!r} has no {gate.average} average. Give its gate {others}.")
            if gate.class_ not in self.class_names.values():
                gate.refuse_other_class([self.positive] if self.positive else self.classes)
            self._refuse_models_without_scores(gate)
        return self

    def _refuse_models_without_scores(self, gate: Gate) -> None:
        for name, model in self.models.items():
            is_used = (
                self.model_column
                or gate.model in (None, name)
                or (gate.against == "baseline" and name == self.baseline)
            )
            if (
                is_used
                and (
                    gate.at or gate.definition.needs in (Needs.RANKING, Needs.PROBABILITIES, Needs.SCORES, Needs.GROUPS)
                )
                and not (model.score or model.scores)
            ):
                raise ValueError(
                    f"a gate on {gate.metric!r} needs scores, and the model {name!r} has none. Judge only models "
                    "that have them, with the gate's `model`, or choose a metric such as 'f1'."
                )
            if is_used and gate.definition.needs is Needs.PROBABILITIES and model.scale == "raw":
                raise ValueError(
                    f"a gate on {gate.metric!r} needs probabilities, and the model {name!r} has raw scores. Judge only "
                    "the other models, with the gate's `model`, or choose a metric such as 'roc_auc'."
                )

    @property
    def is_binary(self) -> bool:
        """Whether the keys make the task binary. Predicted labels such as 0 and 1 can do so too."""
        models = self.models.values()
        has_threshold = any(model.scores and self.threshold_of(model) is not None for model in models)
        return bool(self.positive or self.trials) or has_threshold or any(model.score for model in models)

    @property
    def is_multilabel(self) -> bool:
        return False

    @property
    def role_columns(self) -> list[str]:
        """The columns that keys name for one purpose, other than the label, the slices and the models'."""
        names = [self.weight, self.count, self.trials, self.time, self.model_column, self.unit, self.group]
        return [name for name in names if name]

    @property
    def ks(self) -> list[int]:
        """Rising, and each once."""
        return sorted(set(self.k))

    @property
    def metrics(self) -> list[Metric]:
        lacks = {"kappa_quadratic"} if self.is_binary or not self.classes else set()
        lacks |= {f"accuracy_at_{k}" for k in self.k if self.group}
        known = classification_metrics(self.ks)
        return [own for own in known if own.name not in lacks and (self.group or own.needs is not Needs.GROUPS)]

    @property
    def points(self) -> OperatingPoints:
        """Those of `operating_points`, and those that gates judge."""
        points = self.operating_points
        for point, target in (pair for gate in self.gates for pair in (gate.at or {}).items()):
            points = points.model_copy(update={point: [*getattr(points, point), target]})
        return points

    @property
    def is_always_resampled(self) -> bool:
        return bool(self.label) and super().is_always_resampled

    @property
    def model_names(self) -> list[str]:
        return list(self.models)

    @property
    def has_models_in_rows(self) -> bool:
        return bool(self.model_column)

    @property
    def is_paired(self) -> bool:
        return bool(self.label and self.baseline and self.paired_tests and len(self.models) > 1)

    def threshold_of(self, model: Model) -> float | None:
        return self.threshold if model.threshold is None else model.threshold

    def display_name(self, label: str) -> str:
        if label in self.class_names.values():
            return label
        return next((name for own, name in self.class_names.items() if label_gist(own) == label_gist(label)), label)
