"""Holds the output to a grammar, with llguidance."""

import logging
import re
from functools import lru_cache
from typing import Any

import torch
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper
from llguidance.hf import from_tokenizer

logger = logging.getLogger("callgate")


class _Vocabulary:
    """In it only the end tokens are special. So a grammar spells a marker as text, be it one token or several."""

    bos_token_id = None

    def __init__(self, tokenizer: Any, size: int, ends: list[int]) -> None:
        own = from_tokenizer(tokenizer, max(size, len(tokenizer)), ends, slices=[])
        added = {number: token.content for number, token in tokenizer.added_tokens_decoder.items()}
        self.tokens = [added[n].encode() if n in added else own.decode_bytes([n]) for n in range(own.vocab_size)]
        self.eos_token_id, self.special_token_ids = ends[0], ends
        self._own = own
        self._markers = {text.encode(): number for number, text in added.items() if number not in ends}
        self._marker = re.compile(b"(%b)" % b"|".join(map(re.escape, sorted(self._markers, key=len, reverse=True))))
        for number in (*ends, *range(len(tokenizer), own.vocab_size)):  # Many models have more rows than tokens.
            self.tokens[number] = b"\xff" + self.tokens[number]  # How llguidance tells a special token from its text.

    def __call__(self, text: bytes) -> list[int]:
        pieces = self._marker.split(text) if self._markers else [text]
        return [
            token
            for number, piece in enumerate(pieces)
            for token in ([self._markers[piece]] if number % 2 else self._own.tokenize_bytes(piece))
        ]


class Constraint:
    def __init__(self, matcher: Any, tokenizer: Any, width: int) -> None:
        self._matcher, self._tokenizer, self._width = matcher, tokenizer, width

    @property
    def is_met(self) -> bool:
        return bool(self._matcher.is_accepting())

    @property
    def has_failed(self) -> bool:
        """It has run into one of llguidance's limits."""
        return bool(self._matcher.is_error())

    def forbidden(self) -> Any:
        allowed = torch.frombuffer(bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8)
        return None if self.has_failed else allowed[: self._width] == 0

    def note(self, token: int) -> None:
        self._matcher.consume_token(token)

    def forced(self) -> list[int]:
        """The tokens that the grammar dictates next."""
        # llguidance leaves the last ones to the model, since they could merge with what follows. Here nothing does.
        whole = self._tokenizer.tokenize_bytes(self._matcher.compute_ff_bytes())
        if whole and (trial := self._matcher.deep_copy()).consume_tokens(whole) and trial.is_accepting():
            return list(whole)
        return list(self._matcher.compute_ff_tokens())

    def allowed_start(self, tokens: list[int]) -> int:
        return int(self._matcher.validate_tokens(tokens))


class Grammars:
    def __init__(self, tokenizer: Any, width: int, ends: list[int]) -> None:
        self._tokenizer = LLTokenizer(TokenizerWrapper(_Vocabulary(tokenizer, width, ends)), eos_token=ends)
        self._width = width
        self._compiled = lru_cache(maxsize=64)(self._compile)

    def constraint(self, grammar: str) -> Constraint | None:
        """None if it does not compile. The gate then still checks what the model writes."""
        matcher = self._compiled(grammar)
        return None if matcher.is_error() else Constraint(matcher.deep_copy(), self._tokenizer, self._width)

    def _compile(self, grammar: str) -> Any:
        matcher = LLMatcher(self._tokenizer, grammar, log_level=0)
        if matcher.is_error():  # Without its message, which quotes the client's schema.
            logger.warning("A schema cannot be met or is too complex for a grammar, so it is only validated.")
        return matcher
