"""Reads the answers of Ollama's two routes."""

from backends.chat_reader import arguments_text, finish_reason
from backends.errors import BackendError
from backends.events import (
    Arguments,
    CallEnd,
    CallStart,
    Event,
    Finish,
    Logprobs,
    Reasoning,
    Text,
    Usage,
    append_text,
    logprob_entry,
)
from backends.framing import Framer
from backends.jsontext import Json
from backends.raw_reader import RawReader
from backends.wire import Reader

_UNFINISHED = "its answer ended without `done`, as it does when a model repeats one token"


class GenerateReader(RawReader):
    framer = Framer

    def read(self, record: Json) -> None:
        self.add(record.get("response") or "", record.get("logprobs"))
        # Until the end, only the lines can be counted. Most hold one token.
        spent = record.get("eval_count") or self.usage.completion + 1
        self.usage = Usage(record.get("prompt_eval_count") or 0, spent)
        if record.get("done"):
            self.end(finish_reason(record.get("done_reason") or "stop"))

    def close(self) -> None:
        if not self.done:
            raise BackendError(_UNFINISHED)
        super().close()


class OllamaChatReader(Reader[Event]):
    framer = Framer

    def __init__(self) -> None:
        super().__init__()
        self._ending: list[Event] = []

    def read(self, record: Json) -> None:
        message = record.get("message") or {}
        if tokens := record.get("logprobs"):
            self.batch.append(Logprobs([logprob_entry(token) for token in tokens]))
        append_text(self.batch, Reasoning, message.get("thinking") or "")
        append_text(self.batch, Text, message.get("content") or "")
        for call in message.get("tool_calls") or ():
            function = call["function"]
            self.batch += (CallStart(function.get("name") or ""), Arguments(arguments_text(function)), CallEnd())
        if record.get("done"):
            self.done = True
            if "eval_count" in record:
                self._ending.append(Usage(record.get("prompt_eval_count") or 0, record["eval_count"]))
            self._ending.append(Finish(finish_reason(record.get("done_reason") or "stop")))

    def close(self) -> None:
        if not self.done:
            raise BackendError(_UNFINISHED)
        self.batch += self._ending
