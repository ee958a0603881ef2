"""The layout of a delimited text file: its delimiter, its title lines and its header."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from haarvest.datasets.parsing import ParseError

MISSING_NUMBERS = frozenset({"", "?", "-", ".", "na", "n/a", "#n/a", "nan", "null", "none"})
"""The spellings, in lower case, of a missing value in a numeric column."""
PROBE_ROW_COUNT = 200
_DELIMITERS = "\t;|, "
_NUMBER_PATTERN = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)

type Row = tuple[int, list[str]]
"""A line number and the stripped fields."""


def _split_rows(path: Path, lines: Sequence[str], delimiter: str, *, is_strict: bool) -> Iterator[Row]:
    """Yield the rows that have a value. The delimiter " " stands for any run of spaces and tabs."""
    texts = (line.strip().replace("\t", " ") if delimiter == " " else line for line in lines)
    reader, line_number = csv.reader(texts, delimiter=delimiter, skipinitialspace=True), 1
    try:
        for fields in reader:
            if is_strict and reader.line_num == len(lines) > line_number:
                raise ParseError.create(path, line_number, "has a quotation mark that is not closed")
            if any(fields := [field.strip() for field in fields]):
                yield line_number, fields
            line_number = reader.line_num + 1
    except csv.Error as error:
        if is_strict:
            raise ParseError.create(path, line_number, f"is not valid delimited text: {error}") from error


def _detect_delimiter(path: Path, lines: Sequence[str]) -> tuple[str, int]:
    """Return the first delimiter that gives most rows one number of fields, and that number.

    One that does not split the first row, or that splits a quoted field, may be part of the values. It yields to one
    that splits all rows equally.
    """
    candidate, splits_first_row = None, False
    for delimiter in _DELIMITERS:
        probe = list(itertools.islice(_split_rows(path, lines, delimiter, is_strict=False), PROBE_ROW_COUNT))
        widths = [len(fields) for _, fields in probe]
        width, count = max(Counter(widths).items(), key=lambda item: item[::-1], default=(0, 0))
        has_unpaired_quote = any(field.count('"') % 2 for _, fields in probe for field in fields)
        if width > 1 and candidate is None and 2 * count >= len(widths):
            candidate, splits_first_row = (delimiter, width), widths[0] > 1
            if splits_first_row and not has_unpaired_quote:
                break
        elif width > 1 and count == len(widths) and delimiter != " " and not (splits_first_row and has_unpaired_quote):
            return delimiter, width
    if candidate is None:
        raise ParseError.create(path, None, "has no columns separated by commas, semicolons, tabs, bars or spaces")
    return candidate


def read_rows(path: Path, text: str) -> Iterator[Row]:
    """Yield the table's rows, all of one length, without the title lines above it."""
    lines = [*text.split("\n"), ""]
    delimiter, width = _detect_delimiter(path, lines)

    def is_title(row: Row) -> bool:
        values = [field for field in row[1] if field]
        if len(row[1]) == width:
            return len(values) == 1 and bool(row[1][0]) and not is_number(values[0])
        return not all(map(is_number, values[1:] or values)) and (2 * len(values) <= width or delimiter == " ")

    for line_number, fields in itertools.dropwhile(is_title, _split_rows(path, lines, delimiter, is_strict=True)):
        if len(fields) < width or any(fields[width:]):
            raise ParseError.create(path, line_number, f"has {len(fields)} fields; expected {width}")
        yield line_number, fields[:width]


def is_number(text: str) -> bool:
    return _NUMBER_PATTERN.fullmatch(text) is not None


def detect_header(path: Path, rows: Sequence[Row], target: str) -> bool:
    """Return whether the first of `rows` names the columns. Raise `ParseError` if that is ambiguous."""
    line_number, first = rows[0]
    if len(first) > 3 and any(first == [str(start + index) for index in range(len(first))] for start in (0, 1)):
        return True
    columns = list(zip(*(fields for _, fields in rows[1:]), strict=True))
    numeric_names, text_columns = [], []
    for name, column in zip(first, columns, strict=False):
        values = [value for value in column if value.lower() not in MISSING_NUMBERS]
        if values and name.lower() not in MISSING_NUMBERS:
            if 2 * sum(map(is_number, values)) > len(values):
                numeric_names.append(name)
            else:
                text_columns.append((name, values))
    words = [name for name in numeric_names if not is_number(name)]
    if 2 * len(words) > len(numeric_names) or (target in first and not is_number(target)):
        return True
    if not numeric_names and all(name not in values for name, values in text_columns):
        return True
    if words:
        message = f"{words[0]!r} is not a number; correct it, or pass has_header=True if this line names the columns"
        raise ParseError.create(path, line_number, message)
    return False
