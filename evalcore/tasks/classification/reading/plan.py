"""A spec, resolved against its source: which column plays which role."""

from dataclasses import dataclass
from typing import NamedTuple

from evalcore.errors import EvalcoreError
from evalcore.labels import label_texts, spellings_of
from evalcore.sizes import Sizes
from evalcore.sources import Column, Kind, Reading, Source
from evalcore.sources.expressions import parse_expressions
from evalcore.sources.times import DateOrder
from evalcore.spec import ClassificationSpec
from evalcore.spec.classification import Scale
from evalcore.tasks.classification.reading.score_columns import (
    classes_with_scores,
    is_list_column,
    positive_position,
    score_columns,
)


class ModelPlan(NamedTuple):
    name: str
    scores: tuple[str, ...]
    """The fixed names of its score columns: none, one for a binary task, or one for each class."""
    vector: str | None
    """The fixed name of the list column that `logged` are taken from."""
    prediction: str | None
    threshold: float | None
    other_thresholds: tuple[float, ...]
    scale: Scale | None
    logged: tuple[str, ...]
    """The fixed names of the scores as the source has them. A binary task may have two, of which `scores` keeps one."""

    @property
    def predicts_by_threshold(self) -> bool:
        return len(self.scores) == 1 and self.prediction is None


@dataclass(frozen=True)
class Plan:
    """All that shapes a tally, and nothing else, so that it can be the key of the cache."""

    columns: dict[str, Column]
    """The user's columns by their fixed names."""
    models: tuple[ModelPlan, ...]
    slicings: tuple[tuple[str, ...], ...]
    """The fixed names of each entry of `by`."""
    logged_classes: tuple[str, ...]
    """The classes of the models that have a score for each, in the order of those scores."""
    positive: str | None
    """The spec's positive class, if a model's scores depend on it."""
    ignored: tuple[str, ...]
    """The labels whose rows are left out."""
    period: str
    timezone: str
    date_order: DateOrder | None
    skips_invalid: bool
    baseline: int | None
    """The number of the model that the others are tested against, row by row."""

    @property
    def scored_classes(self) -> tuple[str, ...]:
        """The classes of a multiclass model's score columns, in their order."""
        return self.logged_classes if any(len(model.scores) > 1 for model in self.models) else ()

    @property
    def scoring_models(self) -> list[tuple[int, ModelPlan]]:
        """Those that have scores, with their numbers."""
        return [(number, model) for number, model in enumerate(self.models) if model.scores]

    @property
    def is_weighted(self) -> bool:
        return "weight" in self.columns

    @property
    def tallied_slicings(self) -> list[tuple[int, tuple[str, ...]]]:
        """Numbered from 1. The whole input, number 0, is the sum of any slicing, so it is tallied only alone."""
        return list(enumerate(self.slicings, 1)) or [(0, ())]


def open_source(spec: ClassificationSpec, rows_per_batch: int = Sizes.rows_per_batch) -> Source:
    expected = [spec.label, spec.weight, spec.time, *spec.slice_columns, *(spec.labels.on if spec.labels else ())]
    for model in spec.models.values():
        expected += [model.score, model.prediction]
        expected += model.scores if isinstance(model.scores, list) else [model.scores]
    expressions = parse_expressions(spec.where, spec.derive, spec.timezone)
    reading = Reading([name for name in expected if name], spec.encoding, spec.sheet, expressions, rows_per_batch)
    return Source(spec.source, reading)


def make_plan(spec: ClassificationSpec, source: Source) -> Plan:
    columns = {"label": Column(spec.label, Kind.KEY)}
    if spec.weight:
        columns["weight"] = Column(spec.weight, Kind.NUMBER)
    if spec.time:
        columns["period"] = Column(spec.time, Kind.RAW)
    slice_names = {name: f"slice_{number}" for number, name in enumerate(spec.slice_columns)}
    columns |= {fixed: Column(name, Kind.KEY) for name, fixed in slice_names.items()}

    classes = classes_with_scores(spec, source)
    kept = positive_position(spec, classes) if classes and spec.is_binary else None
    models = []
    for number, (name, model) in enumerate(spec.models.items()):
        names = score_columns(name, model, classes, spec, source)
        logged = tuple(f"score_{number}_{index}" for index in range(len(classes) if model.scores else len(names)))
        vector = prediction = None
        if is_list_column(model.scores):
            vector = f"vector_{number}"
            columns[vector] = Column(str(model.scores), Kind.VECTOR)
        else:
            columns |= {fixed: Column(column, Kind.NUMBER) for fixed, column in zip(logged, names, strict=True)}
        if model.prediction:
            prediction = f"prediction_{number}"
            columns[prediction] = Column(model.prediction, Kind.KEY)
        scores = (logged[kept],) if model.scores and kept is not None else logged
        thresholds = spec.threshold_of(model), tuple(spec.operating_points.thresholds)
        models.append(ModelPlan(name, scores, vector, prediction, *thresholds, model.scale, logged))

    positive = label_texts([spec.positive])[0] if spec.positive else None
    ignored = tuple(sorted({spelling for label in label_texts(spec.ignore) for spelling in spellings_of(label)}))
    if positive in ignored:
        raise EvalcoreError(f"The positive class {positive!r} is in `ignore`. Take it out of one of the two.")
    if both := set(ignored) & set(label_texts(spec.classes or [])):
        raise EvalcoreError(f"The label {min(both)!r} is in `classes` and in `ignore`. Take it out of one of the two.")
    return Plan(
        columns=columns,
        models=tuple(models),
        slicings=tuple(tuple(slice_names[name] for name in entry) for entry in spec.by),
        logged_classes=classes,
        positive=positive if any(model.scale == "confidence" for model in models) else None,
        ignored=ignored,
        period=spec.period,
        timezone=spec.timezone,
        date_order=source.date_order(spec.time) if spec.time else None,
        baseline=spec.model_names.index(str(spec.baseline)) if spec.is_paired else None,
        skips_invalid=spec.on_invalid == "skip",
    )
