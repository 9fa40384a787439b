"""What an xlsx file says about a sheet, and the library that reads its values does not."""

import posixpath
import re
from collections import defaultdict
from xml.etree import ElementTree
from zipfile import ZipFile

from evalcore.errors import EvalcoreError

MAX_SHEET_BYTES = 2_000_000_000
MAX_EMPTY_CELLS = 5_000_000
MAX_EMPTY_CELLS_PER_VALUE = 20
_CELL = rb"""<(?:\w+:)?c\s(?:[^>]*\s)?r=["']([A-Z]+)(\d+)["']([^>]*)(?<!/)>\s*"""
FILLED_CELL = re.compile(_CELL + rb"<[^/]")
FORMULA_CELL = re.compile(_CELL + rb"<(?:\w+:)?f\b(?:[^>]*/>|[^>]*>[^<]*<[^>]*>)\s*(?:<(?:\w+:)?v\b[^>/]*>([^<]*))?")


class SheetXml:
    def __init__(self, archive: ZipFile, sheet: str, place: str) -> None:
        self._place = place
        workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        self._awaits_calculation = any(
            settings.get("fullCalcOnLoad") in ("1", "true") for settings in workbook.iterfind("{*}calcPr")
        )
        about = next(entry for entry in workbook.iterfind("{*}sheets/{*}sheet") if entry.get("name") == sheet)
        link = next(value for key, value in about.items() if key.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(entry.attrib["Target"] for entry in links if entry.get("Id") == link)
        member = archive.getinfo(posixpath.normpath(posixpath.join("/xl", target)).lstrip("/"))
        if member.file_size > MAX_SHEET_BYTES:
            raise EvalcoreError(f"{place} unpacks to more than the limit of 2 GB. Save it as CSV or Parquet.")
        self._xml = archive.read(member)

    def refuse_stray_cells(self) -> None:
        """The library would set memory aside for every cell up to the farthest one."""
        last_rows: dict[bytes, bytes] = {}
        filled = 0
        for cell in FILLED_CELL.finditer(self._xml):
            last_rows[cell[1]] = cell[2]
            filled += 1
        if not filled:
            return
        right, lowest = max(last_rows, key=_column_index), max(last_rows, key=lambda column: int(last_rows[column]))
        empty = (_column_index(right) + 1) * int(last_rows[lowest]) - filled
        if empty > MAX_EMPTY_CELLS + MAX_EMPTY_CELLS_PER_VALUE * filled:
            cells = " and ".join(sorted({(column + last_rows[column]).decode() for column in (right, lowest)}))
            raise EvalcoreError(
                f"{self._place} reaches to {cells}, across {empty:,} empty cells, which is beyond the limit. "
                "Delete what lies outside the table."
            )

    def uncomputed_formulas(self) -> dict[int, list[int]]:
        """By the index of a column, the numbers of the rows whose formula has no result stored."""
        results: dict[bytes, dict[int, bytes | None]] = defaultdict(dict)
        for column, row, attributes, result in FORMULA_CELL.findall(self._xml) if b"f>" in self._xml else ():
            results[column][int(row)] = result if result or b"str" in attributes else None
        uncomputed = {}
        for column, stored in results.items():
            # XlsxWriter stores 0 for every formula, and asks the program that opens the file to calculate.
            is_filler = self._awaits_calculation and set(stored.values()) <= {b"0", b"", None}
            uncomputed[_column_index(column)] = [row for row, result in stored.items() if is_filler or result is None]
        return uncomputed


def cell_name(column: int, row: int) -> str:
    """Such as B7, for the column of index 1 and the row numbered 7."""
    letters, left = "", column + 1
    while left:
        left, letter = divmod(left - 1, 26)
        letters = chr(ord("A") + letter) + letters
    return f"{letters}{row}"


def _column_index(letters: bytes) -> int:
    return int(sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))) - 1
