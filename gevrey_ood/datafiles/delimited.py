"""Numbers from delimited text, however a spreadsheet or an editor saved it.

What can be told for certain is read, and anything set aside gets a note. What has two readings is
refused, with the setting that decides it.
"""

import csv
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gevrey_ood.theory.arrays import Array

INDEX_NAMES = re.compile(r"|unnamed: 0|index|idx|id|row|#|no\.?", re.IGNORECASE)
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
MISSING = re.compile(r"n/?a|null|none|#[a-z/0]+[!?]?", re.IGNORECASE)
LOOKED_AT = 200


@dataclass(frozen=True)
class Hints:
    """The user's answers; None means "work it out". `group` is the prefix of their keys."""

    group: str
    header: bool | None = None
    index: bool | None = None
    decimal: str | None = None


class Table(NamedTuple):
    rows: Array
    first_line: int
    notes: list[str]
    n_steps: int | None = None


class LineError(Exception):
    def __init__(self, line: int | None, cause: str) -> None:
        self.line, self.cause = line, cause


def read_delimited(lines: list[str], hints: Hints) -> Table:
    numbers = [i for i, line in enumerate(lines, 1) if line.strip(' \t,;|"')]
    texts = [lines[i - 1] for i in numbers]
    delimiter = _delimiter(texts[:LOOKED_AT][-20:])
    start, names = _find_data(texts, numbers, delimiter, hints)
    notes = [f"line {i} is read as a title or header" for i in numbers[: start - _plain(names)]]
    if start == len(texts):
        raise LineError(None, "no rows of numbers in the file")
    texts, numbers = texts[start:], numbers[start:]
    texts, delimiter = _with_points(texts, numbers, delimiter, hints)
    margin = _empty_margins(texts, delimiter)
    rows = parse_rows(texts, numbers, delimiter, margin)
    names = names and names[margin[0] :]
    if names and not rows.shape[1] - 1 <= len(names) <= rows.shape[1]:
        raise LineError(numbers[0], f"{rows.shape[1]} numbers under {len(names)} column names")
    if _has_index(rows, names, numbers[0], hints):
        rows = rows[:, 1:]
        notes.append("the first column is read as an index, not as data")
    return _by_name(Table(rows, numbers[0], notes), names[-rows.shape[1] :])


def column_names(length: int, steps: int) -> list[str]:
    return [f"x{i + 1}" for i in range(length)] + [f"step{i + 1}" for i in range(steps)]


def _by_name(table: Table, names: list[str]) -> Table:
    """Columns that have the names that `export` gives them may stand in any order."""
    names = [name.lower() for name in names]
    steps = sum(name.startswith("step") for name in names)
    wanted = column_names(table.rows.shape[1] - steps, steps)
    if not 0 < steps < len(wanted) or sorted(names) != sorted(wanted):
        return table
    order = [names.index(name) for name in wanted]
    return table._replace(rows=table.rows.take(order, axis=1), n_steps=steps)


def _plain(names: list[str]) -> bool:
    """Whether these are column names that nobody could take for a row of data."""
    return bool(names) and not any(map(_is_number, names))


def _cells(text: str, delimiter: str | None) -> list[str]:
    """The line's cells, without empty ones at its end."""
    if delimiter is None:
        return [cell.strip('"') for cell in text.split()]
    try:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        cells = text.split(delimiter)
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_number(cell: str) -> bool:
    """Whether the cell is meant as data: a number in any notation, or a missing one."""
    try:
        float(cell.replace(",", "").replace(".", "", cell.count(".") - 1).replace(" ", "") or "x")
    except ValueError:
        return bool(MISSING.fullmatch(cell))
    return True


def _delimiter(texts: list[str]) -> str | None:
    """The delimiter of the lines with digits; None stands for runs of spaces."""
    texts = [text for text in texts if re.search(r"\d", text)][-10:]
    for candidate in "\t;|":
        if 2 * sum(candidate in text.strip() for text in texts) > len(texts):
            return candidate
    spaced = sum(bool(re.search(r"\d +[-+.\d]", text)) for text in texts)
    return None if 2 * spaced > len(texts) else ","


def _find_data(
    texts: list[str], numbers: list[int], delimiter: str | None, hints: Hints
) -> tuple[int, list[str]]:
    """The index of the first line of data, and the column names above it (empty if none)."""
    names: list[str] = []
    for i, text in enumerate(texts):
        cells = _cells(text, delimiter)
        if text.lstrip().startswith("#") and not _is_number(cells[0]) and cells[0] != "#":
            continue
        filled = [cell for cell in cells if cell]
        if _is_data(filled):
            if not names and _is_numbered_header(
                cells, texts[i + 1 : LOOKED_AT], numbers[i], hints
            ):
                return i + 1, cells
            return i, names
        following = _cells(texts[i + 1], delimiter) if i + 1 < len(texts) else []
        if len(filled) > 1 and len(cells) >= len(following) - 1:
            if hints.header is not True and any(map(_is_number, filled)):
                raise LineError(
                    numbers[i],
                    f"both text and numbers; if it is a header, set {hints.group}.header=true",
                )
            if hints.header is False:
                return i, []
            names = cells
        if i >= LOOKED_AT:
            raise LineError(numbers[i], f"no row of numbers in the first {LOOKED_AT} lines")
    return len(texts), names


