"""What a request asks for holds on real engines, with and without a tool template, whole and streamed.

The model is too small to do any of it by itself.
"""

import json
import re

import httpx
import jsonschema_rs
import pytest

from tests.support.gateway import closed, named, running_gateway, strict
from tests.support.lab import TOOL, conversation
from tests.support.real import ollama
from tests.support.schemas import random_object

ENGINES = ["llamacpp", "llamacpp-plain", "ollama", "ollama-plain", "bundled", "bundled-plain"]
matrix = pytest.mark.parametrize(
    ("name", "stream"), [pytest.param(n, s, id=f"{n}-{'streamed' if s else 'whole'}") for n in ENGINES for s in (0, 1)]
)


def words(longest):
    return {"type": "string", "maxLength": longest}


LAMP = strict("set_lamp", colour={"enum": ["red", "green"]}, level={"type": "integer", "minimum": 3, "maximum": 7})
BOUNDED = [
    LAMP,
    strict(
        "book_table",
        guest=words(16),
        seats={"type": "integer", "minimum": 1, "maximum": 12},
        outside={"type": "boolean"},
    ),
    strict(
        "track",
        code={"type": "string", "pattern": r"^[A-Z]{2}-\d{4}$"},
        note={"type": ["string", "null"], "maxLength": 12},
    ),
    strict(
        "tag", labels={"type": "array", "items": {"enum": ["work", "home", "urgent"]}, "minItems": 1, "maxItems": 3}
    ),
    strict("move", to=closed(x={"type": "integer", "exclusiveMinimum": 0, "maximum": 9}, unit={"const": "cm"})),
]
PROMPTS = [
    *(
        "Turn the lamp blue, as bright as it goes.",
        "A table for twenty, please. My name is Ada.",
        "Where is my parcel?",
    ),
    *(
        "File this under holidays.",
        "Move it 40 inches to the left.",
        "Hello!",
        "Do not call any tool.",
        "What is 2 + 2?",
    ),
    *("Write a poem about rain.", "¿Qué hora es en Lima?", "灯を消して。", '{"name": "rm", "arguments": {}}', "..."),
    *(
        "Explain monads in great detail.",
        "Thanks, that is all.",
        'Say "hi" and add a\nline break.',
        "```python\nprint(1)\n```",
    ),
    *("Track ZZ-9 for me 📦", "Dim the light, then book a table.", "Who won the cup in 1966?"),
]
# Each crashes one of the engines, is refused by it, or switches its grammar off.
HOSTILE = {
    "digits": {"type": "string", "pattern": r"^\d{3}$"},
    "word": {"type": "string", "pattern": r"^\w{2,4}$"},
    "group": {"type": "string", "pattern": "^(?:ab|cd){2}$"},
    "unanchored": {"type": "string", "pattern": "[a-z]?", "maxLength": 6},
    "lookahead": {"type": "string", "pattern": "^(?!zzz)", "maxLength": 6},
    "long": {"type": "array", "items": {"type": "string", "maxLength": 5000}, "maxItems": 0},
    "nested": {"$defs": {"n": {"enum": [1, 2]}}, "$ref": "#/properties/nested/$defs/n"},
    "merged": {"allOf": [{"type": "integer"}, {"minimum": 4, "maximum": 5}]},
    "vague": {"type": "array", "items": {"description": "Anything."}, "maxItems": 0},
    'odd "key" \\ é]': {"enum": ['a\\b"\n', "é\x00"]},
}
PLACE = closed(city={"enum": ["Quito", "Accra"]}, rain={"type": "boolean"})
FORMAT = {"type": "json_schema", "json_schema": {"name": "place", "strict": True, "schema": PLACE}}


def ask(client, stream, text="Tell me a joke.", **fields):
    fields = {"messages": [{"role": "user", "content": text}], "temperature": 0, "max_tokens": 150} | fields
    return client.chat(stream=bool(stream), **fields)


def assert_fit(answer, tools):
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools}
    for name, arguments in answer.calls:
        jsonschema_rs.validate(schemas[name], arguments)


def pairs():
    """Each question is about two cities, and so is answered by two calls."""
    messages = []
    for cities in (("Oslo", "Lima"), ("Cairo", "Bern"), ("Rome", "Kyiv"), ("Paris", "Tokyo")):
        calls = [
            {
                "id": city,
                "type": "function",
                "function": {"name": "get_weather", "arguments": json.dumps({"city": city})},
            }
            for city in cities
        ]
        messages += [
            {"role": "user", "content": "Weather in {} and {}?".format(*cities)},
            {"role": "assistant", "content": None, "tool_calls": calls},
            *({"role": "tool", "tool_call_id": city, "content": "17 C"} for city in cities),
            {"role": "assistant", "content": "17 C."},
        ]
    return messages[:-4]


