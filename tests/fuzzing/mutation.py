"""Seeded mutation of file content."""

import re

_NUMBER_PATTERN = re.compile(rb"-?\d+\.?\d*")
_ELEMENT_PATTERN = re.compile(
    rb'<(\w+)>[^<]*</\1>|<rects>.*?</rects>|<[^<>]*/>|\[[^][]*\]|\{[^{}]*\}|"[^"]*"|[^\s"<>{}[\],;]+'
)
_NUMBERS = [
    *b"0 -1 0.5 1.0000001 1e-30 255 32768 999999 2147483647 -2147483648 4294967296".split(),
    *b'3e38 -3e38 1e39 1e308 -1e308 1e999 nan .Nan -.Inf "nan" "inf" null true "" [] {}'.split(),
    b"9" * 30,
    b"9" * 5000,
]
_TOKENS = [
    *_NUMBERS,
    *(bytes([byte]) for byte in b"\0\xff\n\r\t \"'<>&/\\.,;:#*[{"),
    *rb"\u0000 \ud800 \udc80 &#0; &amp; <!-- <![CDATA[ <a/> &a *a !!int .. ../ C:\ ".split(),
    *(text.encode() for text in ("é", "²", "٣", "\u2028", "\ufeff")),
]
# In bytes; small enough that only a superlinear parser reaches the timeout.
_REPETITION_SIZES = (300, 5000, 30_000)


def _mutate_number(content, rng):
    match = rng.choice([*_NUMBER_PATTERN.finditer(content)] or [re.match(b"", content)])
    neighbor = b"%d" % (int(match[0][:9].partition(b".")[0] or 0) + rng.choice([-3, -2, -1, 1, 2, 3]))
    return *match.span(), neighbor if rng.random() < 0.6 else rng.choice(_NUMBERS)


def _mutate_element(content, rng):
    matches = [*_ELEMENT_PATTERN.finditer(content)] or [re.match(b"", content)]
    match, token = rng.choice(matches), rng.choice(_TOKENS)
    return *match.span(), rng.choice([b"", match[0] * 2, rng.choice(matches)[0], token, b'"%s"' % token])


def _mutate_bytes(content, rng):
    start, offset = rng.randrange(len(content) + 1), rng.randrange(len(content) + 1)
    new = rng.choice([b"", rng.choice(_TOKENS), rng.randbytes(1), content[offset : offset + rng.randrange(80)]])
    return start, start + rng.choice([0, 1, 2, 8, 40, len(new), len(new), len(content)]), new


def _insert_repetition(content, rng):
    start = rng.randrange(len(content) + 1)
    unit = rng.choice([content[start : start + rng.choice([1, 2, 8, 40])], rng.choice(_TOKENS)]) or b" "
    return content[:start] + unit * (rng.choice(_REPETITION_SIZES) // len(unit)) + content[start:]


def mutate_content(content, rng):
    """Return `content` with one to five changes to its numbers, elements or bytes."""
    for _ in range(rng.choice([1, 1, 1, 2, 3, 5])):
        (mutate,) = rng.choices([_mutate_number, _mutate_element, _mutate_bytes], [4, 3, 3])
        start, stop, new = mutate(content, rng)
        content = content[:start] + new + content[stop:]
    return _insert_repetition(content, rng) if rng.random() < 0.02 else content
