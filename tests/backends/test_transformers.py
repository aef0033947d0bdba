"""The bundled engine's cache, drafts and limits."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.tiny import ARCHITECTURES, ask, load, save_tiny_model, write, write_together

WORDS = ["river", "stone", "the", "of", "runs", "blue", "seven", "and", "under", "light", ",", "."]
FEW_TOKENS = {"logit_bias": {str(token): 100 for token in range(1000, 1004)}}  # So that drafts both hold and fail.


def prose(rng, count):
    return " ".join(rng.choices(WORDS, k=count))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: save_tiny_model(tmp_path_factory.mktemp("tiny"), name) for name in ARCHITECTURES}


@pytest.fixture
def folder(folders):
    return folders["full attention"]


def plain_generate(folder, prompt, limit, bias):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    given = tokenizer(prompt, return_tensors="pt", add_special_tokens=False)
    biased = {"sequence_bias": [[[int(token)], float(size)] for token, size in bias.items()]} if bias else {}
    tokens = AutoModelForCausalLM.from_pretrained(folder).generate(
        **given, max_new_tokens=limit, do_sample=False, **biased
    )
    return tokenizer.decode(tokens[0, given.input_ids.shape[1] :]).rstrip("\ufffd")  # Half a character is not sent.


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_conversations_that_share_a_prefix_each_get_what_plain_generate_gives(folders, architecture, seeds):
    engine, passes, written = load(folders[architecture]), 0, 0
    for rng in seeds(1):
        system = prose(rng, 700)
        prompts = [system] * 3
        for turn in range(9):
            earlier = prompts[turn % 3]
            prompts[turn % 3] = prompt = f"{earlier}<|im_start|>{prose(rng, 30)}<|im_end|>"
            options = FEW_TOKENS if turn % 2 else {}
            text, usage, _, batches = write(engine, prompt, 60, options=options)
            assert text == plain_generate(folders[architecture], prompt, 60, options.get("logit_bias"))
            assert usage.cached >= (0, 512, 512, *[usage.prompt - 120] * 6)[turn]
            prompts[turn % 3] += text[: len(text) // 2]  # As when a template spells the answer in its own way.
            passes, written = passes + batches, written + usage.completion
    assert passes < written


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_requests_that_run_together_or_are_cancelled_do_not_disturb_each_other(folders, architecture, seeds):
    engine, rng = load(folder := folders[architecture]), next(seeds(1))
    prompts = [prose(rng, size) for size in (40, 3, 700, 300)]
    prompts.append(prompts[0])
    asked = [ask(prompt, 20) for prompt in prompts]
    engine.advance(cancelled := [engine.generate(generation) for generation in asked[:3]])
    for steps in cancelled:
        steps.close()
    expected = [plain_generate(folder, prompt, 20, None) for prompt in prompts]
    assert [text for text, *_ in write_together(engine, asked)] == expected
    assert bool(engine.packed_tokens) == (architecture == "full attention")


def test_seeds_grammars_and_drafts_hold_in_a_packed_pass(folder):
    asked = [
        ask("One two", 60, 0.3, 5, options=FEW_TOKENS),
        ask("One two", 30, 1, 6),
        ask("Say:", 50, grammar='start: "It is " ("yes" | "no") ", and then " /[a-z]{3,9}/ "."'),
    ]
    engine, passes = load(folder), []
    alone = [write_together(engine, [generation])[0] for generation in asked]
    engine.model.register_forward_hook(lambda *_: passes.append(1))
    assert [text for text, *_ in write_together(engine, asked)] == [text for text, *_ in alone]
    assert len(passes) == max(batches for *_, batches in alone)


def test_after_a_packed_pass_fails_its_requests_run_alone(folder):
    engine, asked = load(folder), [ask("One two", 9), ask("Three", 9)]

    def fail_if_packed(_, given, named):
        if "packed" in named:
            raise MemoryError

    engine.model.model.layers[1].register_forward_pre_hook(fail_if_packed, with_kwargs=True)
    assert [text for text, *_ in write_together(engine, asked)] == [
        plain_generate(folder, generation.prompt, 9, None) for generation in asked
    ]


def test_a_model_that_mixes_tokens_outside_attention_is_not_packed(folder):
    from transformers import AutoModelForCausalLM

    from backends.transformers.packing import enable_packing

    model = AutoModelForCausalLM.from_pretrained(folder)
    model.model.layers[0].mlp.register_forward_hook(lambda _, given, rows: rows.cumsum(1))
    assert enable_packing(model) is None


def test_drafts_change_neither_a_seeded_sample_nor_the_limit(folder, monkeypatch):
    engine, fields = load(folder), {"temperature": 0.3, "seed": 5, "options": FEW_TOKENS | {"frequency_penalty": 0.01}}
    text, usage, finish, _ = write(engine, "One two", 101, **fields)
    monkeypatch.setattr("backends.transformers.drafts.Drafter.draft", lambda *_: "")
    assert (write(engine, "One two", 101, **fields)[0], usage.completion, finish.reason) == (text, 101, "length")


def test_forced_tokens_take_one_pass_and_stop_at_the_limit(folder):
    engine, grammar = load(folder), 'start: "The first of two answers is " ("yes" | "no") ", and so it is settled."'
    text, usage, finish, batches = write(engine, "Say:", 50, grammar=grammar)
    assert (text.endswith(", and so it is settled."), finish.by_grammar, usage.completion > 10) == (True, True, True)
    assert batches <= 3
    assert write(engine, "Say:", 3, grammar=grammar)[0::2] == ("The first of", type(finish)("length"))


def test_a_grammar_forbids_the_rows_that_no_token_has(folder):
    from transformers import AutoTokenizer

    from backends.transformers.grammars import Grammars

    size = len(tokenizer := AutoTokenizer.from_pretrained(folder))
    forbidden = Grammars(tokenizer, size + 40, [2]).constraint('start: /[^;]+/ ";"').forbidden()
    assert (forbidden[size:].tolist(), forbidden[:size].sum() < size / 10) == ([True] * 40, True)


def test_a_grammar_that_does_not_compile_leaves_the_model_free(folder):
    engine = load(folder)
    assert write(engine, "Say:", 5, grammar="start: (")[0] == write(engine, "Say:", 5)[0]


@pytest.mark.parametrize("architecture", ["full attention", "linear attention"])
def test_memory_is_flat_over_200_turns(folders, architecture, seeds):
    import torch

    def tensor_bytes():
        gc.collect()
        tensors = [found for found in gc.get_objects() if type(found) is torch.Tensor and not found.is_mkldnn]
        return sum({t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in tensors}.values())

    engine, rng, cap = load(folders[architecture], cache_mb=0.5), next(seeds(1)), 2**19
    before, prompt = tensor_bytes(), ""
    for turn in range(200):
        prompt = (prompt if turn % 10 else "") + prose(rng, 30 if turn != 150 else 3000)
        prompt += write(engine, prompt, 3)[0]
        assert 0 < engine.prefixes.size <= cap
        assert turn % 50 != 49 or tensor_bytes() - before <= cap


@pytest.fixture
def bundled(serve, folder):
    def start(**options):
        backend = {"type": "transformers", "threads": 1, **options}
        return serve({"backends": {"b": backend}, "models": {"m": {"backend": "b", "model": str(folder)}}})

    return start


@pytest.mark.parametrize(("cache_mb", "running"), [(4096, 32), (0.001, 4)])
def test_a_full_queue_is_a_429_and_the_waiting_are_served(bundled, monkeypatch, cache_mb, running):
    from backends.transformers.engine import Engine

    client, release, advance = bundled(max_queue=2, cache_mb=cache_mb), threading.Event(), Engine.advance
    monkeypatch.setattr(Engine, "advance", lambda *given: release.wait(30) and advance(*given))

    def send(_):
        answer = client.chat(tools=None, max_tokens=2)
        if answer.status == 429:
            release.set()
        return answer.status, answer.headers.get("retry-after")

    with ThreadPoolExecutor(running + 3) as pool:
        assert sorted(pool.map(send, range(running + 3)), key=str) == [(200, None)] * (running + 2) + [(429, "5")]


def test_running_out_of_memory_fails_one_request(bundled, monkeypatch):
    import torch

    from backends.transformers.context import Context

    client = bundled()
    expected = client.chat(tools=None, max_tokens=5, temperature=0).content

    def fail_on_cuda(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    for failure in (fail_on_cuda, lambda *_: torch.empty(2**60, dtype=torch.uint8)):
        with monkeypatch.context() as patch:
            patch.setattr(Context, "feed", failure)
            answer = client.chat(tools=None)
        assert (answer.status, answer.error["code"]) == (503, "out_of_memory")
        assert client.chat(tools=None, max_tokens=5, temperature=0).content == expected


def test_the_dtype_can_be_set_and_a_wrong_device_is_named(folder, bundled):
    assert [str(load(folder, dtype=name).model.dtype) for name in ("auto", "bfloat16")] == [
        "torch.float32",
        "torch.bfloat16",
    ]
    answer = bundled(device="abacus").chat()
    assert (answer.status, "abacus" in answer.error["message"]) == (503, True)


def test_without_the_extra_the_error_gives_the_install_command(serve, monkeypatch):
    monkeypatch.setattr("backends.transformers.backend.find_spec", lambda name: name != "llguidance")
    with pytest.raises(Exception, match=r"pip install '\.\[transformers\]'"):
        serve({"backends": {"b": {"type": "transformers"}}, "models": {"m": {"backend": "b"}}})
