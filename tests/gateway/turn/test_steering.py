"""Where the raw route hangs up, what it writes for the model, and what it constrains."""

import json
import random

import pytest

from tests.support.gateway import CLOCK, WEATHER, closed, named, strict
from tests.support.raw import HERMES, means, tokens_of, writes
from tests.support.templates import FAMILIES, invent, message

LAMP = strict("lamp", colour={"enum": ["red", "green"]})
PLACE = {"type": "json_schema", "json_schema": {"name": "p", "schema": closed(city={"type": "string"})}}
THINKING = HERMES.replace("assistant\n{% endif", "assistant\n<think>\n{% endif")
HYBRID = HERMES + "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
TAGGED = HERMES.replace(
    '{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}',
    "<function={{ call.function.name }}>\n{% for key, value in call.function.arguments | items %}"
    "<parameter={{ key }}>\n{{ value }}\n</parameter>\n{% endfor %}</function>",
)
LISTED = (
    HERMES.replace(
        "{% for call in message.tool_calls or [] %}\n<tool_call>\n",
        '{% for call in message.tool_calls or [] %}{{ "<tool_call>[" if loop.first else ", " }}',
    )
).replace("\n</tool_call>{% endfor %}", '{{ "]</tool_call>" if loop.last }}{% endfor %}')
COMPACT = HERMES.replace("call.function.arguments | tojson", 'call.function.arguments | tojson(separators=(",", ":"))')
HEAD = '<tool_call>\n{"name": "lamp", "arguments":'
LIST_HEAD = HEAD.replace("\n", "[")


def call(colour):
    return f'{HEAD} {{"colour": "{colour}"}}}}\n</tool_call>'


def tagged(colour):
    return f"<tool_call>\n<function=lamp>\n<parameter=colour>\n{colour}\n</parameter>\n</function>\n</tool_call>"


def continuations(route):
    return [(asked.prompt.rpartition("assistant\n")[2], asked.schema is not None) for asked in route.asked]


both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@both_ways
@pytest.mark.parametrize("kind", ["llamacpp", "ollama"])
def test_a_strict_call_is_constrained_after_its_name_and_the_model_then_goes_on(raw, kind, stream):
    route, client = raw(kind)
    clock = '</tool_call>\n<tool_call>\n{"name": "get_time", "arguments": {}}\n</tool_call>'
    route.model = writes(f"Sure. {call('pink')}", '{"colour": "red"}\t\t\t', clock)
    answer = client.chat(tools=[LAMP, CLOCK], stream=stream, max_tokens=200)
    assert (answer.content, answer.calls) == ("Sure. ", [("lamp", {"colour": "red"}), ("get_time", {})])
    closed_call = call("red").removesuffix("</tool_call>")
    assert continuations(route) == [("", False), (f"Sure. {HEAD}", True), (f"Sure. {closed_call}", False)]
    assert answer.usage[1] == 200 - route.asked[2].limit + len(tokens_of(clock)) + 1
    assert route.asked[0].limit > route.asked[1].limit > route.asked[2].limit


@pytest.mark.parametrize("text", [f"<think>{call('pink')}</think>No.", f"Like this: `{call('pink')}`", "Hello."])
def test_nothing_is_constrained_that_is_no_call(raw, text):
    route, client = raw()
    route.model = writes(text)
    assert (client.chat(tools=[LAMP]).calls, len(route.asked)) == ([], 1)


def test_a_call_whose_name_comes_last_is_written_again(raw):
    route, client = raw()
    route.model = writes('<tool_call>\n{"arguments": {"colour": "pink"}, "name": "lamp"}', '{"colour": "red"}', "")
    assert client.chat(tools=[LAMP]).calls == [("lamp", {"colour": "red"})]
    assert continuations(route)[1] == (HEAD, True)


