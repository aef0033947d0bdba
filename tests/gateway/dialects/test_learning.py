import pytest

from gateway.dialects.learning.probe import probe
from gateway.dialects.learning.sources import TemplateSource
from gateway.dialects.table import DIALECTS
from gateway.prompts.template import ChatTemplate
from tests.support.reading import read, split, tool
from tests.support.real import TEMPLATES
from tests.support.scripted import says
from tests.support.templates import FAMILIES, invent, message

TOOLS = [tool("save-note", text="string", ref="string", count="integer", tags="array", more="object"), tool("ping")]
NOTE = {
    "text": "\n if a < b:\n\tprint(\"}]\", 'é\\n')\n",
    "ref": "007",
    "count": 3,
    "tags": ["a, b"],
    "more": {"on": True},
}
CALLS = [("save-note", NOTE), ("ping", {}), ("save-note", {"count": -1}), ("save-note", {"text": ""})]
HERMES = (TEMPLATES / "tools.jinja").read_text()


def learn(source, hint=None, **variables):
    return probe(TemplateSource(ChatTemplate(source, "test"), variables), DIALECTS, hint)


@pytest.mark.parametrize("family", FAMILIES)
def test_renamed_markers_and_keys_are_learned(family, seeds):
    for rng in seeds(6):
        invented = invent(rng, family)
        finding = learn(invented.source)
        assert finding.name == "derived", invented.source
        for turn in (
            message(CALLS, reasoning_content="Hm, 1 < 2."),
            message(CALLS[1:2], content="One moment.\n"),
            message(content="Nothing to do [yet].", reasoning_content="Hm."),
        ):
            text = invented.written(turn)
            result = read(split(rng, text), TOOLS, finding.syntax)
            calls = [(call["function"]["name"], call["function"]["arguments"]) for call in turn["tool_calls"]]
            expected = (calls, turn["content"], turn.get("reasoning_content", ""))
            assert (result.calls, result.content, result.reasoning) == expected, (text, finding.reason)


def test_a_known_template_gets_its_row():
    finding = learn(HERMES)
    assert (finding.name, finding.layout.tools) == ("hermes", True)


def test_a_row_that_would_leave_markers_over_is_not_taken():
    assert learn(HERMES.replace("</tool_call>{% endfor %}", "</tool_call><done>{% endfor %}")).name == "derived"


def test_a_marker_that_only_the_instructions_name_is_read_too():
    source = HERMES.replace("answer with:\n<tool_call>", "answer with:\nfunctools[").replace("tool_call>", "gone>")
    finding = learn(source.replace("<gone>", "").replace("</gone>", ""))
    result = read('functools[{"name": "ping", "arguments": {}}]', TOOLS, finding.syntax)
    assert (result.calls, result.content) == ([("ping", {})], "")


def test_a_template_that_wants_arguments_as_text_is_given_them():
    finding = learn(HERMES.replace("call.function.arguments | tojson", '"" + call.function.arguments'))
    assert (finding.name, finding.style.arguments_as_text) == ("hermes", True)


def test_a_template_that_escapes_raw_values_gives_no_dialect_rather_than_wrong_calls(seeds):
    source = invent(next(seeds(1)), "attributes").source.replace(
        "value if value is string", "value | e if value is string"
    )
    assert learn(source).name is None


def test_a_template_that_cuts_reasoning_from_the_history_shows_its_markers():
    source = HERMES.replace('message.content or ""', '(message.content or "").split("</mull>")[-1]')
    result = read("<mull>Hm.</mull>Yes.", TOOLS, learn(source).syntax)
    assert (result.reasoning, result.content) == ("Hm.", "Yes.")


def test_the_tokenizers_hint_adds_what_the_template_does_not_show():
    hint = {"fields": {"thinking": {"open": "<mull>", "close": "</mull>"}, "tool_calls": {"open": "<tool_call>"}}}
    finding = learn(HERMES, hint)
    assert (finding.name, "tokenizer" in finding.reason or "own message markers" in finding.reason) == ("hermes", True)
    assert read("<mull>Hm.</mull>Yes.", TOOLS, finding.syntax).reasoning == "Hm."
    assert learn(HERMES, {"fields": {"tool_calls": {"open": "[TOOL_CALLS]", "open_pattern": "(a+)+"}}}).name == "hermes"


def test_the_gateway_learns_once_and_reads_the_start_of_reasoning_off_each_prompt(pair, seeds, tmp_path, caplog):
    caplog.set_level("INFO", "callgate")
    invented = invent(next(seeds(1)), "key and value tags")
    (tmp_path / "t.jinja").write_text(invented.source)
    engine, client = pair(model={"chat_template": "t.jinja"})
    call = invented.written(message([("get_weather", {"city": "007", "days": 2})]))
    engine.script = says(f"Hm.{invented.markers['end_think']}{call}")
    answer = client.both(chat_template_kwargs={"open_thought": True})
    assert (answer.reasoning, answer.content, answer.calls) == (
        "Hm.",
        "",
        [("get_weather", {"city": "007", "days": 2})],
    )
    engine.script = says(f"Hm.{call}")
    assert client.both().content == "Hm."
    assert caplog.text.count("has the dialect derived") == 1


def test_an_engines_own_template_is_probed(pair, seeds):
    invented = invent(next(seeds(1)), "header")
    engine, client = pair("llamacpp")
    engine.routes["/props"]["chat_template"] = invented.source
    engine.script = says(invented.written(message([("get_time", {})])))
    assert client.both().calls == [("get_time", {})]


def test_a_templates_failure_is_an_error_that_names_it(pair, tmp_path):
    (tmp_path / "picky.jinja").write_text("{% if mood %}{{ raise_exception('No moods.') }}{% endif %}" + HERMES)
    _, client = pair(model={"chat_template": "picky.jinja"})
    answer = client.chat(chat_template_kwargs={"mood": "odd"})
    assert (answer.status, answer.error["message"]) == (400, "The chat template picky.jinja failed: No moods.")
    assert client.chat().content == "Hi."


def test_a_dialect_from_the_configuration_is_used_by_name_and_by_the_probe(pair, tmp_path):
    row = {
        "forms": [{"codec": "json", "open": "<do>", "close": "</do>"}],
        "reasoning_open": "((",
        "reasoning_close": "))",
    }
    (tmp_path / "t.jinja").write_text(HERMES.replace("tool_call>", "do>"))
    for model in ({"dialect": "mine"}, {"chat_template": "t.jinja"}):
        engine, client = pair(model=model, dialects={"mine": row})
        engine.script = says('((Hm.)) <do>{"name": "get_time"}</do>')
        answer = client.both()
        assert (answer.reasoning, answer.calls) == ("Hm.", [("get_time", {})])


def test_k2_horizon_refuses_a_format_that_it_does_not_have(pair):
    _, client = pair(model={"dialect": "k2_horizon"})
    assert [client.chat(chat_template_kwargs={"tool_call_format": f}).status for f in ("xml_typed", "yaml")] == [
        200,
        400,
    ]
