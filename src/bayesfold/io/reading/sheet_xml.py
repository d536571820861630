"""What the workbook reader does not tell: how far a sheet reaches, and what its formulas are.

The reader sets memory aside for the whole rectangle around a sheet's cells, and takes a formula
that has no result for an empty cell. So the sheet's XML is searched first.
"""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING
from xml.etree import ElementTree

from bayesfold.errors import DataError
from bayesfold.io.reading.cells import CALCULATE

if TYPE_CHECKING:
    import polars as pl

WORKBOOK = "xl/workbook.xml"
CHUNK_BYTES = 1 << 22
MAX_SPAN = 3_500_000  # cells, in a sparse sheet: three columns down to Excel's last row
SPARSE = 10  # a sheet is sparse if fewer than one cell in so many holds anything
TAG = r"<(?:\w+:)?"
CELL = rf"""{TAG}c\s(?:[^>]*\s)?r=["']([A-Z]+)(\d+)["']([^>/]*)>\s*{TAG}"""
FORMULA = re.compile(rf"{CELL}f\b(?:[^>]*/>|[^>]*>([^<]*)<[^>]*>)\s*(?:{TAG}v\b[^>/]*>([^<]*))?")
SUMMARY = re.compile(r"(?:SUM|SUBTOTAL|AVERAGE|MEDIAN)\((?:\d+,)?\$?([A-Z]+)\$?\d+:\$?\1\$?\d+\)")
UNCALCULATED = f"a formula that has not been calculated. {CALCULATE}"
SUMS_UP = "a formula that sums up other rows, which would count twice. Delete its row."


def survey(content: bytes, sheet: str, where: str) -> dict[int, list[tuple[int, str]]]:
    """Return, for each column from 0, the rows from 1 whose formulas are no data, and why.

    Raise if a stray cell makes the sheet too large. Only .xlsx and .xlsm files have such XML.
    """
    if not content.startswith(b"PK"):
        return {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if WORKBOOK not in archive.namelist():
            return {}
        book = ElementTree.fromstring(archive.read(WORKBOOK))
        # Libraries that write formulas ask for a calculation, and may put 0 for every result.
        stale = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iter())
        unfit, zero, calculated = defaultdict(list), defaultdict(list), set()
        corners, filled = [], 0
        with archive.open(_part(archive, book, sheet)) as part:
            for xml in _chunks(part):
                places = _filled(xml)
                filled += len(places)
                if len(places):
                    corners += [places.row(places[by].arg_max() or 0) for by in places.columns]
                for letters, row, rest, formula, value in (
                    FORMULA.findall(xml) if "<f" in xml or ":f" in xml else ()
                ):
                    if (summary := SUMMARY.fullmatch(formula)) and summary[1] == letters:
                        unfit[letters].append((int(row), SUMS_UP))
                    elif stale and value == "0":
                        zero[letters].append((int(row), UNCALCULATED))
                    elif value or (not stale and re.search("t=.str", rest)):
                        calculated.add(letters)
                    else:
                        unfit[letters].append((int(row), UNCALCULATED))
    _refuse_stray_cell(corners, filled, where)
    for letters in zero.keys() - calculated:
        unfit[letters] += zero[letters]
    return {_number(letters) - 1: sorted(rows) for letters, rows in unfit.items()}


def _part(archive: zipfile.ZipFile, book: ElementTree.Element, sheet: str) -> str:
    """Return the name of the sheet's file in the archive."""
    entry = next(each for each in book.iterfind(".//{*}sheet") if each.get("name") == sheet)
    ids = [value for key, value in entry.items() if key.endswith("}id")]
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(link.attrib["Target"] for link in links if link.get("Id") in ids)
    wanted = "xl/" + target.lstrip("/").removeprefix("xl/")
    return next((name for name in archive.namelist() if name.lower() == wanted.lower()), wanted)


def _chunks(part: IO[bytes]) -> Iterator[str]:
    """Yield the XML in pieces that each end with a cell."""
    rest = b""
    while data := part.read(CHUNK_BYTES):
        whole, end, rest = (rest[-CHUNK_BYTES:] + data).rpartition(b"c>")
        yield (whole + end).decode(errors="replace")


def _filled(xml: str) -> pl.DataFrame:
    """Return the column and row, both from 1, of each cell that holds something."""
    import polars as pl

    cells = pl.Series([xml]).str.extract_all(rf"{CELL}(?:v|is|f)\b")[0]
    letters, rows = (cells.str.extract(r"""r=["']([A-Z]+)(\d+)""", group) for group in (1, 2))
    numbers = {each: _number(each) for each in letters.unique()}
    columns = letters.replace_strict(numbers, return_dtype=pl.Int64)
    return pl.DataFrame({"column": columns, "row": rows.cast(pl.Int64, strict=False)})


def _number(letters: str) -> int:
    return sum((ord(letter) - ord("@")) * 26**at for at, letter in enumerate(letters[:-5:-1]))


def _refuse_stray_cell(corners: list[tuple[int, ...]], filled: int, where: str) -> None:
    width, height = (max((corner[by] for corner in corners), default=0) for by in (0, 1))
    if width * height > max(MAX_SPAN, SPARSE * filled):
        raise DataError(
            f"{where} reaches to row {height:,} and column {width:,}, but only {filled:,} cells "
            "hold anything. Delete the stray cells that lie far from the table: Ctrl+End leads "
            "there. If the data is on another sheet, name it with --sheet (sheet= in Python)."
        )
