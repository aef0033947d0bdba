"""Jinja chat templates. They are other people's code, so they run in the sandbox."""

import json
from collections.abc import Mapping
from datetime import datetime
from functools import cache, lru_cache
from typing import Any, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import SandboxedEnvironment

from backends.errors import InvalidRequestError
from backends.jsontext import Json


class TemplateError(InvalidRequestError):
    code = "chat_template_error"


class _GenerationTag(Extension):
    """Training code reads `{% generation %}`. For a prompt it means nothing."""

    tags = {"generation"}  # noqa: RUF012 (Jinja declares it so)

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter sorts keys and escapes HTML, which no model was trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


@cache
def _environment() -> SandboxedEnvironment:
    # Not the immutable sandbox: some templates append to lists. They are only ever given copies.
    environment = SandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag])
    environment.filters |= {"tojson": _to_json, "from_json": json.loads, "fromjson": json.loads}
    environment.globals |= {
        "raise_exception": _raise_exception,
        "strftime_now": lambda pattern: datetime.now().strftime(pattern),
    }
    return environment


@lru_cache(maxsize=256)
def _compile(source: str) -> tuple[jinja2.Template, frozenset[str]]:
    tree = _environment().parse(source)
    names = frozenset(node.name for node in tree.find_all(nodes.Name))
    return _environment().from_string(tree), names


class ChatTemplate:
    def __init__(self, source: str, name: str) -> None:
        self.source, self.name = source, name
        try:
            self._compiled, self.variables = _compile(source)
        except jinja2.TemplateSyntaxError as error:
            raise TemplateError(f"The chat template {name} has a fault in line {error.lineno}: {error}") from None

    def render(self, messages: list[Json], tools: list[Json], variables: Mapping[str, Any], *, open_turn: bool) -> str:
        """`open_turn`: the prompt ends where the model is to write."""
        context: Json = {"bos_token": "", "eos_token": "", "datetime": datetime.now().strftime("%b %d %Y %H:%M:%S")}
        context |= {**variables, "messages": messages, "add_generation_prompt": open_turn}
        context.pop("tools", None)  # Templates disagree about `[]` and `None`, but all accept no variable.
        if tools:
            context["tools"] = tools
        if "functions" in self.variables:
            context["functions"] = _to_json([tool["function"] for tool in tools])
        try:
            return self._compiled.render(context)
        except Exception as error:  # A template can raise whatever Python can.
            raise TemplateError(f"The chat template {self.name} failed: {error}") from None
