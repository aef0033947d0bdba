"""Measures the scanner and the gate per byte of a model's text, fed a token at a time.

Run it from the repository's root: python -m benchmarks.per_byte
"""

import time
from collections import deque

from gateway.dialects.table import DIALECTS
from tests.support.reading import batches, tool
from tests.support.writing import markers_of, write_call

SIZES = (10_000, 100_000, 1_000_000)
TOKEN = 4  # Characters.
TOOLS = [tool("python", code="string", rows="array")]
SOURCE = 'def area(r):\n    """In m²."""\n    return 3.14 * r ** 2 if r < 10 else table["big"]\n\n'
CODECS = {
    "json": ("hermes", 0),
    "json_arguments": ("kimi_k2", 0),
    "tagged": ("qwen3_coder", 0),
    "tagged, nested": ("minimax_m3", 0),
    "python": ("pythonic", 0),
    "braces": ("gemma4", 0),
    "code": ("llama3", 2),
}


def repeated(text, size):
    return text * (size // len(text) + 1)


def inputs(form):
    near = " ".join(marker[:-1] for marker in markers_of(form)) + " "
    row = {"id": 12345, "tag": "some text"}
    row_size = len(write_call(form, "python", {"code": "", "rows": [row] * 100})) / 100

    def call(**arguments):
        return write_call(form, "python", arguments)

    yield "a file in one argument", lambda size: call(code=repeated(SOURCE, size))
    yield "near-markers in an argument", lambda size: call(code=repeated(near, size))
    yield "near-markers in prose", lambda size: "So " + repeated(near, size)
    if form.codec != "code":
        yield "many small values", lambda size: call(rows=[row] * int(size / row_size))
        yield "many small calls", lambda size: repeated(call(code="pass") + "\n", size)


def cost(dialect, text):
    """Nanoseconds of CPU for each byte, in the best of a few runs."""
    tokens = [text[at : at + TOKEN] for at in range(0, len(text), TOKEN)]
    runs = []
    for _ in range(max(1, 300_000 // len(text))):
        start = time.process_time()
        deque(batches(tokens, TOOLS, dialect, stream=True), maxlen=0)
        runs.append(time.process_time() - start)
    return min(runs) * 1e9 / len(text.encode())


def main():
    cases = [("none", "plain prose", "hermes", lambda size: repeated("Plain words, and more of them. ", size))]
    for codec, (dialect, index) in CODECS.items():
        cases += [(codec, kind, dialect, write) for kind, write in inputs(DIALECTS[dialect].forms[index])]
    print("| Codec | Text | 10 KB | 100 KB | 1 MB |\n|---|---|--:|--:|--:|")
    for codec, kind, dialect, write in cases:
        print(f"| {codec} | {kind} |", *(f"{cost(dialect, write(size)):,.0f} |" for size in SIZES), flush=True)


if __name__ == "__main__":
    main()
