"""The steps of a classifier's evaluation, in order."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import polars as pl

from evalcore.classification.cache import digest
from evalcore.classification.classes import Classes, decide_classes
from evalcore.classification.gathering import Gatherer
from evalcore.classification.merge import Merged
from evalcore.classification.metrics import model_tables
from evalcore.classification.pilot import guess_reading_bins
from evalcore.classification.plan import Plan, make_plan, open_source
from evalcore.classification.refinement import SPARE_BITS, settle, starting_bins
from evalcore.classification.scoring import Scored, Scorer
from evalcore.classification.views import Views
from evalcore.engine import Engine, open_engine
from evalcore.errors import EvalcoreError
from evalcore.findings import Findings
from evalcore.runner import Runner, worker_count
from evalcore.sources import Source
from evalcore.spec import ClassificationSpec


def evaluate_classifiers(spec: ClassificationSpec, runner: Runner, cache: Path | None) -> Findings:
    source = open_source(spec)
    plan = make_plan(spec, source)
    with (
        _tally_folder(plan, source, runner, cache) as folder,
        open_engine(spec.threads, spec.memory_limit) as engine,
    ):
        gatherer = Gatherer(source.pieces(), source.reading, plan, runner, worker_count(spec), folder)
        merged, settled = _tally_until_accurate(spec, source, gatherer, engine)
        tables = defaultdict(list, left_out=[merged.left_out.lazy()])
        for number, (model, (scorer, scored)) in enumerate(zip(plan.models, settled, strict=True)):
            for table, part in model_tables(scorer, model, merged.outcomes.filter(model=number), scored):
                tables[table].append(scorer.views.named(part, model.name))
    classes = settled[0][0].classes
    return Findings(
        tables,
        task="multiclass" if classes.positive is None else "binary",
        classes=classes.names,
        positive=None if classes.positive is None else classes.names[classes.positive],
        rows_used=_rows_used(merged),
        files_read=len(gatherer.files_read),
        files_reused=len(source.files) - len(gatherer.files_read),
        passes=gatherer.passes,
        cache_entries=gatherer.entries_used,
    )


def _tally_until_accurate(
    spec: ClassificationSpec, source: Source, gatherer: Gatherer, engine: Engine
) -> tuple[Merged, list[tuple[Scorer, Scored]]]:
    plan = gatherer.plan
    read_on = gatherer.remembered_bins(guess_reading_bins(spec, plan, source))
    wanted = None
    while True:
        merged = gatherer.gather(read_on)
        _refuse_empty(merged, source)
        classes = _classes(spec, merged)
        views = Views(spec, merged, classes)
        wanted = wanted or [starting_bins(spec, model, _rows_used(merged)) for model in plan.models]
        settled = []
        for number, model in enumerate(plan.models):
            least, most = merged.ranges[number]
            scorer = Scorer(engine, spec, classes, views, read_on[number], least >= 0 and most <= 1)
            scored: Scored | None = Scored()
            if model.scores:
                sliced = merged.scores[number] if plan.slicings else None
                wanted[number], scored = settle(scorer, merged.overall[number], sliced, wanted[number])
            if scored:
                settled.append((scorer, scored))
            else:
                read_on[number] = read_on[number].including(wanted[number], SPARE_BITS)
        if len(settled) == len(plan.models):
            return merged, settled


@contextmanager
def _tally_folder(plan: Plan, source: Source, runner: Runner, cache: Path | None) -> Iterator[Path | None]:
    """The cache for this plan. If nothing may be kept, tasks in other processes still need a place to write."""
    expressions = source.reading.expressions
    is_repeatable = not expressions or expressions.is_repeatable
    with ExitStack() as stack:
        if cache and is_repeatable and any(file.stamp for file in source.files):
            unnamed = [model._replace(name="") for model in plan.models]
            rules = expressions and (expressions.where, expressions.derive)
            reading = (source.reading.encoding, source.reading.sheet, rules)
            yield _made(cache / digest({**vars(plan), "models": unnamed}, reading))
        elif runner.shares_memory:
            yield None
        else:
            yield Path(
                stack.enter_context(
                    tempfile.TemporaryDirectory(prefix="evalcore-", dir=cache and _made(cache))
                )
            )


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _rows_used(merged: Merged) -> int:
    is_overall = pl.lit(merged.cells["slicing"]).gather("cell") == 0
    return int(merged.outcomes.filter(is_overall, model=0)["count"].sum())


def _classes(spec: ClassificationSpec, merged: Merged) -> Classes:
    predictions = {
        merged.plan.columns[model.prediction].name: merged.outcomes.filter(model=number)["predicted"]
        .unique()
        .to_list()
        for number, model in enumerate(merged.plan.models)
        if model.prediction
    }
    return decide_classes(spec, merged.plan, merged.cells["label"].unique().to_list(), predictions)


def _refuse_empty(merged: Merged, source: Source) -> None:
    if merged.cells.height:
        return
    causes = {
        "filtered": "did not pass `where`",
        "no_label": "had no label",
        "invalid": "had invalid values",
        "zero_weight": "had a weight of 0",
    }
    counts = merged.left_out.group_by("reason").agg(pl.col("rows").sum()).sort("reason")
    why = ", ".join(f"{rows:,} {causes[reason]}" for reason, rows in counts.iter_rows()) or "it is empty"
    raise EvalcoreError(f"There are no rows to evaluate in {source}: {why}. Check the source and the spec.")
