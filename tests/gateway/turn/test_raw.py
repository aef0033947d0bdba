"""The raw route: its prompts, and its answers on each engine's wire."""

import json

import pytest

from tests.support.gateway import WEATHER
from tests.support.raw import BOS, EOS, HERMES, RawRoute, tokens_of, writes
from tests.support.scripted import Reply, event, says, whole

KINDS = ["llamacpp", "ollama", "tgi"]
CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"city": "Os\\nlo"}}\n</tool_call>'
PLAIN = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
SPECIAL = HERMES.replace("</tool_call>", "<|shut|>").replace("<tool_call>", "<|invoke|>")


def history(text="17 C"):
    calls = [
        {"id": city, "function": {"name": "get_weather", "arguments": json.dumps({"city": city})}} for city in "XY"
    ]
    results = [{"role": "tool", "tool_call_id": city, "content": f"{text} in {city}"} for city in "XY"]
    return [
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "content": None, "tool_calls": calls},
        *results,
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_special_tokens_and_line_breaks_survive_in_parallel_calls(raw, kind):
    route, client = raw(kind, SPECIAL)
    text = "Looking. " + CALL.replace("</tool_call>", "<|shut|>").replace("<tool_call>", "<|invoke|>") * 2
    route.model = writes(text)
    answer = client.both(messages=history(), temperature=0, top_p=1, seed=-1)
    assert (answer.content, answer.calls) == ("Looking. ", [("get_weather", {"city": "Os\nlo"})] * 2)
    assert answer.usage == (len(tokens_of(route.prompt)), len(tokens_of(text)) + 1)
    assert all(part in route.prompt for part in ('{"city": "X"}', '{"city": "Y"}', "17 C in X", "17 C in Y"))
    assert route.asked[-1].temperature == 0


@pytest.mark.parametrize("kind", KINDS)
def test_the_model_gets_one_bos_and_its_own_eos(raw, kind):
    route, client = raw(kind, "{{ bos_token }}" + HERMES.replace("<|im_end|>", "{{ eos_token }}"))
    client.chat()
    assert (route.prompt.startswith("<|im_start|>"), f"Hello.{EOS}" in route.prompt) == (True, True)


def test_a_first_token_that_is_no_bos_stays_on_tgi(raw):
    route, client = raw("tgi")
    client.chat()
    assert route.prompt.startswith("<|im_start|>system")


@pytest.mark.parametrize("kind", ["llamacpp", "tgi"])
def test_the_bos_stays_where_the_engine_adds_none(raw, kind):
    route, client = raw(kind, "{{ bos_token }}" + HERMES)
    route.adds_bos = False
    client.chat()
    assert route.prompt.startswith(BOS)


