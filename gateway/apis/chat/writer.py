"""Writes a turn's events as Chat Completions, streamed or whole. It does no I/O."""

import secrets
import time

from backends.errors import CallgateError
from backends.events import Arguments, CallStart, Event, Finish, Logprobs, Reasoning, Text, Usage
from backends.jsontext import Json, dumps
from gateway.apis.chat.reader import ChatRequest
from gateway.apis.errors import error_event


class _Writer:
    def __init__(self, request: ChatRequest, kind: str) -> None:
        self._request = request
        self._head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "object": kind,
            "created": int(time.time()),
            "model": request.model,
        }
        self._usages: list[Usage] = []

    def _reason(self, finish: Finish) -> str:
        return "function_call" if self._request.legacy and finish.reason == "tool_calls" else finish.reason

    def _usage(self) -> Json | None:
        """The prompt counts once, however many choices were made from it."""
        if not self._usages:
            return None
        first, completion = self._usages[0], sum(usage.completion for usage in self._usages)
        total: Json = {
            "prompt_tokens": first.prompt,
            "completion_tokens": completion,
            "total_tokens": first.prompt + completion,
        }
        if first.cached is not None:
            total["prompt_tokens_details"] = {"cached_tokens": first.cached}
        if first.reasoning is not None:
            total["completion_tokens_details"] = {"reasoning_tokens": sum(u.reasoning or 0 for u in self._usages)}
        return total


class BodyWriter(_Writer):
    def __init__(self, request: ChatRequest) -> None:
        super().__init__(request, "chat.completion")
        self._events: list[list[Event]] = [[] for _ in range(request.choices)]

    def add(self, choice: int, events: list[Event]) -> None:
        self._events[choice] += events

    def body(self) -> bytes:
        answer = self._head | {"choices": [self._choice(index, events) for index, events in enumerate(self._events)]}
        return dumps(answer | {"usage": usage} if (usage := self._usage()) else answer)

    def _choice(self, index: int, events: list[Event]) -> Json:
        content: list[str] = []
        reasoning: list[str] = []
        calls: list[tuple[CallStart, list[str]]] = []
        tokens: list[Json] = []
        reason = None
        for event in events:
            if type(event) is Text:
                content.append(event.text)
            elif type(event) is Reasoning:
                reasoning.append(event.text)
            elif type(event) is CallStart:
                calls.append((event, []))
            elif type(event) is Arguments:
                calls[-1][1].append(event.text)
            elif type(event) is Logprobs:
                tokens += event.tokens
            elif type(event) is Usage:
                self._usages.append(event)
            elif type(event) is Finish:
                reason = self._reason(event)
        message: Json = {"role": "assistant", "content": "".join(content) or (None if calls else ""), "refusal": None}
        if reasoning:
            message["reasoning_content"] = "".join(reasoning)
        written = [
            {"id": start.id, "type": "function", "function": {"name": start.name, "arguments": "".join(pieces)}}
            for start, pieces in calls
        ]
        if written:
            message |= {"function_call": written[0]["function"]} if self._request.legacy else {"tool_calls": written}
        logprobs = None if self._request.turn.logprobs is None else {"content": tokens, "refusal": None}
        return {"index": index, "message": message, "logprobs": logprobs, "finish_reason": reason}


class StreamWriter(_Writer):
    """Chunks are put together from bytes, since nearly all of each is the same as in the last."""

    def __init__(self, request: ChatRequest) -> None:
        super().__init__(request, "chat.completion.chunk")
        head = dumps(self._head | {"usage": None} if request.include_usage else self._head)[:-1]
        self._openings = [b'data: %b,"choices":[{"index":%d,"delta":' % (head, i) for i in range(request.choices)]
        self._begun = False
        self.running = set(range(request.choices))
        self._calls = [0] * request.choices

    def add(self, choice: int, events: list[Event]) -> bytes:
        chunks: list[bytes] = []
        if not self._begun:  # All choices, since the SDK's stream helper fails if one appears before a lower one.
            self._begun = True
            chunks += (self._chunk(index, b'{"role":"assistant","content":""}') for index in sorted(self.running))
        logprobs = b"null"
        for event in events:
            if type(event) is Arguments:
                chunks.append(self._call_chunk(choice, b"", b'{"arguments":%b}' % dumps(event.text)))
            elif type(event) is Text:
                chunks.append(self._chunk(choice, b'{"content":%b}' % dumps(event.text), logprobs))
                logprobs = b"null"
            elif type(event) is Reasoning:
                chunks.append(self._chunk(choice, b'{"reasoning_content":%b}' % dumps(event.text)))
            elif type(event) is CallStart:
                self._calls[choice] += 1
                identity = b'"id":%b,"type":"function",' % dumps(event.id)
                chunks.append(self._call_chunk(choice, identity, dumps({"name": event.name, "arguments": ""})))
            elif type(event) is Logprobs:
                logprobs = dumps({"content": event.tokens, "refusal": None})
            elif type(event) is Usage:
                self._usages.append(event)
            elif type(event) is Finish:
                self.running.discard(choice)
                chunks.append(self._chunk(choice, b"{}", reason=dumps(self._reason(event))))
                if not self.running:
                    chunks.append(self._ending())
        return b"".join(chunks)

    def heartbeat(self) -> bytes:
        """A real chunk, since clients' timers ignore comments."""
        choice = min(self.running, default=None)
        return b"" if choice is None else self.add(choice, []) or self._chunk(choice, b"{}")

    def failure(self, error: CallgateError) -> bytes:
        return error_event(error)

    def _ending(self) -> bytes:
        usage = self._usage() if self._request.include_usage else None
        last = b"data: %b\n\n" % dumps(self._head | {"choices": [], "usage": usage}) if usage else b""
        return last + b"data: [DONE]\n\n"

    def _call_chunk(self, choice: int, identity: bytes, function: bytes) -> bytes:
        if self._request.legacy:
            return self._chunk(choice, b'{"function_call":%b}' % function)
        index = self._calls[choice] - 1
        return self._chunk(choice, b'{"tool_calls":[{"index":%d,%b"function":%b}]}' % (index, identity, function))

    def _chunk(self, choice: int, delta: bytes, logprobs: bytes = b"null", reason: bytes = b"null") -> bytes:
        return b'%b%b,"logprobs":%b,"finish_reason":%b}]}\n\n' % (self._openings[choice], delta, logprobs, reason)
