"""A spec, resolved against its source: which column plays which role."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from evalcore.errors import EvalcoreError
from evalcore.labels import label_texts, spellings_of
from evalcore.sources import Column, Kind, Reading, Source
from evalcore.sources.columns import CLASS_PLACEHOLDER, find_column, matching_names, name_pattern
from evalcore.sources.expressions import parse_expressions
from evalcore.sources.pruning import WantedPeriods
from evalcore.sources.times import DateOrder, TimeColumn
from evalcore.spec import ClassificationSpec
from evalcore.spec.classification import Scale
from evalcore.spec.multilabel import MultilabelSpec
from evalcore.tasks.classification.reading.populations import Population, populations_of
from evalcore.tasks.classification.reading.score_columns import (
    classes_with_scores,
    is_list_column,
    positive_position,
    score_columns,
)
from evalcore.timeframe import Timeframe, stated_reference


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
    seen: str | None = None
    """If it is optional, the fixed name of the column that says which rows it scored."""
    is_multilabel: bool = False

    @property
    def faulty(self) -> str:
        """If it is optional, that of the column that says where its score was invalid."""
        return f"{self.seen}_faulty"

    @property
    def inputs(self) -> list[str]:
        """The fixed names of the columns that are read for it."""
        return [*([self.vector] if self.vector else self.logged), *([self.prediction] if self.prediction else [])]

    @property
    def predicts_by_threshold(self) -> bool:
        return (len(self.scores) == 1 or self.is_multilabel) and self.prediction is None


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
    has_late_weights: bool
    """Whether the weights come with the labels. `psi` must not wait for those, so it goes without."""
    baseline: int | None
    """The number of the model that the others are tested against, row by row."""
    populations: tuple[Population, ...]
    top_ks: tuple[int, ...]
    """The rising k's of a multiclass task's top-k accuracy."""
    has_grades: bool
    """Whether a label that is a number says how relevant its row is to its group, so that any above 0 is positive."""
    label_columns: tuple[str, ...]
    """In a multilabel task, the fixed names of the columns that make the label."""
    hashed_by: str | None
    """The version of Polars, if ids are hashed."""

    def of(self, population: int) -> Plan:
        """With the models of one population, which count from 0 there."""
        _, models, _, compared = self.populations[population]
        baseline = models.index(self.baseline) if compared and self.baseline is not None else None
        return replace(self, models=tuple(self.models[number] for number in models), baseline=baseline)

    @property
    def skipped_population(self) -> int:
        """The number of the one after the last, which has the rows that `on_invalid` skipped."""
        return len(self.populations)

    @property
    def scored_classes(self) -> tuple[str, ...]:
        """The classes of a multiclass model's score columns, in their order."""
        return self.logged_classes if any(len(model.scores) > 1 for model in self.models) else ()

    @property
    def scoring_models(self) -> list[tuple[int, ModelPlan]]:
        """Those that have scores, with their numbers."""
        return [(number, model) for number, model in enumerate(self.models) if model.scores]

    @property
    def column_names(self) -> dict[str, str]:
        """The user's name for each fixed one."""
        names = {fixed: column.name for fixed, column in self.columns.items()}
        return {"label": ", ".join(names[fixed] for fixed in self.label_columns), **names}

    @property
    def has_labels(self) -> bool:
        return "label" in self.columns or bool(self.label_columns)

    @property
    def is_weighted(self) -> bool:
        return "weight" in self.columns

    @property
    def tallied_slicings(self) -> list[tuple[int, tuple[str, ...]]]:
        """Numbered from 1. The whole input, number 0, is the sum of any slicing, so it is tallied only alone."""
        return list(enumerate(self.slicings, 1)) or [(0, ())]


def open_source(spec: ClassificationSpec, timeframe: Timeframe, rows_per_batch: int) -> Source:
    expected = [
        *filter(None, [spec.label]),
        *spec.role_columns,
        *spec.slice_columns,
        *(spec.labels.on if spec.labels else ()),
    ]
    if isinstance(spec, MultilabelSpec) and spec.label_columns:
        expected[:1] = spec.label_columns
    expected += [name for model in spec.models.values() for name in model.columns]
    expressions = parse_expressions(spec.where, spec.derive, spec.timezone, spec.as_of)
    source = Source(spec.source, Reading(expected, spec.encoding, spec.sheet, expressions, rows_per_batch))
    wanted = [timeframe, *filter(None, [stated_reference(spec)])]
    time = TimeColumn(spec.time or "", spec.period, spec.timezone)
    periods = WantedPeriods(time, wanted) if timeframe.is_bounded else None
    if spec.labels:
        source.keep_order_by(spec.labels.on)
    else:
        source.hand_over_to_database(periods)
    source.prune(periods)
    return source


