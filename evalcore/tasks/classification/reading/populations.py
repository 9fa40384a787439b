"""Which rows each model is measured on, and which it is compared with the baseline on.

An optional model has only the rows that it scored. Each such choice of rows is a population, and is aggregated by
itself, so that no model can change another's figures.
"""

from collections.abc import Sequence
from typing import NamedTuple


class Population(NamedTuple):
    """Models are given by their numbers."""

    scored_by: tuple[int, ...]
    """The optional models that scored every one of its rows."""
    models: tuple[int, ...]
    """Those whose scores it needs."""
    measured: tuple[int, ...]
    """Those whose own results are from these rows."""
    compared: tuple[int, ...]
    """Those that are compared with the baseline on these rows."""


def populations_of(is_optional: Sequence[bool], baseline: int | None) -> tuple[Population, ...]:
    """The first has every row."""

    def optional_among(*models: int) -> tuple[int, ...]:
        return tuple(sorted(number for number in models if is_optional[number]))

    models = range(len(is_optional))
    own_rows = {number: optional_among(number) for number in models}
    shared_rows = {} if baseline is None else {n: optional_among(n, baseline) for n in models if n != baseline}
    populations = []
    for scored_by in dict.fromkeys([(), *own_rows.values(), *shared_rows.values()]):
        measured, compared = (tuple(n for n in rows if rows[n] == scored_by) for rows in (own_rows, shared_rows))
        needed = tuple(n for n in models if n in (*measured, *compared) or (compared and n == baseline))
        populations.append(Population(scored_by, needed, measured, compared))
    return tuple(populations)
