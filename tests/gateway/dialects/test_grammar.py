"""A model with random weights writes calls under the grammar of each form, and the scanner reads them."""

import json
import random

import jsonschema_rs
import pytest

from backends.events import Finish, Text
from backends.generation import Tool
from gateway.dialects.grammar import answer_grammar, call_grammar
from gateway.dialects.scanner import Scanner
from gateway.dialects.syntax import built_in
from tests.support.gateway import named
from tests.support.reading import read
from tests.support.schemas import random_object, random_schema
from tests.support.templates import FAMILIES, invent
from tests.support.tiny import load, save_tiny_model, write
from tests.support.writing import FORMS, write_call

SPECIAL = ["<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>", '<|"|>', "<|sep|>", "｜DSML｜", "</tool_call>"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("tiny"), markers=SPECIAL)


@pytest.fixture(scope="module")
def engine(folder):
    return load(folder)


@pytest.mark.parametrize("key", [key for key, (_, form) in FORMS.items() if form.codec != "code"])
def test_every_finished_call_fits_its_schema(engine, key, seeds):
    dialect, form = FORMS[key]
    example, probe = write_call(form, "fill", {"key1": "value1", "key2": "value2"}), Tool("fill", "", {})
    scanner = Scanner(built_in(dialect), {"fill": probe})
    scanner.feed([Text(example), Finish("stop")])
    head = example[: example.index('{"key1"')].rstrip(" ") if form.codec == "json" else example[: scanner.bodies[0].at]
    for rng in seeds(4 if form.codec.startswith("json") else 25):
        schema, _ = random_object(rng)
        tool = Tool("fill", "", schema)
        grammar = call_grammar(form, example, [(head, tool)])
        text, _, finish, _ = write(engine, "Call:", 600, temperature=1, seed=rng.randrange(9999), grammar=grammar)
        assert finish.by_grammar, (grammar, text)
        calls = read(text, [tool], dialect).calls
        assert [jsonschema_rs.is_valid(schema, arguments) for _, arguments in calls] == [True], (schema, text, calls)


def test_every_finished_answer_fits_its_schema(engine, seeds):
    for rng in seeds(30):
        schema, _ = random_schema(rng)
        text = write(engine, "Answer:", 600, temperature=1, seed=rng.randrange(9999), grammar=answer_grammar(schema))[0]
        jsonschema_rs.validate(schema, json.loads(text))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_forced_call_in_invented_markers_needs_no_second_try(serve, folder, tmp_path, family):
    rng = random.Random(family)
    (tmp_path / "t.jinja").write_text(invent(rng, family).source)
    model = {"backend": "b", "model": str(folder), "chat_template": "t.jinja"}
    client = serve({"backends": {"b": {"type": "transformers", "threads": 1}}, "models": {"m": model}})
    tools = [{"function": {"name": f"fill{n}", "strict": True, "parameters": random_object(rng)[0]}} for n in range(3)]
    for choice in ("required", named(tools[1])):
        answer = client.chat(
            tools=tools, tool_choice=choice, parallel_tool_calls=False, max_tokens=600, temperature=1, seed=1
        )
        assert (answer.finish, answer.error) == ("tool_calls", None)
    assert 'outcome="invalid"' not in client.http.get("/metrics").text
