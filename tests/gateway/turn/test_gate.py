import pytest

from backends.events import Arguments, CallEnd, CallStart, Logprobs, Usage
from tests.support.reading import batches, read, tool

SAVE = tool("save", ["text"], text="string", count="integer", ratio="number", on="boolean", tags="array")
TOOLS = [SAVE, tool("ping")]
LONG = "x" * 300


def call(arguments, name="save"):
    return f'<tool_call>{{"name": "{name}", "arguments": {arguments}}}</tool_call>'


def engine_call(arguments, name="save", *, closed=True):
    return [CallStart(name), Arguments(arguments), CallEnd(closed=closed)]


REPAIRS = {
    "{'text': 'a', 'on': True,}": '{"text":"a","on":true}',
    '{"text": "a\nb"}': '{"text":"a\\nb"}',
    '"{\\"text\\": \\"a\\"}"': '{"text":"a"}',
    '{"text": "007", "count": "3", "on": "true"}': '{"text":"007","count":3,"on":true}',
    '{"text": 4410, "ratio": "1.50", "tags": "[1]"}': '{"text":"4410","ratio":1.50,"tags":[1]}',
    '{"count": "three", "ratio": "007", "extra": "3"}': '{"count":"three","ratio":"007","extra":"3"}',
    '{"count": 123456789012345678901234567890}': '{"count":123456789012345678901234567890}',
    '{"text": "a"}}]': '{"text":"a"}',
    "null": "{}",
}


@pytest.mark.parametrize(("written", "strict"), REPAIRS.items())
def test_repairs_and_typing_are_the_same_for_text_and_for_an_engines_calls(written, strict):
    for pieces in (call(written), engine_call(written)):
        assert read(pieces, TOOLS).texts == [("save", strict)]


def test_types_are_read_through_unions_and_references():
    typed = tool("save", a={"anyOf": [{"$ref": "#/$defs/N"}, {"type": "null"}]}, b={"type": ["string", "integer"]})
    typed.parameters["$defs"] = {"N": {"type": "array", "items": {"type": "integer"}}}
    assert read(call('{"a": ["1", 2], "b": "3"}'), [typed]).calls == [("save", {"a": [1, 2], "b": "3"})]


@pytest.mark.parametrize(
    "text",
    [
        *map(call, ("[1]", '"words"', '{"text": "a", "text": "b"}', '{"text": a}', '{"text": "a" "count": 1}')),
        call("{}", name="unknown"),
        '<tool_call>{"name": "save", "arguments": {"text": "ends here',
        '<tool_call>{"name": "save", "arguments": {"text": "a", "count": 1',
        '<tool_call>{"name": "save", "arguments": {"on": true ',
    ],
)
def test_what_is_no_sound_call_stays_text_whole(text):
    result = read(text, TOOLS)
    assert (result.content, result.calls, result.finish) == (text, [], "stop")


def test_a_missing_closer_is_supplied_only_if_the_model_stopped_by_itself():
    text = '<tool_call>{"name": "save", "arguments": {"text": "a"'
    assert read(text, TOOLS).calls == [("save", {"text": "a"})]
    cut = read(call("{}", "ping") + text, TOOLS, finish="length")
    assert (cut.calls, cut.content, cut.finish) == ([("ping", {})], "", "length")


def test_usage_at_the_limit_overrules_the_engines_finish():
    events = [*engine_call('{"text": "a"', closed=False), Usage(5, 20)]
    result = read(events, TOOLS, finish="tool_calls", max_tokens=20)
    assert (result.calls, result.finish) == ([], "length")


def test_tagged_pairs_that_end_at_the_limit_may_lack_one():
    events = ["<function=save><parameter=text>a</parameter>", Usage(5, 20)]
    assert [read(events, TOOLS, "qwen3_coder", max_tokens=limit).finish for limit in (20, 21)] == [
        "length",
        "tool_calls",
    ]


