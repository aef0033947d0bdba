"""Validates JSON against a client's schema. It is also the program of the process that `confinement` starts."""

import faulthandler
import json
import os
import sys
from contextlib import suppress
from typing import Any, NoReturn

MAX_SECONDS, MAX_MB = 1, 256
_MAX_FAULT = 400
_MAX_BACKTRACKING = 100_000  # Only patterns with look-around or back-references backtrack at all.


def compiled(schema: str) -> Any:
    """A validator, or the text of what is wrong with the schema."""
    import jsonschema_rs

    try:
        return jsonschema_rs.validator_for(
            json.loads(schema),
            validate_formats=True,
            retriever=_refuse,  # Nothing that a client names is fetched.
            pattern_options=jsonschema_rs.FancyRegexOptions(backtrack_limit=_MAX_BACKTRACKING),
        )
    except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError, ValueError) as error:
        return str(error).partition("\n")[0][:_MAX_FAULT]


def fault(validator: Any, text: str | None) -> str | None:
    """What is wrong with the text, or without one, with the schema."""
    if isinstance(validator, str) or text is None:
        return validator if isinstance(validator, str) else None
    try:
        value = json.loads(text, parse_constant=_refuse)  # Not orjson, which rounds long integers.
        error = next(iter(validator.iter_errors(value)), None)
    except (ValueError, RecursionError):
        return "it is not JSON"
    if error is None:
        return None
    message = error.message
    if len(message) > _MAX_FAULT:  # It quotes the value first, and names the rule last.
        message = f"{message[: _MAX_FAULT // 2]} ... {message[-_MAX_FAULT // 2 :]}"
    return f"at /{'/'.join(map(str, error.instance_path))}, {message}" if error.instance_path else message


def _refuse(what: str) -> NoReturn:
    raise ValueError(f"{what} is not allowed here")


def _serve() -> None:
    """Answers each line of schemas and a text with a line of faults. It ends at once if one costs too much."""
    compiled("{}")  # So that its import does not count against the first.
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MB << 20,) * 2)
    silence = os.open(os.devnull, os.O_WRONLY)
    for line in sys.stdin:
        schemas, text = json.loads(line)
        faulthandler.dump_traceback_later(MAX_SECONDS, exit=True, file=silence)  # The one timer that needs no GIL.
        faults = [fault(compiled(schema), text) for schema in schemas]
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(faults), flush=True)


if __name__ == "__main__":
    _serve()
