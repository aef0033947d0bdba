"""The official SDK, through the gateway, to a real llama-server, a real Ollama and the bundled engine."""

import json
import logging
import time

import openai
import pytest

from tests.support.apis import anthropic_tool, flat
from tests.support.lab import TOOL, conversation

HELLO = [{"role": "user", "content": "Name three rivers."}]
WITH_TOOLS = ["llamacpp", "llamacpp-native", "openai", "ollama", "ollama-native", "bundled"]
WITHOUT_TOOLS = ["llamacpp-plain", "ollama-plain", "bundled-plain"]  # Their templates have no place for tools.


def complete(client, stream, **fields):
    fields = {"model": "m", "temperature": 0, "max_tokens": 80} | fields
    if not stream:
        return client.sdk.chat.completions.create(**fields)
    with client.sdk.chat.completions.stream(stream_options={"include_usage": True}, **fields) as events:
        return events.get_final_completion()


def complete_loop(client, stream):
    messages = conversation()
    first = complete(client, stream, messages=messages, tools=[TOOL])
    message = first.choices[0].message
    assert first.choices[0].finish_reason == "tool_calls", message
    [call] = message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("get_weather", {"city": "Paris"})
    assert message.content in (None, "")
    assert first.usage.prompt_tokens > 200
    messages += [message, {"role": "tool", "tool_call_id": call.id, "content": "17 C"}]
    [answer] = complete(client, stream, messages=messages, tools=[TOOL]).choices
    assert (answer.message.content, answer.message.tool_calls, answer.finish_reason) == ("Paris 17 C.", None, "stop")


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("name", WITH_TOOLS + WITHOUT_TOOLS)
def test_the_sdk_completes_a_tool_loop(lab, name, stream):
    complete_loop(lab[name], stream)


def past_turns():
    messages = conversation()
    for question, asking, result, answer in zip(*(messages[start::4] for start in range(4)), strict=False):
        yield question, asking["tool_calls"][0], result["content"], answer


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("name", ["llamacpp", "llamacpp-native", "ollama", "bundled"])
def test_the_sdk_completes_a_tool_loop_on_responses(lab, name, stream):
    responses, items, fields = lab[name].sdk.responses, [], {"model": "m", "tools": [flat(TOOL)]}

    def respond(**given):
        given |= fields | {"temperature": 0, "max_output_tokens": 80}
        if not stream:
            return responses.create(**given)
        with responses.stream(**given) as events:
            return events.get_final_response()

    for question, call, result, answer in past_turns():
        items += [question, {"type": "function_call", "call_id": call["id"], **call["function"]}]
        items += [{"type": "function_call_output", "call_id": call["id"], "output": result}, answer]
    first = respond(input=(items := [*items, conversation()[-1]]))
    [call] = first.output
    assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Paris"})
    assert responses.input_tokens.count(input=items, **fields).input_tokens == first.usage.input_tokens
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "17 C"}
    assert respond(input=[result], previous_response_id=first.id).output_text == "Paris 17 C."


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("name", ["llamacpp", "llamacpp-native", "ollama", "bundled"])
def test_anthropics_sdk_completes_a_tool_loop(lab, name, stream):
    api, messages = lab[name].anthropic.messages, []
    fields = {"model": "m", "tools": [anthropic_tool(TOOL)], "messages": messages}

    def create(**given):
        given |= fields | {"extra_body": {"temperature": 0}, "max_tokens": 32000}
        if not stream:
            return api.create(**given)
        with api.stream(**given) as events:
            return events.get_final_message()

    def result_of(call_id, text):
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": text}]}

    for question, call, result, answer in past_turns():
        use = {"type": "tool_use", "id": call["id"], "name": "get_weather"}
        use["input"] = json.loads(call["function"]["arguments"])
        messages += [question, {"role": "assistant", "content": [use]}, result_of(call["id"], result), answer]
    messages.append(conversation()[-1])
    [call] = (first := create()).content
    assert (call.name, call.input, first.stop_reason) == ("get_weather", {"city": "Paris"}, "tool_use")
    assert api.count_tokens(**fields).input_tokens == first.usage.input_tokens + first.usage.cache_read_input_tokens
    messages += [{"role": "assistant", "content": first.content}, result_of(call.id, "17 C")]
    last = create(stop_sequences=[" C"])
    assert (last.content[0].text, last.stop_reason, last.stop_sequence) == ("Paris 17", "stop_sequence", " C")


def test_markers_invented_in_a_go_template_are_learned(lab, caplog):
    caplog.set_level(logging.INFO, "callgate")
    for stream in (False, True):
        complete_loop(lab["ollama-invented"], stream)
    [choice] = [record.getMessage() for record in caplog.records if "dialect" in record.getMessage()]
    assert "has the dialect derived" in choice
    assert "</wield>" in choice


@pytest.mark.parametrize("name", WITH_TOOLS)
def test_a_call_that_the_limit_cuts_off_is_left_out(lab, name):
    answer = lab[name].both(messages=conversation(), tools=[TOOL], temperature=0, max_tokens=21)
    assert (answer.calls, answer.finish, answer.usage[1]) == ([], "length", 21)


