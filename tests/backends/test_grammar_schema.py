import json
import re

import jsonschema_rs
import pytest

from backends.generation import Tool
from backends.grammar_pattern import regular_pattern, safe_pattern
from backends.grammar_schema import arguments_schema, grammar_schema, harmless
from tests.support.gateway import WEATHER, closed
from tests.support.schemas import random_pattern, random_schema


def test_a_grammar_gets_no_keyword_that_can_crash_it():
    risky = {"type": "string", "pattern": r"(?=\d+)", "maxLength": 5000, "minLength": 2, "format": "email"}
    found = grammar_schema(closed(a=risky, b={"type": "integer", "minimum": 5, "maximum": 1}))
    assert (found.schema, found.is_exact) == (
        closed(a={"type": "string", "minLength": 2}, b={"type": "integer"}),
        False,
    )


def test_a_rebuilt_schema_allows_what_the_client_does_and_if_exact_no_more(seeds):
    for rng in seeds(300):
        (schema, value), (_, other) = random_schema(rng), random_schema(rng)
        found = grammar_schema(schema)
        if "pattern" not in json.dumps(found.schema):  # Such a pattern is for the JSON text.
            assert jsonschema_rs.is_valid(found.schema, value)
            if found.is_exact and jsonschema_rs.is_valid(found.schema, other):
                assert jsonschema_rs.is_valid(schema, other)


def test_a_rebuilt_pattern_matches_the_json_text_of_what_the_original_matches(seeds):
    rebuilt = 0
    for rng in seeds(300):
        (pattern, text), (_, other) = random_pattern(rng), random_pattern(rng)
        if safe := safe_pattern(pattern, 0, None):
            rebuilt += 1
            assert not re.search(r"\\[^xuU]|\(\?|\.", safe)
            for sample in (text, other, text + other):
                in_json = json.dumps(sample, ensure_ascii=False)[1:-1]
                assert bool(re.fullmatch(safe, in_json)) == bool(re.fullmatch(pattern, sample, re.ASCII))
    assert rebuilt > 150


def test_a_pattern_for_llguidance_matches_the_whole_of_what_the_original_finds(seeds):
    for rng in seeds(300):
        (first, text), (second, other) = random_pattern(rng), random_pattern(rng)
        pattern = rng.choice([first, first[1:], first[:-1], f"{first}|{second[1:-1]}"])
        for sample in (text, other, f"{text}!", f"!{other}{text}"):
            found = re.search(re.sub(r"(?<!\\)\$", r"\\Z", pattern), sample, re.ASCII)
            assert bool(re.fullmatch(regular_pattern(pattern), sample)) == bool(found)


@pytest.mark.parametrize(
    "pattern",
    [
        "a$",
        "^a|b$",
        "^(a*)*$",
        "^(a|)$",
        "^a{5000}$",
        "^(a{90}){90}$",
        r"^\p{L}$",
        r"^(a)\1$",
        "^(a$",
        "^a{3,1}$",
        "^$",
    ],
)
def test_a_pattern_that_is_in_doubt_is_left_to_the_gate(pattern):
    assert safe_pattern(pattern, 0, None) is None


def test_a_tool_without_parameters_takes_none_but_a_free_one_takes_any():
    assert arguments_schema(Tool("a", "", {"type": "object", "properties": {}})).schema == {"const": {}}
    assert arguments_schema(Tool("a", "", {"type": "object"})).schema == {"type": "object"}


def test_an_engine_that_builds_its_own_grammar_sees_risky_keywords_only_as_words():
    assert harmless(WEATHER["function"]["parameters"]) == WEATHER["function"]["parameters"]
    shown = harmless(closed(a={"type": "string", "pattern": r"^\w$", "maxLength": 9}))["properties"]["a"]
    assert shown == {"type": "string", "maxLength": 9, "description": '{"pattern":"^\\\\w$"}'}
