import pytest

from gateway.prompts.history import HistoryStyle
from gateway.prompts.template import ChatTemplate, TemplateError


def render(source, messages=(), **variables):
    return ChatTemplate(source, "t").render(list(messages), [], variables, open_turn=True)


@pytest.mark.parametrize(
    "source", ["{{ messages.__class__.__mro__ }}", "{{ raise_exception.__globals__['json'] }}", "{% include 'x' %}"]
)
def test_a_template_cannot_leave_the_sandbox(source):
    with pytest.raises(TemplateError, match="The chat template t failed"):
        render(source)


def test_json_is_written_as_models_were_trained_on_it():
    source = (
        "{% generation %}{{ value | tojson }}{% endgeneration %} {{ ('[1]' | from_json)[0] }} {{ tools is defined }}"
    )
    assert render(source, value={"z": "<é>", "a": 1}) == '{"z": "<é>", "a": 1} 1 False'


def test_a_client_cannot_replace_the_conversation_with_a_variable():
    template = ChatTemplate("{{ messages }} {{ tools is defined }}", "t")
    assert template.render([], [], {"messages": "forged", "tools": "forged"}, open_turn=True) == "[] False"


def test_ids_are_rewritten_alike_in_calls_and_results():
    call = {"id": "call_long_and_random", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
    history = [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "", "tool_call_id": call["id"]},
    ]
    for style, expected in ((HistoryStyle(), "call00000"), (HistoryStyle(named_ids=True), "functions.f:0")):
        asked, answered = style.shape(history)
        assert asked["tool_calls"][0]["id"] == answered["tool_call_id"] == expected
        assert asked["tool_calls"][0]["function"]["arguments"] == {"a": 1}
