"""What a report says about the data and the settings."""

import polars as pl

from evalcore.results.formatting import describe_period
from evalcore.results.overview import Overview

MAX_REFERENCES = 20


def key_facts(overview: Overview) -> dict[str, str]:
    run, spec = overview.run, overview.spec
    facts: dict[str, str] = {}
    periods = overview.tables.by_period("metrics").select(pl.col("period").unique()).collect()["period"]
    if len(periods):
        facts["Dates"] = _span(describe_period(periods.min()), describe_period(periods.max()))
    if overview.task == "detection":
        return facts | {
            "Images": f"{run['images_used']:,}",
            "Detections": f"{run['rows_used']:,}",
            "Classes": f"{len(run['classes']):,}",
            "Cut-offs of the matrix": f"confidence {spec['confidence']:g}, IoU {spec['iou']:g}",
        }
    facts["Rows"] = f"{run['rows_used']:,}"
    if overview.task != "binary":
        return facts | {"Classes": f"{len(run['classes']):,}"}
    if rates := overview.overall("metrics").filter(metric="base_rate")["value"].drop_nulls().to_list():
        facts["Positive class"] = run["positive"]
        facts["Base rate"] = _span(f"{100 * min(rates):.3g}%", f"{100 * max(rates):.3g}%")
        if thresholds := _thresholds(overview):
            facts["Thresholds"] = thresholds
    return facts


def _span(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"


def _thresholds(overview: Overview) -> str:
    thresholds, deciding = {}, set(overview.overall("confusion")["model"])
    for name, model in overview.spec["models"].items():
        threshold = model.get("threshold", overview.spec.get("threshold", 0.5))
        if "prediction" not in model and (name in deciding or ("model_column" in overview.spec and deciding)):
            thresholds[name] = f"{threshold:g}"
    if len(set(thresholds.values())) == 1 and len(thresholds) == len(overview.spec["models"]):
        return next(iter(thresholds.values()))
    return ", ".join(f"{threshold} for {name}" for name, threshold in thresholds.items())


def psi_references(overview: Overview) -> list[str]:
    models: dict[str, list[str]] = {}
    for own in overview.run["psi_references"] or ():
        span = _span(describe_period(own["first"]), describe_period(own["last"]))
        models.setdefault(span, []).append(own["model"])
    notes = [f"PSI compares the scores of {', '.join(names)} with those of {span}." for span, names in models.items()]
    return notes[:MAX_REFERENCES]