def _is_data(cells: list[str]) -> bool:
    """A title may hold a number, as in "Run 3"; a row of data starts with one or is mostly them."""
    count = sum(bool(re.match(r"[-+]?[.,]?\d\S*$", c)) or _is_number(c) for c in cells)
    return count == len(cells) > 0 or (count >= 2 and 2 * count > len(cells))


def _is_numbered_header(cells: list[str], below: list[str], line: int, hints: Hints) -> bool:
    """Whether the first row of numbers is a header, such as the 0, 1, 2, ... that pandas writes."""
    if hints.header is not None:
        return hints.header
    filled = cells[1:] if cells[0] == "" else cells
    if not any(filled == [str(i + base) for i in range(len(filled))] for base in (0, 1)):
        return False
    if cells[0] == "" or (filled[0] == "0" and any("." in text for text in below)):
        return True
    raise LineError(
        line, f"could be data or column numbers; set {hints.group}.header=false or true"
    )


def _with_points(
    texts: list[str], numbers: list[int], delimiter: str | None, hints: Hints
) -> tuple[list[str], str | None]:
    """The lines without quotes and with decimal points, and their delimiter."""
    if any('"' in text for text in texts):
        delimiter, old = (";" if delimiter == "," else delimiter), delimiter
        texts = [(delimiter or " ").join(_cells(text, old)) for text in texts]
        comma_is_usual = old == ";"
    else:
        comma_is_usual = delimiter == ";"
    commas = [] if delimiter == "," else [i for i, text in enumerate(texts) if "," in text]
    if not commas:
        return texts, delimiter
    line = numbers[commas[0]]
    point = next((numbers[i] for i, text in enumerate(texts) if "." in text), None)
    if hints.decimal == "point":
        return [re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", text) for text in texts], delimiter
    if hints.decimal == "comma":
        texts = [re.sub(r"(?<=\d)\.(?=\d{3}(?!\d))", "", text) for text in texts]
    elif point or not (comma_is_usual or _surely_decimal(texts, commas, delimiter)):
        mixed = f"a comma in a number, and a point on line {point}"
        cause = mixed if point else "a comma that may mark decimals or thousands"
        raise LineError(line, f"{cause}; set {hints.group}.decimal=comma or point")
    return [text.replace(",", ".") for text in texts], delimiter


def _surely_decimal(texts: list[str], commas: list[int], delimiter: str | None) -> bool:
    cells = (cell.strip() for i in commas for cell in texts[i].split(delimiter))
    return any("," in cell and not GROUPED.fullmatch(cell) for cell in cells)


def _empty_margins(texts: list[str], delimiter: str | None) -> tuple[int, bool]:
    """How many columns on the left are empty in every row, and whether any row ends in one."""
    if delimiter is None:
        return 0, False
    left = 0
    while all(text.startswith(delimiter * (left + 1)) for text in texts):
        left += 1
    return left, any(text.rstrip(" ").endswith(delimiter) for text in texts)


def parse_rows(
    texts: list[str],
    numbers: Sequence[int],
    delimiter: str | None,
    margin: tuple[int, bool] = (0, False),
) -> Array:
    """Finite numbers (lines, width). `numbers` are the lines' numbers in the file, for errors."""
    if any(margin):
        texts = [text[margin[0] :].rstrip(f" {delimiter}") for text in texts]
    try:
        rows = np.loadtxt(texts, delimiter=delimiter, comments=None, ndmin=2)
        if np.isfinite(rows).all():
            return rows
    except ValueError:
        pass
    width = len(texts[0].split(delimiter))
    for number, text in zip(numbers, texts, strict=True):  # the slow way, to name the line
        cells = text.split(delimiter)
        for column, cell in enumerate(cells, 1):
            if cause := _fault(cell.strip()):
                raise LineError(number, f"value {column} {cause}")
        if len(cells) != width:
            raise LineError(number, f"{len(cells)} numbers, but line {numbers[0]} has {width}")
    raise LineError(None, "not a table of numbers")


def _fault(cell: str) -> str | None:
    if not cell:
        return "is empty"
    try:
        if cell.isascii() and "_" not in cell:
            return None if math.isfinite(float(cell)) else f"is {cell[:30]}, which is not finite"
    except ValueError:
        pass
    return f"is {cell[:30]!r}, which is not a number"


def _has_index(rows: Array, names: list[str], line: int, hints: Hints) -> bool:
    if hints.index is not None:
        return hints.index
    first = rows[:, 0]
    whole = bool((first == first.round()).all())
    if names and whole and (len(names) < rows.shape[1] or INDEX_NAMES.fullmatch(names[0])):
        return True
    counts = len(rows) > 2 and first[0] in (0, 1) and (np.diff(first) == 1).all()
    if counts or (names and (len(names) < rows.shape[1] or not names[0])):
        raise LineError(
            line, f"the first column may be an index or data; set {hints.group}.index=true or false"
        )
    return False
