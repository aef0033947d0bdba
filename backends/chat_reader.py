"""Reads answers in the shape of OpenAI's Chat Completions, whole or streamed."""

from collections.abc import Iterable
from typing import Any

from backends.call_deltas import CallAssembler
from backends.errors import BackendError
from backends.events import Event, Finish, FinishReason, Logprobs, Reasoning, Text, Usage, append_text, logprob_entry
from backends.generation import Tool
from backends.jsontext import Json, dumps_text, mend_surrogates
from backends.wire import Reader

FINISH_REASONS: dict[str, FinishReason] = {
    **dict.fromkeys(("stop", "eos", "eos_token", "stop_sequence", "end_turn"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
    **dict.fromkeys(("tool_calls", "function_call", "tool_use"), "tool_calls"),
    "content_filter": "content_filter",
}


def finish_reason(given: str) -> FinishReason:
    if given.lower() not in FINISH_REASONS:  # Such as "abort" or "error".
        raise BackendError(f"it gave up on the answer, with the finish reason {given!r}")
    return FINISH_REASONS[given.lower()]


def arguments_text(function: Json) -> str:
    arguments = function.get("arguments")
    if arguments is None:
        arguments = function.get("parameters")
    return arguments if isinstance(arguments, str) else "" if arguments is None else dumps_text(arguments)


class ChatReader(Reader[Event]):
    def __init__(self, tools: Iterable[Tool]) -> None:
        super().__init__()
        self._tools = {tool.name: tool for tool in tools}
        self._calls = CallAssembler(self._tools)
        self._reason: FinishReason | None = None
        self._usage: Usage | None = None
        self._has_output = False
        self._halves: dict[str, str] = {}

    def read(self, record: Json) -> None:
        for choice in record.get("choices") or ():
            self._read_choice(choice)
        if (usage := record.get("usage")) and usage.get("completion_tokens") is not None:
            self._usage = Usage(
                int(usage.get("prompt_tokens") or 0),
                int(usage["completion_tokens"]),
                (usage.get("prompt_tokens_details") or {}).get("cached_tokens"),
                (usage.get("completion_tokens_details") or {}).get("reasoning_tokens"),
            )

    def close(self) -> None:
        super().close()
        if self._reason is None and not self._has_output:
            raise BackendError("its answer was empty and had no finish reason")
        self._calls.close(self.batch)
        if self._usage:
            self.batch.append(self._usage)
        self.batch.append(Finish(self._reason or "stop"))

    def _read_choice(self, choice: Json) -> None:
        message = choice.get("delta")
        whole = message is None and "message" in choice
        if whole:
            message, self.done = choice["message"], True
        if (logprobs := choice.get("logprobs")) and logprobs.get("content"):
            self.batch.append(Logprobs([logprob_entry(token) for token in logprobs["content"]]))
        if message:
            if reasoning := message.get("reasoning_content") or message.get("reasoning"):
                self._add_text(Reasoning, reasoning)
            if content := message.get("content") or message.get("refusal"):
                self._read_content(content)
            calls = message.get("tool_calls") or ((legacy := message.get("function_call")) and {"function": legacy})
            if calls:
                self._has_output = True
                for call in calls if isinstance(calls, list) else (calls,):
                    self._read_whole_call(call) if whole else self._read_call_delta(call)
        if reason := choice.get("finish_reason"):
            self._reason, self.finished = finish_reason(reason), True

    def _read_content(self, content: Any) -> None:
        self._add_text(Text, content if isinstance(content, str) else "".join(part["text"] for part in content))

    def _add_text(self, kind: type[Text | Reasoning], text: str) -> None:
        self._has_output = True
        if not text.isspace():
            self._calls.settle(self.batch)
        append_text(self.batch, kind, text if text.isascii() else self._whole_characters(kind.__name__, text))

    def _read_whole_call(self, call: Json) -> None:
        function = call.get("function") or call
        self._calls.add_whole(function.get("name") or "", arguments_text(function))

    def _read_call_delta(self, call: Json) -> None:
        function = call.get("function") or {}
        arguments = arguments_text(function)
        if not arguments.isascii():
            arguments = self._whole_characters("arguments", arguments)
        self._calls.add(call.get("index"), call.get("id"), function.get("name"), arguments, self.batch)

    def _whole_characters(self, field: str, text: str) -> str:
        """Engines written in JavaScript or Java can end a delta between the halves of a surrogate pair."""
        text = self._halves.pop(field, "") + text
        if "\ud800" <= text[-1] <= "\udbff":
            text, self._halves[field] = text[:-1], text[-1]
        return str(mend_surrogates(text))