@pytest.mark.parametrize("name", ["llamacpp", "openai"])
def test_no_request_is_lost_where_llama_server_closes_a_connection_after_a_stream(lab, name):
    client = lab[name]
    for _ in range(60):
        assert client.chat(messages=HELLO, tools=None, stream=True, max_tokens=1).error is None


@pytest.mark.parametrize("name", WITH_TOOLS)
def test_logprobs_spell_the_content(lab, name):
    for stream in (False, True):
        answer = lab[name].chat(
            messages=HELLO, tools=None, max_tokens=6, temperature=0, logprobs=True, top_logprobs=2, stream=stream
        )
        assert "".join(token["token"] for token in answer.tokens) == answer.content != ""
        assert {len(token["top_logprobs"]) for token in answer.tokens} == {2}


@pytest.mark.parametrize("name", WITH_TOOLS)
def test_a_stop_string_ends_the_text(lab, name):
    plain = [message for message in conversation() if message["content"] and message["role"] != "tool"]
    answer = lab[name].both(messages=plain, tools=None, max_tokens=16, temperature=0, stop="7 C")
    assert (answer.content, answer.finish) == ("Paris 1", "stop")


@pytest.mark.parametrize("name", WITH_TOOLS)
def test_each_of_several_choices_is_sampled_anew(lab, name):
    answer = complete(lab[name], False, messages=HELLO, n=3, temperature=1.5, seed=1, max_tokens=12)
    assert [choice.index for choice in answer.choices] == [0, 1, 2]
    assert len({choice.message.content for choice in answer.choices}) > 1


@pytest.mark.parametrize("name", WITH_TOOLS)
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_prompt_too_long_has_the_code_that_agents_act_on(lab, name, stream):
    with pytest.raises(openai.BadRequestError) as refusal:
        complete(lab[name], stream, messages=[{"role": "user", "content": "river " * 9000}])
    assert refusal.value.code == "context_length_exceeded"


@pytest.mark.parametrize("name", ["llamacpp", "ollama", "bundled"])
def test_an_image_for_a_text_model_is_refused(lab, name):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    answer = lab[name].chat(messages=[{"role": "user", "content": [image]}])
    assert (answer.status, "takes no images" in answer.error["message"]) == (400, True)


@pytest.mark.parametrize("name", ["llamacpp", "ollama"])
def test_an_engine_is_recognised_from_its_address(lab, serve, name):
    client = serve({"backends": {"upstream": {"url": lab.url(name)}}})
    listed = [model.id for model in client.sdk.models.list()]
    model = "small" if name == "llamacpp" else "ollama:latest"
    assert model in listed
    assert client.chat(model=model, messages=conversation(), tools=[TOOL], temperature=0, max_tokens=80).calls


@pytest.mark.filterwarnings("ignore:deprecated")  # The SDK's word for this route.
@pytest.mark.parametrize("name", ["llamacpp", "ollama"])
def test_completions_are_relayed(lab, name):
    fields = {"model": "m", "prompt": "One, two, three,", "max_tokens": 4, "temperature": 0}
    whole = lab[name].sdk.completions.create(**fields)
    chunks = lab[name].sdk.completions.create(stream=True, **fields)
    assert whole.model == "m"
    assert "".join(choice.text for chunk in chunks for choice in chunk.choices) == whole.choices[0].text != ""


def test_embeddings_are_relayed(lab):
    answer = lab["llamacpp-embeddings"].sdk.embeddings.create(model="m", input=["a river", "a lake"])
    assert (answer.model, [len(item.embedding) for item in answer.data]) == ("m", [576, 576])


def test_a_client_that_leaves_stops_the_bundled_engine(lab):
    client = lab["bundled"]
    endless = client.body(messages=HELLO, tools=None, stream=True, logit_bias={"2": -100})
    with client.http.stream("POST", "/v1/chat/completions", json=endless) as response:
        next(response.iter_lines())
    # An engine that went on for the thousands of tokens left would keep this process busy for minutes.
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.3)
        if time.process_time() - before < 0.05:
            break
    else:
        pytest.fail("the engine is still working")


def test_the_bundled_engine_repeats_itself_under_a_seed(lab):
    fields = {"messages": HELLO, "tools": None, "max_tokens": 10, "temperature": 1.2, "top_p": 0.9, "top_k": 40}
    fields |= {"frequency_penalty": 0.5, "repetition_penalty": 1.1, "min_p": 0.01}
    assert lab["bundled"].both(seed=5, **fields).content != lab["bundled"].chat(seed=6, **fields).content


def test_a_model_that_cannot_be_loaded_is_named(lab, serve, tmp_path):
    assert lab["bundled"].chat(max_tokens=1).finish
    assert lab["bundled"].http.get("/readyz").status_code == 200
    (tmp_path / "empty").mkdir()
    client = serve({"backends": {"b": {"type": "transformers"}}, "models": {"m": {"backend": "b", "model": "empty"}}})
    answer = client.chat()
    assert (answer.status, "cannot load empty" in answer.error["message"]) == (503, True)
    assert client.http.get("/readyz").status_code == 503
