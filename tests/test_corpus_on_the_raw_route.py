"""The real chat templates in ../shared, under `tool_mode: auto`. Without that folder, this file is not collected."""

import json
import re
from collections import defaultdict
from pathlib import Path

import pytest

from tests.support.gateway import named
from tests.support.raw import means, writes

CORPUS = Path(__file__).parents[2] / "shared/conformance"
CASES = defaultdict(list)
for line in (CORPUS / "cases/templates.jsonl").read_text().splitlines():
    CASES[Path((case := json.loads(line))["template"]).name].append(case)

# Only these get their past calls in our syntax.
WITHOUT_CALLS = {"command-r-plain", "gemma-2", "gemma-3", "granite-3.3", "lfm2", "llama-3", "phi-3.5", "smollm3"}
SCHEMA = {
    "type": "object",
    "properties": {
        "town": {"type": "string", "pattern": "^Keeppattern"},
        "when": {"$ref": "#/$defs/When"},
        "unit": {"type": ["string", "null"], "enum": ["Keepenum", None]},
        "tags": {"type": "array", "items": {"type": "object", "properties": {"Keepitem": {"type": "string"}}}},
    },
    "$defs": {"When": {"type": "object", "properties": {"Keepmember": {"type": "integer", "maximum": 90817}}}},
}
TOOLS = [{"function": {"name": "look_up", "parameters": SCHEMA}}, {"function": {"name": "ping"}}]


def exchange(*numbers, prose=None):
    functions = [{"name": "look_up", "arguments": json.dumps({"town": f"Keepvalue{n}"})} for n in numbers]
    calls = [{"id": f"call_{n}{'x' * 20}", "function": f} for n, f in zip(numbers, functions, strict=True)]
    results = [{"role": "tool", "tool_call_id": f"call_{n}{'x' * 20}", "content": f"Keepresult{n}"} for n in numbers]
    return [{"role": "assistant", "content": prose, "tool_calls": calls}, *results]


HISTORY = [
    *({"role": role, "content": f"Keep{role}"} for role in ("system", "developer", "user")),
    {"role": "user", "content": "Keepsecond"},
    *exchange(1, 2, 3),
    {"role": "assistant", "content": "Keepanswer"},
    {"role": "system", "content": "Keeplate"},
    {"role": "user", "content": "Keepthird"},
    *exchange(4, prose="Looking."),
    {"role": "user", "content": "Keepfourth"},
    *exchange(5, 6),
]


@pytest.mark.parametrize("template", sorted(path.name for path in (CORPUS / "templates").glob("*.jinja")))
def test_a_template(raw, template, subtests):
    route, client = raw(template=(CORPUS / "templates" / template).read_text())
    for case in CASES[template]:
        with subtests.test(case["id"]):
            route.model, route.is_cut = writes(case["text"]), case.get("finish") == "length"
            answer, expected = client.both(**{"tools": None} | case.get("request", {})), case["expect"]
            found = {
                "content": answer.content.strip(),
                "reasoning": answer.reasoning.strip(),
                "finish_reason": answer.finish,
            }
            assert all(found[key] == (expected[key] or "").strip() for key in found.keys() & expected.keys()), answer
            assert answer.calls == [(call["name"], call["arguments"]) for call in expected["calls"]]
    route.is_cut = False

    with subtests.test("nothing is lost from the prompt"):
        assert client.chat(messages=HISTORY, tools=TOOLS).status == 200
        kept = {*re.findall(r"Keep\w+", json.dumps([HISTORY, TOOLS])), "90817", "ping"}
        assert len(kept) > 24
        assert {word for word in kept if word not in route.prompt} == set()
        assert ("<tool_call>[" in route.prompt) == (template.removesuffix(".jinja") in WITHOUT_CALLS)

    with subtests.test("its own markers cannot be spelled"):
        own = route.prompt[route.prompt.rindex("Keepanswer") :].partition("Keepthird")[0].replace("Keep", "")
        client.chat(messages=[{"role": "user", "content": own}], tools=TOOLS)
        assert own not in route.prompt

    with subtests.test("a call can be forced"):
        case = next(case for case in CASES[template] + CASES["qwen2.5.jinja"] if case["expect"]["calls"])
        tools, [first, *_] = case["request"]["tools"], case["expect"]["calls"]
        route.asked.clear()
        route.model = means(case["text"], first["arguments"])
        answer = client.chat(tools=tools, tool_choice=named({"function": first}))
        assert answer.calls[:1] == [(first["name"], first["arguments"])], (answer, route.asked)
