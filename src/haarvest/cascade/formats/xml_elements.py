"""Strict access to OpenCV's XML storage. An error names the line and path of its element."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from lxml import etree
from numpy.typing import NDArray

from haarvest.errors import ModelError

type Element = Any

_COMMENT_PATTERN = re.compile(rb"<!--.*?(?:-->|\Z)", re.DOTALL)
_LATE_DECLARATION_PATTERN = re.compile(rb"(\s+)(<\?xml[^>]*>)")
_SPECIAL_NUMBERS = {".nan": math.nan, ".inf": math.inf, "+.inf": math.inf, "-.inf": -math.inf}


def parse_storage(content: bytes) -> Element:
    """Return the first child of <opencv_storage>."""
    # OpenCV allows "--" and any bytes in a comment, and XML does not. Newlines are kept for line numbers.
    content = _COMMENT_PATTERN.sub(lambda match: b"\n" * match[0].count(b"\n") or b" ", content)
    # A comment or a blank line before the XML declaration is harmless, but XML forbids it.
    if declaration := _LATE_DECLARATION_PATTERN.match(content):
        content = declaration[2] + declaration[1] + content[declaration.end() :]
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True, remove_blank_text=True)
    try:
        root: Element = etree.fromstring(content, parser)
    except etree.XMLSyntaxError as error:
        raise ModelError(f"its XML is malformed or truncated: {error.msg}") from error
    if root.getroottree().docinfo.doctype:
        raise ModelError("it has a DOCTYPE declaration; entities are not supported")
    if root.tag != "opencv_storage":
        raise ModelError(f"it is not an OpenCV cascade: the root element is <{root.tag}>, expected <opencv_storage>")
    return get_items(root)[0]


def create_error(element: Element, problem: str) -> ModelError:
    """Return an error that names `element`."""
    return ModelError(f"line {element.sourceline}, {element.getroottree().getpath(element)}: {problem}")


def get_items(element: Element) -> list[Element]:
    """Return the children of a list element, of which there must be at least one."""
    if not len(element):
        raise create_error(element, "the list is empty")
    return list(element)


def find_child(element: Element, *tags: str) -> Element | None:
    """Return the first child with one of `tags`, or `None`."""
    return next(element.iterchildren(*tags), None)


def get_child(element: Element, *tags: str) -> Element:
    """Return the first child with one of `tags`."""
    for child in element.iterchildren(*tags):
        return child
    raise create_error(element, f"<{'> or <'.join(tags)}> is missing")


def find_children(elements: Sequence[Element], *tags: str) -> list[Element | None]:
    """Return `find_child` of each element. Comparing a few tags is faster than creating lxml's filter."""
    children = []
    for element in elements:
        for child in element[:]:
            if child.tag in tags:
                break
        else:
            child = None
        children.append(child)
    return children


def get_children(elements: Sequence[Element], *tags: str) -> list[Element]:
    """Return `get_child` of each element."""
    return [
        get_child(element, *tags) if child is None else child
        for element, child in zip(elements, find_children(elements, *tags), strict=True)
    ]


def check_elements(elements: Sequence[Element], is_valid: NDArray[np.bool_], problem: str) -> None:
    """Raise an error with the text of the first element whose row of `is_valid` has a false value."""
    if not is_valid.all():
        element = elements[np.argwhere(~is_valid)[0][0]]
        raise create_error(element, f"{' '.join((element.text or '').split())[:200]!r} {problem}")


def _parse_number(element: Element, token: str) -> float:
    try:
        return float(_SPECIAL_NUMBERS.get(token.lower(), token))
    except ValueError:
        raise create_error(element, f"{token[:40]!r} is not a number") from None


def read_number_lists(elements: Sequence[Element]) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Return the numbers of all `elements` in one array, and the count of numbers in each element."""
    rows = [(element.text or "").split() for element in elements]
    counts = np.fromiter(map(len, rows), np.int64, len(rows))
    try:
        return np.fromiter(map(float, itertools.chain.from_iterable(rows)), np.float64), counts
    except ValueError:
        numbers = [_parse_number(element, token) for element, row in zip(elements, rows, strict=True) for token in row]
        return np.array(numbers), counts


def read_numbers(elements: Sequence[Element], count: int = 1) -> NDArray[np.float64]:
    """Return the (len(elements), count) numbers of `elements`."""
    numbers, counts = read_number_lists(elements)
    check_elements(elements, counts == count, f"must be {count} number{'s' * (count > 1)}")
    return numbers.reshape(-1, count)


def read_integers(elements: Sequence[Element], count: int = 1) -> NDArray[np.int64]:
    """Like `read_numbers`, for values that must fit int32."""
    numbers = read_numbers(elements, count)
    check_elements(elements, (np.abs(numbers) < 2**31) & (numbers == np.rint(numbers)), "must be 32-bit integers")
    return numbers.astype(np.int64)
