"""The doctor's findings as text for 80 columns."""

import textwrap

import click

from gateway.diagnosis.checks import Outcome, Verdict
from gateway.diagnosis.doctor import Examination
from gateway.diagnosis.facts import Fact

WIDTH = 80
_COLUMN = 24
_LONGEST_DETAIL = 300
_BAD = ("fault", "model")
_WORDS: dict[Outcome, tuple[str, str | None]] = {
    "ok": ("ok", "green"),
    "fault": ("FAULT", "red"),
    "model": ("model's choice", "yellow"),
    "untested": ("not tested", None),
}


def printable(text: str) -> str:
    """Engines and models can write what a terminal would obey."""
    return "".join(c if c.isprintable() or c in "\n\t" else c.encode("unicode_escape").decode() for c in text)


def hanging(label: str, text: str, indent: int) -> str:
    first, rest = f"  {label}".ljust(indent), " " * indent
    return textwrap.fill(printable(text), WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)


def fact_lines(facts: dict[str, Fact]) -> list[str]:
    return [hanging(name, f"{fact.value}: {fact.reason}", 13) for name, fact in facts.items()]


def describe(examination: Examination) -> str:
    lines = [click.style(printable(examination.model), bold=True), *fact_lines(examination.facts)]
    if examination.error:
        return "\n".join([*lines, hanging("error", examination.error, 13)])
    lines += ["", click.style(f"  {'Check':{_COLUMN}}{'Engine alone':{_COLUMN}}Through callgate", bold=True)]
    lines += [
        f"  {row.check:{_COLUMN}}{_cell(row.alone, _COLUMN)}{_cell(row.through, 0)}" for row in examination.checks
    ]
    if faults := [(row.check, row.alone) for row in examination.checks if row.alone.outcome == "fault"]:
        lines += ["", "  The engine alone:", *_causes(faults)]
    by_advice: dict[str, list[tuple[str, Verdict]]] = {}
    for row in sorted(examination.checks, key=lambda row: row.through.outcome != "ok"):
        if row.advice:
            by_advice.setdefault(row.advice, []).extend([(row.check, row.through)] * (row.through.outcome in _BAD))
    for advice, failures in by_advice.items():
        lines += ["", "  Through callgate:", *_causes(failures)] if failures else []
        lines.append(hanging(">", advice, 4))
    return "\n".join(lines)


def _causes(failures: list[tuple[str, Verdict]]) -> list[str]:
    checks: dict[str, list[str]] = {}
    for check, verdict in failures:
        checks.setdefault(textwrap.shorten(verdict.detail, _LONGEST_DETAIL).rstrip("."), []).append(check)
    return [hanging("-", f"{cause[:1].upper()}{cause[1:]} ({'; '.join(names)}).", 4) for cause, names in checks.items()]


def _cell(verdict: Verdict, width: int) -> str:
    word, colour = _WORDS[verdict.outcome]
    return click.style(word, fg=colour) + " " * (width - len(word))
