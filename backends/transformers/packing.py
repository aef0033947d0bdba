"""Runs the passes of several requests as one, so that the weights are read once for all of them.

The requests' tokens are laid end to end. Attention is the only layer that mixes tokens, and it runs on each request's
own cache. So grammars, drafts, seeds and prefix reuse work as they do alone, which transformers' own continuous
batching does not offer.
"""

import logging
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface

from backends.transformers.context import PREFILL_STEP, Context, Pass

logger = logging.getLogger("callgate")

_ATTENTION = "callgate_sdpa"
_sdpa = AttentionInterface()["sdpa"]


def groups(passes: list[Pass]) -> Iterator[list[Pass]]:
    """None is longer than a step of one prompt, so none needs more working memory."""
    group: list[Pass] = []
    for one in sorted(passes, key=lambda one: len(one.tokens)):
        if group and sum(len(other.tokens) for other in (*group, one)) > PREFILL_STEP:
            yield group
            group = []
        group.append(one)
    if group:
        yield group


def feed_together(model: Any, passes: list[Pass]) -> list[Any]:
    """What `Context.feed` gives for each. After an error, every context is as it was."""

    def tensor(numbers: Any) -> Any:
        return torch.tensor(numbers, device=model.device)

    spans = [range(len(one.context.text), len(one.context.text) + len(one.tokens)) for one in passes]
    masks = [
        tensor(span)[:, None] >= torch.arange(span.stop, device=model.device) if span[1:] else None for span in spans
    ]
    ends = accumulate(map(len, spans))
    try:
        logits = model(
            input_ids=tensor([[ord(token) for one in passes for token in one.tokens]]),
            position_ids=tensor([[position for span in spans for position in span]]),
            attention_mask=tensor([[[[True]]]]),  # Any mask of four dimensions keeps the model from making one.
            logits_to_keep=tensor(
                [row for one, end in zip(passes, ends, strict=True) for row in range(end - one.rows, end)]
            ),
            use_cache=False,
            packed=list(zip(passes, masks, strict=True)),
        ).logits
    except BaseException:
        for one in passes:
            one.context.drop_unfinished()
        raise
    for one in passes:
        one.context.text += one.tokens
    return list(logits[0].float().split([one.rows for one in passes]))


def _attend(module: Any, query: Any, key: Any, value: Any, mask: Any, *, packed: Any = None, **options: Any) -> Any:
    if packed is None:
        return _sdpa(module, query, key, value, mask, **options)
    sizes = [len(one.tokens) for one, _ in packed]
    pieces = zip(packed, *(whole.split(sizes, dim=2) for whole in (query, key, value)), strict=True)
    outputs = [
        _sdpa(module, queries, *one.context.extend_layer(module.layer_idx, keys, values), own_mask, **options)[0]
        for (one, own_mask), queries, keys, values in pieces
    ]
    return torch.cat(outputs, dim=1), None


@torch.inference_mode()  # type: ignore[untyped-decorator]
def enable_packing(model: Any) -> int | None:
    """The bytes of cache that a token takes, or None if this model's passes cannot be packed."""
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    # These scale all positions of a pass by the highest.
    if rope.get("rope_type") in ("dynamic", "longrope") or Context(model).forgets:
        return None
    if model.config._attn_implementation != "sdpa":
        return None
    AttentionInterface.register(_ATTENTION, _attend)
    AttentionMaskInterface.register(_ATTENTION, AttentionMaskInterface()["sdpa"])
    try:
        model.set_attn_implementation(_ATTENTION)
        if size := _checked_token_size(model):
            return size
    except Exception as error:  # A model's own code can object in any way.
        logger.debug("The model refuses a packed pass: %s", error)
    model.set_attn_implementation("sdpa")
    return None


def _checked_token_size(model: Any) -> int | None:
    """A model may mix tokens outside attention, or cache something else than it attends to. So it is tried."""
    texts = ["".join(map(chr, range(start, start + 8))) for start in (40, 70)]
    alone = torch.cat([Context(model).feed(text, 8)[[5, 7]] for text in texts])
    contexts = [Context(model), Context(model)]
    contexts[1].feed(texts[1][:3], 1)
    packed = feed_together(model, [Pass(c, text[len(c.text) : 6], 1) for c, text in zip(contexts, texts, strict=True)])
    after = [context.feed(text[6:], 1) for context, text in zip(contexts, texts, strict=True)]
    error = (torch.cat([packed[0], after[0], packed[1], after[1]]) - alone).norm() / alone.norm()
    return contexts[0].token_size if error < max(1e-3, 8 * torch.finfo(model.dtype).eps) else None
