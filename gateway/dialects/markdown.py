"""Tells whether prose has reached the inside of a Markdown code span or fence."""

import re

_PIECES = re.compile(r"(`+|~{3,}|\n)")
_LANGUAGE = re.compile(r"[\w+#.-]*\s*")


class CodeTracker:
    def __init__(self) -> None:
        self.prose: list[str] = []  # Appended to freely, and read only when a marker raises the question.
        self._fence = ""
        self._fence_closing = False
        self._span = ""  # A run that is open on this line. The end of the line ends it or makes it a fence.
        self._span_is_fence = self._span_leads_line = False
        self.line_is_blank = True  # As of the last `inside`.

    def inside(self) -> bool:
        pieces = _PIECES.split("".join(self.prose))
        self.prose.clear()
        for index, piece in enumerate(pieces):
            if index % 2 == 0:
                self._read_text(piece)
            elif piece == "\n":
                self._end_line()
            else:
                self._read_run(piece)
        return bool(self._span or (self._fence and not self._fence_closing))

    def _read_text(self, text: str) -> None:
        if text.strip():
            self.line_is_blank = self._fence_closing = False
            self._span_is_fence &= self._span_leads_line or bool(_LANGUAGE.fullmatch(text))

    def _read_run(self, run: str) -> None:
        if self._fence:
            self._fence_closing = run.startswith(self._fence)
        elif run == self._span:
            self._span = ""
        elif not self._span and (run[0] == "`" or self.line_is_blank):
            self._span, self._span_is_fence, self._span_leads_line = run, len(run) >= 3, self.line_is_blank
        self.line_is_blank = False

    def _end_line(self) -> None:
        if self._fence_closing:
            self._fence = ""
        elif self._span and self._span_is_fence:
            self._fence = self._span
        self._span, self.line_is_blank, self._fence_closing = "", True, False
