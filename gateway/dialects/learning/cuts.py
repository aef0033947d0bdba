"""Compares rendered texts, and cuts them only between markers and words."""

import re
import unicodedata

MARKER = r"<[^<>\n]{1,80}>|\[/?[A-Za-z_][^\[\]\s{}(),]{0,60}\]"
ELEMENT = rf"(?:{MARKER})(\w+)(?:{MARKER})"  # A word between two tokens, which some families use as one tag.
TAG = re.compile(rf"{ELEMENT}|{MARKER}")
_UNIT = re.compile(rf"{MARKER}|\s|\w+|(.)\1*")


def boundaries(text: str) -> list[int]:
    return [0, *(unit.end() for unit in _UNIT.finditer(text))]


def _same_characters(text: str, other: str) -> int:
    differences = (at for at, (ours, theirs) in enumerate(zip(text, other, strict=False)) if ours != theirs)
    return next(differences, min(len(text), len(other)))


def shared_start(text: str, other: str) -> int:
    """The length of what both texts start with."""
    size = _same_characters(text, other)
    return size if size == len(other) else max(at for at in boundaries(text) if at <= size)


def shared_end(text: str, other: str) -> int:
    """Where in `text` the part begins that both texts end with."""
    start = len(text) - _same_characters(text[::-1], other[::-1])
    return start if len(text) - start == len(other) else min(at for at in boundaries(text) if at >= start)


def split_joint(before: str, joint: str, after: str) -> tuple[str, str, str]:
    """Divides the text between two items into a closer, a separator and an opener.

    `before` precedes the first item and ends with the opener. `after` follows the last and starts with the closer.
    """
    opener_start, closer_end = shared_end(joint, before), shared_start(joint, after)
    if closer_end <= opener_start:
        return joint[:closer_end], joint[closer_end:opener_start], joint[opener_start:]
    # Both could claim the middle. Any cut in it reads these samples, but only a natural one reads a model's slips.
    places = [at for at in boundaries(joint) if opener_start <= at <= closer_end]
    inner = [at for at in places if joint[:at].strip()]
    cut = next(
        (at for ends in (str.isspace, _is_closing) for at in inner if ends(joint[at - 1])),
        opener_start,
    )
    return joint[:cut], "", joint[cut:]


def _is_closing(character: str) -> bool:
    return character == ">" or unicodedata.category(character) in ("Pe", "Pf")


def spaced(text: str) -> str:
    """A marker for a text, in which whitespace may vary."""
    return " ".join(text.split())


def markers_in(text: str) -> list[str]:
    """A text as markers that a model can omit one by one. Plain words stay with their neighbours."""
    if not TAG.sub("", text).strip():
        return [tag[0] for tag in TAG.finditer(text)]
    lines = [spaced(line) for line in text.split("\n") if line.strip()]
    return lines if all(re.search(MARKER, line) for line in lines) else [spaced(text)]
