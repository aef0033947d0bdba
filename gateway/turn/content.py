"""The text of an answer on its way out: cut at the client's stop strings, and paired with its logprobs."""

from backends.events import Event, Logprobs, Text, append_text
from backends.jsontext import Json
from gateway.dialects.markers import Marker, Markers


class Content:
    def __init__(self, stop: tuple[str, ...], alternatives: int | None) -> None:
        self._stops = Markers(Marker(text, literal=True) for text in stop) if stop else None
        self._alternatives = alternatives
        self._tail = ""  # It could be the start of a stop string.
        self._blank: list[str] = []  # Leading whitespace. Beside calls it is no content.
        self._tokens: list[Json] = []
        self.spoke = False
        self.stop: str | None = None  # The one that has ended it.

    def add_tokens(self, tokens: list[Json]) -> None:
        if self._alternatives is not None:
            self._tokens += [token | {"top_logprobs": token["top_logprobs"][: self._alternatives]} for token in tokens]

    def drop_tokens(self) -> None:
        """The tokens so far were those of reasoning or of a call."""
        self._tokens.clear()

    def write(self, text: str, out: list[Event], *, final: bool = False) -> None:
        if self._stops:
            text = self._tail + text
            at, hit = self._stops.find(text, 0, final=final)
            self.stop = self.stop or (hit.text if hit else None)
            text, self._tail = text[:at], "" if hit else text[at:]
        if not self.spoke:
            self._blank.append(text)
            if not text.strip():
                return
            self.spoke, text = True, "".join(self._blank)
        self._pass(text, out)

    def pause(self, out: list[Event]) -> None:
        """A call comes between, so no stop string can be completed."""
        if self._tail:
            self.write("", out, final=True)

    def close(self, out: list[Event], *, has_calls: bool) -> None:
        self.pause(out)
        if not (self.spoke or has_calls):
            self._pass("".join(self._blank), out)

    def _pass(self, text: str, out: list[Event]) -> None:
        if self._tokens and text:
            tokens, self._tokens = self._tokens, []
            spelled, skipped = "".join(token["token"] for token in tokens), 0
            markup = spelled.rfind(text + self._tail)  # What precedes the text was markup, and has been dropped.
            while markup > 0 and (markup := markup - len(tokens[skipped]["token"])) >= 0:
                skipped += 1
            out.append(Logprobs(tokens[skipped:]))
        append_text(out, Text, text)
