"""Errors in OpenAI's shape."""

from backends.errors import CallgateError
from backends.jsontext import dumps


def error_body(error: CallgateError) -> bytes:
    kind = (
        "server_error"
        if error.status >= 500
        else "rate_limit_error"
        if error.status == 429
        else "invalid_request_error"
    )
    return dumps({"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}})
