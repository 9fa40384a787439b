"""Command-line options, and the spec keys that they stand for."""

import csv
import tomllib
from collections.abc import Callable
from itertools import takewhile
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _all_of(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _option(name: str, metavar: str, help: str, **settings: Any) -> Decorator:
    return click.option(name, metavar=metavar, help=help, **settings)


as_of = _option("--as-of", "DATE", "Take this date or time as now, as for a backfill.")

common = _all_of(
    _option("--by", "COLUMN[,COLUMN]", "Slice by a column, or by a cross. May repeat.", multiple=True),
    _option("--output", "DIR", "Publish tables, plots and a report here."),
    _option("--name", "NAME", "The evaluation's name in the results."),
    _option("--baseline", "MODEL", "Compare the other models with this one."),
    _option("--where", "SQL", "Use only the rows where this is true."),
    _option("--derive", "NAME=SQL", "Add a column. May repeat.", multiple=True),
    _option("--unit", "COLUMN", "Rows with one value of it, such as a user's, are not independent."),
    _option("--level", "SHARE", "Of confidence intervals. Default: 0.95.", type=float),
    _option("--time", "COLUMN", "Also report by period."),
    _option("--period", "hour|day|week|month", "Default: day."),
    _option("--timezone", "ZONE", "Such as Asia/Tokyo. Default: UTC."),
    _option("--windows", "N,N", "Rolling windows, in periods."),
    _option("--lookback", "N", "Evaluate only the last N periods, the current one included.", type=int),
    _option(
        "--ignore",
        "A,B",
        "Leave out the rows with these labels, such as -100, or a detector's classes. May repeat.",
        multiple=True,
    ),
    as_of,
    _option("--encoding", "NAME", "Of text files, such as cp1252. Default: UTF-8."),
    _option("--sheet", "NAME", "Of a workbook. Default: the first."),
    _option("--memory-limit", "SIZE", "Such as 4GB."),
    _option("--threads", "N", "How many cores to use.", type=click.IntRange(1)),
    _option("--set", "TOML", "Any key of a spec file, as a line of TOML. May repeat.", multiple=True),
)

classification = _all_of(
    _option("--label", "COLUMN", "The true class; in a multilabel task, also columns of 0 and 1 (a,b,c)."),
    _option("--task", "multilabel", "A row may have any number of the classes."),
    _option("--score", "COLUMN", "A binary model's score for the positive class. May repeat.", multiple=True),
    _option(
        "--scores",
        "[MODEL=]COLUMNS",
        "A score for each class: columns (a,b,c), a pattern (p_{class}) or a list column. May repeat.",
        multiple=True,
    ),
    _option("--prediction", "COLUMN", "A model's predicted labels. May repeat.", multiple=True),
    _option(
        "--scale",
        "[MODEL=]SCALE",
        "What the scores are, if not probabilities: logits, raw, or the confidence in --prediction. May repeat.",
        multiple=True,
    ),
    _option("--optional", "MODEL", "This model saw only the rows that it has a score for. May repeat.", multiple=True),
    _option("--model-column", "COLUMN", "Each of its values is a model, as in a long log or an A/B test."),
    _option("--classes", "A,B,C", "The classes, in the order of the score columns."),
    _option("--positive", "LABEL", "The positive class of a binary task."),
    _option("--threshold", "SCORE", "Predict positive from this score up.", type=float),
    _option("--weight", "COLUMN", "Row weights."),
    _option("--count", "COLUMN", "How many equal rows each row stands for."),
    _option("--trials", "COLUMN", "The label is the number of positives among this many."),
    _option("--group", "COLUMN", "Also rank within each of its values, such as a request."),
    _option("--k", "N,N", "For NDCG, precision and recall within groups, or else for top-k accuracy."),
    _option("--tolerance", "ERROR", "The largest error allowed in ROC AUC; 0 means exact.", type=float),
    _option("--on-invalid", "error|skip", "What to do with a row whose score or weight is invalid."),
    _option("--psi-reference", "FIRST[,LAST]", "The periods that drift is measured against. Default: the first."),
)


def spec_keys(given: dict[str, Any]) -> dict[str, Any]:
    keys = {key: value for key, value in given.items() if value not in (None, ())}
    models = [
        *((column, {"score": column}) for column in keys.pop("score", ())),
        *map(_multiclass_model, keys.pop("scores", ())),
        *((column, {"prediction": column}) for column in keys.pop("prediction", ())),
    ]
    if len(dict(models)) < len(models):
        raise click.UsageError("Two models have the same name. Give each column once, and name --scores as MODEL=...")
    if models:
        keys["models"] = dict(models)
    for text in keys.pop("scale", ()):
        _set_scale(keys.get("models", {}), text)
    for name in keys.pop("optional", ()):
        if name not in keys.get("models", {}):
            raise click.UsageError(f"--optional {name} fits no model of --score, --scores or --prediction.")
        keys["models"][name]["optional"] = True
    if keys.get("task") == "multilabel" and len(columns := comma_separated(keys.get("label", ""))) > 1:
        keys["label"] = columns
    if "ignore" in keys:
        keys["ignore"] = [label for text in keys["ignore"] for label in comma_separated(text)]
    if "by" in keys:
        keys["by"] = list(map(comma_separated, keys["by"]))
    if "derive" in keys:
        keys["derive"] = dict(_assignment(text, "--derive") for text in keys["derive"])
    keys |= {key: comma_separated(keys[key]) for key in ("classes", "windows", "psi_reference", "k") if key in keys}
    try:
        extra = tomllib.loads("\n".join(keys.pop("set", ())))
    except tomllib.TOMLDecodeError as error:
        raise click.UsageError(f"--set takes a line of TOML, such as 'baseline = \"v1\"': {error}") from None
    for key, value in extra.items():
        keys[key] = keys[key] | value if isinstance(keys.get(key), dict) and isinstance(value, dict) else value
    return keys


def comma_separated(text: str) -> list[str]:
    """As in CSV, a name that holds a comma goes in double quotes."""
    return next(csv.reader([text], skipinitialspace=True), [])


def _assignment(text: str, option: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise click.UsageError(f"{option} takes NAME=VALUE, but got {text!r}.")
    return name.strip(), value.strip()


def _set_scale(models: dict[str, dict[str, Any]], text: str) -> None:
    """Without a model's name, the scale is that of every model with scores."""
    name, _, scale = text.rpartition("=")
    chosen = [model for key, model in models.items() if name in ("", key) and model.keys() & {"score", "scores"}]
    if not chosen:
        raise click.UsageError(f"--scale {text} fits no model of --score or --scores.")
    for model in chosen:
        model["scale"] = scale
    if scale == "confidence":
        columns = [key for key, model in models.items() if model.keys() == {"prediction"}]
        if len(columns) < len(chosen):
            raise click.UsageError("--scale confidence needs a --prediction for each --score, in the same order.")
        for model, column in zip(chosen, columns, strict=False):
            model |= models.pop(column)


def _multiclass_model(text: str) -> tuple[str, dict[str, Any]]:
    name, listed = _assignment(text, "--scores") if "=" in text else ("", text)
    columns = comma_separated(listed)
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*columns, strict=False))
    stem = "".join(letters[0] for letters in shared).replace("{class}", "")
    if len(columns) > 1:
        stem = stem.rpartition("_")[0] or stem
    return name or stem.strip("_-. ") or "model", {"scores": columns[0] if len(columns) == 1 else columns}
