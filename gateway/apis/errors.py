"""Errors in OpenAI's shape."""

from backends.errors import CallgateError
from backends.jsontext import dumps


def error_body(error: CallgateError) -> bytes:
    if error.status >= 500:
        kind = "server_error"
    elif error.status == 429:
        kind = "rate_limit_error"
    else:
        kind = "invalid_request_error"
    return dumps({"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}})
