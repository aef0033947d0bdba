"""The manual's tables and examples agree with the code."""

import re

import pytest

from gateway.dialects.dialect import Dialect, Form
from gateway.dialects.syntax import Syntax
from gateway.dialects.table import DIALECTS
from gateway.loading import Source
from gateway.settings import BackendSettings, ModelSettings, ServerSettings, StoreSettings
from tests.support.manual import page
from tests.support.reading import read, tool


def rows(name, heading):
    """The cells of the first table under a heading."""
    table = re.search(r"(?:^\|.*\n)+", page(name).partition(f"# {heading}\n")[2], re.MULTILINE)[0]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines()[2:]]


def example(name):
    return re.search(r"```yaml\n(.*?)```", page(name), re.DOTALL)[1]


def test_the_table_of_dialects_is_the_codes():
    assert rows("dialects", "Built-in dialects") == [
        [f"`{name}`", row.models, ", ".join(dict.fromkeys(form.codec for form in row.forms))]
        for name, row in DIALECTS.items()
    ]


@pytest.mark.parametrize(
    ("name", "heading", "section"),
    [
        ("configuration", "`backends`", BackendSettings),
        ("configuration", "`models`", ModelSettings),
        ("configuration", "`server`", ServerSettings),
        ("configuration", "`store`", StoreSettings),
        ("dialects", "Fields of a dialect", Dialect),
        ("dialects", "Fields of a form", Form),
    ],
)
def test_every_key_is_documented(name, heading, section):
    assert {key for row in rows(name, heading) for key in re.findall(r"\w+", row[0])} == section.model_fields.keys()


def test_the_examples_work(tmp_path):
    (file := tmp_path / "config.yaml").write_text(example("configuration") + example("dialects"))
    syntax = Syntax(Source(file).load().dialects["mine"])
    text = "<plan>Look.</plan>" + re.search(r"reads `(<use.*?)`", page("dialects"))[1]
    result = read(text, [tool("search", query="string")], syntax)
    assert (result.reasoning, result.calls) == ("Look.", [("search", {"query": "tides"})])
