"""Reads a request's tools, and its choice among them."""

from collections.abc import Collection
from typing import Any, Required

from typing_extensions import TypedDict

from backends.generation import Tool, ToolChoice
from gateway.apis.fields import Name
from gateway.apis.limits import check_sizes
from gateway.apis.validation import invalid
from gateway.turn.request import Request


class DeclaredFunction(TypedDict, total=False):
    name: Required[Name]
    description: str | None
    parameters: dict[str, Any] | None
    arguments: dict[str, Any] | None  # TGI's name for it.
    strict: bool | None


def read_tools(functions: list[DeclaredFunction], param: str) -> list[Tool]:
    tools: dict[str, Tool] = {}
    for index, function in enumerate(functions):
        schema = function.get("parameters") or function.get("arguments") or {"type": "object", "properties": {}}
        if "type" not in schema:
            schema = {"type": "object", **schema}
        tool = Tool(function["name"], function.get("description") or "", schema, bool(function.get("strict")))
        if tools.setdefault(tool.name, tool) is not tool and tools[tool.name] != tool:
            raise invalid(f"{param}[{index}]", f"another tool is also named '{tool.name}'")
    check_sizes([tool.parameters for tool in tools.values()], param)
    return list(tools.values())


def choose(
    turn: Request, choice: ToolChoice, param: str, *, named: str | None = None, allowed: Collection[str] | None = None
) -> None:
    turn.tool_choice, turn.named_tool = choice, named
    wanted = set(allowed or ()) if named is None else {named}
    if wanted and (unknown := wanted - {tool.name for tool in turn.tools}):
        raise invalid(param, f"no tool is named {min(unknown)[:200]!r}")
    if allowed is not None:
        turn.tools = [tool for tool in turn.tools if tool.name in wanted]
    if choice == "required" and not turn.tools:
        raise invalid(param, "it demands a call, but there are no tools")
