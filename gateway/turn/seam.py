"""Joins the end of a constrained call to the free text after it, where its closing signs tell whether another follows.

To a tokenizer `"}}]` and `"}},` are different words, not one word with two endings. A model that is handed `"}` has
therefore been told which of them it meant, and then often adds calls that nobody asked for. So the continuation starts
before the closing signs, and the model writes them again in its own tokens.
"""

_SIGNS = "\"']}), \t\r\n"


class Seam:
    def __init__(self, written: str, closing: str) -> None:
        self.start = written.rstrip(_SIGNS)  # What the model is to continue.
        self.closing = closing
        self._expected = "".join(written[len(self.start) :].split())

    @property
    def is_passed(self) -> bool:
        return not self._expected

    def read(self, text: str) -> str | None:
        """The part of the text that is new. None if the model would rather have gone on with the arguments."""
        while self._expected and (text := text.lstrip()):
            if text[0] != self._expected[0]:
                return None
            text, self._expected = text[1:], self._expected[1:]
        return text
