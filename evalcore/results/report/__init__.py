"""One self-contained HTML page for a run."""

import hashlib
import json
from base64 import b64encode
from functools import cache
from importlib.resources import read_text
from pathlib import Path
from typing import Any

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from evalcore.layout import file_name
from evalcore.results.formatting import title_of
from evalcore.results.overview import Overview
from evalcore.results.report import grids
from evalcore.results.report.facts import key_facts, psi_references
from evalcore.results.report.matrices import matrix_of
from evalcore.results.report.verdict import gates_sentence, model_sentences
from evalcore.results.summary import summarise, unused_input
from evalcore.tables import LEFT_OUT_REASONS, Tables

MAX_MODELS_PICTURED = 6
BY_SIZE = [f"{metric}_{size}" for metric in ("ap", "ar") for size in ("small", "medium", "large")]


def write_report(overview: Overview, folder: Path, pngs: dict[str, bytes], failures: list[str]) -> None:
    script = read_text(__name__, "report.js", encoding="utf-8")
    page = _environment().get_template("report.html")
    html = page.render(
        _contents(overview),
        pictures={name: b64encode(png).decode() for name, png in pngs.items()},
        failures=failures,
        script=script,
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),  # the page may run no other
    )
    (folder / "report.html").write_text(html, encoding="utf-8")


def summary_html(tables: Tables) -> str:
    return _environment().get_template("summary.html").render(summary=summarise(tables))


@cache
def _environment() -> Environment:
    loader = PackageLoader(__name__, ".")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def _contents(overview: Overview) -> dict[str, Any]:
    run, tables, summary = overview.run, overview.tables, summarise(overview.tables, title_of)
    metrics, has_classes = summary.header[1:], overview.task != "binary"
    gates = tables.scan("gates").drop_nulls("passed").collect()
    left_out = tables.scan("left_out").group_by("reason").agg(pl.col("rows").sum()).sort("reason").collect()
    return {
        "run": run,
        "spec": overview.spec,
        "spec_text": json.dumps(overview.spec, indent=2, ensure_ascii=False),
        "summary": summary,
        "about_gates": gates_sentence(gates),
        "about_models": model_sentences(overview),
        "facts": key_facts(overview),
        "failed_gates": grids.gates(gates.filter(~pl.col("passed"))),
        "passed_gates": grids.gates(gates.filter("passed")),
        "models": grids.models(overview, metrics),
        "comparisons": grids.comparisons(overview, metrics),
        "sizes": grids.models(overview, BY_SIZE) if overview.task == "detection" else None,
        "classes": grids.classes(overview) if has_classes else None,
        "most_confused": grids.most_confused(overview) if has_classes else None,
        "slices": grids.slices(overview, metrics) if overview.spec["by"] else None,
        "main_title": title_of(overview.main_metric or metrics[0], is_mean=True),
        "operating_points": grids.operating_points(overview),
        "details": [(own, file_name(own), matrix_of(overview, own)) for own in run["models"][:MAX_MODELS_PICTURED]],
        "references": psi_references(overview),
        "left_out": [f"{rows:,} {LEFT_OUT_REASONS[reason]}" for reason, rows in left_out.iter_rows()],
        "about_input": [*unused_input(run), *(run["notes"] or ())],
    }
