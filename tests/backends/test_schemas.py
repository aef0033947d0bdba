import pytest

from backends.errors import InvalidRequestError
from backends.schemas import inline, restated


def test_references_and_all_of_are_merged_into_place():
    schema = {
        "properties": {"at": {"$ref": "#/$defs/a~1b", "description": "When"}},
        "$defs": {"a/b": {"allOf": [{"properties": {"h": {"type": "integer"}}}, {"required": ["h"]}]}},
    }
    at = {"properties": {"h": {"type": "integer"}}, "required": ["h"], "description": "When"}
    assert inline(schema) == {"properties": {"at": at}}


def test_a_recursive_reference_is_cut_to_its_type():
    tree = {"type": "object", "properties": {"child": {"$ref": "#"}}}
    assert inline(tree)["properties"]["child"].keys() == {"type", "description"}


def test_a_schema_that_doubles_at_each_level_is_refused():
    levels = {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(25)}
    with pytest.raises(InvalidRequestError, match="expands"):
        inline({"$ref": "#/$defs/0", "$defs": levels})


def test_keywords_that_a_renderer_drops_are_restated():
    schema = {"type": "integer", "description": "Hour", "maximum": 23}
    assert restated(schema, frozenset({"type", "description"}))["description"] == 'Hour {"maximum":23}'
