"""Learns the markers around a model's answer: those of reasoning, and those that start and end a message."""

import re
from dataclasses import dataclass, field

from backends.generation import Message
from backends.jsontext import Json
from gateway.dialects.dialect import Dialect
from gateway.dialects.learning.cuts import ELEMENT, MARKER, TAG, shared_end, shared_start, spaced
from gateway.dialects.learning.specimens import ANSWER, THOUGHT, WORDS, Specimen, Specimens, calling

_LONGEST = 200
_NEXT_QUESTION: Message = {"role": "user", "content": "Go on."}


@dataclass
class Frame:
    reasoning_open: list[str] = field(default_factory=list)
    reasoning_close: list[str] = field(default_factory=list)
    preamble: list[str] = field(default_factory=list)
    ending: list[str] = field(default_factory=list)
    specimens: list[Specimen] = field(default_factory=list)  # A dialect that reads these needs no more of the frame.

    def add_reasoning(self, opener: str, closer: str) -> None:
        if opener and closer and opener != closer and max(len(opener), len(closer)) <= _LONGEST:
            self.reasoning_open.append(opener)
            self.reasoning_close.append(closer)
            text = f"{opener} {THOUGHT} {closer} {ANSWER}"
            self.specimens.append(Specimen(text, content=ANSWER, reasoning=THOUGHT))

    def add_preamble(self, text: str) -> None:
        marker = spaced(text)
        if re.fullmatch(r"\w+", marker):  # Alone, a plain word could also be the start of an answer.
            marker = text.lstrip() if text.endswith("\n") else ""
        if marker and len(marker) <= _LONGEST:
            self.preamble.append(marker)

    def stripped(self, text: str) -> str:
        """A text without the frame's markers at its start."""
        markers = (*self.preamble, *self.reasoning_open, *self.reasoning_close, "<think>", "</think>")
        choices = "|".join(r"\s*".join(map(re.escape, m.split())) for m in sorted(markers, key=len, reverse=True))
        return re.sub(rf"\A(?:\s*(?:{choices}))*\s*", "", text)

    def as_dialect(self, *, ending_only: bool = False) -> Dialect:
        fields = ("ending",) if ending_only else ("reasoning_open", "reasoning_close", "preamble", "ending")
        return Dialect.model_validate({"forms": (), **{name: getattr(self, name) for name in fields}})


def learn_frame(specimens: Specimens, hint: Json) -> Frame:
    frame = Frame()
    for name in ("thinking", "reasoning", "reasoning_content"):
        frame.add_reasoning(*literal_markers(hint, name))
    if not frame.reasoning_open:
        _learn_from_history(frame, specimens)
    if not frame.reasoning_open:
        _learn_from_prompts(frame, specimens)
    head, prompt = specimens.around_answer[0], specimens.prompt.rstrip()
    if head.startswith(prompt) and not prompt.endswith(("<think>", *frame.reasoning_open)):
        frame.add_preamble(frame.stripped(head[len(prompt) :]))
        frame.specimens.append(Specimen(head[len(prompt) :] + ANSWER, content=ANSWER))
    frame.ending = _ending(specimens)
    return frame


def _ending(specimens: Specimens) -> list[str]:
    """What follows the last answer. Some templates close a turn only when another follows it."""
    last = specimens.around_answer[1]
    if leading := re.match(rf"(?:\s*(?:{TAG.pattern}))+", last):
        return [*(tag[0] for tag in TAG.finditer(leading[0])), re.findall(MARKER, leading[0])[-1]]
    if re.fullmatch(r"[^\w\s]\S{2,40}[^\w\s]", last.strip()):
        return [last.strip()]
    following = specimens.turn({"role": "assistant", "content": ANSWER}, _NEXT_QUESTION).partition(ANSWER)[2]
    return re.findall(rf"\A\s*({MARKER})", following)