@pytest.mark.parametrize("template", [HERMES, LISTED, COMPACT], ids=["wrapped", "listed", "compact"])
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_the_model_goes_on_from_a_call_as_its_template_writes_it(raw, template, choice, seeds):
    route, client = raw(template=template)
    for rng in seeds(5):
        last = rng.choice([{"type": "string"}, {"type": "array"}])  # The grammar then holds the arguments, or the body.
        tool = strict("lamp", at=closed(x={"type": "number"}, y={"type": "null"}), note=last)
        note = 'a ,b":c' if last["type"] == "string" else [1, {"k": ", "}]
        arguments = {"at": {"x": 1.5, "y": None}, "note": note}
        layout = {
            "separators": (rng.choice([",", " ,", ",\t"]), rng.choice([":", " : "])),
            "indent": rng.choice([None, 1]),
        }

        def model(asked, arguments=arguments, layout=layout):
            if asked.schema is None:
                return (LIST_HEAD if template is LISTED else HEAD) * asked.prompt.endswith("assistant\n")
            is_bare = "at" in asked.schema.get("properties", ())
            return json.dumps(arguments if is_bare else {"name": "lamp", "arguments": arguments}, **layout)

        route.model, asked = model, [{"role": "user", "content": "Go."}]
        assert client.chat(messages=asked, tools=[tool, CLOCK], tool_choice=choice).calls == [("lamp", arguments)]
        continued, route.model = route.prompt, writes("Done.")
        called = {"id": "c", "function": {"name": "lamp", "arguments": json.dumps(arguments)}}
        result = {"role": "tool", "tool_call_id": "c", "content": "On."}
        client.chat(messages=[*asked, {"role": "assistant", "tool_calls": [called]}, result], tools=[tool, CLOCK])
        assert route.prompt[: len(continued)] == continued
        assert continued.endswith("}}\n") == (template is not LISTED)


@pytest.mark.parametrize("template", [LISTED, HERMES], ids=["the template's", "its own"])
def test_in_a_list_the_model_writes_the_closing_signs_again(raw, template):
    route, client = raw(template=template)
    route.model = writes(LIST_HEAD, '{"colour":"red"}', '"}}, {"name": "get_time", "arguments": {}}]</tool_call>')
    answer = client.chat(tools=[LAMP, CLOCK])
    assert (answer.calls, answer.content) == ([("lamp", {"colour": "red"}), ("get_time", {})], "")
    assert continuations(route)[2] == (LIST_HEAD + ' {"colour": "red', False)


@pytest.mark.parametrize(("template", "head"), [(HERMES, HEAD), (LISTED, LIST_HEAD)], ids=["wrapped", "listed"])
@pytest.mark.parametrize("ending", ['"}, "extra": 1}\n</tool_call>', '"\n  }\n}\n</tool_call>', ""])
def test_what_follows_constrained_arguments_cannot_undo_the_call(raw, template, head, ending):
    route, client = raw(template=template)
    route.model = writes(head, '{"colour": "red" }', ending)
    answer = client.chat(tools=[LAMP])
    assert (answer.calls, answer.finish, len(route.asked)) == ([("lamp", {"colour": "red"})], "tool_calls", 3)


def test_a_model_that_would_go_on_with_the_arguments_has_the_call_closed_for_it(raw):
    route, client = raw(template=LISTED)
    route.model = writes(LIST_HEAD, '{"colour": "red"}', 'dish pink"}}', "]</tool_call> Done.")
    answer = client.chat(tools=[LAMP])
    assert (answer.calls, answer.content) == ([("lamp", {"colour": "red"})], " Done.")
    assert continuations(route)[3] == (LIST_HEAD + ' {"colour": "red"}}', False)


def test_a_named_call_is_one_constrained_request(raw):
    route, client = raw()
    route.model = writes('{"colour": "red"}\t\t\t')
    answer = client.chat(tools=[WEATHER, LAMP], tool_choice=named(LAMP))
    assert (answer.calls, continuations(route)) == ([("lamp", {"colour": "red"})], [(HEAD, True)])
    assert "get_weather" in route.prompt  # Or the engine would lose its cache.


