"""A sheet of an xlsx workbook, as text that keeps every digit of its numbers."""

import io
from collections.abc import Iterator, Sequence

import polars as pl

from evalcore.errors import EvalcoreError, first_line, import_extra, listing
from evalcore.sources.columns import Column, matching_names
from evalcore.sources.files import DataFile
from evalcore.sources.headers import ROWS_SEARCHED, find_header
from evalcore.sources.tables import Table


class SheetTable(Table):
    is_text = True

    def __init__(self, file: DataFile, sheet: str | None, expected: Sequence[str]) -> None:
        calamine = import_extra("python_calamine", extra="xlsx", purpose=f"Reading {file}")
        try:
            with file.open() as stream:
                workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
            visible = [
                about.name for about in workbook.sheets_metadata if about.visible == calamine.SheetVisibleEnum.Visible
            ]
            sheets = visible if sheet is None else matching_names(sheet, workbook.sheet_names)
            if not sheets:
                raise EvalcoreError(
                    f"There is no sheet {sheet!r} in {file}. Set `sheet` to one of {listing(workbook.sheet_names)}."
                )
            loaded = workbook.get_sheet_by_name(sheets[0], load_merged_cells=True)
            cells = loaded.to_python(skip_empty_area=False)
        except calamine.CalamineError as error:
            raise EvalcoreError(f"Cannot read {file}: {first_line(error)}. Save it again as xlsx.") from None
        self._sheet = sheets[0]
        top = [[_text(cell) or "" for cell in row] for row in cells[:ROWS_SEARCHED]]
        _, self.names, end = find_header(top, expected)
        # Only the first of merged cells holds the value, which is meant for every row that they span.
        for (first, column), (last, _) in loaded.merged_cell_ranges or ():
            for row in cells[first + 1 : last + 1] if first >= end else ():
                row[column : column + 1] = cells[first][column : column + 1]
        if len(visible) > 1:
            self.part = f" (the sheet {self._sheet!r}; set `sheet` for another of {listing(visible)})"
        self._rows = {number: row for number, row in enumerate(cells[end:], end + 1) if any(map(_text, row))}

    def blocks(self, columns: Sequence[Column], size: int, rows: range | None) -> Iterator[pl.DataFrame]:
        places = {name: self.names.index(name) for name, _ in columns}
        yield from pl.DataFrame(
            pl.Series(name, [_text(row[place]) for row in self._rows.values()], pl.String)
            for name, place in places.items()
        ).iter_slices(size)

    def locate(self, row: int) -> str:
        return f"row {list(self._rows)[row]:,} of the sheet {self._sheet!r}"


def _text(cell: object) -> str | None:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")  # a sheet has no integers
    return (str(cell).lower() if isinstance(cell, bool) else str(cell).strip()) or None