@pytest.mark.parametrize("kind", KINDS)
def test_a_template_without_tools_gets_our_prompt_and_the_whole_history(raw, kind):
    route, client = raw(kind, PLAIN)
    route.model = writes(CALL)
    assert client.both(messages=history()).calls
    assert all(part in route.prompt for part in ("Weather in a city", '{"city": "Y"}', "17 C in X"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_stop_string_ends_an_answer_that_still_has_its_usage(raw, kind):
    route, client = raw(kind)
    route.model = writes("one END two" * 50)
    answer = client.chat(stop=["END", *"VWXYZ"])
    assert (answer.content, answer.finish) == ("one ", "stop")
    assert 0 <= answer.usage[0] - len(tokens_of(route.prompt)) <= 1


def test_reasoning_that_the_prompt_opens_is_not_cut_by_a_stop_string(raw):
    route, client = raw(template=HERMES.replace("assistant\n{% endif", "assistant\n<think>\n{% endif"))
    route.model = writes("Not END yet.\n</think>\n\nNow END of it")
    answer = client.chat(tools=None, stop="END")
    assert (answer.reasoning.strip(), answer.content, "stop" in route.asked[0].body) == ("Not END yet.", "Now ", False)


def test_an_image_and_the_native_mode_take_the_chat_route(pair):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    for mode, content in (("auto", [image]), ("native", "Hello.")):
        engine, client = pair("llamacpp", model={"tool_mode": mode})
        route = RawRoute(engine, "llamacpp", HERMES)
        engine.routes["/props"]["modalities"]["vision"] = True
        client.chat(messages=[{"role": "user", "content": content}])
        assert (route.asked, engine.sent["tools"][0]) == ([], WEATHER)


def test_an_engine_whose_raw_route_is_closed_gets_the_chat_route(pair):
    engine, client = pair("llamacpp")
    engine.routes["/props"]["chat_template"] = HERMES
    engine.script = says(CALL)
    assert client.both().calls


def test_a_template_that_only_llama_server_can_render_is_rendered_there(pair):
    engine, client = pair("llamacpp")
    route = RawRoute(engine, "llamacpp", "{% unheard_of %}")
    engine.routes["/apply-template"] = lambda body: whole(
        {"prompt": "".join(f"<|{m['role']}|>{m['content']}" for m in body["messages"]) + "<|assistant|>"}
    )
    route.model = writes(CALL)
    assert client.both().calls
    assert route.prompt.endswith("<|user|>Hello.<|assistant|>")


def test_tgis_errors_and_broken_streams_are_failures(pair, tmp_path):
    (tmp_path / "t.jinja").write_text(HERMES)
    engine, client = pair("tgi", model={"chat_template": "t.jinja"})
    too_long = "Input validation error: `inputs` must have less than 4096 tokens. Given: 5000"
    for record, status, code in (
        ({"error": "Model is overloaded", "error_type": "overloaded"}, 429, "rate_limit_exceeded"),
        ({"error": too_long, "error_type": "validation"}, 400, "context_length_exceeded"),
        ({"token": {"text": "Hi", "special": False}}, 502, "backend_error"),
    ):
        engine.routes["/generate_stream"] = lambda _, record=record: Reply([event(record)])
        answer = client.chat()
        assert (answer.status, answer.error["code"]) == (status, code)


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config.json": json.dumps({"chat_template": [{"name": "tool_use", "template": HERMES}]})},
        {"tokenizer_config.json": json.dumps({"bos_token": {"content": BOS}}), "chat_template.jinja": HERMES},
        {},
    ],
    ids=["in the configuration", "in a file", "not there"],
)
def test_tgis_template_comes_from_its_models_repository(pair, tmp_path, monkeypatch, files):
    def download(repository, name, revision):
        assert (repository, revision) == ("maker/model", "abc")
        (tmp_path / name).write_text(files[name])
        return tmp_path / name

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    engine, client = pair("tgi")
    engine.routes["/info"] |= {"model_id": "maker/model", "model_sha": "abc"}
    route = RawRoute(engine, "tgi")
    route.model, engine.script = writes(CALL), says(CALL)
    assert client.chat().calls
    assert (len(route.asked), len(engine.requests)) == ((1, 0) if files else (0, 1))


def test_ollama_gives_up_a_context_that_does_not_fit_in_memory(pair, tmp_path):
    (tmp_path / "t.jinja").write_text(HERMES)
    engine, client = pair("ollama", model={"chat_template": "t.jinja"})
    route = RawRoute(engine, "ollama")
    engine.routes["/api/ps"] = {"models": [{"name": "real:latest", "context_length": 8192}]}
    answer, failure = engine.routes["/api/generate"], whole({"error": "model requires more system memory"}, 500)
    engine.routes["/api/generate"] = lambda body: failure if body["options"]["num_ctx"] > 32768 else answer(body)
    statuses = [client.chat(messages=[{"role": "user", "content": "word " * n}]).status for n in (1, 9000, 90000, 1)]
    assert statuses == [200, 200, 502, 200]
    assert [asked.body["options"]["num_ctx"] for asked in route.asked] == [8192, 32768, 32768]


def test_a_variable_that_the_template_refuses_fails_only_its_own_request(raw):
    route, client = raw(template="{% if mood %}{{ raise_exception('No moods.') }}{% endif %}" + HERMES)
    answer = client.chat(chat_template_kwargs={"mood": "odd"})
    assert (answer.status, "No moods." in answer.error["message"]) == (400, True)
    assert (client.chat().content, len(route.asked)) == ("Hi.", 1)


def test_half_a_character_or_a_huge_number_in_a_tool_is_no_failure(raw):
    route, client = raw()
    parameters = {"properties": {"n": {"type": "integer", "maximum": 10**30}}, "required": ["n"]}
    route.model = writes('{"n": 1}')
    for description in ("\ud83d", "Whole."):
        tool = {"function": {"name": "f", "strict": True, "description": description, "parameters": parameters}}
        assert client.chat(tools=[tool], tool_choice={"function": {"name": "f"}}).calls == [("f", {"n": 1})]


def test_a_model_without_a_tool_template_is_cued_after_each_round_of_results(raw):
    route, client = raw(template=PLAIN)
    client.chat(messages=history())
    first = route.prompt
    client.chat(messages=history() + history()[1:])
    assert (route.prompt.startswith(first), route.prompt.count("If that is enough")) == (True, 2)
