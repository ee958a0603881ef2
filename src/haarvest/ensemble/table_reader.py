"""Reads a table of samples, as saved by programs, spreadsheets and the UCI repository."""

import csv
import io
import itertools
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from haarvest.datasets.parsing import ParseError, read_text
from haarvest.ensemble.table_layout import MISSING_NUMBERS, PROBE_ROW_COUNT, detect_header, is_number, read_rows
from haarvest.errors import ParameterError
from haarvest.files import PathLike

MAX_CATEGORY_COUNT = 100
_DECIMAL_COMMA_PATTERN = r"[-+]?(?:\d+|\d{1,3}(?:\.\d{3})+),\d+(?:[eE][-+]?\d+)?"
_THOUSANDS_PATTERN = r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?"


class Table(NamedTuple):
    """Numeric features with NaN for missing values, labels as text, and notes on what was left out."""

    features: pd.DataFrame
    labels: pd.Series
    notes: list[str]


def _find_column(names: Sequence[str], key: str, parameter: str) -> int:
    """Resolve a name, or a position counted from 1 or, if negative, from the end."""
    folded_key = unicodedata.normalize("NFC", key).strip().casefold()
    for matches in (
        [index for index, name in enumerate(names) if name == key],
        [index for index, name in enumerate(names) if name.casefold() == folded_key],
    ):
        if len(matches) > 1:
            raise ParameterError(f"{parameter}={key!r} names {len(matches)} columns; give a position instead")
        if matches:
            return matches[0]
    if key.removeprefix("-").isdecimal() and len(key) < 10 and 1 <= abs(position := int(key)) <= len(names):
        return position - 1 if position > 0 else len(names) + position
    positions = f"a position from 1 to {len(names)}; -1 is the last"
    if all(name == str(position) for position, name in enumerate(names, 1)):
        raise ParameterError(f"the table has no column names, so {parameter}={key!r} must be {positions}")
    listed = ", ".join(names if len(names) <= 12 else [*names[:6], "...", *names[-5:]])
    raise ParameterError(f"{parameter}={key!r} must be a column name ({listed}), or {positions}")


def _parse_numbers(path: Path, name: str, texts: pd.Series) -> pd.Series | None:
    """Return a column of text, indexed by line, as numbers; or `None` if it holds categories."""
    values = texts[texts.notna() & ~texts.str.lower().isin(MISSING_NUMBERS)]
    values = values.str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-")
    values = values.str.replace(r"(?<=\d)[ '](?=\d{3}\b)", "", regex=True)
    has_comma = values.str.contains(",")
    is_thousands, is_decimal = values.str.fullmatch(_THOUSANDS_PATTERN), values.str.fullmatch(_DECIMAL_COMMA_PATTERN)
    if (is_decimal & ~is_thousands).any() and not values[~has_comma].str.contains(r"\.(?!\d{3}(?:\.|$))").any():
        normalized = values.str.replace(".", "").str.replace(",", ".")
    elif (is_thousands & ~is_decimal).any() or values.str.contains(".", regex=False).any():
        normalized = values.mask(is_thousands, values.str.replace(",", ""))
    else:
        normalized = values
    numbers = pd.to_numeric(normalized, errors="coerce")
    # A few words among numbers are errors, and so are units or separators that would turn numbers into categories.
    is_numeric = values.str.fullmatch(r"\W{0,3}\d[\d\W]*") | numbers.notna()
    if 2 * is_numeric.sum() < len(values) or (numbers.isna().all() and values.str.fullmatch(r"\d+-\d+").any()):
        return None
    if numbers.isna().any():
        line = numbers.isna().idxmax()
        problem = "may have a decimal comma or a thousands separator" if is_thousands[line] else "is not a number"
        message = f"{values[line][:40]!r} in column {name} {problem}; write plain numbers, or list it in `ignored`"
        raise ParseError.create(path, int(line), message)
    return numbers.reindex(texts.index)


