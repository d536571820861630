"""Finding the header among a file's first rows, and the model's columns in the header."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from bayesfold.errors import DataError, suggestion
from bayesfold.io.reading.cell_hashes import folded_name

HEAD_ROWS = 500  # instruments write long preambles, but not longer than this
RIVAL_ROWS = 10  # how far below a title the header that it resembles may lie
LISTED_COLUMNS = 30  # more would bury the rest of a message
NUMBER = re.compile(r"\s*[+-]?[\d.,]+\s*")


class Rank(IntEnum):
    """Of two rows that hold the names, the one of higher rank is the header."""

    COMMENT = 0
    SPACED = 1
    PLAIN = 2


@dataclass(frozen=True)
class Row:
    """One way to split the row that lies on lines `line` to `last_line`.

    Where columns are `aligned`, that is the pattern of one cell. R writes names `quoted`.
    """

    cells: Sequence[str]
    line: int
    last_line: int
    separator: str = ""
    aligned: str = ""
    rank: Rank = Rank.PLAIN
    quoted: bool = False

    @property
    def width(self) -> int:
        """How many cells there are, up to the last that holds something."""
        return max((at + 1 for at, cell in enumerate(self.cells) if cell.strip()), default=0)


def find_header(rows: Iterable[Row], names: Sequence[str]) -> Row | None:
    """Return the row that holds all the names or, if none does, the one most like a header.

    Of several above the first number the widest wins, since a title may be a column's name.
    None means that every row is empty.
    """
    best, best_score, complete = None, (0, 0, 0), (held(names, names), Rank.PLAIN)
    for row in rows:
        if not row.width:
            continue
        numeric = any(NUMBER.fullmatch(cell) for cell in row.cells)
        below = row.line - best.last_line if best else 0
        if below > 0 and best_score[:2] == complete and (numeric or below > RIVAL_ROWS):
            break
        score = held(row.cells, names), row.rank, row.width
        if score[0] > best_score[0] or (score > best_score and not (numeric and best)):
            best, best_score = row, score
    return best


def held(header: Sequence[str], names: Sequence[str]) -> int:
    """Count the names for which the header has a column."""
    return len(set(map(folded_name, names)).intersection(map(folded_name, set(header))))


def find_columns(header: Sequence[str], names: Sequence[str], place: str) -> dict[str, int]:
    """Return each name's position in the header. Case counts only where it tells columns apart."""
    positions = {}
    for name in names:
        alike = [at for at, cell in enumerate(header) if folded_name(cell) == folded_name(name)]
        exact = [at for at in alike if header[at].strip() == name]
        # A column spelled just like another of the names belongs to that name.
        found = exact or [at for at in alike if header[at].strip() not in names]
        if not found:
            raise DataError(f"{place}: there is no column {name}.{_offer(name, header)}")
        if len(found) > 1:
            raise DataError(
                f"{place}: columns {found[0] + 1} and {found[1] + 1} are both called {name}. "
                "Rename one of them."
            )
        positions[name] = found[0]
    return positions


def _offer(name: str, header: Sequence[str]) -> str:
    known = [cell.strip()[:60] for cell in header if cell.strip()]
    if any("\0" in cell for cell in known):
        return " This is not plain text. If it is UTF-16, give that as the encoding."
    if all(NUMBER.fullmatch(cell) for cell in known):
        return " Add a first line that names the columns."
    listed = ", ".join(known[:LISTED_COLUMNS]) + (", ..." if len(known) > LISTED_COLUMNS else "")
    return f"{suggestion(name, known)} The file has: {listed}."
