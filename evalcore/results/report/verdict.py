"""The sentences that a report opens with: the gates, and which model is ahead."""

from itertools import takewhile
from typing import Any, NamedTuple

import polars as pl

from evalcore.results.formatting import chance, describe_period, in_one_line, number, title_of, with_interval
from evalcore.results.overview import Overview
from evalcore.results.summary import describe_view
from evalcore.tables import headline_rows

MAX_GATES_NAMED = 3
MAX_LOSSES_COUNTED = 60


class Standing(NamedTuple):
    """The models in one span of time."""

    ranked: list[dict[str, Any]]
    """Their rows of `metrics`, from the best."""
    differences: dict[str, dict[str, Any]]
    """The rows of `comparisons`, by model."""

    @classmethod
    def of(cls, metrics: pl.DataFrame, comparisons: pl.DataFrame) -> Standing:
        differences = {row["model"]: row for row in comparisons.drop_nulls("difference").to_dicts()}
        ranked = metrics.drop_nulls("value").sort("value", descending=True, maintain_order=True).to_dicts()
        if differences:  # these are on the rows that a model shares with the baseline
            gains = {row["baseline"]: 0 for row in differences.values()} | {
                name: row["difference"] for name, row in differences.items()
            }
            ranked = sorted((row for row in ranked if row["model"] in gains), key=lambda row: -gains[row["model"]])
        return cls(ranked, differences)

    @property
    def leader(self) -> str | None:
        return self.ranked[0]["model"] if self.ranked else None


def gates_sentence(gates: pl.DataFrame) -> str | None:
    failed = gates.filter(~pl.col("passed"))
    if failed.is_empty():
        return None if gates.is_empty() else "Every gate passed."
    named = [f"{row['gate']} ({row['model']}, {describe_view(row)})" for row in failed.head(MAX_GATES_NAMED).to_dicts()]
    more = f" and {failed.height - len(named):,} more" if failed.height > len(named) else ""
    return f"{failed.height:,} of {gates.height:,} gate checks failed: {'; '.join(named)}{more}."


def model_sentences(overview: Overview) -> list[str]:
    if not (metric := overview.main_metric):
        return []
    title = title_of(metric, is_mean=True)
    title = f"macro {title}" if metric == "roc_auc" and overview.task != "binary" else title
    overall = Standing.of(
        *(
            headline_rows(overview.overall(table).filter(metric=metric), overview.task)
            for table in ("metrics", "comparisons")
        )
    )
    by_period = overview.over_time("metrics", metric).drop_nulls("value")
    if by_period["period"].n_unique() < 2:
        return [f"{_describe(overall, title)}."]
    comparisons = overview.over_time("comparisons", metric)

    def standing(period: object, length: int) -> Standing:
        return Standing.of(*(rows.filter(period=period, periods=length) for rows in (by_period, comparisons)))

    unit, periods = overview.spec["period"], by_period.filter(periods=1)["period"].unique().sort(descending=True)
    lengths = sorted(set(by_period.filter(period=periods[0])["periods"]))
    latest = standing(periods[0], length := lengths[1] if len(lengths) > 1 else 1)
    span = f"the {length} {unit}s up to" if length > 1 else f"the latest {unit},"
    sentences = [
        f"Over all time, {_describe(overall, title)}.",
        f"In {span} {describe_period(periods[0])}, {_describe(latest, title)}.",
    ]
    losses = len(
        list(takewhile(lambda period: _is_behind(overall.leader, standing(period, 1)), periods[:MAX_LOSSES_COUNTED]))
    )
    if losses > 1 or (losses and length > 1):
        when = f"each of the last {losses} {unit}s" if losses > 1 else f"the latest {unit}"
        sentences.append(f"But {overall.leader} was behind in {when}.")
    return sentences


def _is_behind(model: str | None, standing: Standing) -> bool:
    values = {row["model"]: row["value"] for row in standing.ranked}
    return model in values and model != standing.leader and values[model] != values[standing.leader]


def _describe(standing: Standing, title: str) -> str:
    if not standing.ranked:
        return f"no model has a {title}"
    first, *others = standing.ranked
    leader = first["model"]
    if not others:
        return f"{leader} has {title} {in_one_line(first)}"
    rival, test = others[0], standing.differences.get(leader) or standing.differences.get(others[0]["model"])
    if not test or test["ci_low"] is None:
        lead = first["value"] - rival["value"]
        place = "is level with" if lead == 0 else "leads"
        why = (test["ci_reason"] or "paired tests are off") if test else "no baseline is named"
        return f"{leader} {place} {rival['model']} in {title}, {_both(first, rival)}. This is not tested: {why}"
    if test["baseline"] == leader:
        test = test | {"difference": -test["difference"], "ci_low": -test["ci_high"], "ci_high": -test["ci_low"]}
    else:
        rival = next((row for row in others if row["model"] == test["baseline"]), rival)
    lead, interval = with_interval(test, "difference")
    p_value = chance(test["p_value"])
    evidence = f"a difference of {lead} ({interval}, p {p_value if '<' in p_value else f'= {p_value}'})"
    place = "ahead of" if test["ci_low"] > 0 else "not clearly ahead of"
    runner_up = "" if rival is others[0] else f". Its lead over {others[0]['model']} is not tested"
    return f"{leader} is {place} {rival['model']} in {title}: {_both(first, rival)}, {evidence}{runner_up}"


def _both(first: dict[str, Any], second: dict[str, Any]) -> str:
    gap = abs(first["value"] - second["value"])
    return " against ".join(number(row["value"], width=5 * gap) for row in (first, second))
