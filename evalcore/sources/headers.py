"""Finding the header of a sheet or a text file, which may lie under a title or span two rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evalcore.sources.columns import name_pattern

ROWS_SEARCHED = 50


class Header(NamedTuple):
    matches: int
    """How many of the expected names it holds."""
    names: list[str]
    end: int
    """The index of the first row below it."""


def find_header(rows: Sequence[Sequence[str]], expected: Sequence[str]) -> Header:
    """The row, or else the pair of rows, that holds the most of the `expected` names."""
    literal = {name.strip().casefold() for name in expected}
    patterns = [name_pattern(name) for name in expected if "{class}" in name]
    best, best_rank = Header(0, [], 0), (-1, 0)
    for names, end, is_pair in _candidates([[cell.strip() for cell in row] for row in rows]):
        matches = len(literal & {name.casefold() for name in names})
        matches += sum(any(map(pattern.fullmatch, names)) for pattern in patterns)
        # With nothing to go by, the first full row makes the most helpful message.
        rank = (matches, 0 if is_pair else sum(map(bool, names)))
        if rank > best_rank:
            best, best_rank = Header(matches, names, end), rank
    return best


def _candidates(rows: list[list[str]]) -> Iterator[tuple[list[str], int, bool]]:
    for index, row in enumerate(rows):
        yield row, index + 1, False
        if index and _spans_columns(rows[index - 1], row):
            yield _joined(rows[index - 1], row), index + 1, True


def _spans_columns(upper: list[str], lower: list[str]) -> bool:
    """Whether `upper` has merged or repeated cells, as a row of groups does and a plain header does not."""
    return 0 < len(set(filter(None, upper))) < len(lower)


def _joined(upper: list[str], lower: list[str]) -> list[str]:
    names, group = [], ""
    for above, below in zip([*upper, *[""] * len(lower)], lower, strict=False):
        # Only the first of merged cells holds the value, and a cell merged downwards heads no group.
        group = (above or group) if below else ""
        names.append(f"{group}_{below}" if group and group != below else below or above)
    return names
