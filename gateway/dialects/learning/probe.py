"""Chooses the dialect that reads back what a template writes, with nothing left over."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from backends.events import Arguments, CallEnd, CallStart, Finish, Reasoning, Text
from backends.jsontext import Json, loads
from gateway.dialects.arguments import ArgumentsText, TypedWriter
from gateway.dialects.dialect import Dialect
from gateway.dialects.learning import habits
from gateway.dialects.learning.derive import derive_forms
from gateway.dialects.learning.frame import Frame, learn_frame, literal_markers
from gateway.dialects.learning.sources import Source
from gateway.dialects.learning.specimens import TOOLS, Call, Specimen, Specimens
from gateway.dialects.scanner import Scanner
from gateway.dialects.shapes import Shape
from gateway.dialects.spelling import Spelling
from gateway.dialects.syntax import Syntax, unknown
from gateway.dialects.table import DIALECTS
from gateway.prompts import managed
from gateway.prompts.history import STYLES, HistoryStyle
from gateway.prompts.layout import Layout

_TOOLS = {tool.name: tool for tool in TOOLS}


@dataclass
class Finding:
    name: str | None  # Of the row, or "derived". None if calls are recognised by their markers alone.
    reason: str
    syntax: Syntax
    style: HistoryStyle = STYLES[0]
    layout: Layout | None = None  # None if no prompt can be rendered. The rest is known only with a layout.
    spelling: Spelling | None = None  # Of the template's own calls, if the dialect reads them.
    has_unread_calls: bool = False
    may_reason: bool = False
    turn_markers: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()

    @cached_property
    def managed_syntax(self) -> Syntax:
        """Shown our way of calling, a model may still use its own."""
        return Syntax(self.syntax.dialect.joined(DIALECTS[managed.DIALECT])) if self.name else self.syntax

    def learn_habits(self, specimens: Specimens) -> Self:
        self.style = specimens.source.style
        self.spelling = habits.learn_spelling(specimens, self.syntax) if self.name else None
        self.has_unread_calls = bool(specimens.calls) and not self.spelling
        self.layout = habits.learn_layout(specimens, reads_calls=bool(self.spelling))
        self.may_reason = habits.may_reason(specimens, self.syntax)
        self.turn_markers = habits.learn_turn_markers(specimens, self.syntax, self.layout)
        self.tags = tuple(dict.fromkeys((*self.turn_markers, *habits.tags_of(specimens, self.managed_syntax))))
        return self


def unrecognised(why: str) -> Finding:
    return Finding(None, f"{why}, so calls are recognised by their markers", unknown())


def configured(name: str, row: Dialect, source: Source | None) -> Finding:
    finding = Finding(name, "it is set in the configuration", Syntax(row))
    specimens = Specimens(source) if source else None
    return finding.learn_habits(specimens) if specimens and specimens.prompt else finding


def probe(source: Source, rows: Mapping[str, Dialect], response_template: Json | None = None) -> Finding:
    specimens, hint = Specimens(source), response_template or {}
    if not specimens.prompt:
        return unrecognised("its chat template cannot be rendered")
    frame = learn_frame(specimens, hint)
    tests = [*specimens.calls.values(), *frame.specimens]
    best, best_score = None, 0
    for finding in _candidates(specimens, frame, rows, hint) if specimens.calls else ():
        # Some templates write lossy history, such as strings without escapes, so that no dialect reads it all.
        if _is_sound(finding.syntax, specimens.calls) and (score := _score(finding.syntax, tests)) > best_score:
            best, best_score = finding, score
            if score == len(tests):
                break
    if best is None:
        best = unrecognised(
            "no dialect reads its chat template" if specimens.calls else "its chat template has no calls"
        )
        best.syntax = Syntax(best.syntax.dialect.joined(frame.as_dialect()), guessing=True)
    elif specimens.calls["plain"].text.lstrip().startswith(("{", "[{")):
        _add_taught_rows(best, specimens.instructions, rows)
    return best.learn_habits(specimens)


def _add_taught_rows(finding: Finding, instructions: str, rows: Mapping[str, Dialect]) -> None:
    """Some templates write past calls bare, but tell the model to put a marker before its own."""
    for name, row in rows.items():
        openers = [opener for form in row.forms for opener in form.open if len(opener) > 3 and "`" not in opener]
        if name != finding.name and any(opener in instructions for opener in openers):
            finding.syntax = Syntax(row.joined(finding.syntax.dialect))
            finding.reason += f"; {name} is read too, since the prompt names its marker"


def _candidates(specimens: Specimens, frame: Frame, rows: Mapping[str, Dialect], hint: Json) -> Iterator[Finding]:
    opener = literal_markers(hint, "tool_calls")[0]
    hinted = [name for name, row in rows.items() if any(opener in form.open for form in row.forms)]
    names = list(dict.fromkeys([*hinted, *rows]))
    ending, learned = frame.as_dialect(ending_only=True), frame.as_dialect()
    for name in names:
        how = "its tokenizer names the marker, and it" if name in hinted else "it"
        reason = f"{how} reads back the calls that the chat template writes"
        yield Finding(name, reason, Syntax(rows[name].joined(ending)))
    for name in names:
        reason = "it reads back the calls that the chat template writes, inside the template's own message markers"
        yield Finding(name, reason, Syntax(rows[name].joined(learned)))
    texts = {kind: frame.stripped(specimen.text) for kind, specimen in specimens.calls.items()}
    for forms in derive_forms(texts):
        row = Dialect(forms=forms).joined(learned)
        described = row.model_dump_json(exclude_defaults=True)
        yield Finding("derived", f"no known one reads its chat template, which gave {described}", Syntax(row))


def _is_sound(syntax: Syntax, calls: Mapping[str, Specimen]) -> bool:
    # A raw value that comes back changed, as by XML escapes, would be a wrong call.
    is_raw = any(form.codec == "tagged" for form in syntax.dialect.forms)
    needed = ("plain", "mixed", "awkward") if is_raw else ("plain", "mixed")
    return all(kind in calls and _reads_back(syntax, calls[kind]) for kind in needed)


def _score(syntax: Syntax, tests: list[Specimen]) -> int:
    return sum(_reads_back(syntax, specimen) for specimen in tests)


def _reads_back(syntax: Syntax, specimen: Specimen) -> bool:
    scanner = Scanner(syntax, _TOOLS, in_reasoning=syntax.opens_reasoning(specimen.opened_by), bare_calls=False)
    said = {Text: "", Reasoning: ""}
    calls: list[Call] = []
    name = arguments = ""
    for event in scanner.feed([Text(specimen.text), Finish("stop")]):
        if isinstance(event, Text | Reasoning):
            said[type(event)] += event.text
        elif isinstance(event, CallStart):
            name, arguments = event.name, ""
        elif isinstance(event, Arguments):
            arguments += event.text
        elif isinstance(event, CallEnd):
            calls.append((name, _typed(name, arguments) if event.readable else {"": None}))
    return (tuple(calls), said[Text].strip(), said[Reasoning].strip()) == (
        specimen.calls,
        specimen.content,
        specimen.reasoning,
    )


def _typed(name: str, arguments: str) -> Json:
    pieces: list[str] = []
    TypedWriter(Shape(_TOOLS[name].parameters)).write(ArgumentsText().feed(arguments or "{}"), pieces)
    with suppress(ValueError):
        return dict(loads("".join(pieces)))
    return {"": None}