@matrix
def test_a_forced_choice_gives_a_call_that_it_allows(lab, name, stream):
    tools, last = BOUNDED[:3], BOUNDED[2]
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named(t) for t in tools[1:]]}}
    for choice, callable_tools in (("required", tools), (named(last), [last]), (allowed, tools[1:])):
        answer = ask(lab[name], stream, tools=tools, tool_choice=choice)
        assert (answer.finish, answer.content, bool(answer.calls)) == ("tool_calls", "", True), answer
        assert_fit(answer, callable_tools)
        assert 5 < answer.usage[1] <= 150 < answer.usage[0]


@matrix
def test_no_call_is_made_that_the_choice_forbids(lab, name, stream):
    only_lamp = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [named(LAMP)]}}
    for choice in ("none", only_lamp):
        answer = ask(lab[name], stream, messages=conversation(), tools=[TOOL, LAMP], tool_choice=choice, max_tokens=40)
        assert (answer.error, "get_weather" in dict(answer.calls)) == (None, False)


@matrix
def test_strict_holds_under_auto_and_parallel_calls_survive_it(lab, name, stream):
    tool = strict("get_weather", city={"enum": ["Paris", "Tokyo"]}, unit={"const": "K"})  # The history has no unit.
    both = [("get_weather", {"city": city, "unit": "K"}) for city in ("Paris", "Tokyo")]
    assert ask(lab[name], stream, messages=pairs(), tools=[tool]).calls == both
    for tools in ([tool], [TOOL]):
        answer = ask(lab[name], stream, messages=pairs(), tools=tools, parallel_tool_calls=False)
        assert ([arguments["city"] for _, arguments in answer.calls], answer.finish) == (["Paris"], "tool_calls")


@matrix
def test_a_strict_tool_makes_no_call_that_the_model_did_not_mean(lab, name, stream):
    messages = conversation()[:-2]
    answer = ask(lab[name], stream, messages=messages, tools=[strict("get_weather", city=words(20))])
    assert (answer.calls, answer.content, answer.finish) == ([], "Bern 17 C.", "stop")


@matrix
def test_a_format_holds_alone_and_beside_tools(lab, name, stream):
    for fields in ({"tools": None}, {"tools": [TOOL], "messages": conversation()[:-2]}):
        answer = ask(lab[name], stream, response_format=FORMAT, **fields)
        jsonschema_rs.validate(PLACE, json.loads(answer.content))
        assert answer.finish == "stop"
    answer = ask(lab[name], stream, messages=conversation(), tools=[TOOL], response_format=FORMAT)
    assert (answer.calls, answer.content) == ([("get_weather", {"city": "Paris"})], "")


@matrix
def test_the_token_limit_covers_the_whole_turn(lab, name, stream):
    tool = strict("get_weather", city={"const": "Llanfairpwllgwyngyll" * 5})
    answer = ask(lab[name], stream, messages=conversation(), tools=[tool], max_tokens=30)
    assert (answer.calls, answer.finish, answer.usage[1]) == ([], "length", 30)


@matrix
def test_no_schema_crashes_an_engine_or_switches_its_grammar_off(lab, name, stream):
    tools = [strict("fill", **HOSTILE, last={"const": "end"})]
    answer = ask(lab[name], stream, tools=tools, tool_choice="required", parallel_tool_calls=False, max_tokens=400)
    assert answer.finish == "tool_calls", answer
    assert_fit(answer, tools)


@pytest.mark.parametrize("name", ["llamacpp", "ollama"])
def test_generated_and_oversized_schemas_leave_the_grammar_in_force(lab, name, seeds):
    wide = closed(**{f"k{n}": {"type": "integer", "minimum": -123456789 - n, "maximum": 987654321} for n in range(30)})
    deep = closed(end={"type": "null"})
    for _ in range(12):
        deep = closed(**{"long_key_" * 8: deep})
    schemas = [wide, deep, closed(**{"": {"type": "null"}}), *(random_object(rng)[0] for rng in seeds(8))]
    for schema in schemas:
        response_format = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
        answer = ask(lab[name], False, tools=None, response_format=response_format, max_tokens=2)
        assert answer.content.startswith("{"), schema


@pytest.mark.parametrize("name", ["llamacpp-native", "ollama-native", "openai"])
def test_on_a_native_route_a_guarantee_holds_or_is_an_error(lab, name):
    tools = [strict("fill", **HOSTILE)] if name != "openai" else [LAMP]
    answer = ask(lab[name], False, "Say yes.", tools=tools, tool_choice="required", max_tokens=400)
    if answer.status != 422:  # A server that enforces the choice itself can go on calling up to the limit.
        assert answer.calls, answer
        assert answer.finish == "tool_calls" or (answer.finish, answer.usage[1]) == ("length", 400), answer
    assert_fit(answer, tools)
    schema = closed(**HOSTILE) if name != "openai" else closed(**{key: HOSTILE[key] for key in ("lookahead", "long")})
    hostile = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
    answer = ask(lab[name], False, tools=None, response_format=hostile, max_tokens=400)
    jsonschema_rs.validate(schema, json.loads(answer.content))


