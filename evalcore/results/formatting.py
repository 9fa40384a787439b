"""Numbers, titles and tables as text for people."""

import math
import re
from collections.abc import Mapping
from typing import Any

lazy from rich.cells import cell_len

from evalcore.metrics import Needs, metric_named

ABSENT = "–"
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "*": "{*}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "–": "--", "\n": " "}
)


def title_of(name: str, *, is_mean: bool = False) -> str:
    """The mean of a detector's AP over its classes is known as mAP."""
    metric = metric_named(name)
    assert metric
    return f"m{metric.title}" if is_mean and metric.needs is Needs.BOXES else metric.title


def number(value: float | None, *, width: float | None = None, sign: str = "") -> str:
    """With three decimals, or more if its interval has a small `width` or, without one, if it is near 0 or 1."""
    if value is None or math.isnan(value):
        return ABSENT
    return f"{value:{sign},.{_decimals(value, width)}f}"


def _decimals(value: float, width: float | None) -> int:
    if abs(value) >= 10:
        return 1 if abs(value) < 1000 else 0
    smallest = width / 5 if width else min(filter(None, (abs(value) / 10, abs(1 - value))))
    return min(max(3, -math.floor(math.log10(smallest))), 6)


def with_interval(row: Mapping[str, Any], column: str = "value") -> tuple[str, str]:
    """A row's number and its interval, with the same decimals. The interval may be empty."""
    value, low, high = row[column], row["ci_low"], row["ci_high"]
    sign = "+z" if column == "difference" else ""
    if value is None or low is None:
        return number(value, sign=sign), ""
    decimals = _decimals(value, high - low)
    return f"{value:{sign},.{decimals}f}", f"{low:{sign},.{decimals}f} to {high:{sign},.{decimals}f}"


def in_one_line(row: Mapping[str, Any], column: str = "value") -> str:
    value, interval = with_interval(row, column)
    return f"{value} ({interval})" if interval else value


def chance(p_value: float | None) -> str:
    return ABSENT if p_value is None else "< 0.001" if p_value < 0.001 else f"{p_value:.2g}"


def describe_period(start: object) -> str:
    return str(start).removesuffix(" 00:00:00")


def printable(text: str) -> str:
    """Control characters in users' text must not reach a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def markdown_text(text: str) -> str:
    """Punctuation between digits, and round brackets, mean nothing in Markdown."""
    return re.sub(r"(?!(?<=\d)[.,]\d)([!-'*-/:-@\[-`{-~])", r"\\\1", printable(text.replace("\n", " ")))


def as_text(rows: list[list[str]], names: int = 1) -> str:
    """The first row is the header. The first `names` columns hold words, and the others numbers."""
    table = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]

    def padded(place: int, cell: str) -> str:
        room = " " * (widths[place] - cell_len(cell))
        return cell + room if place < names else room + cell

    return "\n".join("  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in table)


def as_markdown(rows: list[list[str]], names: int = 1) -> str:
    header, *body = ([markdown_text(cell) for cell in row] for row in rows)
    rule = ["---" if place < names else "---:" for place in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))


def as_latex(rows: list[list[str]], names: int = 1) -> str:
    """It needs no package."""
    header, *body = (" & ".join(printable(cell.translate(LATEX_ESCAPES)) for cell in row) + r" \\" for row in rows)
    columns = "l" * names + "r" * (len(rows[0]) - names)
    return "\n".join(
        [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"]
    )
