import pytest

from backends.events import Arguments, CallEnd, CallStart, Reasoning, Text
from tests.support.reading import batches, read, tool

TOOLS = [tool("save", ["text"], text="string", count="integer"), tool("ping"), tool("python", code="string")]
CALL = '<tool_call>{"name": "save", "arguments": {"text": "a"}}</tool_call>'
BARE = '{"name": "save", "arguments": {"text": "a"}}'
SAVED = [("save", {"text": "a"})]


def both(text, dialect="hermes", **options):
    whole = read(text, TOOLS, dialect, **options)
    assert read(list(text), TOOLS, dialect, **options) == whole
    return whole


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        ("hermes", CALL.removesuffix("</tool_call>")),
        ("hermes", CALL + "</tool_call>\n<|im_end|>"),
        ("hermes", CALL.replace("arguments", "parameters")),
        ("hermes", f"<tool_call>[{BARE}]</tool_call>"),
        ("hermes", f"{BARE}\n</tool_call>"),
        ("gemma4", BARE),
        (None, f"```json\n[{BARE}]\n```"),
        (None, "<tool_call>\n<function=save>\n<parameter=text>\na\n</parameter>\n</function>\n</tool_call>"),
        (None, '[TOOL_CALLS]save[ARGS]{"text": "a"}'),
        (None, '<|channel|>commentary to=functions.save <|constrain|>json<|message|>{"text": "a"}<|call|>'),
        ("qwen3_coder", "<function=save>\n<parameter=text>\na\n</function>"),
        ("llama3", '<|python_tag|>save.call(text="a")<|eom_id|>'),
        ("mistral", 'save{"text": "a"}'),
        ("functionary_v32", 'save\n{"text": "a"}'),
        ("generic", f'{{"tool_calls": [{BARE}]}}'),
        ("pythonic", "[save(text='''a''',)]"),
    ],
)
def test_calls_are_read_despite_slips(dialect, text):
    result = both(text, dialect)
    assert (result.calls, result.content) == (SAVED, "")


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        ("hermes", f"Like so: `{CALL}`."),
        ("hermes", f"Like so:\n```\n{CALL}\n```\nShall I?"),
        ("hermes", f"The format is {BARE}"),
        ("hermes", f"{BARE} is the format."),
        ("hermes", f"The format is:\n{BARE}\nShall I?"),
        ("hermes", f"It ends like {BARE}</tool_call>"),
        ("hermes", f"<tool_call>\n{{{BARE}}}\n</tool_call>"),
        ("mistral", "save the file first."),
        ("hermes", '{"name": "save"}'),
        ("hermes", "Tags like <tool_call> and <|im_end|> are special."),
        ("hermes", f'<tool_call>{{"name": "other", "arguments": {{"quote": \'{CALL}\'}}}}</tool_call>'),
        (
            "qwen3_coder",
            "<function=save>\n<parameter=text>\na\n</parameter>\n<parameter=text>\nb\n</parameter>\n</function>",
        ),
        ("qwen3_coder", "<function=save>\n<parameter=text>\nunfinished"),
        ("glm", "<tool_call>save<arg_key></arg_key><arg_value>a</arg_value></tool_call>"),
        ("pythonic", "[ping() for _ in hosts]"),
        ("pythonic", "[save(text=open('x').read())]"),
        ("pythonic", "[save('a')]"),
        ("phi4", "Use functools[0] there."),
        (None, "[ping()]"),
    ],
)
def test_what_only_looks_like_a_call_stays_text(dialect, text):
    result = both(text, dialect)
    assert (result.calls, result.content) == ([], text)


@pytest.mark.parametrize("dialect", ["hermes", None])
def test_after_prose_a_closer_stands_in_for_a_missing_opener(dialect):
    result = both(f"Sure.\n{BARE}\n</tool_call>", dialect)
    assert (result.calls, result.content) == (SAVED, "Sure.\n")


def test_a_call_after_a_closed_fence_counts():
    assert both(f"See:\n```\nx\n```\n{CALL}").calls == SAVED


