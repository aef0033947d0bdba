"""Models with random weights and a real tokenizer, small enough to write thousands of tokens in a test."""

import pytest

from backends.events import Finish, Text, Usage
from backends.generation import Generation
from backends.transformers.options import EngineOptions
from tests.support.real import HUB_MODEL

_SHAPE = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "head_dim": 8}
_LINEAR = {f"linear_{key}_head_dim": 8 for key in ("key", "value")} | {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
ARCHITECTURES = {
    "full attention": ("llama", {}),
    "sliding window": ("gemma3_text", {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]}),
    "linear attention": ("qwen3_5_text", {"layer_types": ["linear_attention", "full_attention"], **_LINEAR}),
    "convolution": ("lfm2", {"layer_types": ["conv", "full_attention"]}),
}


def save_tiny_model(folder, architecture="full attention", markers=()):
    """`markers`: further special tokens."""
    for package in ("torch", "transformers", "llguidance"):
        pytest.importorskip(
            package, reason="The bundled engine is not installed. Run: .venv/bin/pip install -e '.[transformers]'"
        )
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(HUB_MODEL)
    tokenizer.add_tokens(list(markers), special_tokens=True)
    kind, layers = ARCHITECTURES[architecture]
    tokens = {"vocab_size": len(tokenizer), "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}
    config = AutoConfig.for_model(
        kind, num_key_value_heads=2, initializer_range=0.2, max_position_embeddings=8192, **_SHAPE, **tokens, **layers
    )
    torch.manual_seed(1)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def load(folder, **options):
    from backends.transformers.engine import Engine

    return Engine(str(folder), EngineOptions(threads=1, **options))


def ask(prompt, limit, temperature=0, seed=0, **fields):
    options = {"temperature": temperature, "seed": seed} | fields.pop("options", {})
    return Generation([], model="", prompt=prompt, max_tokens=limit, options=options, **fields)


def write_together(engine, generations):
    """For each: the text, the usage, the finish and the number of batches, which is at least that of the passes."""
    batches = {engine.generate(generation): [] for generation in generations}
    running = list(batches)
    while running:
        for steps, outcome in zip(list(running), engine.advance(running), strict=True):
            if isinstance(outcome, Exception):
                raise outcome
            if outcome is None:
                running.remove(steps)
            else:
                batches[steps].append(outcome)
    return [_summary(own) for own in batches.values()]


def write(engine, *given, **fields):
    return write_together(engine, [ask(*given, **fields)])[0]


def _summary(batches):
    events = [event for batch in batches for event in batch]
    usage = [event for event in events if type(event) is Usage][-1]
    assert type(events[-1]) is Finish
    return "".join(event.text for event in events if type(event) is Text), usage, events[-1], len(batches)
