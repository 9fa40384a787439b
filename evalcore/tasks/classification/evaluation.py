"""The steps of a classifier's evaluation, in order."""

import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import polars as pl

from evalcore.engine import Engine, open_engine
from evalcore.errors import EvalcoreError
from evalcore.findings import Findings
from evalcore.late_labels import attach_labels
from evalcore.runner import Runner, ThreadRunner, worker_count
from evalcore.sources import Source
from evalcore.spec import ClassificationSpec
from evalcore.tables import LEFT_OUT_REASONS
from evalcore.tasks.classification import refinement
from evalcore.tasks.classification.bins import Bins
from evalcore.tasks.classification.cache import digest
from evalcore.tasks.classification.classes import Classes, decide_classes
from evalcore.tasks.classification.exact import make_exact
from evalcore.tasks.classification.gathering import Gatherer
from evalcore.tasks.classification.merge import Merged
from evalcore.tasks.classification.metrics import model_tables
from evalcore.tasks.classification.paired import paired_tests
from evalcore.tasks.classification.pilot import guess_reading_bins
from evalcore.tasks.classification.plan import Plan, make_plan, open_source
from evalcore.tasks.classification.scoring import Scorer
from evalcore.tasks.classification.summaries import Scored, Summariser
from evalcore.tasks.classification.views import Views


def evaluate_classifiers(spec: ClassificationSpec, runner: Runner, cache: Path | None) -> Findings:
    source = open_source(spec)
    plan = make_plan(spec, source)
    with ExitStack() as stack:
        engine = stack.enter_context(open_engine(spec.threads, spec.memory_limit))
        # Tasks in other processes leave their tallies on disk even when nothing may be kept.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="evalcore-", dir=cache and _made(cache))))
        kept = _cache_folder(spec, plan, source, cache)
        pieces, label_files, label_counts = attach_labels(source.pieces(), source.reading, spec, runner, cache, scratch)
        kept = kept if spec.tolerance else None  # exact mode needs every score in every run
        gatherer = Gatherer(pieces, source.reading, plan, runner, worker_count(spec), kept, scratch, bool(spec.cluster))
        merged, settled = _tally_until_accurate(spec, source, gatherer, engine)
        for runs, (scorer, scored) in zip(merged.runs, settled, strict=False):
            make_exact(runs, scorer.summariser, scored)
        tables = _tables(spec, merged, settled)
        paired = paired_tests(str(spec.baseline), settled, gatherer) if spec.is_paired else []
    classes = settled[0][0].views.classes
    return Findings(
        tables,
        task="multiclass" if classes.positive is None else "binary",
        classes=classes.names,
        positive=None if classes.positive is None else classes.names[classes.positive],
        rows_used=merged.rows,
        files_read=len(gatherer.files_read),
        files_reused=len(source.files) - len(gatherer.files_read),
        passes=gatherer.passes,
        paired_tests=paired,
        cache_entries=[*gatherer.entries_used, *label_files],
        counts={**label_counts, "files_skipped": source.files_skipped},
    )


def _tally_until_accurate(
    spec: ClassificationSpec, source: Source, gatherer: Gatherer, engine: Engine
) -> tuple[Merged, list[tuple[Scorer, Scored]]]:
    plan = gatherer.plan
    read_on = gatherer.remembered_bins() or guess_reading_bins(spec, plan, source)
    wanted = None
    while True:
        merged = gatherer.gather(read_on, keeps_runs=spec.tolerance == 0)
        _refuse_empty(merged, source)
        is_raw = refinement.keeps_raw_scores(plan, merged.rows, merged.cells.height)
        if is_raw and read_on:
            read_on = None
            continue
        wanted = wanted or [refinement.starting_bins(model, merged.rows) for model in plan.models]
        attempts = _settle_models(spec, merged, wanted, engine, refinement.EXACT_UP_TO if is_raw else 0)
        if not read_on or all(scored.is_complete for _, scored in attempts):
            return merged, attempts
        wanted = [scored.bins for _, scored in attempts]
        read_on = [
            bins if scored.is_complete else bins.including(scored.bins, refinement.SPARE_BITS)
            for bins, (_, scored) in zip(read_on, attempts, strict=True)
        ]


def _settle_models(
    spec: ClassificationSpec, merged: Merged, wanted: list[Bins], engine: Engine, sorts_up_to: int
) -> list[tuple[Scorer, Scored]]:
    views = Views(spec, merged, _classes(spec, merged))
    scorers = [
        Scorer(Summariser(engine.fork(), spec, extent), views, scores, sorts_up_to)
        for extent, scores in zip(merged.extents, merged.scores, strict=True)
    ]

    def attempt(number: int) -> Scored:
        if not merged.plan.models[number].scores:
            return Scored(wanted[number], is_complete=True)
        return refinement.settle(scorers[number], wanted[number])

    # Raw scores keep the cores busy one model at a time. Large tallies nearly do, and each takes memory.
    is_large = spec.by or spec.time or merged.plan.scored_classes
    threads = ThreadRunner(min(worker_count(spec), 2 if is_large else len(scorers)) if merged.bins else 1)
    return list(zip(scorers, threads.map(attempt, range(len(scorers))), strict=True))


def _tables(
    spec: ClassificationSpec, merged: Merged, settled: list[tuple[Scorer, Scored]]
) -> dict[str, list[pl.LazyFrame]]:
    def of_model(number: int) -> list[tuple[str, pl.LazyFrame]]:
        model, (scorer, scored) = merged.plan.models[number], settled[number]
        parts = model_tables(scorer.summariser, scorer.views, model, merged.outcomes.filter(model=number), scored)
        return [(table, scorer.views.named(part, model.name)) for table, part in parts]

    tables = defaultdict(list, left_out=[merged.left_out.lazy()])
    for parts in ThreadRunner(min(2, worker_count(spec))).map(of_model, range(len(settled))):
        for table, part in parts:
            tables[table].append(part)
    return tables


def _cache_folder(spec: ClassificationSpec, plan: Plan, source: Source, cache: Path | None) -> Path | None:
    """Where the tallies of this plan are kept, if they may be."""
    expressions = source.reading.expressions
    if not cache or (expressions and not expressions.is_repeatable) or not any(file.stamp for file in source.files):
        return None
    unnamed = [model._replace(name="") for model in plan.models]
    reading = (spec.encoding, spec.sheet, spec.where, spec.derive, spec.labels and spec.labels.on)
    return _made(cache / digest({**vars(plan), "models": unnamed}, reading))


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _classes(spec: ClassificationSpec, merged: Merged) -> Classes:
    predictions = {
        merged.plan.columns[model.prediction].name: merged.outcomes.filter(model=number)["predicted"].unique().to_list()
        for number, model in enumerate(merged.plan.models)
        if model.prediction
    }
    return decide_classes(spec, merged.plan, merged.cells["label"].unique().to_list(), predictions)


def _refuse_empty(merged: Merged, source: Source) -> None:
    if merged.cells.height:
        return
    counts = merged.left_out.group_by("reason").agg(pl.col("rows").sum()).sort("reason")
    why = ", ".join(f"{rows:,} {LEFT_OUT_REASONS[reason]}" for reason, rows in counts.iter_rows()) or "it is empty"
    raise EvalcoreError(f"There are no rows to evaluate in {source}: {why}. Check the source and the spec.")
