"""What the answers to raw prompts have in common."""

from typing import Any

from backends.errors import UnsupportedError, error_message
from backends.events import Event, Finish, FinishReason, Logprobs, Text, Usage, append_text, logprob_entry
from backends.jsontext import Json
from backends.wire import NO_SUCH_ROUTE, Reader


class RawReader(Reader[Event]):
    def __init__(self) -> None:
        super().__init__()
        self.usage = Usage(0, 0)
        self._reason: FinishReason | None = None

    def add(self, text: str, tokens: list[Json] | None) -> None:
        if tokens:
            self.batch.append(Logprobs([logprob_entry(token) for token in tokens]))
        append_text(self.batch, Text, text)

    def end(self, reason: FinishReason) -> None:
        self._reason, self.done = reason, True

    def refuse(self, payload: Any, status: int | None = None) -> None:
        if status in NO_SUCH_ROUTE:  # As behind a proxy that passes only the chat route.
            raise UnsupportedError(error_message(payload) or "it takes no raw prompts", raw=False)
        super().refuse(payload, status)

    def close(self) -> None:
        self.done = self._reason is not None  # `[DONE]` is no part of these wires.
        super().close()
        assert self._reason
        self.batch.append(Finish(self._reason))

    def take(self) -> list[Event]:
        return [self.usage, *super().take()]
