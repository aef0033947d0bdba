"""Chooses each token by a request's sampling fields. The model's own defaults fill in for those that it leaves out."""

from collections import Counter
from typing import Any, Final

import torch
from transformers import (
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from backends.errors import InvalidRequestError
from backends.jsontext import Json

SAMPLING_OPTIONS: Final = frozenset(
    {
        *("temperature", "top_p", "top_k", "min_p", "seed"),
        *("presence_penalty", "frequency_penalty", "repetition_penalty", "logit_bias"),
    }
)
_GREEDY_BELOW = 1e-5


class Sampler:
    def __init__(self, options: Json, defaults: Any, prompt: list[int]) -> None:
        def option(name: str) -> Any:
            return options.get(name, getattr(defaults, name, None))

        self._temperature = options.get("temperature", (defaults.temperature or 1.0) if defaults.do_sample else 0.0)
        self._presence, self._frequency = options.get("presence_penalty", 0), options.get("frequency_penalty", 0)
        self._bias = options.get("logit_bias") or {}
        self._seed, self._random = options.get("seed"), None
        self._seen, self._written = set(prompt), Counter[int]()
        penalty = option("repetition_penalty")
        self._repetition = RepetitionPenaltyLogitsProcessor(float(penalty)) if penalty not in (None, 1) else None
        top_k, top_p, min_p = option("top_k") or 0, option("top_p"), option("min_p")
        self._filters = [
            *([TopKLogitsWarper(top_k)] if top_k > 0 else ()),
            *([TopPLogitsWarper(top_p)] if top_p is not None and top_p < 1 else ()),
            *([MinPLogitsWarper(min_p)] if min_p else ()),
        ]

    def choose(self, logits: Any, forbidden: Any = None) -> int:
        scores = self._penalised(logits.clone()[None])
        if forbidden is not None:
            scores.masked_fill_(forbidden.to(scores.device), -torch.inf)
        if self._temperature < _GREEDY_BELOW:
            token = int(scores.argmax())
        else:
            scores = scores / self._temperature
            for narrow in self._filters:
                scores = narrow(None, scores)
            if self._seed is not None and self._random is None:
                self._random = torch.Generator(scores.device).manual_seed(self._seed % 2**64)
            token = int(torch.multinomial(scores.softmax(-1), 1, generator=self._random))
        return token

    def note(self, token: int) -> None:
        """Counts a token as written, whether it was chosen or forced."""
        self._seen.add(token)
        self._written[token] += 1

    def _penalised(self, scores: Any) -> Any:
        if self._repetition:
            scores = self._repetition(torch.tensor([list(self._seen)], device=scores.device), scores)
        if self._written and (self._presence or self._frequency):
            counts = scores.new_tensor(list(self._written.values()))
            scores[0, list(self._written)] -= self._presence + self._frequency * counts
        if self._bias:
            if not all(key.isdecimal() and int(key) < scores.shape[-1] for key in self._bias):
                raise InvalidRequestError(
                    "The keys of logit_bias must be ids of the model's tokens.", param="logit_bias"
                )
            scores[0, [int(key) for key in self._bias]] += scores.new_tensor(list(self._bias.values()))
        return scores