def test_where_the_model_decides_how_the_arguments_end_the_grammar_holds_the_whole_body(raw):
    route, client = raw()
    route.model = writes('{"name": "get_weather", "arguments": {"city": "Oslo"}}')
    assert client.chat(tool_choice=named(WEATHER)).calls == [("get_weather", {"city": "Oslo"})]
    assert continuations(route) == [("<tool_call>\n", True)]
    assert route.asked[0].schema["properties"]["name"] == {"const": "get_weather"}


def test_under_required_the_grammar_offers_every_tool_and_no_prose_follows(raw):
    route, client = raw()
    route.model = writes('{"name": "lamp", "arguments": {"colour": "red"}}', "</tool_call>\nDone, I think.")
    answer = client.chat(tools=[WEATHER, LAMP], tool_choice="required")
    assert (answer.calls, answer.content, answer.finish) == ([("lamp", {"colour": "red"})], "", "tool_calls")
    assert [body["properties"]["name"]["const"] for body in route.asked[0].schema["anyOf"]] == ["get_weather", "lamp"]


@pytest.mark.parametrize(("template", "opener"), [(THINKING, ""), (HYBRID, "<think>\n")], ids=["opened", "own"])
@pytest.mark.parametrize("rest", ["\n</think>\n\nI would rather not.", ""], ids=["closed", "never closed"])
def test_a_forced_call_lets_the_reasoning_end(raw, template, opener, rest):
    route, client = raw(template=template)
    route.model = writes(f"{opener}Red, surely.{rest}", '{"colour": "red"}')
    answer = client.chat(tools=[LAMP], tool_choice=named(LAMP))
    assert (answer.reasoning.strip(), answer.content, len(answer.calls)) == ("Red, surely.", "", 1)
    assert continuations(route)[1] == (f"<think>\nRed, surely.\n</think>\n\n{HEAD}", True)


def test_with_reasoning_off_a_forced_call_starts_at_once(raw):
    route, client = raw(template=HYBRID)
    route.model = writes('{"colour": "red"}')
    assert client.chat(tools=[LAMP], tool_choice=named(LAMP), reasoning_effort="none").calls
    assert len(route.asked) == 1


def test_a_tagged_call_is_prefilled_and_validated_and_asked_for_as_json_in_the_retry(raw):
    route, client = raw(template=TAGGED)
    route.model = means(tagged("pink"), {"colour": "green"})
    assert client.chat(tools=[LAMP], tool_choice=named(LAMP)).calls == [("lamp", {"colour": "green"})]
    assert [(text.count("function=lamp"), has_schema) for text, has_schema in continuations(route)] == [(1, 0), (0, 1)]
    assert '"pink" is not one of' in route.prompt


@both_ways
def test_on_tgi_calls_are_prefilled_validated_and_tried_twice(raw, stream):
    route, client = raw("tgi")
    route.model = lambda asked: means(call("red" if "rejected" in asked.prompt else "pink"))(asked)
    for choice in ("auto", "required", named(LAMP)):
        route.asked.clear()
        answer = client.chat(tools=[LAMP, CLOCK], tool_choice=choice, stream=stream)
        assert answer.calls == [("lamp", {"colour": "red"})]
        assert [asked.schema for asked in route.asked] == [None, None]
        assert route.asked[0].prompt.endswith("assistant\n") == (choice == "auto")
        assert answer.usage[0] > 50
    route.model = means(call("pink"))
    assert client.chat(tools=[LAMP], stream=stream).error["code"] == "invalid_tool_call"
    route.model = writes('nothing"}')
    assert client.chat(tools=[LAMP, CLOCK], tool_choice="required", stream=stream).error["code"] == "tool_choice_unmet"


