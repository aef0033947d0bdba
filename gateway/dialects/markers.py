"""Finds markers in text that arrives in pieces.

A marker is literal text, except that a space stands for any whitespace or none, and that these are holes: `{name}`
for a tool's name, `{key}` and `{type}` for an argument's, `{id}` for a word that does not matter, and `{suffix}` for
an optional `:word`. Every hole has a maximum length, so the text that is held for a decision has one too.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final

_PIECES = re.compile(r"(\{(?:name|key|type|id|suffix)\}| +)")
_SPACE = r"\s{0,80}"
_HOLES = {
    "{name}": r"[\w.:/-]{1,128}",
    "{type}": r"[\w\[\]|, ]{0,64}",
    "{id}": r"[\w.:-]{0,128}",
    "{suffix}": r"(?::\w{0,32})?",
}
_UNMISTAKABLE = re.compile(r"<[^>]+>|\[/?[A-Z_]{4,}\]")
_SEARCHED_LEAD = 8


def is_unmistakable(marker: str) -> bool:
    """Whether a marker is a tag or a special token, which prose does not hold by chance."""
    return bool(_UNMISTAKABLE.search(marker))


def holes_of(marker: str) -> list[str]:
    return [piece[1:-1] for piece in _PIECES.findall(marker) if piece[0] == "{"]


def lead_of(marker: str) -> str:
    """The literal text that a marker starts with."""
    return _PIECES.split(marker, maxsplit=1)[0]


class Marker:
    def __init__(self, pattern: str, tag: Any = None, *, literal: bool = False) -> None:
        self.pattern, self.tag = pattern, tag
        self.lead = pattern if literal else lead_of(pattern)
        self.is_literal = self.lead == pattern

    @cached_property
    def _atoms(self) -> list[tuple[str, str]]:
        """Each character or hole as an expression, with the name of the hole."""
        pieces = [piece for piece in _PIECES.split(self.pattern) if piece]
        atoms: list[tuple[str, str]] = []
        for piece, following in zip(pieces, [*pieces[1:], "\n"], strict=True):
            if piece == "{key}":  # A key can hold nearly anything, so what follows it has to end it.
                stop = r"\s" if following.isspace() else re.escape(following[0])
                atoms.append((rf"(?!/)[^\n<{stop}]{{0,128}}", "key"))
            elif piece in _HOLES:
                atoms.append((_HOLES[piece], piece[1:-1]))
            elif piece[0] == " ":
                atoms.append((_SPACE, "space"))
            else:
                atoms += [(re.escape(character), "") for character in piece]
        return atoms

    @cached_property
    def whole(self) -> re.Pattern[str]:
        captured = ("name", "key", "type")
        return re.compile("".join(f"(?P<{hole}>{atom})" if hole in captured else atom for atom, hole in self._atoms))

    @cached_property
    def unfinished(self) -> re.Pattern[str]:
        """Matches the end of a text if more text could complete or lengthen the marker."""
        atoms = self._atoms if self._atoms[-1][1] else self._atoms[:-1]
        return re.compile("".join(rf"(?:{atom}|\Z)" for atom, _ in atoms) + r"\Z")


@dataclass(slots=True)
class Hit:
    marker: Marker
    text: str
    holes: dict[str, str]


UNDECIDED: Final = Hit(Marker("\0"), "", {})


class Markers:
    """A set of markers. Where several match, the longest wins."""

    def __init__(self, markers: Iterable[Marker | str]) -> None:
        self._all = [Marker(marker) if isinstance(marker, str) else marker for marker in markers]
        self._short = [marker for marker in self._all if len(marker.lead) < 2]
        # By the one or two characters at a position. Most markers start with `<`, and few with the same two.
        starts = {marker.lead[:size] for marker in self._all if marker.lead for size in (1, 2)}
        self._by_start = {
            start: [m for m in self._all if m.lead.startswith(start) or start.startswith(m.lead)] for start in starts
        }

    def __bool__(self) -> bool:
        return bool(self._all)

    @cached_property
    def _candidates(self) -> re.Pattern[str]:
        leads = dict.fromkeys(marker.lead[:_SEARCHED_LEAD] for marker in self._all if marker.lead)
        branches = (re.escape(lead[0]) + "".join(rf"(?:{re.escape(c)}|\Z)" for c in lead[1:]) for lead in leads)
        return re.compile("|".join(branches) or "(?!)")

    def match(self, text: str, at: int, *, final: bool) -> Hit | None:
        """The marker at a position, or UNDECIDED if that depends on text yet to come."""
        left = len(text) - at
        if not left:
            return None if final or not self._all else UNDECIDED
        best = None
        for marker in self._by_start.get(text[at : at + 2], self._short):
            lead = marker.lead
            if not text.startswith(lead, at):
                if not final and left < len(lead) and lead.startswith(text[at:]):
                    return UNDECIDED
            elif marker.is_literal:
                if best is None or len(lead) > len(best.text):
                    best = Hit(marker, lead, {})
            elif not final and marker.unfinished.match(text, at):
                return UNDECIDED
            elif (found := marker.whole.match(text, at)) and (best is None or len(found[0]) > len(best.text)):
                best = Hit(marker, found[0], found.groupdict())
        return best

    def find(self, text: str, at: int, *, final: bool) -> tuple[int, Hit | None]:
        """How far the text is free of markers, and the marker there unless it is undecided or the text has ended."""
        search = self._candidates.search
        while candidate := search(text, at):
            at = candidate.start()
            if hit := self.match(text, at, final=final):
                return at, None if hit is UNDECIDED else hit
            at += 1
        return len(text), None