def test_the_last_brace_of_twice_encoded_arguments_waits_too():
    events = [CallStart("save"), Arguments('"{\\"text\\": \\"a\\"}'), CallEnd(closed=False)]
    assert read(events, TOOLS, finish="length", stream=True, hold=0).unfinished == '{"text":"a"'


def test_an_engines_undeclared_call_becomes_text():
    result = read(engine_call('{"a": 1}', "unknown"), TOOLS, finish="tool_calls")
    assert (result.content, result.finish) == ('{"name": "unknown", "arguments": {"a": 1}}', "stop")


@pytest.mark.parametrize("fields", [{"tool_choice": "none"}, {"tool_choice": "required", "named_tool": "ping"}])
def test_a_tool_outside_the_choice_is_never_called(fields):
    assert read(call('{"text": "a"}'), TOOLS, **fields).content == call('{"text": "a"}')


def test_without_parallel_calls_the_first_is_kept():
    text = call("{}", "ping") + call(f'{{"text": "{LONG}"}}')
    assert read(text, TOOLS, parallel_calls=False, stream=True).calls == [("ping", {})]


def test_a_call_that_the_engine_also_left_in_the_text_counts_once():
    arguments = f'{{"text": "{LONG}"}}'
    assert len(read([call(arguments), *engine_call(arguments)], TOOLS, stream=True).calls) == 1
    assert len(read([call(arguments), call(arguments)], TOOLS, stream=True).calls) == 2


@pytest.mark.parametrize(("ending", "finish"), [('", "text": "b"}}</tool_call>', "stop"), ("", "length")])
def test_a_released_call_that_breaks_or_is_cut_fails_the_stream(ending, finish):
    text = f'<tool_call>{{"name": "save", "arguments": {{"text": "{LONG}{ending}'
    result = read(text, TOOLS, finish=finish, stream=True)
    assert (result.finish, result.calls, result.unfinished.endswith("}")) == (None, [], False)
    assert read(text, TOOLS, finish=finish).finish == finish


def test_a_strict_call_is_held_whole():
    strict = tool("save", text="string")
    strict.strict = True
    text = call(f'{{"text": "{LONG}"}}')
    first, *_ = batches([text[:-20], text[-20:]], [strict], stream=True, hold=0)
    assert first == []


def test_whitespace_beside_calls_is_no_content_but_text_keeps_its_own():
    ping = call("{}", "ping")
    assert read(f"\n{ping}\n{ping}\n", TOOLS).content == ""
    assert read(f" a\n{ping}\n b ", TOOLS).content == " a\n\n b "
    assert read(" \n", TOOLS).content == " \n"


def test_a_stop_string_applies_to_content_alone():
    text = "<think>END</think>a EN" + call('{"text": "END"}') + "D b END c" + call("{}", "ping")
    result = read(list(text), TOOLS, stop=("END",))
    assert (result.reasoning, result.content, result.calls) == ("END", "a END b ", [("save", {"text": "END"})])


def test_only_the_tokens_of_the_content_have_logprobs():
    words = ["<think>", "hm", "</think>", "\n", "Yes", ".", "<tool_call>", '{"name": "ping"}', "</tool_call>"]
    pieces = [piece for word in words for piece in (Logprobs([{"token": word, "top_logprobs": [1, 2]}]), word)]
    events = [event for batch in batches(pieces, TOOLS, logprobs=1) for event in batch if isinstance(event, Logprobs)]
    assert [token for event in events for token in event.tokens] == [
        {"token": "Yes", "top_logprobs": [1]},
        {"token": ".", "top_logprobs": [1]},
    ]


def test_an_empty_answer_is_an_error_only_if_something_was_lost():
    assert read([Usage(5, 1)], TOOLS).finish == "stop"
    assert read(["<think></think>", Usage(5, 9)], TOOLS).finish == "stop"
    assert read([Usage(5, 9)], TOOLS).finish is None
    assert read([], TOOLS, finish="tool_calls").finish is None
