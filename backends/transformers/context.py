"""A sequence of tokens with the model's state for it, which can be taken back to an earlier token."""

from copy import deepcopy
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from transformers import DynamicCache, DynamicLayer

PREFILL_STEP = 512  # A long prompt is read in steps, so that it too can be cancelled.
_MIN_SPARE = 256
_MAX_CHECKPOINTS = 6


class _GrowingLayer(DynamicLayer):  # type: ignore[misc]
    """The stock layer copies all keys and values at every token, which in a long context doubles the time."""

    def __init__(self, **_: Any) -> None:
        super().__init__()
        self.buffers: list[Any] = []

    def update(self, keys: Any, values: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
        start = self.get_seq_length()
        end = start + keys.shape[-2]
        if not self.buffers or end > self.buffers[0].shape[-2]:
            room = end + max(_MIN_SPARE, end // 4)
            grown = [new.new_empty((*new.shape[:-2], room, new.shape[-1])) for new in (keys, values)]
            for buffer, old in zip(grown, self.buffers, strict=False):
                buffer[..., :start, :] = old[..., :start, :]
            self.buffers, self.device, self.is_initialized = grown, keys.device, True
        self.buffers[0][..., start:end, :], self.buffers[1][..., start:end, :] = keys, values
        self.keep(end)
        return self.keys, self.values

    def keep(self, length: int) -> None:
        if self.buffers:
            self.keys, self.values = (buffer[..., :length, :] for buffer in self.buffers)


class Context:
    """Full attention can be cut anywhere. Sliding windows and linear attention forget, and need checkpoints."""

    def __init__(self, model: Any) -> None:
        self.text = ""  # A character for each token, since strings are searched and compared fast.
        self.anchor = 0  # The length of the last prompt, without what a continuation has added.
        self._model, self._cache = model, DynamicCache(config=model.config)
        layers = self._cache.layers
        layers[:] = [_GrowingLayer() if type(layer) is DynamicLayer else layer for layer in layers]
        self._forgetful = [index for index, layer in enumerate(layers) if type(layer) is not _GrowingLayer]
        self._checkpoints: dict[int, list[Any]] = {}
        self.checkpoint()

    @property
    def forgets(self) -> bool:
        return bool(self._forgetful)

    def feed(self, tokens: str, rows: int) -> Any:
        """One pass through the model. Gives the logits after each of the last `rows` tokens."""
        ids = torch.tensor([list(map(ord, tokens))], device=self._model.device)
        output = self._model(input_ids=ids, cache=self._cache, use_cache=True, logits_to_keep=rows)
        self.text += tokens
        return output.logits[0, -rows:].float()

    def extend_layer(self, layer: int, keys: Any, values: Any) -> Any:
        """All its keys and values. For a pass that is not this context's own, which then adds to `text`."""
        return self._cache.layers[layer].update(keys, values)

    def drop_unfinished(self) -> None:
        """Takes back what `extend_layer` has added beyond `text`."""
        self._restore(len(self.text), [])

    def checkpoint(self) -> None:
        if not self.forgets or len(self.text) in self._checkpoints:
            return
        self._checkpoints[len(self.text)] = deepcopy([self._cache.layers[index] for index in self._forgetful])
        if len(self._checkpoints) > _MAX_CHECKPOINTS:
            # The one that saves the least goes, so that some stay early, where conversations share their start.
            gaps = pairwise(sorted(self._checkpoints)[:-2])
            del self._checkpoints[min(gaps, key=lambda gap: gap[1] - gap[0])[1]]

    def forget_checkpoint(self, length: int) -> None:
        if length > self.anchor:
            self._checkpoints.pop(length, None)

    def reachable(self, length: int) -> int:
        """The longest start, of at most this length, that it can go back to."""
        if not self.forgets or length == len(self.text):
            return length
        return max(place for place in self._checkpoints if place <= length)

    def rewind(self, length: int) -> None:
        """Goes back as little as it can."""
        length = self.reachable(length)
        if length < len(self.text):
            self._restore(length, self._checkpoints.get(length, []))

    def copy(self, length: int) -> "Context":
        """Of a start that is reachable."""
        twin = Context(self._model)
        for own, layer in zip(self._cache.layers, twin._cache.layers, strict=True):
            if type(own) is _GrowingLayer and own.buffers and length:
                layer.update(own.keys[..., :length, :], own.values[..., :length, :])
        present = [self._cache.layers[index] for index in self._forgetful]
        twin.text, twin._checkpoints = self.text, self._checkpoints
        twin._restore(length, present if length == len(self.text) else self._checkpoints.get(length, []))
        return twin

    def _restore(self, length: int, states: list[Any]) -> None:
        layers = self._cache.layers
        for index, state in zip(self._forgetful, deepcopy(states), strict=True):  # Some layers change in place.
            layers[index] = state
        for layer in layers:
            if type(layer) is _GrowingLayer:
                layer.keep(length)
        self.text = self.text[:length]
        self._checkpoints = {place: saved for place, saved in self._checkpoints.items() if place <= length}

    @property
    def token_size(self) -> int:
        """In bytes, where no layer forgets."""
        return sum(int(buffer[..., 0, :].nbytes) for layer in self._cache.layers for buffer in layer.buffers)

    @property
    def size(self) -> int:
        """In bytes."""
        storages: dict[int, int] = {}

        def visit(value: Any) -> None:
            if isinstance(value, torch.Tensor):
                storage = value.untyped_storage()
                storages[storage.data_ptr()] = storage.nbytes()
            elif isinstance(value, dict | list):
                for item in value.values() if isinstance(value, dict) else value:
                    visit(item)

        visit([vars(layer) for layers in (self._cache.layers, *self._checkpoints.values()) for layer in layers])
        return sum(storages.values())


class Pass(NamedTuple):
    """The arguments of `Context.feed`, for whoever runs the model."""

    context: Context
    tokens: str
    rows: int