def test_on_tgi_the_other_guarantees_hold_too(raw):
    route, client = raw("tgi")
    route.model = writes(call("red") + call("green"))
    assert client.chat(tools=[LAMP], parallel_tool_calls=False).calls == [("lamp", {"colour": "red"})]
    assert (client.chat(tools=[LAMP], tool_choice="none").calls, "lamp" in route.prompt) == ([], False)
    route.model = writes('"city": 5} Or so.', "'city': 'Os\\nlo'} Enjoy!")
    answer = client.chat(tools=None, response_format=PLACE)
    assert (json.loads(answer.content), route.prompt.endswith("{")) == ({"city": "Os\nlo"}, True)


@both_ways
def test_a_format_is_constrained_after_the_reasoning(raw, stream):
    route, client = raw(template=THINKING)
    route.model = writes("Hm.\n</think>\n\nIt is Oslo.", '{"city": "<tool_call>"}\t\t')
    answer = client.chat(tools=None, response_format=PLACE, stream=stream)
    assert (answer.reasoning.strip(), answer.content, answer.finish) == ("Hm.", '{"city": "<tool_call>"}', "stop")
    assert continuations(route)[1] == ("<think>\nHm.\n</think>\n\n", True)


@both_ways
def test_beside_tools_a_format_waits_to_see_whether_a_call_comes(raw, stream):
    route, client = raw()
    route.model = means('Let me look. <tool_call>{"name": "get_time"}</tool_call>', {"city": "Oslo"})
    answer = client.chat(response_format=PLACE, stream=stream)
    assert (answer.calls, answer.content, answer.reasoning) == ([("get_time", {})], "", "Let me look. ")
    for text, reasoning in (("It is Oslo.", "It is Oslo."), ('```json\n{"town": 1}\n```', ""), ('{"city": 5}', "")):
        route.model = means(text, {"city": "Oslo"})
        answer = client.chat(response_format=PLACE, stream=stream)
        assert (answer.content, answer.reasoning, answer.calls) == ('{"city": "Oslo"}', reasoning, [])


def test_a_long_strict_call_streams_only_if_the_grammar_enforces_all_of_its_schema(raw):
    route, client = raw(server={"hold": 20})
    route.model = means(HEAD + " {", {"text": "long " * 50})
    for extra, code in (({}, "incomplete_tool_call"), ({"not": {"const": ""}}, None)):
        tool = strict("lamp", text={"type": "string"} | extra)
        answer = client.chat(tools=[tool], tool_choice=named(tool), stream=True, max_tokens=40)
        assert ((answer.error or {}).get("code"), bool(answer.texts)) == (code, bool(code))


@pytest.mark.parametrize("kind", ["llamacpp", "ollama", "tgi"])
@pytest.mark.parametrize(("template", "text"), [(HERMES, call("red")), (TAGGED, tagged("red"))], ids=["json", "tagged"])
def test_the_temperature_can_differ_inside_calls(raw, kind, template, text):
    route, client = raw(kind, template, model={"call_temperature": 0})
    route.model = means(f"One moment. {text}")
    answer = client.chat(tools=[{"function": LAMP["function"] | {"strict": False}}], temperature=0.9)
    assert (answer.content, answer.calls) == ("One moment. ", [("lamp", {"colour": "red"})])
    assert [(asked.temperature, asked.schema) for asked in route.asked] == [(0.9, None), (0, None)]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_call_can_be_forced_in_a_template_with_invented_markers(raw, family):
    invented = invent(random.Random(family), family)
    route, client = raw(template=invented.source)
    arguments = {"city": "Oslo", "days": 2}
    willing = means(invented.written(message([("get_weather", arguments)])), arguments)
    route.model = lambda asked: "I would rather not." if asked.prompt.endswith("assistant\n") else willing(asked)
    assert client.chat(tool_choice=named(WEATHER)).calls == [("get_weather", arguments)]
    assert "has to be a function call" not in route.prompt  # It took no second try.
