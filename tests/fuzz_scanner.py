"""Fuzzes the scanner, the codecs and the gate. It needs atheris: python -m tests.fuzz_scanner -max_total_time=600"""

import json
import sys

import atheris

with atheris.instrument_imports(include=["gateway", "backends"]):
    from gateway.dialects.table import DIALECTS
    from tests.support.reading import read, tool
    from tests.support.writing import fill, markers_of, write_call

TOOLS = [
    tool("save", ["text"], text="string", count="integer", tags="array", more={"type": ["object", "string"]}),
    tool("ping"),
    tool("python", code="string"),
]
NAMES = [*DIALECTS, None]
COMMON = ["save", "ping", "python", "text", "count", "tags", "more", '{"name":', '"arguments":', "<think>", "</think>"]
COMMON += ["<|im_end|>", "```", "\n", "true", "item", "x" * 130]


def words_of(name):
    """Whole markers and calls, which byte mutations would take very long to find."""
    rows = [DIALECTS[name]] if name else DIALECTS.values()
    words = list(COMMON)
    for row in rows:
        words += map(fill, (*row.reasoning_open, *row.reasoning_close, *row.preamble, *row.noise, *row.answer))
        for form in row.forms:
            words += [*markers_of(form), *(fill(m, name="save", key="text") for m in (*form.head, *form.key))]
            if form.codec != "code":
                words.append(write_call(form, "save", {"text": "a", "count": 1, "tags": [{"k": "v"}]}))
    return list(dict.fromkeys(words))


WORDS = {name: words_of(name) for name in NAMES}


def check(data):
    if len(data) < 3:
        return
    name, flags, size = NAMES[data[0] % len(NAMES)], data[1], data[2] % 7 + 1
    text = "".join(chr(byte) if byte < 128 else WORDS[name][(byte - 128) % len(WORDS[name])] for byte in data[3:])
    options = {"finish": "length" if flags & 1 else "stop", "in_reasoning": flags & 14 == 14}
    options |= {"stream": bool(flags & 16), "hold": 0 if flags & 32 else 256}
    try:
        whole = read(text, TOOLS, name, **options)
        assert read([text[at : at + size] for at in range(0, len(text), size)], TOOLS, name, **options) == whole
        assert whole.finish is None or whole == read(text, TOOLS, name, **options | {"stream": False})
        assert all(isinstance(json.loads(arguments), dict) for _, arguments in whole.texts)
    except Exception:
        print(f"{name!r}, {text!r}, {options}, pieces of {size}")
        raise


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
