"""Text for terminals and messages."""

import re

_CONTROL_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Return `text` with escapes for the characters that a terminal would interpret, except tabs and newlines."""
    return _CONTROL_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


def format_count(count: int, noun: str) -> str:
    """Return "1 image" or "2,000 images"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