def test_a_tagged_value_keeps_its_own_closer_and_its_whitespace():
    value = "\n a </parameter> b </function> c\n"
    result = both(f"<function=save>\n<parameter=text>\n{value}\n</parameter>\n</function>", "qwen3_coder")
    assert result.calls == [("save", {"text": value})]


def test_a_type_tag_decides_only_where_the_schema_leaves_a_choice():
    pairs = "".join(
        f"<ifm|arg_key>{key}</ifm|arg_key><ifm|arg_type>integer</ifm|arg_type><ifm|arg_value>7</ifm|arg_value>"
        for key in ("text", "other")
    )
    assert both(f"<ifm|tool_call>save\n{pairs}</ifm|tool_call>", "k2_horizon").calls == [
        ("save", {"text": "7", "other": 7})
    ]


def test_raw_code_is_a_call_of_the_interpreter_unless_it_is_cut():
    assert both("<|python_tag|>print(1)\n", "llama3").calls == [("python", {"code": "print(1)\n"})]
    assert both("<|python_tag|>print(1)\n", "llama3", finish="length").calls == []


def test_the_generic_response_is_unescaped():
    assert both('{"response": "a\\n\\"b\\""}', "generic").content == 'a\n"b"'


@pytest.mark.parametrize("value", ["word", "x" * 3000, '{"a": [1, oops]}'], ids=lambda value: value[:4])
def test_a_generic_response_that_is_not_json_loses_no_text(value):
    assert both('{"response": ' + value, "generic").content == value


def test_a_call_inside_closed_reasoning_is_a_thought():
    result = both(f"<think>\nMaybe {CALL}</think>\n\nNo.")
    assert (result.reasoning, result.content, result.calls) == (f"Maybe {CALL}", "No.", [])


def test_a_call_that_ends_unclosed_reasoning_counts_unless_the_limit_ended_it():
    assert both(f"Hm. {CALL}", in_reasoning=True).calls == SAVED
    assert both(f"Hm. {CALL}", in_reasoning=True, finish="length").reasoning == f"Hm. {CALL}"


def test_in_unclosed_reasoning_what_a_lookalike_runs_into_is_no_call_however_it_is_split():
    call = '```{"tool_name": "save", "arguments": {"text": "a"}}```'
    assert both('Action: ```json{"name":{"name":Action: ' + call, "command_r", in_reasoning=True).calls == []
    assert both(f'{{"example": {BARE}}}', "llama3", in_reasoning=True).calls == []


def test_reasoning_that_the_engine_has_taken_off_is_not_looked_for_again():
    result = read([Reasoning("Hm."), "Yes."], TOOLS, in_reasoning=True)
    assert (result.reasoning, result.content) == ("Hm.", "Yes.")


def test_a_call_that_ends_an_engines_own_reasoning_counts_only_if_nothing_follows():
    thoughts = [Reasoning(piece) for piece in f" Hm </think> {CALL}\n"]
    result = read([*thoughts, "\n"], TOOLS)
    assert (result.reasoning, result.content, result.calls) == (" Hm </think> ", "", SAVED)
    for result in (read([*thoughts, "No."], TOOLS), read(thoughts, TOOLS, finish="length")):
        assert (result.reasoning, result.calls) == (f" Hm </think> {CALL}\n", [])
    ping = [CallStart("ping"), Arguments("{}"), CallEnd()]
    assert read([*thoughts, *ping], TOOLS).calls == [("ping", {})]


def test_channels_are_sorted_into_reasoning_and_content():
    text = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.<|return|>"
    for dialect in ("harmony", None):
        assert (both(text, dialect).reasoning, both(text, dialect).content) == ("Hm.", "Yes.")


def test_only_what_could_be_a_marker_is_held():
    assert list(batches(["Hello", " a <", " b <tool", "box"], TOOLS, stream=True))[:4] == [
        [Text("Hello")],
        [Text(" a ")],
        [Text("< b ")],
        [Text("<toolbox")],
    ]
