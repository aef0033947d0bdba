"""The ways in which OpenAI-shaped engines stream calls of their own."""

import pytest

from backends.call_deltas import CallAssembler
from tests.support.reading import read, tool

TOOLS = [tool("get", city="string"), tool("get_more", city="string"), tool("ping")]
OSLO, LIMA = ("get", {"city": "Oslo"}), ("get", {"city": "Lima"})
A, B = '{"city": "Oslo"}', '{"city": "Lima"}'

# Each delta: index, id, name, arguments.
STREAMS = {
    "regular": ([(0, "a", "get", ""), (0, None, None, A[:5]), (0, None, None, A[5:])], [OSLO]),
    "no index": ([(None, "a", "get", A), (None, "b", "get", B)], [OSLO, LIMA]),
    "one index": ([(0, "a", "get", A), (0, "b", "get", B)], [OSLO, LIMA]),
    "one id": ([(0, "a", "get", A), (1, "a", "get", B)], [OSLO, LIMA]),
    "no id or index": ([(None, None, "get", A), (None, None, "get", B)], [OSLO, LIMA]),
    "an index for each fragment": ([(0, "a", "get", ""), (1, None, None, A[:5]), (2, None, None, A[5:])], [OSLO]),
    "an id for each fragment": ([(0, "a", "get", A[:5]), (0, "b", "get", A[5:])], [OSLO]),
    "split name": ([(0, "a", "get", ""), (0, None, "_more", ""), (0, None, None, A)], [("get_more", OSLO[1])]),
    "late name": ([(0, "a", None, A), (0, None, "get", "")], [OSLO]),
    "repeated name": ([(0, "a", "get", A[:5]), (0, "a", "get", A[5:])], [OSLO]),
    "resent": ([(0, "a", "get", A[:5]), (0, None, None, A[5:]), (0, None, None, A)], [OSLO]),
    "snapshots": ([(0, "a", "get", A[:5]), (0, None, None, A[:12]), (0, None, None, A)], [OSLO]),
    "placeholder": ([(0, "a", "get", "{}"), (0, None, None, A[:5]), (0, None, None, A[5:])], [OSLO]),
    "interleaved": (
        [(0, "a", "get", A[:5]), (1, "b", "get", B[:5]), (0, None, None, A[5:]), (1, None, None, B[5:])],
        [OSLO, LIMA],
    ),
    "the same call twice": ([(0, "a", "get", A), (1, "b", "get", A)], [OSLO, OSLO]),
    "no arguments": ([(0, "a", "ping", ""), (1, "b", "ping", "")], [("ping", {})] * 2),
}


@pytest.mark.parametrize(("deltas", "calls"), STREAMS.values(), ids=STREAMS)
@pytest.mark.parametrize("hold", [0, 256])
def test_deltas_become_the_calls_that_were_meant(deltas, calls, hold):
    assembler, events = CallAssembler({tool.name: tool for tool in TOOLS}), []
    for delta in deltas:
        assembler.add(*delta, events)
    assembler.close(events)
    result = read(events, TOOLS, stream=True, hold=hold)
    assert (result.calls, result.content, result.finish) == (calls, "", "tool_calls")
