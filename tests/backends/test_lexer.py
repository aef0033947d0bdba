import json

import pytest

from backends.lexer import Lexer, repaired
from tests.support.reading import split
from tests.support.writing import FORMS, random_arguments


@pytest.mark.parametrize(
    ("written", "strict"),
    [
        ("{'a': 'it\\'s \"so\"'}", '{"a":"it\'s \\"so\\""}'),
        ('{"a": True, "b": None, "c": [1, 2,],}', '{"a":true,"b":null,"c":[1,2]}'),
        ('{"a": "one\ntwo\t"}', '{"a":"one\\ntwo\\t"}'),
        ('{"a": 1.10, "b": 123456789012345678901234567890, "c": -0E+2}', None),
        (r'{"a": "\d+ \ud83d\ude42"}', r'{"a":"\\d+ \ud83d\ude42"}'),
        (r"{'a': '\x41\U0001f642'}", '{"a":"A🙂"}'),
    ],
)
def test_repairs_keep_the_meaning(written, strict):
    assert repaired(written) == (strict or written.replace(" ", ""))


@pytest.mark.parametrize(
    "written",
    [
        '{"a": 1, "a": 2}',
        r'{"a": 1, "\u0061": 2}',
        '{"a": NaN}',
        '{"a": 007}',
        '{"a" 1}',
        "[1,,2]",
        '{"a": 1} x',
        r'{"a": "C:\new\dir"}',
        '{"a": "open',
        "[" * 101 + "]" * 101,
        "",
    ],
)
def test_what_has_no_single_reading_is_refused(written):
    assert repaired(written) is None


def test_json_and_python_literals_survive_any_split(seeds):
    for rng in seeds(200):
        value = random_arguments(rng, FORMS["hermes-0"][1])
        text = rng.choice([json.dumps(value), json.dumps(value, ensure_ascii=False, indent=1), repr(value)])
        lexer = Lexer()
        tokens = [token for piece in split(rng, text) for token in lexer.feed(piece)]
        assert lexer.done, text
        assert json.loads("".join(token[1] for token in tokens)) == value
