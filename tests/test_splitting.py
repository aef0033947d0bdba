"""However an engine's bytes are split on a real socket, the answer is the same, and the same as the whole one."""

import json
import time
from itertools import pairwise

import pytest

from tests.support.reading import split
from tests.support.scripted import Reply, chunk, completion, ending
from tests.support.writing import FORMS, random_arguments, random_text, schema_of, write_call

HERMES = FORMS["hermes-0"][1]


def as_text(rng, prose, arguments):
    text = prose + write_call(HERMES, "save", arguments)
    return completion({"content": text}), [*(chunk({"content": piece}) for piece in split(rng, text)), *ending()]


def as_deltas(rng, prose, arguments):
    function = {"name": "save", "arguments": json.dumps(arguments, ensure_ascii=False)}
    calls = [
        {"id": "x", "function": {"name": "save"}},
        *({"function": {"arguments": p}} for p in split(rng, function["arguments"])),
    ]
    deltas = [{"content": prose}, *({"tool_calls": [{"index": 0, **call}]} for call in calls)]
    stream = [*map(chunk, deltas), *ending("tool_calls")]
    stream = [record.replace(b"\n", b"\r\n") for record in stream] if rng.random() < 0.5 else stream
    return completion({"content": prose, "tool_calls": [{"id": "x", "function": function}]}, "tool_calls"), stream


def as_tgi_wrapper(rng, _, arguments):
    text = json.dumps({"function": {"_name": "save", **arguments}}, ensure_ascii=False) + "</s>"
    stream = [chunk({"tool_calls": {"index": 0, "function": {"arguments": piece}}}) for piece in split(rng, text)]
    body = completion({"tool_calls": [{"id": 0, "function": {"name": "save", "arguments": arguments}}]}, "eos_token")
    return body, [*stream, *ending("eos_token")]


def as_ollama_lines(rng, prose, arguments):
    def line(message, **fields):
        return json.dumps({"message": message, **fields}, ensure_ascii=False).encode() + b"\n"

    calls = {"tool_calls": [{"function": {"name": "save", "arguments": arguments}}]}
    done = {"done": True, "done_reason": "stop", "prompt_eval_count": 11, "eval_count": 7}
    stream = [*(line({"content": piece}) for piece in split(rng, prose)), line(calls), line({}, **done)]
    return Reply([line({"content": prose, **calls}, **done)]), stream


def cut(rng, data):
    cuts = sorted({0, len(data), *(rng.randrange(len(data)) for _ in range(rng.choice((1, 12))))})
    cuts = sorted({*cuts, *[at for at, byte in enumerate(data) if byte & 0xC0 == 0x80][:3]})  # Inside characters too.
    pieces = [data[start:end] for start, end in pairwise(cuts)]
    return [step for piece in pieces for step in (piece, lambda: time.sleep(0.001))]


@pytest.mark.parametrize(
    ("kind", "write"),
    [("openai", as_text), ("llamacpp", as_deltas), ("tgi", as_tgi_wrapper), ("ollama", as_ollama_lines)],
)
def test_no_split_of_the_bytes_changes_the_answer(pair, seeds, kind, write):
    engine, client = pair(
        kind, version="2.2.0", model={"tool_mode": "native", "dialect": "hermes"}, server={"hold": 30}
    )
    for rng in seeds(20):
        arguments = random_arguments(rng, HERMES) | {"note": random_text(rng, HERMES)}
        prose = "" if kind == "tgi" else "Så:\u2028🙂 a < b\n"
        tools = [{"type": "function", "function": {"name": "save", "parameters": schema_of(arguments)}}]
        body, stream = write(rng, prose, arguments)
        engine.script = Reply(cut(rng, b"".join(body.pieces)))
        expected = client.chat(tools=tools)
        assert (expected.calls, expected.content, expected.usage) == ([("save", arguments)], prose, (11, 7))
        for pieces in ([b"".join(stream)], cut(rng, b"".join(stream)), cut(rng, b"".join(stream))):
            engine.script = Reply(pieces)
            answer = client.chat(tools=tools, stream=True)
            assert answer == expected, answer.error
