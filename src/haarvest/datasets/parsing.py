"""Text, XML and number parsing shared by the readers. Every failure names the file and, if known, the line."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

lazy from lxml import etree

from haarvest.datasets.model import Problem
from haarvest.errors import DatasetError

type Element = Any  # lxml has no type annotations.


class ParseError(DatasetError):
    """A file or an entry cannot be read. The only argument is the `Problem`."""

    @classmethod
    def create(cls, path: Path, line: int | None, message: str) -> ParseError:
        """Return the error for a fatal problem at `line` of `path`."""
        return cls(Problem(path, line, message, is_fatal=True))

    @property
    def problem(self) -> Problem:
        """The location and the message."""
        problem: Problem = self.args[0]
        return problem


class UnitError(ParseError):
    """A box is in pixels where its format has fractions of the image size, or the reverse."""


@contextlib.contextmanager
def translate_os_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` in the block to a `ParseError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise ParseError.create(path, None, f"cannot be read: {error.strerror or error}") from error


def read_bytes(path: Path) -> bytes:
    """Return the content of `path`."""
    with translate_os_errors(path):
        return path.read_bytes()


def read_text(path: Path) -> str:
    """Return the content of a UTF-8 file, with universal newlines."""
    try:
        with translate_os_errors(path):
            text = path.read_text(encoding="utf-8-sig")
        if "\0" not in text:
            return text
    except UnicodeDecodeError:
        pass
    raise ParseError.create(path, None, "is not UTF-8 text; save it with the UTF-8 encoding")


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Return (line number, stripped text) for each line that is neither blank nor a `#` comment."""
    lines = enumerate(map(str.strip, read_text(path).split("\n")), 1)
    return [(number, line) for number, line in lines if line and not line.startswith("#")]


def read_xml(path: Path, root_tag: str) -> Element:
    """Return the root element of `path`, which must be `root_tag`. External entities are not loaded."""
    parser = etree.XMLParser(remove_comments=True, remove_pis=True)
    try:
        root: Element = etree.fromstring(read_bytes(path), parser)
    except etree.XMLSyntaxError as error:
        raise ParseError.create(path, error.lineno or None, f"is not well-formed XML: {error.msg}") from error
    if root.tag != root_tag:
        raise ParseError.create(path, root.sourceline, f"has the root element <{root.tag}>; expected <{root_tag}>")
    return root


def read_root_tag(path: Path) -> str | None:
    """Return the tag of the root element of `path`, or `None` if the file does not start as XML."""
    with contextlib.suppress(OSError, etree.XMLSyntaxError), path.open("rb") as file:
        parser: Any = etree.XMLPullParser(["start"])
        while chunk := file.read(256):
            parser.feed(chunk)
            for _, element in parser.read_events():
                return str(element.tag)
    return None


def is_true(flag: object) -> bool:
    """Return whether `flag` is 1 or true, as a value or as text."""
    return str(flag).strip().lower() in ("1", "1.0", "true")


def parse_numbers(texts: Iterable[str | None], description: str, path: Path, line: int | None) -> list[float]:
    """Convert `texts` to finite numbers. `description` names them in the error; `None` is a missing value."""
    numbers = []
    for text in texts:
        try:
            number = float(text or "")
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            found = f"{text.strip()[:40]!r} is not a number" if text else "a value is missing"
            raise ParseError.create(path, line, f"{found} in {description}")
        numbers.append(number)
    return numbers
