"""Errors in OpenAI's shape, and in Anthropic's."""

from backends.errors import CallgateError, ContextLengthError
from backends.jsontext import Json, dumps

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


def openai_error(error: CallgateError) -> bytes:
    if error.status >= 500:
        kind = "server_error"
    elif error.status == 429:
        kind = "rate_limit_error"
    else:
        kind = "invalid_request_error"
    return dumps({"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}})


def error_event(error: CallgateError) -> bytes:
    return b"data: %b\n\n" % openai_error(error)


def anthropic_error(error: CallgateError) -> bytes:
    kind = _ANTHROPIC_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    # Agents compact their history on these words.
    message = f"prompt is too long: {error.message}" if isinstance(error, ContextLengthError) else error.message
    details: Json = {"details": {"error_code": error.code}} if error.code else {}
    return dumps({"type": "error", "error": {"type": kind, "message": message, **details}})
