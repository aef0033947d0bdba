"""A dialect compiled for the scanner, and the one that stands in when the dialect is unknown."""

import re
from collections.abc import Iterable
from functools import cache, cached_property
from typing import Final

from gateway.dialects.dialect import LIST_CODECS, Dialect, Form
from gateway.dialects.markers import Marker, Markers, is_unmistakable, lead_of
from gateway.dialects.table import DIALECTS, END_OF_TURN

# What a marker means to the scanner.
CALL: Final = "call"
CLOSER: Final = "closer"
BRACKET: Final = "bracket"
NOISE: Final = "noise"
REASONING: Final = "reasoning"
REASONING_END: Final = "reasoning end"
ANSWER: Final = "answer"
VALUE_END: Final = "value end"
KEY: Final = "key"

_PLAIN_TAG = re.compile(r"<[a-z]+(?:\{suffix\})?>")  # Any model may write one of these.


def _tagged(tag: object, patterns: Iterable[str]) -> list[Marker]:
    return [Marker(pattern, tag) for pattern in dict.fromkeys(patterns)]


class CallSyntax:
    """A form's markers, in the sets that are looked for together."""

    def __init__(self, form: Form) -> None:
        self.form = form
        self.open, self.head, self.close = Markers(form.open), Markers(form.head), Markers(form.close)
        self.key = Markers(form.key)
        unmarked = ["{"] if form.codec == "json" and not form.open else []
        self.starts = [*form.open, *filter(lead_of, form.head), *unmarked]
        self.takes_lists = form.codec in LIST_CODECS

    @cached_property
    def trail(self) -> Markers:
        """What may follow a body. The start of a call is here so that it wins over a bracket that it begins with."""
        brackets = [] if self.form.codec == "tagged" else ["]", "}", ")"]
        return Markers([*_tagged(CLOSER, self.form.close), *_tagged(BRACKET, brackets), *_tagged(CALL, self.starts)])

    @cached_property
    def _whole_heads(self) -> list[str]:
        form = self.form
        return [*filter(lead_of, form.head), *(f"{opener} {head}" for opener in form.open for head in form.head)]

    @cached_property
    def pairs_end(self) -> Markers:
        return Markers([*self.form.close, *self._whole_heads])

    @cached_property
    def after_value(self) -> Markers:
        """What must follow a value's closer for it to count."""
        form = self.form
        keys = [key.partition("{key}")[0] or key for key in form.key]
        parents = form.value_close if form.item else ()
        return Markers(" " + marker for marker in (*keys, *parents, *form.close, *self._whole_heads))

    @cached_property
    def in_value(self) -> Markers:
        form = self.form
        keys = ["\n" + key for key in form.key if lead_of(key) and "\n" not in form.value_close]
        sets = ((CLOSER, form.close), (VALUE_END, form.value_close), (CALL, self._whole_heads), (KEY, keys))
        return Markers(marker for tag, patterns in sets for marker in _tagged(tag, patterns))

    @cached_property
    def value_close(self) -> Markers:
        return Markers(self.form.value_close)


class Syntax:
    def __init__(self, dialect: Dialect, *, guessing: bool = False) -> None:
        self.dialect = dialect
        self.forms = [CallSyntax(form) for form in dialect.forms]
        self._guessing = guessing
        self._reasoning_open = _tagged(REASONING, ("<think>", *dialect.reasoning_open))
        self._reasoning_close = _tagged(REASONING_END, ("</think>", *dialect.reasoning_close))
        self._noise = _tagged(NOISE, dialect.noise)
        self._starts = _tagged(CALL, [start for f in self.forms if not f.form.anchored for start in f.starts])
        self._forms_by_initial: dict[str, list[CallSyntax]] = {}
        self.reasoning_open, self.reasoning_close = Markers(self._reasoning_open), Markers(self._reasoning_close)
        self.ending = Markers((*END_OF_TURN, *dialect.ending))

    def forms_at(self, initial: str) -> list[CallSyntax]:
        """The forms that can begin with a character, in the middle of a message."""
        if initial not in self._forms_by_initial:
            self._forms_by_initial[initial] = [
                f for f in self.forms if not f.form.anchored and any(start[0] == initial for start in f.starts)
            ]
        return self._forms_by_initial[initial]

    @cached_property
    def anchored(self) -> list[CallSyntax]:
        return [syntax for syntax in self.forms if syntax.form.anchored]

    @cached_property
    def message_start(self) -> Markers:
        framing = [*_tagged(NOISE, self.dialect.preamble), *_tagged(ANSWER, self.dialect.answer)]
        return Markers([*self._reasoning_open, *self._reasoning_close, *self._noise, *framing])

    @cached_property
    def call_starts(self) -> Markers:
        return Markers(self._starts)

    @cached_property
    def closers(self) -> Markers:
        return Markers(self._closers)

    @cached_property
    def _closers(self) -> list[Marker]:
        return _tagged(CLOSER, [closer for f in self.forms for closer in f.form.close if is_unmistakable(closer)])

    @cached_property
    def in_prose(self) -> Markers:
        openers = [marker for marker in self._reasoning_open if not marker.pattern[0].isalnum()]
        # An object that has lost its opener, tagged with its form. Only the first form for each key is tried.
        unopened = {
            f'{{ "{key}" :': syntax
            for syntax in reversed(self.forms)
            if syntax.form.codec == "json" and any(map(is_unmistakable, syntax.form.close))
            for key in syntax.form.name_keys
        }
        objects = [] if self.forms_at("{") else [Marker(*pair) for pair in unopened.items()]
        return Markers([*self._noise, *self._starts, *self._closers, *openers, *objects])

    @cached_property
    def in_prose_without_tools(self) -> Markers:
        return Markers(self._noise)

    @cached_property
    def in_reasoning(self) -> Markers:
        return Markers([*self._reasoning_close, *self._starts])

    @cached_property
    def family_signs(self) -> Markers:
        """For an unknown dialect: first words of an answer that only one family writes, tagged with its name."""
        return Markers(
            Marker(marker, name)
            for name, family in (DIALECTS.items() if self._guessing else ())
            for marker in (*family.reasoning_open, *family.preamble)
            if is_unmistakable(marker) and not _PLAIN_TAG.fullmatch(marker)
        )

    def opens_reasoning(self, prompt: str) -> bool:
        """Whether a model that continues this prompt starts inside a reasoning block."""
        return _ends_with(prompt, self.reasoning_open)

    def closes_reasoning(self, prompt: str) -> bool:
        return _ends_with(prompt, self.reasoning_close)


def _ends_with(prompt: str, markers: Markers) -> bool:
    tail = prompt[-400:].rstrip()
    at, hit = markers.find(tail, 0, final=True)
    while hit and at + len(hit.text) < len(tail):
        at, hit = markers.find(tail, at + 1, final=True)
    return hit is not None


@cache
def built_in(name: str) -> Syntax:
    return Syntax(DIALECTS[name])


@cache
def unknown() -> Syntax:
    """Reads every built-in form whose markers cannot be taken for prose."""
    forms = []
    for dialect in DIALECTS.values():
        for form in dialect.forms:
            openers = tuple(filter(is_unmistakable, form.open))
            if openers or (form.head and all(map(is_unmistakable, form.head)) and not form.open):
                forms.append(form.model_copy(update={"open": openers}))
    # A tagged call without arguments also reads as a header call, which would leave its closers over. Raw code is
    # whatever nothing else reads.
    forms.sort(key=lambda form: {"json": 0, "tagged": 1, "code": 3}.get(form.codec, 2))
    return Syntax(Dialect(forms=tuple(dict.fromkeys(forms))), guessing=True)
