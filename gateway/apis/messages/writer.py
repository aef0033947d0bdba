"""Writes a turn's events as a message, streamed or whole. It does no I/O."""

import secrets

import orjson

from backends.errors import CallgateError
from backends.events import Arguments, Reasoning, Text
from backends.jsontext import Json, dumps, mend_surrogates
from gateway.apis.blocks import Block, BlockWriter
from gateway.apis.errors import anthropic_error
from gateway.apis.messages.reader import MessagesRequest

_SIGNATURE = "callgate"  # It proves nothing, but clients leave thinking without one out of the history.
_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}
_DELTAS = {
    Text: b'"text_delta","text"',
    Reasoning: b'"thinking_delta","thinking"',
    Arguments: b'"input_json_delta","partial_json"',
}
_DELTA = b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,"delta":{"type":%b:%b}}\n\n'


class MessageWriter(BlockWriter):
    def __init__(self, request: MessagesRequest) -> None:
        super().__init__(request.turn)
        self._head = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": request.model,
        }

    def body(self) -> Json:
        content = [_content(block, block.text, _SIGNATURE) for block in self._blocks]
        return self._head | {"content": content, **self._outcome(), "usage": self._tokens()}

    def ending(self) -> bytes:
        self._write_event("message_delta", {"delta": self._outcome(), "usage": self._tokens()})
        self._write_event("message_stop", {})
        return self._take()

    def heartbeat(self) -> bytes:
        """The SDKs swallow pings, so a timer above them is reset only by a delta."""
        opening = self.add([])
        if self._open:
            self._write_delta(self._open, "", [])
        self._write_event("ping", {})
        return opening + self._take()

    def failure(self, error: CallgateError) -> bytes:
        return b"event: error\ndata: %b\n\n" % anthropic_error(error)

    def _write_opening(self) -> None:
        empty: Json = {"content": [], "stop_reason": None, "stop_sequence": None}
        self._write_event(
            "message_start", {"message": self._head | empty | {"usage": {"input_tokens": 0, "output_tokens": 0}}}
        )

    def _write_start(self, block: Block) -> None:
        self._write_event("content_block_start", {"index": block.index, "content_block": _content(block, "", "")})

    def _write_delta(self, block: Block, text: str, logprobs: list[Json]) -> None:
        self._out.append(_DELTA % (block.index, _DELTAS[block.kind], dumps(text)))

    def _write_end(self, block: Block) -> None:
        if block.kind is Reasoning:
            self._out.append(_DELTA % (block.index, b'"signature_delta","signature"', dumps(_SIGNATURE)))
        self._write_event("content_block_stop", {"index": block.index})

    def _outcome(self) -> Json:
        assert self._finish
        stop = self._finish.stop
        return {"stop_reason": "stop_sequence" if stop else _REASONS[self._finish.reason], "stop_sequence": stop}

    def _tokens(self) -> Json:
        """Here the input does not include what was cached."""
        usage = self._usage()
        cached = min(usage.cached or 0, usage.prompt)
        return {
            "input_tokens": usage.prompt - cached,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": cached,
            "output_tokens": usage.completion,
        }


def _content(block: Block, text: str, signature: str) -> Json:
    if block.call:
        arguments = orjson.Fragment(mend_surrogates(text) or "{}")  # Parsing it would change its numbers.
        return {"type": "tool_use", "id": block.call.id, "name": block.call.name, "input": arguments}
    if block.kind is Reasoning:
        return {"type": "thinking", "thinking": text, "signature": signature}
    return {"type": "text", "text": text}
