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
    title = "accuracy" if metric == "accuracy" else title_of(metric, is_mean=True)
    title = f"macro {title}" if metric == "roc_auc" and overview.task != "binary" else title
    overall = Standing.of(
        *(
            headline_rows(overview.overall(table).filter(metric=metric), overview.task)
            for table in ("metrics", "comparisons")
        )
    )
    by_period = overview.over_time("metrics", metric).drop_nulls("value")
    if by_period["period"].n_unique() < 2:
        return [f"{_describe(overall, title, overview)}."]
    comparisons = overview.over_time("comparisons", metric)

    def standing(period: object, length: int) -> Standing:
        return Standing.of(*(rows.filter(period=period, periods=length) for rows in (by_period, comparisons)))

    unit, periods = overview.spec["period"], by_period.filter(periods=1)["period"].unique().sort(descending=True)
    lengths = sorted(set(by_period.filter(period=periods[0])["periods"]))
    latest = standing(periods[0], length := lengths[1] if len(lengths) > 1 else 1)
    span = f"the {length} {unit}s up to" if length > 1 else f"the latest {unit} with a result,"
    sentences = [
        f"Over all time, {_describe(overall, title, overview)}.",
        f"In {span} {describe_period(periods[0])}, {_describe(latest, title, overview)}.",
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


def _describe(standing: Standing, title: str, overview: Overview) -> str:
    if not standing.ranked:
        return f"no model has a {title}"
    first, *others = standing.ranked
    if not others:
        return f"{first['model']} has {title} {in_one_line(first)}"
    rival, test = _rival_and_test(standing)
    if first["support"] == rival["support"] or "model_column" in overview.spec:
        gap = abs(first["value"] - rival["value"])
        measure = f"{title}: {number(first['value'], width=5 * gap)} against {number(rival['value'], width=5 * gap)}"
    elif test:
        measure = f"{title} on the rows that both scored"
    else:
        return f"{first['model']} and {rival['model']} scored different rows, so only one as the baseline can rank them"
    lead = test["difference"] if test else first["value"] - rival["value"]
    if not test or test["ci_low"] is None:
        why = (test["ci_reason"] or "paired tests are off") if test else "neither is the baseline"
        place = "leads" if lead else "is level with"
        return f"{first['model']} {place} {rival['model']} in {measure}. This is not tested: {why}"
    (difference, interval), p_value = with_interval(test, "difference"), chance(test["p_value"])
    evidence = f"a difference of {difference} ({interval}, p {p_value if '<' in p_value else f'= {p_value}'})"
    place = "ahead of" if test["ci_low"] > 0 else "not clearly ahead of"
    runner_up = "" if rival is others[0] else f". It is not tested against {others[0]['model']}, which comes next"
    return f"{first['model']} is {place} {rival['model']} in {measure}, {evidence}{runner_up}"


def _rival_and_test(standing: Standing) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """Whom the leader is compared with: the baseline, or else the next best. The test is of the leader's lead."""
    first, second, *_ = standing.ranked
    if test := standing.differences.get(first["model"]):
        return next((row for row in standing.ranked if row["model"] == test["baseline"]), second), test
    if not (test := standing.differences.get(second["model"])):
        return second, None
    ends = {} if test["ci_low"] is None else {"ci_low": -test["ci_high"], "ci_high": -test["ci_low"]}
    return second, test | ends | {"difference": -test["difference"]}
