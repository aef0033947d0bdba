"""Agent frameworks run a tool loop on every API that they speak, whole and streamed."""

import json
from pathlib import Path

import pytest

from tests.support.forecaster import ANSWER, CITIES, forecaster
from tests.support.manual import ROOT, set_up

LOOPS = Path(__file__).parent / "loops"


@pytest.mark.parametrize(
    ("name", "loop", "apis"),
    [
        ("OpenAI Agents", "with_agents.py", 2),
        ("pydantic-ai", "with_pydantic_ai.py", 3),
        ("LangChain", "with_langchain.py", 3),
        ("Vercel's AI SDK", "with_ai_sdk.mjs", 3),
    ],
)
def test_a_loop_completes_and_a_broken_call_is_never_run(raw, run, work, name, loop, apis):
    route, client = raw()
    route.model, lines = forecaster(route), set_up(name, client.url)
    if loop.endswith(".py"):
        result = run("python/bin/python", "-B", LOOPS / loop, lines, LANGSMITH_TRACING="false")
    else:
        (work / "node_modules").symlink_to(ROOT / ".clients/node_modules")
        (work / loop).write_text(lines + (LOOPS / loop).read_text())
        result = run("node/bin/node", loop)
    outcomes = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    assert len(outcomes) == 3 * apis, result.stderr
    for outcome in outcomes:
        if outcome["question"] == "Break off":
            assert (outcome["asked"], outcome["text"][:7]) == ([], "failed:"), outcome
        else:
            assert (outcome["asked"], outcome["text"]) == (CITIES, ANSWER), outcome
