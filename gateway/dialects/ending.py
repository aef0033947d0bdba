"""Removes end-of-turn tokens from the end of a text, and only from there."""

from gateway.dialects.markers import Markers


class EndingFilter:
    def __init__(self, tokens: Markers) -> None:
        self._tokens = tokens
        self._held: list[str] = []  # Whole tokens and the whitespace after them.
        self._undecided = ""

    def feed(self, text: str, *, final: bool = False) -> str:
        text, at = self._undecided + text, 0
        passed: list[str] = []
        while True:
            index, hit = self._tokens.find(text, at, final=final)
            if index == len(text) and not (at or self._held):
                self._undecided = ""
                return text
            between = text[at:index]
            if self._held and not between.strip():
                self._held.append(between)
            else:
                passed += (*self._held, between)
                self._held.clear()
            if not hit:
                self._undecided = text[index:]
                return "".join(passed)
            self._held.append(hit.text)
            at = index + len(hit.text)

    def release(self) -> str:
        """What it holds, once that is known not to end the text."""
        text, self._held, self._undecided = "".join(self._held) + self._undecided, [], ""
        return text
