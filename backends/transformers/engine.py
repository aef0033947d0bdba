"""One model, and its decode loop."""

from collections.abc import Generator
from functools import partial
from typing import Any

import torch
from tokenizers.decoders import DecodeStream
from transformers import AutoModelForCausalLM, AutoTokenizer

from backends.backend import ModelInfo
from backends.errors import ContextLengthError
from backends.events import Event, Finish, FinishReason, Logprobs, Text, Usage, logprob_entry
from backends.generation import AS_TEXT, REASONING_OPTIONS, Generation, with_control_ids
from backends.jsontext import Json, mend_surrogates
from backends.transformers.sampling import SAMPLING_OPTIONS, Sampler

_PREFILL_STEP = 256  # A long prompt is read in steps, so that it too can be cancelled.


class Engine:
    def __init__(self, source: str) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self._tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        dtype = "auto" if self.device == "cuda" else torch.float32  # Most CPUs only emulate 16 bits.
        self._model = AutoModelForCausalLM.from_pretrained(source, dtype=dtype, trust_remote_code=False)
        self._model.to(self.device).eval()
        ends = self._model.generation_config.eos_token_id
        self._ends = {*(ends if isinstance(ends, list) else [ends]), self._tokenizer.eos_token_id}
        templates = self._tokenizer.chat_template
        added = self._tokenizer.added_tokens_decoder.items()
        self.control_ids = {token.content: number for number, token in added if token.special}
        self.info = ModelInfo(
            tools="none",
            chat=False,
            raw=True,
            vision=False,
            context=getattr(self._model.config.get_text_config(), "max_position_embeddings", None),
            formats=frozenset(),
            options=SAMPLING_OPTIONS | REASONING_OPTIONS,
            template=templates.get("tool_use", templates.get("default")) if isinstance(templates, dict) else templates,
            template_tokens={key: getattr(self._tokenizer, key) or "" for key in ("bos_token", "eos_token")},
            response_template=self._tokenizer.response_template,
        )

    def generate(self, generation: Generation) -> Generator[list[Event]]:
        """Each item costs one pass through the model."""
        prompt = self._prompt(generation)
        room = (self.info.context or 2**31) - len(prompt)
        if room < 1:
            raise ContextLengthError(
                f"The prompt has {len(prompt)} tokens, and the model's context length is {self.info.context}.",
                param="messages",
            )
        sampler = Sampler(generation.options, self._model.generation_config, prompt)
        cache = None
        for start in range(0, len(prompt), _PREFILL_STEP):
            logits, cache = self._forward(prompt[start : start + _PREFILL_STEP], cache)
            yield []
        decoder = DecodeStream(skip_special_tokens=False)  # In many families the markers of a call are special tokens.
        limit, longest_stop = min(room, generation.max_tokens or room), max(map(len, generation.stop), default=0)
        reason: FinishReason = "length"
        tail, spent = "", 0
        while True:
            token = sampler.choose(logits)
            spent += 1
            if token in self._ends:
                reason = "stop"
                break
            batch: list[Event] = [Usage(len(prompt), spent)]
            if generation.logprobs is not None:
                batch.append(Logprobs([self._logprobs(logits, token, generation.logprobs)]))
            if text := decoder.step(self._tokenizer.backend_tokenizer, token):
                batch.append(Text(text))
                tail = tail[len(tail) - min(len(tail), longest_stop) :] + text
            yield batch
            if any(stop in tail for stop in generation.stop):  # The gate cuts the text.
                reason = "stop"
                break
            if spent == limit:
                break
            logits, cache = self._forward([token], cache)
        yield [Usage(len(prompt), spent), Finish(reason)]

    def _prompt(self, generation: Generation) -> list[int]:
        prompt = mend_surrogates(generation.prompt)
        if AS_TEXT not in prompt:
            return list(self._tokenizer.encode(prompt, add_special_tokens=False))
        spelled = partial(self._tokenizer.encode, add_special_tokens=False, split_special_tokens=True)
        pieces = with_control_ids(prompt, self.control_ids)
        return [token for piece in pieces for token in ([piece] if isinstance(piece, int) else spelled(piece))]

    def _forward(self, tokens: list[int], cache: Any) -> tuple[Any, Any]:
        with torch.inference_mode():
            ids = torch.tensor([tokens], device=self.device)
            output = self._model(input_ids=ids, cache=cache, use_cache=True, logits_to_keep=1)
            return output.logits[0, -1].float(), output.cache

    def _logprobs(self, logits: Any, token: int, alternatives: int) -> Json:
        logprobs = logits.log_softmax(-1)

        def entry(index: int) -> Json:
            return {"token": self._tokenizer.decode([index]), "logprob": logprobs[index].item()}

        best = logprobs.topk(alternatives).indices.tolist()
        return logprob_entry(entry(token) | {"top_logprobs": [entry(index) for index in best]})