def allow_absent_columns(spec: ClassificationSpec, source: Source, of_labels: Collection[str]) -> None:
    """Slices and optional models are null in the files that lack their columns, provided that some file has them."""
    expressions = source.reading.expressions
    of_models = {True: list[str](), False: list[str]()}
    for model in spec.models.values():
        of_models[model.optional] += model.columns
    roles = [None if spec.labels else spec.label, *spec.role_columns]
    required = [*filter(None, roles), *of_models[False], *(spec.labels.on if spec.labels else ())]
    needed = {name for part in expressions.conditions for name in part.columns}
    needed = needed.union(of_labels, *map(expressions.columns_behind, required))
    optional = []
    for name in (*spec.slice_columns, *of_models[True]) if any(source.names) else ():
        is_derived = bool(matching_names(name, list(spec.derive)))
        for column in sorted(expressions.columns_behind(name) - needed):
            if source.has_column(column, in_any_file=True, stored=True):
                optional += [own.strip().lower() for own in source.names if name_pattern(column).fullmatch(own.strip())]
            elif not is_derived and CLASS_PLACEHOLDER not in name:
                find_column(name, source.names, source)
    source.reading = replace(source.reading, optional=tuple(sorted(set(optional))))


def make_plan(spec: ClassificationSpec, source: Source, *, has_late_weights: bool) -> Plan:
    columns = {"label": Column(spec.label, Kind.NUMBER if spec.trials else Kind.KEY)} if spec.label else {}
    for fixed, name in (("weight", spec.weight), ("repeats", spec.count), ("trials", spec.trials)):
        columns |= {fixed: Column(name, Kind.NUMBER)} if name else {}
    if spec.model_column:
        columns["arm"] = Column(spec.model_column, Kind.KEY)
    for fixed, name in (("period", spec.time), ("unit", spec.unit), ("group", spec.group)):
        columns |= {fixed: Column(name, Kind.RAW)} if name else {}
    slice_names = {name: f"slice_{number}" for number, name in enumerate(spec.slice_columns)}
    columns |= {fixed: Column(name, Kind.KEY) for name, fixed in slice_names.items()}

    classes = classes_with_scores(spec, source)
    of_labels = _label_columns(spec, classes) if isinstance(spec, MultilabelSpec) else {}
    columns = {name: column for name, column in columns.items() if name != "label" or not of_labels} | of_labels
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
        seen = f"seen_{number}" if model.optional else None
        models.append(
            ModelPlan(name, scores, vector, prediction, *thresholds, model.scale, logged, seen, spec.is_multilabel)
        )

    positive = label_texts([spec.positive])[0] if spec.positive else None
    ignored = tuple(sorted({spelling for label in label_texts(spec.ignore) for spelling in spellings_of(label)}))
    if positive in ignored:
        raise EvalcoreError(f"The positive class {positive!r} is in `ignore`. Take it out of one of the two.")
    if both := set(ignored) & set(label_texts(spec.classes or [])):
        raise EvalcoreError(f"The label {min(both)!r} is in `classes` and in `ignore`. Take it out of one of the two.")
    baseline = spec.model_names.index(spec.baseline) if spec.baseline and not spec.model_column else None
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
        baseline=baseline if spec.is_paired else None,
        populations=populations_of([model.optional for model in spec.models.values()], baseline),
        top_ks=() if spec.group else tuple(spec.ks),
        has_grades=bool(spec.group) and not (spec.positive or spec.classes),
        label_columns=tuple(of_labels),
        hashed_by=pl.__version__ if spec.unit or spec.group else None,
        has_late_weights=has_late_weights,
        skips_invalid=spec.on_invalid == "skip",
    )


def _label_columns(spec: MultilabelSpec, classes: Sequence[str]) -> dict[str, Column]:
    assert spec.label
    names = spec.label_columns or [
        spec.label.replace(CLASS_PLACEHOLDER, name) for name in classes if CLASS_PLACEHOLDER in spec.label
    ]
    return {f"label_{n}": Column(name, Kind.NUMBER) for n, name in enumerate(names)} or {
        "label_0": Column(spec.label, Kind.RAW)
    }
