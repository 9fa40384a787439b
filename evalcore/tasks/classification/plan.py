"""A spec, resolved against its source: which column plays which role."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evalcore.errors import EvalcoreError, listing
from evalcore.labels import label_texts
from evalcore.sources import Column, Kind, Reading, Source
from evalcore.sources.columns import CLASS_PLACEHOLDER, matching_names, name_pattern
from evalcore.sources.expressions import parse_expressions
from evalcore.spec import ClassificationSpec, Model
from evalcore.spec.labels import LabelTable

MOST_SCORED_CLASSES = 5_000


class ModelPlan(NamedTuple):
    name: str
    scores: tuple[str, ...]
    """The fixed names of its score columns: none, one for a binary task, or one for each class."""
    vector: str | None
    """The fixed name of the list column that `scores` are taken from."""
    prediction: str | None
    threshold: float | None
    other_thresholds: tuple[float, ...]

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
    scored_classes: tuple[str, ...]
    """The classes of a multiclass model's score columns, in their order."""
    period: str
    timezone: str
    skips_invalid: bool

    @property
    def is_weighted(self) -> bool:
        return "weight" in self.columns

    @property
    def tallied_slicings(self) -> list[tuple[int, tuple[str, ...]]]:
        """Numbered from 1. The whole input, number 0, is the sum of any slicing, so it is tallied only alone."""
        return list(enumerate(self.slicings, 1)) or [(0, ())]

    def time_in(self, file: object) -> str:
        return f"The column {self.columns['period'].name!r} of {file}"


def open_source(spec: ClassificationSpec) -> Source:
    expected = [spec.label, spec.weight, spec.time, *spec.slice_columns, *(spec.labels.on if spec.labels else ())]
    for model in spec.models.values():
        expected += [model.score, model.prediction]
        expected += model.scores if isinstance(model.scores, list) else [model.scores]
    expressions = parse_expressions(spec.where, spec.derive, spec.timezone)
    reading = Reading([name for name in expected if name], spec.encoding, spec.sheet, expressions)
    return Source(spec.source, reading)


def open_label_source(spec: ClassificationSpec, labels: LabelTable) -> Source:
    expressions = parse_expressions(labels.where, labels.derive, spec.timezone)
    return Source(labels.source, Reading([spec.label, *labels.on], spec.encoding, None, expressions))


def make_plan(spec: ClassificationSpec, source: Source) -> Plan:
    columns = {"label": Column(spec.label, Kind.KEY)}
    if spec.weight:
        columns["weight"] = Column(spec.weight, Kind.NUMBER)
    if spec.time:
        columns["period"] = Column(spec.time, Kind.RAW)
    slice_names = {name: f"slice_{number}" for number, name in enumerate(spec.slice_columns)}
    columns |= {fixed: Column(name, Kind.KEY) for name, fixed in slice_names.items()}

    classes = _scored_classes(spec, source)
    models = []
    for number, (name, model) in enumerate(spec.models.items()):
        names = _score_columns(name, model, classes, spec, source)
        scores = {f"score_{number}_{index}": Column(column, Kind.NUMBER) for index, column in enumerate(names)}
        columns |= scores
        vector = prediction = None
        if isinstance(model.scores, str) and not names:
            vector = f"vector_{number}"
            columns[vector] = Column(model.scores, Kind.VECTOR)
        if model.prediction:
            prediction = f"prediction_{number}"
            columns[prediction] = Column(model.prediction, Kind.KEY)
        fixed = tuple(f"score_{number}_{index}" for index in range(len(classes) if vector else len(scores)))
        models.append(
            ModelPlan(
                name, fixed, vector, prediction, spec.threshold_of(model), tuple(spec.operating_points.thresholds)
            )
        )

    slicings = tuple(tuple(slice_names[name] for name in entry) for entry in spec.by)
    return Plan(columns, tuple(models), slicings, classes, spec.period, spec.timezone, spec.on_invalid == "skip")


def _scored_classes(spec: ClassificationSpec, source: Source) -> tuple[str, ...]:
    given = [model.scores for model in spec.models.values() if model.scores]
    classes = label_texts(spec.classes or ())
    if len(set(classes)) < len(classes):
        raise EvalcoreError(f"`classes` names a class twice: {listing(classes)}. List each once.")
    if not given:
        return ()
    if not classes:
        if isinstance(given[0], str) and CLASS_PLACEHOLDER not in given[0]:
            raise EvalcoreError(
                f"The list column {given[0]!r} needs `classes`, to say which class each of its scores is for."
            )
        classes = label_texts(given[0] if isinstance(given[0], list) else _matches(given[0], spec, source))
    if len(classes) > MOST_SCORED_CLASSES:
        raise EvalcoreError(
            f"{len(classes):,} classes have scores, and the limit is {MOST_SCORED_CLASSES:,}. "
            "Evaluate the predicted labels alone, with `prediction`."
        )
    return tuple(classes)


def _score_columns(
    name: str, model: Model, classes: Sequence[str], spec: ClassificationSpec, source: Source
) -> list[str]:
    if model.score:
        return [model.score]
    if isinstance(model.scores, list):
        by_class = dict(zip(label_texts(model.scores), model.scores, strict=True))
        if spec.classes and len(model.scores) == len(classes):
            if _is_reordered(model.scores, classes):
                raise EvalcoreError(
                    f"The model {name!r} lists its scores as {listing(model.scores)}, but `classes` has the "
                    f"order {listing(classes)}. Put both in the same order."
                )
            return model.scores
    elif model.scores and CLASS_PLACEHOLDER in model.scores:
        found = _matches(model.scores, spec, source)
        by_class = dict(zip(label_texts(found), found.values(), strict=True))
        if spec.classes:  # the pattern may fit other columns too
            matches = {label: matching_names(label, list(by_class)) for label in classes}
            if all(len(match) == 1 for match in matches.values()):
                return [by_class[match] for [match] in matches.values()]
    else:
        return []
    if set(by_class) != set(classes):
        raise _mismatch(name, list(by_class.values()), classes)
    return [by_class[label] for label in classes]


def _is_reordered(columns: Sequence[str], classes: Sequence[str]) -> bool:
    """Whether the columns are named after the classes, as p_dog and p_cat are, but in another order."""
    first = columns[0].casefold()
    for name in classes:
        before, found, after = first.rpartition(name.casefold())
        expected = [f"{before}{other.casefold()}{after}" for other in classes]
        actual = [column.casefold() for column in columns]
        if found and expected != actual and sorted(expected) == sorted(actual):
            return True
    return False


def _matches(pattern: str, spec: ClassificationSpec, source: Source) -> dict[str, str]:
    """The columns that fit `pattern`, by the text that stands for the class."""
    taken = [spec.label, spec.weight, spec.time, *spec.slice_columns]
    taken += [model.prediction for model in spec.models.values()]
    others = {name.casefold() for name in taken if name}
    fits = (name_pattern(pattern).fullmatch(name) for name in source.names if name.casefold() not in others)
    found = {match[1]: match[0] for match in fits if match}
    if len(found) < 2:
        raise EvalcoreError(
            f"The pattern {pattern!r} must fit a column for each class, but fits {listing(found.values())} in "
            f"{source.largest}. Its columns are {listing(source.names, 30)}."
        )
    return found


def _mismatch(model: str, columns: Sequence[str], classes: Sequence[str]) -> EvalcoreError:
    return EvalcoreError(
        f"The score columns of the model {model!r} do not match the classes. Columns: {listing(columns)}. "
        f"Classes: {listing(classes)}. Set `classes`, and list one score column for each, in that order."
    )