def literal_markers(hint: Json, name: str) -> tuple[str, str]:
    """The opener and closer of a field in a tokenizer's `response_template`. Its patterns are never run."""
    fields = hint.get("fields")
    region = fields.get(name) if isinstance(fields, dict) else None
    given = [region.get(side) if isinstance(region, dict) else None for side in ("open", "close")]
    opener, closer = (next(iter(value), "") if isinstance(value, list) else value for value in given)
    return spaced(opener) if isinstance(opener, str) else "", spaced(closer) if isinstance(closer, str) else ""


def _learn_from_history(frame: Frame, specimens: Specimens) -> None:
    """For a template that writes the reasoning of a past turn. Some do so only beside calls."""
    blocks = [{"type": "thinking", "thinking": THOUGHT}, {"type": "text", "text": ANSWER}]
    with_call = calling([(WORDS.name, {})])
    with_call["reasoning_content"] = THOUGHT
    turns: list[Message] = [
        {"role": "assistant", "content": ANSWER, "reasoning_content": THOUGHT},
        with_call,
        {"role": "assistant", "content": blocks},
    ]
    for message in turns:
        before, found, rest = specimens.turn(message).partition(THOUGHT)
        if found and "'thinking'" not in before and '"thinking"' not in before:  # Not the list, printed as it is.
            break
    else:
        return
    between = rest.partition(ANSWER if ANSWER in rest else WORDS.name)[0]
    closer = _first_marker(between, before)
    frame.add_reasoning(_opener(before, closer, specimens), closer)
    if frame.reasoning_open and ANSWER in rest:
        after = between[between.index(closer) + len(closer) :]
        # The answer may be a message of its own, and then its own opener is one that an answer always has.
        own = shared_end(after, specimens.around_answer[0][len(specimens.prompt.rstrip()) :])
        for marker in (after[:own], after[own:]):
            frame.add_preamble(marker)
        frame.specimens.append(Specimen(after + ANSWER, content=ANSWER))


def _first_marker(text: str, before: str) -> str:
    element = re.match(rf"\s*({ELEMENT})", text)
    if element and re.search(rf"{element[2]}(?:{MARKER})\s*\Z", before):
        return element[1]
    found = re.match(rf"\s*({MARKER}|\S+)", text)
    return found[1] if found else ""


def _opener(before: str, closer: str, specimens: Specimens) -> str:
    element = re.fullmatch(ELEMENT, closer)
    if element and (twin := re.search(rf"((?:{MARKER}){element[1]}(?:{MARKER}))\s*\Z", before)):
        return twin[1]
    if before.rstrip().endswith(twin_tag := closer.replace("/", "", 1)):
        return twin_tag
    for without in (specimens.prompt, specimens.around_answer[0]):
        if own := spaced(before[shared_start(before, without.rstrip()) :]):
            return own
    last = re.search(rf"({MARKER}|\S+)\s*\Z", before)
    return last[1] if last else ""


def _learn_from_prompts(frame: Frame, specimens: Specimens) -> None:
    """For a template that keeps no reasoning. It may still write an empty block, or cut one from the history."""
    source = specimens.source
    thinking, direct = (specimens.prompt_of(source.with_reasoning(wanted)) for wanted in (True, False))
    empty_block = re.search(rf"({MARKER})\s*({MARKER})\s*\Z", direct)
    if empty_block and thinking != direct and empty_block[2].replace("/", "", 1) == empty_block[1]:
        frame.add_reasoning(empty_block[1], empty_block[2])
        return
    for closer in source.quoted_markers():
        past: Message = {"role": "assistant", "content": THOUGHT + closer + ANSWER}
        shown = specimens.turn(past, _NEXT_QUESTION)
        if ANSWER in shown and THOUGHT not in shown:
            opened = spaced(thinking[shared_start(thinking, specimens.around_answer[0]) :])
            frame.add_reasoning(closer.replace("/", "", 1) if "/" in closer else opened, closer)
