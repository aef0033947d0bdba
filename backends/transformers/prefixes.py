"""Keeps the contexts of a few conversations, so that a prompt is read only from where it is new."""

from bisect import bisect_left
from typing import Any

from backends.transformers.context import Context

_MAX_KEPT = 32
TURN_OPENING = 16  # The last tokens of a prompt open the model's turn, and the next prompt may spell them otherwise.


class Prefixes:
    def __init__(self, model: Any, max_bytes: int) -> None:
        self._model, self._max_bytes = model, max_bytes
        self._kept: list[tuple[Context, int]] = []  # With their sizes. The last was used last.

    @property
    def size(self) -> int:
        return sum(size for _, size in self._kept)

    def take(self, prompt: str) -> Context:
        """A context of the caller's own, which holds a start of the prompt but never its last token."""
        shared = [context.reachable(_shared(context.text, prompt[:-1])) for context, _ in self._kept]
        if not any(shared):
            return Context(self._model)
        best = max(range(len(shared)), key=lambda index: (shared[index], index))
        context, length = self._kept[best][0], shared[best]
        if length < context.anchor - TURN_OPENING:  # Another conversation, which may yet come back.
            return context.copy(length)
        del self._kept[best]
        context.rewind(length)
        return context

    def keep(self, context: Context) -> None:
        size = context.size
        while size > self._max_bytes and (length := context.reachable(len(context.text) * 3 // 4)):
            context = context.copy(length)  # Its start is the part most likely to be asked for again.
            size = context.size
        if context.text and size <= self._max_bytes:
            self._kept.append((context, size))
        while len(self._kept) > _MAX_KEPT or self.size > self._max_bytes:
            del self._kept[0]

    def clear(self) -> None:
        self._kept.clear()


def _shared(text: str, other: str) -> int:
    return bisect_left(range(1, len(text) + 1), True, key=lambda length: not other.startswith(text[:length]))
