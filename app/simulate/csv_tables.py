"""Read a CSV file, however a spreadsheet or an editor saved it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from app.errors import UserError
from app.files import read_text

_DELIMITERS = ",;\t"
_WHOLE = re.compile(r"\+?([0-9]{1,15})(?:[.,]0{1,2})?")
"""Three digits after a point or comma may be decimals or thousands."""
_DECIMAL = re.compile(r"\+?([0-9]{1,11})(?:([.,])([0-9]{1,20}))?")
_TOTAL = re.compile(r"(grand |sub-?)?totals?|sum", re.IGNORECASE)
_OBJECT_NAME = re.compile(r"[-.a-z0-9]+")

_Line = tuple[int, list[str]]


class CsvRow(NamedTuple):
    """One row's cells by column, with its place in the file for messages."""

    path: Path
    line: int
    cells: dict[str, str]

    def error(self, cause: str) -> UserError:
        return UserError(f"{self.path}, row {self.line}: {cause}")

    def text(self, column: str) -> str:
        if not self.cells[column]:
            raise self.error(f"{column} is empty")
        return self.cells[column]

    def number(self, column: str, most: int) -> int:
        match = _WHOLE.fullmatch(text := self.text(column))
        if match is None or int(match[1]) > most:
            wanted = f"a whole number from 0 to {most}, with no separators or unit"
            raise self.error(f"{column} is {text[:40]!r}; write {wanted}")
        return int(match[1])

    def seconds(self, column: str, mark: str) -> float:
        """Read a time that may have decimals. `mark` is the file's `decimal_mark`."""
        match = _DECIMAL.fullmatch(text := self.text(column))
        if match is None or (match[2] != mark and _may_be_thousands(match)):
            raise self.error(
                f"{column} is {text[:40]!r}; write seconds, with no separators or unit"
            )
        return float(f"{match[1]}.{match[3] or 0}")


def decimal_mark(rows: Sequence[CsvRow], columns: Sequence[str]) -> str:
    """Return the point or comma of the first number in which it cannot set off thousands, or ""."""
    matches = (_DECIMAL.fullmatch(row.cells[each]) for row in rows for each in columns)
    return next((m[2] for m in matches if m and m[2] and not _may_be_thousands(m)), "")


def read_header(path: Path, required: Sequence[str]) -> list[str]:
    """Return the names of all columns, as the file has them."""
    return _from_the_header(path, required)[0][1]


def read_rows(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> list[CsvRow]:
    """Read the rows below the header, which is the first row that has the required columns."""
    (at, header), *lines = _from_the_header(path, required)
    names = [_plain(cell) for cell in header]
    known = {name: _plain(name) for name in (*required, *optional)}
    counts = Counter(names)
    if twice := [name for name, plain in known.items() if counts[plain] > 1]:
        raise UserError(f"{path}, row {at}: the column {twice[0]} appears twice")
    others = [name for name in names if name not in known.values()]
    for name in (name for name in optional if known[name] not in counts):
        for close in get_close_matches(known[name], others, n=1, cutoff=0.85):
            given = header[names.index(close)]
            raise UserError(f"{path}, row {at}: the column {given} is unknown; is it {name}?")
    rows = []
    for line, cells in lines:
        if any(cells[len(names) :]):
            cause = f"it has {len(cells)} cells, but the header has {len(names)}"
            raise UserError(f"{path}, row {line}: {cause}")
        if any(_swallows_a_row(cell, len(required)) for cell in cells):
            raise UserError(f"{path}, row {line}: a quote is not closed in this row")
        by_name = dict(zip(names, cells, strict=False))
        if cells != header:
            rows.append(
                CsvRow(path, line, {name: by_name.get(own, "") for name, own in known.items()})
            )
    if not rows:
        raise UserError(f"{path} has no rows below its header")
    return rows


def refuse_totals(rows: Sequence[CsvRow], name: str, amounts: Sequence[str]) -> None:
    """Raise for a row of totals, in any language. No one sign of it is proof, so it takes two."""
    matches = ([_WHOLE.fullmatch(row.cells[each]) for each in amounts] for row in rows)
    numbers = [[int(each[1]) if each else 0 for each in own] for own in matches]
    sums = [sum(column) for column in zip(*numbers, strict=True)]
    for row, own in zip(rows, numbers, strict=True):
        text = row.cells[name]
        signs = (
            _TOTAL.fullmatch(text.rstrip(" :")),
            not _OBJECT_NAME.fullmatch(text),
            len(rows) > 2 and any(own) and [2 * each for each in own] == sums,
        )
        if len([each for each in signs if each]) >= 2:
            raise row.error(f"{text[:40]!r} looks like a row of totals; delete it, or rename it")


def _from_the_header(path: Path, required: Sequence[str]) -> list[_Line]:
    text, nearest = read_text(path), (0, list(required))
    for delimiter in _DELIMITERS:
        lines = _lines(path, text, delimiter)
        for at, (line, cells) in enumerate(lines):
            names = set(map(_plain, cells))
            lacking = [name for name in required if _plain(name) not in names]
            if not lacking:
                return lines[at:]
            nearest = min(nearest, (line, lacking), key=lambda each: len(each[1]))
    if nearest[0]:
        raise UserError(f"{path}, row {nearest[0]}: the header lacks {', '.join(nearest[1])}")
    raise UserError(f"{path} has no header with the columns {', '.join(required)}")


def _lines(path: Path, text: str, delimiter: str) -> list[_Line]:
    """Return the rows that are not blank, with their line numbers."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    lines, first = [], 1
    try:
        for cells in reader:
            lines.append((first, [cell.strip() for cell in cells]))
            first = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, row {first}: {error}") from None
    return [line for line in lines if any(line[1])]


def _may_be_thousands(number: re.Match[str]) -> bool:
    return len(number[3] or "") == 3 and len(number[1]) <= 3 and number[1][0] != "0"


def _swallows_a_row(cell: str, columns: int) -> bool:
    return any(
        line.count(each) >= columns - 1 for line in cell.splitlines()[1:] for each in _DELIMITERS
    )


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()
