"""Guesses the next tokens from where the last ones have occurred before, as when a model copies from a file."""

_MATCH_LENGTHS = (12, 6, 3)
_FIRST, _LONGEST = 4, 32
_LONGEST_PAUSE = 32


class Drafter:
    """A wrong guess makes a pass slower for nothing. So drafts grow while they hold, and pause when they do not."""

    def __init__(self) -> None:
        self._length, self._pause, self._next_pause = _FIRST, 0, 0

    def draft(self, tokens: str) -> str:
        self._pause -= 1
        for size in _MATCH_LENGTHS if self._pause < 0 else _MATCH_LENGTHS[:1]:
            if (at := tokens.rfind(tokens[-size:], 0, -1)) >= 0:
                return tokens[at + size : at + size + self._length]
        return ""

    def learn(self, drafted: int, accepted: int) -> None:
        if accepted == drafted:
            self._length = min(self._length * 2, _LONGEST)
        else:
            self._length = max(accepted, _FIRST)
        if accepted < min(2, drafted):
            self._pause, self._next_pause = self._next_pause, min(self._next_pause * 2 + 2, _LONGEST_PAUSE)
        else:
            self._pause = self._next_pause = 0
