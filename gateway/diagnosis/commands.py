"""What `doctor` and `explain` do with their arguments."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import asdict
from importlib.metadata import version
from itertools import count
from typing import BinaryIO

import click

from backends.jsontext import Json
from gateway.diagnosis.checks import CHECKS
from gateway.diagnosis.display import WIDTH, describe, printable
from gateway.diagnosis.doctor import Examination, cases, examine, model_names
from gateway.diagnosis.explain import as_request, explain_output, explain_request, read_request
from gateway.diagnosis.facts import finding_for
from gateway.dialects.syntax import Syntax, unknown
from gateway.dialects.table import DIALECTS
from gateway.loading import Source
from gateway.site import Site
from gateway.turn.model import Model
from gateway.turn.report import Report
from gateway.turn.request import Request

FAULT, BAD_CHOICE = 1, 3  # 2 is a mistake in the command.


def run_doctor(source: Source, names: list[str], *, as_json: bool) -> int:
    settings, examinations = source.load(), list[Examination]()
    if not (names := names or asyncio.run(model_names(source, settings))):
        raise click.ClickException("The engine lists no model. With Ollama, pull one first: ollama pull qwen3:8b")
    for name in names:
        for case in cases(settings, name):
            examinations.append(asyncio.run(examine(source, case, name, _progress(name))))
            _status("")
            if not as_json:
                click.echo(describe(examinations[-1]) + "\n")
    outcomes = {row.through.outcome for examination in examinations for row in examination.checks}
    has_fault = "fault" in outcomes or any(examination.error for examination in examinations)
    if as_json:
        click.echo(json.dumps({"callgate": version("callgate"), "models": list(map(asdict, examinations))}, indent=2))
    return FAULT if has_fault else BAD_CHOICE if "model" in outcomes else 0


def _progress(model: str) -> Callable[[str], None]:
    steps = count()
    return lambda step: _status(f"[{next(steps)}/{2 * len(CHECKS)}] {step} ({printable(model)})")


def _status(line: str) -> None:
    if sys.stderr.isatty():
        click.echo(f"\r\x1b[K{line[: WIDTH - 1]}", nl=False, err=True)
    elif line:
        click.echo(line, err=True)


def run_explain(
    source: Callable[[], Source],
    is_configured: bool,
    files: Iterable[BinaryIO],
    *,
    model: str | None,
    api: str | None,
    dialect: str | None,
) -> None:
    """A request alone needs its engine. A text needs one only if that is to tell its dialect."""
    texts = [_text_of(file) for file in files]
    bodies: list[Json] = [body for text in texts if (body := as_request(text))]
    outputs = [text for text in texts if not as_request(text)]
    if len(bodies) > 1:
        raise click.UsageError("Give one request at a time.")
    report, request = Report(), None
    if bodies:
        model = model or str(bodies[0].get("model") or "") or None
        api, request = read_request(bodies[0] | {"model": model or ""}, api, report)
    rows = source().load().rows if dialect and is_configured else DIALECTS
    if dialect and dialect not in rows:
        raise click.UsageError(f"There is no dialect {dialect!r}. Choose from {', '.join(rows)}.")

    async def explain() -> list[list[str]]:
        parts, syntax, name = [], unknown(), "unknown, so calls are recognised by their markers"
        if not outputs or (not dialect and (is_configured or (model and not bodies))):
            async with _opened(source(), model) as opened:
                parts += [await explain_request(request, api or "", opened, report)] if request else []
                if finding := (await finding_for(opened, request or Request([])))[1]:
                    syntax, name = finding.managed_syntax, finding.name or name
        if dialect:
            syntax, name = Syntax(rows[dialect]), dialect
        return parts + [explain_output(text, request, syntax, name) for text in outputs]

    click.echo("\n\n".join([f"callgate {version('callgate')}", *map("\n".join, asyncio.run(explain()))]))


def _text_of(file: BinaryIO) -> str:
    try:
        text = file.read().decode("utf-8-sig")
    except UnicodeError:
        raise click.ClickException(f"{file.name} is not UTF-8.") from None
    if not as_request(text) and text.lstrip().startswith("{") and '"messages"' in text and '"role"' in text:
        raise click.ClickException(f"{file.name} looks like a request, but is not valid JSON.")
    return text


@asynccontextmanager
async def _opened(source: Source, name: str | None) -> AsyncIterator[Model]:
    site = Site(source.load(), source.folder)
    try:
        if not name:
            if len(names := list(await site.catalog.owners())) != 1:
                raise click.UsageError(f"Give --model. The models are: {', '.join(names) or 'none'}.")
            name = names[0]
        yield await (await site.catalog.find(name)).members[0].open()
    finally:
        await site.close()
