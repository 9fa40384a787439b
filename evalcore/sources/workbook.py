"""A sheet of an xlsx workbook, as text that keeps every digit of its numbers."""

import io
from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

import polars as pl
import python_calamine as calamine

from evalcore.errors import EvalcoreError, first_line, listing
from evalcore.sources.columns import Column, Kind, matching_names, writes_decimal_commas
from evalcore.sources.files import DataFile
from evalcore.sources.headers import ROWS_SEARCHED, find_header, first_data_above, places_of
from evalcore.sources.sheet_xml import SheetXml, cell_name
from evalcore.sources.text_types import TextTable


class SheetTable(TextTable):
    def __init__(self, file: DataFile, sheet: str | None, expected: Sequence[str], numeric: Sequence[str]) -> None:
        loaded, self._xml, visible = _load_sheet(file, sheet)
        self._file, self._sheet = file, loaded.name
        cells = loaded.to_python(skip_empty_area=False, preserve_errors=True)
        top = [[_text(cell) or "" for cell in row] for row in cells[:ROWS_SEARCHED]]
        header = find_header(top, expected)
        self.names, self._header_rows = header.names, header.end
        if (above := first_data_above(header, top, expected)) is not None:
            raise EvalcoreError(
                f"Row {above + 1:,} of the sheet {self._sheet!r} in {file} looks like data, but lies above the header "
                f"in row {header.start + 1:,}. Move the header to the top, or remove what is above it."
            )
        # Only the first of merged cells holds the value, which is meant for every row that they span.
        for (first, column), (last, _) in loaded.merged_cell_ranges or ():
            for row in cells[first + 1 : last + 1] if first >= header.end else ():
                row[column : column + 1] = cells[first][column : column + 1]
        if len(visible) > 1:
            self.part = f" (the sheet {self._sheet!r}; set `sheet` for another of {listing(visible)})"
        below = enumerate(cells[header.end :], header.end + 1)
        self._rows = {number: row for number, row in below if row.count("") < len(row) and any(map(_text, row))}
        places = places_of(numeric, self.names)
        numbers = (row[place] for row in cells[header.end : header.end + ROWS_SEARCHED] for place in places)
        self.decimal_comma = writes_decimal_commas((c for c in numbers if isinstance(c, str)), if_unknown=False)

    def batches(self, columns: Sequence[Column], size: int, rows: range | None) -> Iterator[pl.DataFrame]:
        uncomputed = self._xml.uncomputed_formulas()
        for place in (self.names.index(name) for name, _ in columns):
            if row := next((row for row in uncomputed.get(place, ()) if row > self._header_rows), None):
                raise EvalcoreError(
                    f"{self._cell(place, row)} holds a formula that was never computed. Recalculate the workbook "
                    "in a spreadsheet program and save it, or write values in place of formulas."
                )
        yield from pl.DataFrame({column.name: self._texts(column) for column in columns}).iter_slices(size)

    def _texts(self, column: Column) -> pl.Series:
        place = self.names.index(column.name)
        for number, row in self._rows.items():
            if isinstance(cell := row[place], calamine.CellError) and _text(cell):
                raise EvalcoreError(
                    f"{self._cell(place, number)} holds the error {cell.value}. Mend its formula, or empty the cell."
                )
        # Beside numbers that are typed as text with commas, a true 1.234 must not look like a thousand.
        mark = "," if self.decimal_comma and column.kind is not Kind.KEY else "."
        return pl.Series([_text(row[place], mark) for row in self._rows.values()], dtype=pl.String)

    def _cell(self, place: int, row: int) -> str:
        return f"In {self._file}, cell {cell_name(place, row)} of the sheet {self._sheet!r}"

    def locate(self, row: int) -> str:
        return f"row {list(self._rows)[row]:,} of the sheet {self._sheet!r}"


def _load_sheet(file: DataFile, sheet: str | None) -> tuple[Any, SheetXml, list[str]]:
    """The sheet, its XML, and the names of all the visible sheets."""
    try:
        with file.open() as stream:
            content = stream.read()
        workbook = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        visible = [
            about.name for about in workbook.sheets_metadata if about.visible == calamine.SheetVisibleEnum.Visible
        ]
        names = visible if sheet is None else matching_names(sheet, workbook.sheet_names)
        if not names:
            raise EvalcoreError(
                f"There is no sheet {sheet!r} in {file}. Set `sheet` to one of {listing(workbook.sheet_names)}."
            )
        for name in names:  # an empty sheet or a chart would pass for a file without rows
            xml = SheetXml(ZipFile(io.BytesIO(content)), name, f"The sheet {name!r} in {file}")
            xml.refuse_stray_cells()
            loaded = workbook.get_sheet_by_name(name, load_merged_cells=True)
            if loaded.height:
                break
    except (calamine.CalamineError, BadZipFile, KeyError, ParseError) as error:
        raise EvalcoreError(f"Cannot read {file}: {first_line(error)}. Save it again as xlsx.") from None
    return loaded, xml, visible


def _text(cell: object, decimal_mark: str = ".") -> str | None:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal_mark)  # a sheet has no integers
    if isinstance(cell, calamine.CellError):  # #N/A is how a sheet says that a value is missing
        return None if cell.type == calamine.CellErrorType.NA else cell.value
    return (str(cell).lower() if isinstance(cell, bool) else str(cell).strip()) or None
