"""Reads the answers of every version of TGI, by their shape."""

import re
from typing import Any

from backends.chat_reader import ChatReader, arguments_text, finish_reason
from backends.errors import BackendError, CallgateError, engine_error, error_message
from backends.events import Text, Usage
from backends.generation import Generation
from backends.jsontext import Json, loads_exact
from backends.lexer import KEY, Lexer, key_of
from backends.raw_reader import RawReader
from backends.tgi.wrapper import PROSE_TOOLS, Unwrapper, tool_for_keys
from backends.wire import NO_SUCH_ROUTE

_CLIENT_FAULTS = ("Input validation error", "Template error", "Tool error", "Missing template")
_LEADING_COMMA = re.compile(r"\A\s*\{\s*,")


class LossyStreamError(Exception):
    """TGI's stream may have lost something that its whole answer keeps. Nothing has been passed on yet."""


def _error(message: str, status: int | None) -> CallgateError:
    # An error event claims 422 whatever happened, so the text decides.
    if "Model is overloaded" in message:
        status = 429
    elif status is None:
        status = 422 if message.startswith(_CLIENT_FAULTS) else 500
    return engine_error(message, status)


class TokenReader(RawReader):
    """Joins the tokens of /generate_stream, the only place where TGI keeps special ones."""

    def __init__(self, *, logprobs: bool) -> None:
        super().__init__()
        self._logprobs = logprobs

    def read(self, record: Json) -> None:
        token, details = record["token"], record.get("details") or {}
        reason = details.get("finish_reason")
        if not (reason == "eos_token" and token.get("special")):
            best = [_logprob(other) for other in record.get("top_tokens") or ()]
            self.add(token["text"], [_logprob(token) | {"top_logprobs": best}] if self._logprobs else None)
        self.usage = Usage(
            details.get("input_length") or 0, details.get("generated_tokens") or self.usage.completion + 1
        )
        if reason:
            self.end(finish_reason(reason))

    def refuse(self, payload: Any, status: int | None = None) -> None:
        if status in NO_SUCH_ROUTE:
            super().refuse(payload, status)
        raise _error(error_message(payload), status)


def _logprob(token: Json) -> Json:
    return {"token": token["text"], "logprob": token.get("logprob")}


class TgiReader(ChatReader):
    def __init__(self, generation: Generation, *, distrust_calls: bool, distrust_text: bool) -> None:
        super().__init__(generation.tools)
        self._callable = generation.callable_tools
        self._distrust_calls, self._distrust_text = distrust_calls, distrust_text
        self._unwrapper: Unwrapper | None = None
        self._opening: Json | None = None  # An unwrapped call, until its first key.
        self._unwrapped = False

    def refuse(self, payload: Any, status: int | None = None) -> None:
        message = error_message(payload)
        if "EOF while parsing" in message:  # How a whole answer reports a call that the token limit cut off.
            self._reason, self.done = "length", True
            return
        raise _error(message, status)

    def close(self) -> None:
        cut_off = self._reason == "length"
        if self.finished or self.done:
            if self._unwrapper:
                self._unwrapper.close(cut_off, self.batch)
            if self._opening and not cut_off:  # From 3.2.0 a call without arguments is a lone brace.
                self._release_opening(None, ended=True)
        super().close()

    def _read_choice(self, choice: Json) -> None:
        if choice.get("finish_reason") == "eos_token" and (delta := choice.get("delta")):
            delta.pop("content", None)  # Up to 2.0.1 this is the end-of-turn token itself.
        super()._read_choice(choice)

    def _read_content(self, content: Any) -> None:
        if self._distrust_text and not self.done:
            raise LossyStreamError
        super()._read_content(content)

    def _read_whole_call(self, call: Json) -> None:
        name, text = call["function"].get("name"), arguments_text(call["function"])
        if name not in self._tools and name in PROSE_TOOLS:
            self._add_text(Text, str(loads_exact(text).get(PROSE_TOOLS[name], "")))
        elif name not in self._tools and name == "tools":
            self._calls.add_whole(tool_for_keys(loads_exact(text), self._callable), text)
        else:
            super()._read_whole_call(call)

    def _read_call_delta(self, call: Json) -> None:
        function = call["function"]
        if self._unwrapped:
            super()._read_call_delta(call)
        elif self._opening or (function.get("name") and not self._unwrapper):
            self._open_unwrapped(call)
        else:
            self._unwrapper = self._unwrapper or Unwrapper(self._callable)
            self._unwrapper.feed(arguments_text(function), self.batch)

    def _open_unwrapped(self, call: Json) -> None:
        text = arguments_text(call["function"])
        if self._opening:
            text = self._opening["function"]["arguments"] + text
        self._opening = self._opening or call
        # The comma that followed `_name` may still be there.
        self._opening["function"]["arguments"] = text = _LEADING_COMMA.sub("{", text)
        lexer = Lexer()
        keys = [key_of(token) for kind, token, _ in lexer.feed(text) if kind is KEY]
        if keys or lexer.done or lexer.failed:
            self._release_opening(keys[0] if keys else None, ended=False)

    def _release_opening(self, first_key: str | None, *, ended: bool) -> None:
        call, self._opening, self._unwrapped = self._opening, None, True
        assert call
        tool = self._tools.get(call["function"]["name"])
        # If one token closes the name and opens the first key, the stream skips that argument and is still valid JSON.
        # Keys come in their declared order, so nothing is lost if the first declared one is here.
        intact = tool is None or first_key == next(iter(tool.properties), first_key)
        if not intact and self._distrust_calls:
            raise LossyStreamError
        if ended:
            if not intact or call["function"]["arguments"].strip() not in ("", "{"):
                raise BackendError("its answer ended inside a call")
            call["function"]["arguments"] = "{}"
        super()._read_call_delta(call)
