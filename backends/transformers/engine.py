"""One loaded model, with what it keeps between requests. Only the worker thread calls `advance`."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from backends.backend import ModelInfo
from backends.errors import BackendError, BackendUnavailableError, ContextLengthError
from backends.events import Event
from backends.generation import AS_TEXT, REASONING_OPTIONS, Generation, with_control_ids
from backends.jsontext import mend_surrogates
from backends.transformers.context import Pass
from backends.transformers.decoding import Decoding, Steps
from backends.transformers.grammars import Grammars
from backends.transformers.linear import pack_projections
from backends.transformers.options import EngineOptions
from backends.transformers.packing import enable_packing, feed_together, groups
from backends.transformers.prefixes import Prefixes
from backends.transformers.sampling import SAMPLING_OPTIONS, Sampler

logger = logging.getLogger("callgate")


class Engine:
    def __init__(self, source: str, options: EngineOptions) -> None:
        self.device = options.device if options.device != "auto" else "cuda" if torch.cuda.is_available() else "cpu"
        self._threads = options.threads
        # In 16 bits, most CPUs are slower, and a token can depend on what was cached or drafted.
        dtype = "float32" if (options.dtype, self.device) == ("auto", "cpu") else options.dtype
        if self.device == "cpu":  # Or a pass of several tokens copies every key once for each head that shares it.
            os.environ.setdefault("TRANSFORMERS_SDPA_FORCE_GQA", "1")
        self._tokenizer = tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=options.trust_remote_code)
        self.model = AutoModelForCausalLM.from_pretrained(
            source, dtype=dtype, trust_remote_code=options.trust_remote_code
        )
        self.model.to(self.device).eval()
        if self.device == "cpu":
            pack_projections(self.model)
        config, given = self.model.config.get_text_config(), self.model.generation_config.eos_token_id
        ends = (tokenizer.eos_token_id, *(given if isinstance(given, list) else [given]))
        self._ends = [token for token in dict.fromkeys(ends) if token is not None]
        try:
            self._grammars: Grammars | None = Grammars(tokenizer, config.vocab_size, self._ends)
        except ValueError as error:
            self._grammars = None
            logger.warning(
                "llguidance cannot read the tokenizer of %s (%s), so calls are only validated.", source, error
            )
        cache_bytes, token_size = int(options.cache_mb * 2**20), enable_packing(self.model)
        self.prefixes = Prefixes(self.model, cache_bytes)
        self._packs = token_size is not None
        self.packed_tokens = cache_bytes // token_size if token_size else 0  # How many the running requests may hold.
        added = tokenizer.added_tokens_decoder.items()
        self.control_ids = {token.content: number for number, token in added if token.special}
        templates = tokenizer.chat_template
        self.info = ModelInfo(
            engine=f"transformers {version('transformers')} on {self.device}",
            tools="none",
            chat=False,
            raw=True,
            schemas="enforced" if self._grammars else "none",
            grammars=True,
            vision=False,
            context=getattr(config, "max_position_embeddings", None),
            options=SAMPLING_OPTIONS | REASONING_OPTIONS,
            template=templates.get("tool_use", templates.get("default")) if isinstance(templates, dict) else templates,
            template_tokens={key: getattr(tokenizer, key) or "" for key in ("bos_token", "eos_token")},
            response_template=tokenizer.response_template,
        )

    @torch.inference_mode()  # type: ignore[untyped-decorator]
    def advance(self, running: list[Steps]) -> list[list[Event] | Exception | None]:
        """Takes each request through one pass. It gets its events, or its error, or None if it has ended."""
        if self._threads and self._threads != torch.get_num_threads():  # It holds for the thread that sets it.
            torch.set_num_threads(self._threads)
        outcomes = {steps: _outcome(steps.send, None) for steps in running}
        askers = {outcome: steps for steps, outcome in outcomes.items() if type(outcome) is Pass}
        for group in groups(list(askers)):
            for one, logits in zip(group, self._feed(group), strict=True):
                steps = askers[one]
                outcomes[steps] = _outcome(steps.throw if isinstance(logits, Exception) else steps.send, logits)
        return list(outcomes.values())

    def _feed(self, passes: list[Pass]) -> list[Any]:
        if self._packs and len(passes) > 1:
            with suppress(Exception):  # They then run alone, so that only the request at fault fails.
                return feed_together(self.model, passes)
        return [_outcome(one.context.feed, one.tokens, one.rows) for one in passes]

    def generate(self, generation: Generation) -> Steps:
        """For `advance`."""
        try:
            yield from self._decode(generation)
            return
        except (RuntimeError, MemoryError) as error:
            cause = str(error).partition("\n")[0][:300]
            if not isinstance(error, torch.OutOfMemoryError | MemoryError) and "allocate memory" not in cause:
                logger.exception("The bundled engine failed.")
                raise BackendError(cause) from None
            error.__traceback__ = None  # It holds on to the tensors of the pass that failed.
        self.prefixes.clear()
        torch.cuda.empty_cache()
        raise BackendUnavailableError(
            f"it ran out of memory on {self.device}. Shorten the prompt, or set a smaller dtype or cache_mb.",
            code="out_of_memory",
        )

    def _decode(self, generation: Generation) -> Steps:
        tokens = self.encode(generation.prompt or "")
        room = (self.info.context or 2**31) - len(tokens)
        if room < 1:
            raise ContextLengthError(
                f"The prompt has {len(tokens)} tokens, and the model's context length is {self.info.context}.",
                param="messages",
            )
        sampler = Sampler(generation.options, self.model.generation_config, tokens)
        constraint = self._grammars.constraint(generation.grammar) if self._grammars and generation.grammar else None
        prompt, limit = "".join(map(chr, tokens)), min(room, generation.max_tokens or room)
        context = self.prefixes.take(prompt)
        decoding = Decoding(generation, prompt, limit, context, sampler, constraint, self._tokenizer, self._ends)
        try:
            yield from decoding.steps()
        except GeneratorExit:  # Between two passes. After an error inside one, the layers would disagree.
            self.prefixes.keep(context)
            raise
        self.prefixes.keep(context)

    def encode(self, prompt: str) -> list[int]:
        prompt = mend_surrogates(prompt)
        if AS_TEXT not in prompt:
            return list(self._tokenizer.encode(prompt, add_special_tokens=False))
        spelled = partial(self._tokenizer.encode, add_special_tokens=False, split_special_tokens=True)
        pieces = with_control_ids(prompt, self.control_ids)
        return [token for piece in pieces for token in ([piece] if isinstance(piece, int) else spelled(piece))]


def _outcome(step: Callable[..., Any], *given: Any) -> Any:
    """An error is a value here, since it belongs to one request of many."""
    try:
        return step(*given)
    except StopIteration:
        return None
    except Exception as error:
        return error
