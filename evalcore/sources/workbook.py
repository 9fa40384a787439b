"""A sheet of an xlsx workbook, as text that keeps every digit of its numbers."""

import io
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
import python_calamine as calamine

from evalcore.errors import EvalcoreError, first_line, listing
from evalcore.sources.columns import Column, Kind, matching_names, name_pattern, writes_decimal_commas
from evalcore.sources.files import DataFile
from evalcore.sources.headers import ROWS_SEARCHED, find_header
from evalcore.sources.tables import Table


class SheetTable(Table):
    is_text = True

    def __init__(self, file: DataFile, sheet: str | None, expected: Sequence[str]) -> None:
        loaded, cells, visible = _load_sheet(file, sheet)
        self._sheet = loaded.name
        top = [[_text(cell) or "" for cell in row] for row in cells[:ROWS_SEARCHED]]
        _, self.names, end = find_header(top, expected)
        # Only the first of merged cells holds the value, which is meant for every row that they span.
        for (first, column), (last, _) in loaded.merged_cell_ranges or ():
            for row in cells[first + 1 : last + 1] if first >= end else ():
                row[column : column + 1] = cells[first][column : column + 1]
        if len(visible) > 1:
            self.part = f" (the sheet {self._sheet!r}; set `sheet` for another of {listing(visible)})"
        self._rows = {number: row for number, row in enumerate(cells[end:], end + 1) if any(map(_text, row))}
        patterns = list(map(name_pattern, expected))
        used = [place for place, name in enumerate(self.names) if any(p.fullmatch(name) for p in patterns)]
        first_cells = (row[place] for row in cells[end : end + ROWS_SEARCHED] for place in used)
        self.decimal_comma = writes_decimal_commas((c for c in first_cells if isinstance(c, str)), if_unknown=False)

    def blocks(self, columns: Sequence[Column], size: int, rows: range | None) -> Iterator[pl.DataFrame]:
        yield from pl.DataFrame({column.name: self._texts(column) for column in columns}).iter_slices(size)

    def _texts(self, column: Column) -> pl.Series:
        place = self.names.index(column.name)
        # Beside numbers that are typed as text with commas, a true 1.234 must not look like a thousand.
        mark = "," if self.decimal_comma and column.kind is not Kind.KEY else "."
        return pl.Series([_text(row[place], mark) for row in self._rows.values()], dtype=pl.String)

    def locate(self, row: int) -> str:
        return f"row {list(self._rows)[row]:,} of the sheet {self._sheet!r}"


def _load_sheet(file: DataFile, sheet: str | None) -> tuple[Any, list[list[Any]], list[str]]:
    """The sheet, its cells, and the names of all the visible sheets."""
    try:
        with file.open() as stream:
            workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        visible = [
            about.name for about in workbook.sheets_metadata if about.visible == calamine.SheetVisibleEnum.Visible
        ]
        names = visible if sheet is None else matching_names(sheet, workbook.sheet_names)
        if not names:
            raise EvalcoreError(
                f"There is no sheet {sheet!r} in {file}. Set `sheet` to one of {listing(workbook.sheet_names)}."
            )
        for name in names:  # an empty sheet or a chart would pass for a file without rows
            loaded = workbook.get_sheet_by_name(name, load_merged_cells=True)
            if cells := loaded.to_python(skip_empty_area=False):
                break
    except calamine.CalamineError as error:
        raise EvalcoreError(f"Cannot read {file}: {first_line(error)}. Save it again as xlsx.") from None
    return loaded, cells, visible


def _text(cell: object, decimal_mark: str = ".") -> str | None:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal_mark)  # a sheet has no integers
    return (str(cell).lower() if isinstance(cell, bool) else str(cell).strip()) or None
