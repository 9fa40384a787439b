"""Finding the header of a sheet or a text file, which may lie under a title or span two rows."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evalcore.sources.columns import name_pattern

ROWS_SEARCHED = 50
NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)


class Header(NamedTuple):
    matches: int
    """How many of the expected names it holds."""
    names: list[str]
    start: int
    end: int
    """The index of the first row below it."""


def find_header(rows: Sequence[Sequence[str]], expected: Sequence[str]) -> Header:
    """The row, or else the pair of rows, that holds the most of the `expected` names."""
    literal = {name.strip().casefold() for name in expected}
    patterns = [name_pattern(name) for name in expected if "{class}" in name]
    best, best_rank = Header(0, [], 0, 0), (-1, 0)
    for names, end, is_pair in _candidates([[cell.strip() for cell in row] for row in rows]):
        matches = len(literal & {name.casefold() for name in names})
        matches += sum(any(map(pattern.fullmatch, names)) for pattern in patterns)
        # With nothing to go by, the first full row makes the most helpful message.
        rank = (matches, 0 if is_pair else sum(map(bool, names)))
        if rank > best_rank:
            best, best_rank = Header(matches, names, end - 1 - is_pair, end), rank
    return best


def places_of(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """Where the `wanted` names or patterns are among the `names` of a header."""
    literal = {name.strip().casefold() for name in wanted}
    patterns = [name_pattern(name) for name in wanted if "{class}" in name]
    return [
        place
        for place, name in enumerate(names)
        if name.casefold() in literal or any(pattern.fullmatch(name) for pattern in patterns)
    ]


def first_data_above(header: Header, rows: Sequence[Sequence[str]], expected: Sequence[str]) -> int | None:
    """The index of a row above the header that is no title, since its cells in use are like those below."""
    places = places_of(expected, header.names)

    def cells_in_use(some: Sequence[Sequence[str]]) -> dict[int, list[str]]:
        whole = {index: row for index, row in enumerate(some) if len(row) >= len(header.names)}
        cells = {index: [row[place].strip() for place in places] for index, row in whole.items()}
        return {index: row for index, row in cells.items() if any(row) and not row[0].startswith("# ")}

    above = cells_in_use(rows[: header.start])
    below = [set(column) for column in zip(*cells_in_use(rows[header.end :]).values(), strict=True)] if above else []
    for index, row in above.items():
        if not below:  # as when a file was sorted with its header
            is_data = all(row)
        else:
            filled = [(cell, column) for cell, column in zip(row, below, strict=True) if cell]
            is_data = all(_is_number(cell) in map(_is_number, column) for cell, column in filled) and (
                any(_is_number(cell) or cell in column for cell, column in filled)
                or (len(above) > 2 and all(map(all, above.values())))
            )
        if is_data:
            return index
    return None


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell))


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
