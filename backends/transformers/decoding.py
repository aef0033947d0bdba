"""The decode loop. Each pass feeds the last token, those that a grammar forces, and a draft of what may follow."""

from collections.abc import Generator
from typing import Any

from tokenizers.decoders import DecodeStream

from backends.events import Event, Finish, Logprobs, Text, Usage, append_text, logprob_entry
from backends.generation import Generation
from backends.jsontext import Json
from backends.transformers.context import PREFILL_STEP, Context, Pass
from backends.transformers.drafts import Drafter
from backends.transformers.grammars import Constraint
from backends.transformers.prefixes import TURN_OPENING
from backends.transformers.sampling import Sampler

Steps = Generator[Pass | list[Event], Any]  # A pass is answered with its logits, and then events follow.


class Decoding:
    def __init__(
        self,
        generation: Generation,
        prompt: str,
        limit: int,
        context: Context,
        sampler: Sampler,
        constraint: Constraint | None,
        tokenizer: Any,
        ends: list[int],
    ) -> None:
        """`prompt`: its tokens, as in `Context.text`."""
        self._generation, self._limit, self._context = generation, limit, context
        self._sampler, self._constraint, self._tokenizer, self._ends = sampler, constraint, tokenizer, ends
        self._tokens, self._prompt_size, self._cached = prompt, len(prompt), len(context.text)
        self._drafter = Drafter()
        # In many families the markers of a call are special tokens. Without the end of the prompt, some tokenizers
        # would drop a first space.
        self._decoder = DecodeStream(ids=list(map(ord, prompt[-4:])), skip_special_tokens=False)
        self._batch: list[Event] = []
        self._tail = ""
        self._finish: Finish | None = None

    def steps(self) -> Steps:
        context = self._context
        if not (self._generation.continues and context.anchor):
            context.anchor = self._prompt_size
        self._write_forced()
        # Layers that forget need a checkpoint before the part that the next prompt may not share. For the others,
        # the last step of the prompt is also the first of the answer.
        settled = self._prompt_size - TURN_OPENING
        while len(context.text) < settled - (0 if context.forgets else PREFILL_STEP) and not self._finish:
            yield Pass(context, self._tokens[len(context.text) : min(len(context.text) + PREFILL_STEP, settled)], 1)
            context.checkpoint()
            yield []
        may_draft = False
        while not self._finish:
            may_draft = yield from self._pass(self._draft() if may_draft else "")
            self._write_forced()
            if not self._finish:
                yield self._take()
        yield [*self._take(), self._finish]

    def _pass(self, draft: str) -> Generator[Pass, Any, bool]:
        """Whether the context has kept all that it was fed."""
        context, known = self._context, len(self._tokens)
        start = len(context.text)
        if draft:
            context.checkpoint()
        rows = yield Pass(context, self._tokens[start:] + draft, len(draft) + 1)
        accepted = 0
        for logits, guess in zip(rows, [*draft, ""], strict=True):
            token = self._sampler.choose(logits, self._constraint.forbidden() if self._constraint else None)
            self._write(token, logits)
            if self._finish or chr(token) != guess:
                break
            accepted += 1
        if draft:
            self._drafter.learn(len(draft), accepted)
            context.rewind(known + accepted)
            context.forget_checkpoint(start)
        return len(context.text) >= known

    def _draft(self) -> str:
        draft = self._drafter.draft(self._tokens)[: self._limit - self._spent - 1]
        return draft[: self._constraint.allowed_start(list(map(ord, draft)))] if self._constraint and draft else draft

    def _write_forced(self) -> None:
        if self._constraint and not self._finish and self._generation.logprobs is None:  # They have no logits.
            for token in self._constraint.forced():
                if not self._finish:
                    self._write(token, None)

    def _write(self, token: int, logits: Any) -> None:
        generation = self._generation
        self._tokens += chr(token)
        self._sampler.note(token)
        if token in self._ends:
            self._finish = Finish("stop")
            return
        if generation.logprobs is not None:
            self._batch.append(Logprobs([self._logprobs(logits, token, generation.logprobs)]))
        text = self._decoder.step(self._tokenizer.backend_tokenizer, token) or ""
        append_text(self._batch, Text, text)
        self._tail = self._tail[-max(map(len, generation.stop), default=1) :] + text
        if self._constraint:
            self._constraint.note(token)
            self._constraint = None if self._constraint.has_failed else self._constraint
        if self._constraint and self._constraint.is_met:
            self._finish = Finish("stop", by_grammar=True)
        elif any(stop in self._tail for stop in generation.stop):  # The gate cuts the text.
            self._finish = Finish("stop")
        elif self._spent == self._limit:
            self._finish = Finish("length")

    @property
    def _spent(self) -> int:
        return len(self._tokens) - self._prompt_size

    def _take(self) -> list[Event]:
        batch, self._batch = self._batch, []
        return [Usage(self._prompt_size, self._spent, self._cached), *batch]

    def _logprobs(self, logits: Any, token: int, alternatives: int) -> Json:
        logprobs = logits.log_softmax(-1)

        def entry(index: int) -> Json:
            return {"token": self._tokenizer.decode([index]), "logprob": logprobs[index].item()}

        best = logprobs.topk(alternatives).indices.tolist()
        return logprob_entry(entry(token) | {"top_logprobs": [entry(index) for index in best]})