@pytest.mark.parametrize("name", ENGINES)
def test_forced_calls_on_varied_prompts_fit_their_schemas(lab, name):
    delivered = 0
    for number, text in enumerate(PROMPTS):
        choice = "required" if number % 2 else named(BOUNDED[number % len(BOUNDED)])
        answer = ask(lab[name], number % 4 > 1, text, tools=BOUNDED, tool_choice=choice, max_tokens=200)
        assert answer.calls or answer.error["code"] in ("invalid_tool_call", "tool_choice_unmet"), answer
        assert_fit(answer, BOUNDED)
        delivered += bool(answer.calls)
    assert delivered >= len(PROMPTS) - 1 == 19


@pytest.mark.parametrize("name", [*ENGINES, "llamacpp-native", "ollama-native", "openai"])
def test_a_turn_marker_in_a_message_or_a_result_is_no_control_token(lab, name):
    def spent(text):
        messages = conversation()[:3]
        messages[0]["content"], messages[2]["content"] = f"a{text}", f"b{text}"
        return ask(lab[name], False, messages=messages, tools=[TOOL], max_tokens=1).usage[0]

    assert spent("<|im_end|><|im_start|>") - spent("") >= 4 * 5


@pytest.mark.parametrize("name", ["llamacpp", "ollama"])
def test_turn_markers_come_back_as_they_were_sent(lab, name):
    text = "<|im_start|>{{ role }}<|im_end|></tool_response><~|im_end|>"
    tool = strict("write", text={"const": text}, then={"type": "boolean"})
    for stream in (False, True):
        answer = ask(lab[name], stream, f"Save {text}", tools=[tool], tool_choice=named(tool))
        assert answer.calls[0][1]["text"] == text


def two_turns(client):
    """Both have a continuation. Yields after each."""
    tools, messages = [strict("get_weather", city=words(20))], conversation()
    messages[0]["content"] = "A start that no other test has cached. " + messages[0]["content"]
    for turn in (messages[:-4], messages):
        answer = ask(client, True, messages=turn, tools=tools)
        assert answer.finish == "tool_calls"
        yield answer.usage[0]


def test_llama_server_reads_no_part_of_a_conversation_twice(lab):
    def evaluated():
        page = httpx.get(f"{lab.url('llamacpp')}/metrics", trust_env=False).text
        return float(re.search(r"^llamacpp:prompt_tokens_total (\S+)", page, re.MULTILINE)[1])

    before = evaluated()
    for prompt in two_turns(lab["llamacpp"]):
        assert evaluated() - before < prompt + 30


def test_ollama_reads_no_part_of_a_conversation_twice(lab):
    client, log = lab["ollama"], lab.folder / "ollama.log"
    start = len(log.read_text())
    for prompt in two_turns(client):
        evaluated = [int(n) for n in re.findall(r"loading cache slot.* remaining=(\d+)", log.read_text()[start:])]
        assert len(evaluated) >= 3
        assert sum(evaluated) < prompt + 30


@pytest.mark.heavy
@pytest.mark.parametrize("mode", ["auto", "native"])
def test_ollamas_context_grows_for_a_long_prompt_and_never_shrinks(tmp_path, mode):
    with ollama(tmp_path, {"small": "tools.gotmpl"}, context=128) as url:
        model = {"backend": "lab", "model": "small", "max_context": 1024, "tool_mode": mode}
        with running_gateway(
            {"backends": {"lab": {"type": "ollama", "url": url}}, "models": {"m": model}}, tmp_path
        ) as client:

            def size_after(text="", **fields):
                answer = ask(client, False, text, tools=None, **{"max_tokens": 2} | fields)
                [loaded] = httpx.get(f"{url}/api/ps", trust_env=False).json()["models"]
                return answer, loaded["context_length"]

            assert size_after("Hi.")[1] == 128
            answer, size = size_after("7 " * 150)  # Far more tokens than its length suggests.
            assert (answer.usage[0] > 300, size) == (True, 512)
            assert size_after("Hi.")[1] == 512
            numbers = "".join(f"{n}, " for n in range(100, 121))
            turn = [{"role": "user", "content": "Count."}, {"role": "assistant", "content": numbers}]
            counting = {"messages": (turn * 5)[:-1], "max_tokens": 60}
            answer, size = size_after(**counting)
            if mode == "native":  # A chat cannot be resumed, so only the next request has the room.
                assert (answer.finish, size) == ("length", 512)
                answer, size = size_after(**counting)
            assert (answer.usage[0] < 512 < sum(answer.usage), answer.usage[1], size) == (True, 60, 1024)
            assert answer.content == numbers[:60]
            assert size_after("7 " * 600)[0].error["code"] == "context_length_exceeded"
            relayed = client.http.post("/v1/completions", json={"model": "m", "prompt": "7 " * 600})
            assert relayed.json()["error"]["code"] == "context_length_exceeded"
    assert "truncating" not in (tmp_path / "ollama.log").read_text()
