"""Failures that reach a client. Each has an HTTP status and a message that names the cause."""

import re
from typing import Any

from backends.jsontext import Json, dumps_text


class CallgateError(Exception):
    status = 500
    code: str | None = None

    def __init__(
        self, message: str, *, param: str | None = None, status: int | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.message, self.param = message, param
        self.status, self.code = status or self.status, code or self.code
        self.retry_after: str | None = None


class InvalidRequestError(CallgateError):
    status = 400


class ContextLengthError(InvalidRequestError):
    code = "context_length_exceeded"  # Agents compact their history on this code.


class UnsupportedError(InvalidRequestError):
    """The model lacks something that its description promised. `correction` has the right `ModelInfo` fields."""

    def __init__(self, message: str, **correction: Any) -> None:
        super().__init__(message)
        self.correction = correction


class UnmetError(CallgateError):
    """The model's answer breaks a guarantee. Not a 5xx, which agents would retry dozens of times."""

    status = 422
    CODES = ("invalid_tool_call", "tool_choice_unmet", "invalid_response_format")


class UnknownModelError(CallgateError):
    status, code = 404, "model_not_found"


class BackendError(CallgateError):
    status, code = 502, "backend_error"


class BackendUnavailableError(BackendError):
    status, code = 503, "backend_unavailable"


class BackendTimeoutError(BackendError):
    status, code = 504, "backend_timeout"


# An OpenAI-shaped server can be any engine, so these hold the wordings of all of them.
_TOO_LONG = re.compile(
    r"context (?:length|size|window)|maximum model length|prompt is too long|input is too long"
    r"|`inputs` (?:must have less than|tokens \+)",
    re.IGNORECASE,
)
_NO_TOOLS = re.compile(
    r"\A\S+ does not support tools\Z|\Atools param requires --jinja|\A\"auto\" tool choice requires"
    r"|\A(?:tools?|tool (?:use|calling)|function calling) (?:is|are) not supported|\AUnsupported param: tools",
    re.IGNORECASE,
)
_NO_SYSTEM_ROLE = re.compile(r"System role not supported|Conversation roles must alternate")
_SHORT_IDS = re.compile(r"Tool call IDs? .*length (?:of )?9", re.IGNORECASE)
_MAX_MESSAGE = 2000


def error_message(payload: Any) -> str:
    """The text of an engine's error, whichever of the usual shapes it has."""
    if isinstance(payload, dict):
        for key in ("error", "message", "detail"):
            if payload.get(key):
                return error_message(payload[key])
    return (payload if isinstance(payload, str) else dumps_text(payload)).strip()[:_MAX_MESSAGE]


def engine_error(payload: Any, status: int | None = None) -> CallgateError:
    """Translates an engine's error. One that came inside a stream has no status, but may state one."""
    detail: Json = payload if isinstance(payload, dict) else {}
    if isinstance(detail.get("error"), dict):
        detail = detail["error"]
    code = detail.get("code")
    status = status or (code if isinstance(code, int) else 500)
    message = error_message(payload) or f"HTTP status {status}"
    if code == "context_length_exceeded" or (status in (400, 413, 422) and _TOO_LONG.search(message)):
        return ContextLengthError(message, param="messages")
    if _NO_TOOLS.search(message):
        return UnsupportedError(message, tools="none", tool_history=False)
    if _NO_SYSTEM_ROLE.search(message):
        return UnsupportedError(message, system_role=False)
    if _SHORT_IDS.search(message):
        return UnsupportedError(message, short_ids=True)
    match status:
        case 400 | 422:
            return InvalidRequestError(message)
        case 404:
            return UnknownModelError(message)
        case 413:
            return InvalidRequestError(message, status=413)
        case 429:
            return BackendError(message, status=429, code="rate_limit_exceeded")
        case 503:
            return BackendUnavailableError(message)
        case 401 | 403:  # Not the client's key, so not the client's status.
            return BackendError(f"it refused the gateway's credentials, so check its api_key ({message})")
    return BackendError(message)