def _encode_feature(path: Path, name: str, column: pd.Series, notes: list[str]) -> pd.DataFrame | pd.Series | None:
    """Return a column as numbers or as one indicator per category; or `None`, with a note, if it identifies rows."""
    numbers = column if pd.api.types.is_numeric_dtype(column) else _parse_numbers(path, name, column.astype("str"))
    if numbers is None:
        if (count := column.nunique()) <= min(MAX_CATEGORY_COUNT, len(column) // 2):
            return pd.get_dummies(column, prefix=name, prefix_sep="=", dtype=float)
        notes.append(f"column {name} is left out: it has {count:,} distinct text values")
        return None
    numbers = numbers.astype(float).rename(name)
    if np.isinf(numbers).any():
        raise ParseError.create(path, int(np.isinf(numbers).idxmax()), f"has an infinite value in column {name}")
    if (np.diff(numbers) == 1).all():
        notes.append(f"column {name} is left out: it numbers the rows")
        return None
    return numbers


def _find_labelled_rows(texts: pd.Series) -> pd.Series:
    """A word such as NA or "none" is a missing label among numbers, and a class among other words."""
    is_present = texts.notna() & ~texts.str.lower().isin(MISSING_NUMBERS)
    return is_present if all(map(is_number, texts[is_present].unique())) else texts.notna()


def _parse_labels(texts: pd.Series, notes: list[str]) -> pd.Series:
    """Give one spelling to labels that are all numbers, such as 1 and 1.0. Note words that may be one class."""
    texts = texts.map({text: " ".join(text.split()) for text in texts.unique()})  # No-break spaces too.
    words = texts.drop_duplicates()
    keys = words.str.normalize("NFKC").str.casefold().str.rstrip(".")
    for line in keys.index[keys.duplicated() & (keys.str.len() > 1)][:1]:
        other = words[keys == keys[line]].iloc[0]
        notes.append(f"the labels {other!r} and {words[line]!r} (line {line}) count as different classes")
    numbers: NDArray[Any] = pd.to_numeric(texts, errors="coerce").to_numpy()
    return texts if np.isnan(numbers).any() else texts.groupby(numbers).transform("first")


def read_table(path: PathLike, target: str, *, ignored: Sequence[str] = (), has_header: bool | None = None) -> Table:
    """Read delimited UTF-8 text with one sample per row. The delimiter, and by default the header, are detected.

    `target` and `ignored` are column names or positions: from 1, or negative from the end. An empty field or `?`
    is a missing value. Text columns become indicators.
    """
    path = Path(path)
    rows = read_rows(path, unicodedata.normalize("NFC", read_text(path)))
    probe = list(itertools.islice(rows, PROBE_ROW_COUNT))
    if len(probe) < 2:
        raise ParseError.create(path, None, "has fewer than 2 rows")
    has_header = detect_header(path, probe, target) if has_header is None else has_header
    header = probe.pop(0)[1] if has_header else None
    names = [(header and header[index]) or str(index + 1) for index in range(len(probe[0][1]))]
    # Trailing delimiters do not count as columns.
    last = max(index for _, fields in [*probe, (0, header or [])] for index, field in enumerate(fields) if field)
    target_index = _find_column(names[: last + 1], target, "target")
    excluded = {target_index, *(_find_column(names[: last + 1], key, "ignored") for key in ignored)}

    buffer, line_numbers = io.StringIO(), []
    writer = csv.writer(buffer)
    for line_number, fields in itertools.chain(probe, rows):
        if fields != header or header[target_index].isdecimal():  # Concatenated files repeat the header.
            writer.writerow(fields)
            line_numbers.append(line_number)
    buffer.seek(0)
    frame = pd.read_csv(
        buffer,
        names=range(len(names)),
        dtype={target_index: "str"},
        na_values=["", "?"],
        keep_default_na=False,
        low_memory=False,
    ).set_axis(line_numbers)

    notes, is_labelled = [], _find_labelled_rows(frame[target_index])
    if not is_labelled.all():
        notes.append(f"rows with no label are left out: {(~is_labelled).sum():,}, from line {is_labelled.idxmin()}")
    feature_indices = [index for index in frame.columns if index not in excluded and frame[index].notna().any()]
    encoded = [_encode_feature(path, names[index], frame[index], notes) for index in feature_indices]
    if all(part is None for part in encoded):
        raise ParseError.create(path, None, "; ".join(["has no feature columns", *notes]))
    labels = _parse_labels(frame[target_index][is_labelled], notes).rename(names[target_index])
    return Table(pd.concat(encoded, axis=1)[is_labelled], labels, notes)
