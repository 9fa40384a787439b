"""The pass that paired tests need: it sees each model's answer beside the baseline's, on the same row."""

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from evalcore.errors import InputChanged
from evalcore.labels import label_text
from evalcore.slices import slice_keys
from evalcore.sources import Piece, Reading
from evalcore.spill import Pile
from evalcore.tasks.classification.arrays import stacked
from evalcore.tasks.classification.batch import score_matrix
from evalcore.tasks.classification.classes import Classes
from evalcore.tasks.classification.gathering import Gatherer
from evalcore.tasks.classification.grouping import group_rows
from evalcore.tasks.classification.metrics import unavailable_metrics
from evalcore.tasks.classification.outcomes import predictions
from evalcore.tasks.classification.placements import Placements, build_placements
from evalcore.tasks.classification.plan import ModelPlan, Plan
from evalcore.tasks.classification.rows import usable_rows
from evalcore.tasks.classification.scoring import Scorer
from evalcore.tasks.classification.summaries import Scored

ACCURACY = -1
MOMENT_KEYS = ("view", "model", "class", "side")


class Contender(NamedTuple):
    plan: ModelPlan
    placements: Placements | None
    predicts: bool


@dataclass(frozen=True)
class Lookups:
    classes: Classes
    views: dict[tuple[int, str | None], int]
    """By slicing and slice."""
    models: list[Contender]
    baseline: int


class PairJob(NamedTuple):
    pieces: Sequence[Piece]
    reading: Reading
    plan: Plan
    lookups: Path


def paired_tests(baseline: str, settled: Sequence[tuple[Scorer, Scored]], gatherer: Gatherer) -> list[pl.LazyFrame]:
    """The standard error of each model's difference from the baseline, overall and in each slice."""
    plan, scorer = gatherer.plan, settled[0][0]
    views = scorer.views.over_all_time
    models = [
        Contender(
            model,
            build_placements(own_scorer, scored, gatherer.scratch / f"placements-{number}") if model.scores else None,
            "accuracy" not in unavailable_metrics(model, own_scorer.summariser.extent.are_probabilities),
        )
        for number, (model, (own_scorer, scored)) in enumerate(zip(plan.models, settled, strict=True))
    ]
    lookups = gatherer.scratch / "lookups.pickle"
    names = [model.name for model in plan.models]
    lookups.write_bytes(pickle.dumps(Lookups(scorer.views.classes, views, models, names.index(baseline))))
    jobs = [PairJob(chunk, gatherer.reading, plan, lookups) for chunk in gatherer.start_pass(gatherer.pieces)]
    total = _new_sum()
    for moments in gatherer.runner.map(compare_chunk, jobs):
        for part in moments:
            total.add(part)
    if not (parts := list(total.parts())):
        return []
    scorer.summariser.engine.register(moments=pl.concat(parts))
    tests = scorer.summariser.engine.query("classification/paired_tests", weighted=plan.is_weighted)
    return [scorer.views.named(tests.lazy().filter(model=number), name) for number, name in enumerate(names)]


def compare_chunk(job: PairJob) -> list[pl.DataFrame]:
    lookups: Lookups = pickle.loads(job.lookups.read_bytes())
    total = _new_sum()
    for piece in job.pieces:
        for frame, _ in usable_rows(job.reading.blocks(piece, job.plan.columns), job.plan, piece.file):
            for slicing, names in job.plan.tallied_slicings if frame.height else ():
                try:
                    found = list(_Block(frame, slicing, names, lookups).moments())
                except KeyError:
                    raise InputChanged(piece.file) from None
                if found:
                    total.add(stacked(found))
    return list(total.parts())


def _new_sum() -> Pile:
    return Pile(lambda rows: rows.group_by(MOMENT_KEYS).sum(), lambda rows: rows["view"])


class _Block:
    """A block's rows, in segments that share a slice and a label."""

    def __init__(self, frame: pl.DataFrame, slicing: int, names: Sequence[str], lookups: Lookups) -> None:
        self.frame, self.lookups = frame, lookups
        self.groups = group_rows([frame[name] for name in ("label", *names)])
        self.starts, self.sizes = self.groups.edges[:-1], np.diff(self.groups.edges)
        firsts = frame[["label", *names]][self.groups.first_rows]
        self.actual = self._class_numbers(firsts["label"])
        slices = firsts.with_columns(**slice_keys([firsts[name] for name in names]))["slice"]
        self.views = [np.array([lookups.views[slicing, name] for name in slices])]
        if slicing == 1:
            self.views.append(np.zeros_like(self.views[0]))  # the whole input
        self.weights = self.groups.arrange(frame["weight"].cast(pl.Float64)) if "weight" in frame else None
        self.scores = [
            score_matrix([frame[name] for name in model.plan.scores], self.groups) for model in lookups.models
        ]

    def moments(self) -> Iterator[dict[str, NDArray[Any]]]:
        models, baseline, positive = self.lookups.models, self.lookups.baseline, self.lookups.classes.positive
        right = {number: self._is_right(number) for number, model in enumerate(models) if model.predicts}
        for number in right.keys() - {baseline} if baseline in right else ():
            sums = self._sums(right[number] - right[baseline], number, ACCURACY, np.zeros_like(self.actual))
            yield from ({"view": views, **sums} for views in self.views)
        tables = {number: model.placements for number, model in enumerate(models) if model.placements}
        for column in range(len(self.scores[baseline]) if len(tables) > 1 else 0):
            scored_class = column if positive is None else positive
            sides = (self.actual == scored_class).astype(np.int64)
            places = {number: table.place(self.scores[number][column]) for number, table in tables.items()}
            for views in self.views:
                placed = {n: table.look_up(places[n], views, column, sides, self.sizes) for n, table in tables.items()}
                for number in tables.keys() - {baseline}:
                    placed[number] -= placed[baseline]
                    yield {"view": views, **self._sums(placed[number], number, scored_class, sides)}

    def _is_right(self, number: int) -> NDArray[np.int8]:
        model = self.lookups.models[number].plan
        choices, names = predictions(model, self.lookups.classes.names, self.scores[number], self.frame, self.groups)
        predicted = np.array([self.lookups.classes.numbers[name] for name in names], np.int32).take(choices)
        return np.asarray(predicted == np.repeat(self.actual.astype(np.int32), self.sizes)).view(np.int8)

    def _class_numbers(self, labels: pl.Series) -> NDArray[np.int64]:
        return np.array([self.lookups.classes.numbers[label] for label in label_text(labels)])

    def _sums(self, d: NDArray[Any], model: int, class_: int, sides: NDArray[Any]) -> dict[str, NDArray[Any]]:
        def total(values: NDArray[Any]) -> Any:
            return np.add.reduceat(values, self.starts, dtype=np.float64)

        if self.weights is None:
            weight = squares = self.sizes.astype(np.float64)
            weighted_d = squares_d = total(d)
            squares_d2 = total(d * d)
        else:
            weighted = self.weights * d
            weight, squares = total(self.weights), total(self.weights**2)
            weighted_d, squares_d, squares_d2 = (total(weighted), total(weighted * self.weights), total(weighted**2))
        return {
            "model": np.full_like(sides, model),
            "class": np.full_like(sides, class_),
            "side": sides,
            "rows": self.sizes,
            "weight": weight,
            "squares": squares,
            "weighted_d": weighted_d,
            "squares_d": squares_d,
            "squares_d2": squares_d2,
        }
