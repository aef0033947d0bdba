"""Writes a turn's events as a response, streamed or whole. It does no I/O."""

import time

from backends.errors import CallgateError, ContextLengthError
from backends.events import Reasoning, Text
from backends.jsontext import Json, dumps, loads
from backends.lexer import STRING_END, STRING_PART, Lexer, StringDecoder
from gateway.apis.blocks import Block, BlockWriter
from gateway.apis.responses.archive import item_id, new_response_id
from gateway.apis.responses.items import carried
from gateway.apis.responses.reader import ResponsesRequest
from gateway.apis.responses.tools import CUSTOM_KEY

_CUTS = {"length": "max_output_tokens", "content_filter": "content_filter"}
_ECHOED = ("instructions", "max_output_tokens", "previous_response_id", "temperature", "top_p", "top_logprobs")
# For each type of item: how its id starts, what its text's events are called, and where the last of them has the text.
_NAMES = {
    "message": ("msg", "output_text", "text"),
    "reasoning": ("rs", "reasoning_text", "text"),
    "function_call": ("fc", "function_call_arguments", "arguments"),
    "custom_tool_call": ("ctc", "custom_tool_call_input", "input"),
}


class ResponseWriter(BlockWriter):
    def __init__(self, request: ResponsesRequest, *, is_stored: bool) -> None:
        super().__init__(request.turn)
        self.is_stored = is_stored
        self._id, self._identities, self._sequence = new_response_id(), request.identities, 0
        self._carries_reasoning = "reasoning.encrypted_content" in (request.body.get("include") or ())
        self._delta = b""  # The open item's delta event, up to its text.
        self._custom: tuple[Lexer, StringDecoder] | None = None
        body: Json = dict(request.body)
        described: Json = request.turn.response_format or {"type": "text"}
        self._head = {"id": self._id, "object": "response", "created_at": int(time.time()), "model": body["model"]}
        self._head |= {key: body.get(key) for key in _ECHOED} | {
            "tools": [{"type": "function"} | tool for tool in body.get("tools") or ()],
            "tool_choice": body.get("tool_choice") or "auto",
            "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
            "text": {"format": {"type": described["type"], **described.get("json_schema", {})}},
            "reasoning": {"effort": (body.get("reasoning") or {}).get("effort"), "summary": None},
            "metadata": body.get("metadata") or {},
            "truncation": "disabled",
            "background": False,
        }

    def body(self) -> Json:
        assert self._finish
        usage, cut = self._usage(), _CUTS.get(self._finish.reason)
        return self._response("incomplete" if cut else "completed") | {
            "output": [self._item(block) for block in self._blocks],
            "incomplete_details": {"reason": cut} if cut else None,
            "usage": {
                "input_tokens": usage.prompt,
                "input_tokens_details": {"cached_tokens": usage.cached or 0, "cache_write_tokens": 0},
                "output_tokens": usage.completion,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning or 0},
                "total_tokens": usage.prompt + usage.completion,
            },
        }

    def ending(self) -> bytes:
        response = self.body()
        self._write(response["status"], {"response": response})
        return self._take()

    def heartbeat(self) -> bytes:
        if opening := self.add([]):
            return opening
        self._write("in_progress", {"response": self._response("in_progress")})
        return self._take()

    def failure(self, error: CallgateError) -> bytes:
        """An unfinished item is left out, so that no client takes it for a whole one."""
        if isinstance(error, ContextLengthError) or error.status == 429:
            code = error.code
        else:  # The only others that the API defines. Agents retry the first.
            code = "server_error" if error.status >= 500 else "invalid_prompt"
        output = [self._item(block) for block in self._blocks if block is not self._open]
        failed = {"error": {"code": code, "message": error.message}, "output": output, "store": False}
        self._write("failed", {"response": self._response("failed") | failed})
        return self._take()

    def _write_opening(self) -> None:
        for kind in ("created", "in_progress"):
            self._write(kind, {"response": self._response("in_progress")})

    def _write_start(self, block: Block) -> None:
        item = self._empty_item(block)
        self._write("output_item.added", {"output_index": block.index, "item": item})
        place, kind = _place(block, item), f"response.{_NAMES[item['type']][1]}.delta"
        if not block.call:
            self._write("content_part.added", place | {"part": _part(block, "")})
        self._delta = b'event: %b\ndata: %b,"delta":' % (kind.encode(), dumps({"type": kind, **place})[:-1])
        self._custom = (Lexer(), StringDecoder()) if "input" in item else None

    def _write_delta(self, block: Block, text: str, logprobs: list[Json]) -> None:
        if self._custom:  # Its one string is all that the client gets.
            lexer, strings = self._custom
            tokens = (token for token in lexer.feed(text) if token[0] in (STRING_PART, STRING_END))
            if not (text := "".join(strings.decode(kind, piece) for kind, piece, _ in tokens)):
                return
        extra = b',"logprobs":%b' % dumps(logprobs) if block.kind is Text else b""
        self._out.append(b'%b%b%b,"sequence_number":%d}\n\n' % (self._delta, dumps(text), extra, self._sequence))
        self._sequence += 1

    def _write_end(self, block: Block) -> None:
        item = self._item(block)
        place, (_, kind, key) = _place(block, item), _NAMES[item["type"]]
        if block.call:
            self._write(f"{kind}.done", place | {key: item[key], "name": item["name"]})
        else:
            part = item["content"][0]
            self._write(f"{kind}.done", place | {name: part[name] for name in (key, "logprobs") if name in part})
            self._write("content_part.done", place | {"part": part})
        self._write("output_item.done", {"output_index": block.index, "item": item})

    def _write(self, name: str, fields: Json) -> None:
        self._write_event(f"response.{name}", fields | {"sequence_number": self._sequence})
        self._sequence += 1

    def _response(self, status: str) -> Json:
        empty: Json = {"output": [], "error": None, "incomplete_details": None, "usage": None}
        return self._head | empty | {"status": status, "store": self.is_stored}

    def _empty_item(self, block: Block) -> Json:
        item: Json
        if block.call:
            tool = self._identities[block.call.name]
            kind = "custom_tool_call" if tool.is_custom else "function_call"
            item = {"type": kind, "call_id": block.call.id, "name": tool.name, _NAMES[kind][2]: ""}
            item |= {"namespace": tool.namespace} if tool.namespace else {}
        elif block.kind is Reasoning:
            item = {"type": "reasoning", "summary": [], "content": []}
        else:
            item = {"type": "message", "role": "assistant", "content": []}
        return {"id": item_id(_NAMES[item["type"]][0], self._id, block.index), **item, "status": "in_progress"}

    def _item(self, block: Block) -> Json:
        item, text = self._empty_item(block) | {"status": "completed"}, block.text
        if block.call:
            return item | ({"input": loads(text)[CUSTOM_KEY]} if "input" in item else {"arguments": text})
        if self._finish and self._finish.reason in _CUTS and block is self._blocks[-1]:
            item["status"] = "incomplete"
        if block.kind is Reasoning and self._carries_reasoning:
            item["encrypted_content"] = carried(text)
        return item | {"content": [_part(block, text)]}


def _place(block: Block, item: Json) -> Json:
    return {"item_id": item["id"], "output_index": block.index} | ({} if block.call else {"content_index": 0})


def _part(block: Block, text: str) -> Json:
    if block.kind is Reasoning:
        return {"type": "reasoning_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": block.logprobs}
