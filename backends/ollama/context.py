"""The context size that Ollama is asked for. Every change reloads the model, so it only grows, and in large steps."""

from typing import Final

from backends.jsontext import Json, dumps

SMALLEST_DEFAULT: Final = 4096
_STEP = 4
_IF_UNKNOWN = 131_072
_CHARACTERS_PER_TOKEN = 4  # Too few tokens for most texts, which a refusal then corrects. Too many would waste memory.


class ContextSize:
    def __init__(self, trained: int | None) -> None:
        self.size: int | None = None  # None: Ollama's own default, which may be large and should not be undercut.
        self.proven: int | None = None  # The size under which it last answered.
        self._trained = trained or _IF_UNKNOWN

    def limit(self, cap: int | None) -> int:
        return min(cap or self._trained, self._trained)

    def adopt(self, size: int, cap: int | None) -> None:
        self.size = self.size or min(size, self.limit(cap))

    def grow(self, needed: int, cap: int | None) -> None:
        if needed > SMALLEST_DEFAULT or cap:
            self.adopt(SMALLEST_DEFAULT, cap)
        while self.size and self.size < min(needed, self.limit(cap)):
            self.size = min(self.size * _STEP, self.limit(cap))

    def estimate(self, body: Json) -> int:
        """The tokens of a request's prompt, with room for an answer that could not be resumed in a larger context."""
        texts = [body.get("prompt", ""), *(message["content"] for message in body.get("messages", ()))]
        prompt = (sum(map(len, texts)) + len(dumps(body.get("tools")))) // _CHARACTERS_PER_TOKEN
        if body.get("raw") and "format" not in body:
            return prompt
        half = (self.size or SMALLEST_DEFAULT) // 2
        return prompt + min(int(body["options"].get("num_predict", half)), half)
