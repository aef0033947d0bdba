"""Shows every kind of tool to the model as a function, and knows each again by the name that the model calls."""

from collections import Counter
from dataclasses import dataclass

from backends.jsontext import Json
from gateway.apis.responses.schema import Choice, DeclaredTool
from gateway.apis.tools import DeclaredFunction, choose
from gateway.apis.validation import invalid, validated
from gateway.turn.request import Request

CUSTOM_KEY = "input"
_LONGEST_NAME = 128


@dataclass(frozen=True, slots=True)
class Identity:
    name: str
    namespace: str | None
    is_custom: bool


class Toolbox:
    def __init__(self, lists: list[tuple[str, list[Json]]], skipped: set[str]) -> None:
        """`lists`: of tools, each with its place in the request. Adds the hosted ones to `skipped`."""
        self._skipped = skipped
        found: dict[tuple[str | None, str], tuple[Identity, DeclaredFunction]] = {}
        for place, tools in lists:
            own: dict[tuple[str | None, str], tuple[Identity, DeclaredFunction]] = {}
            for identity, function in self._read(tools, place, None):
                if own.setdefault((identity.namespace, identity.name), (identity, function)) != (identity, function):
                    raise invalid(place, f"two tools are named '{identity.name}'")
            found |= own  # A later list may declare a tool anew.
        # Agents' prompts speak of tools by their bare names, so the namespace is joined on only to tell two apart.
        uses = Counter(name for _, name in found)
        self._names = {key: _joined(*key) if uses[key[1]] > 1 else key[1] for key in found}
        self.identities = {self._names[key]: identity for key, (identity, _) in found.items()}
        if len(self.identities) < len(found):
            raise invalid("tools", "a tool's name is that of another, joined to its namespace")
        self.functions = [function | {"name": self._names[key]} for key, (_, function) in found.items()]

    def name_of(self, name: str | None, namespace: str | None) -> str | None:
        return name and self._names.get((namespace or None, name), name)

    def apply(self, choice: Choice, turn: Request) -> None:
        if choice["type"] == "allowed_tools":
            listed = (tool for tool in choice.get("tools", ()) if tool["type"] in ("function", "custom"))
            names = [self.name_of(tool.get("name"), tool.get("namespace")) or "" for tool in listed]
            spaces = {tool.get("name") for tool in choice.get("tools", ()) if tool["type"] == "namespace"} - {None}
            names += [name for name, identity in self.identities.items() if identity.namespace in spaces]
            choose(turn, choice.get("mode", "auto"), "tool_choice", allowed=names)
        elif choice["type"] in ("function", "custom"):
            choose(
                turn, "required", "tool_choice", named=self.name_of(choice.get("name"), choice.get("namespace")) or ""
            )
        else:
            raise invalid("tool_choice", f"it demands the hosted tool {choice['type'][:50]!r}, which the gateway lacks")

    def _read(self, tools: list[Json], place: str, namespace: str | None) -> list[tuple[Identity, DeclaredFunction]]:
        found: list[tuple[Identity, DeclaredFunction]] = []
        for index, entry in enumerate(tools):
            kind, here = entry.get("type") or "function", f"{place}[{index}]"
            if kind not in ("function", "custom", "namespace"):
                self._skipped.add(str(kind))
                continue
            tool = validated(DeclaredTool, entry, here)
            if kind != "namespace":
                function = _as_function(tool) if kind == "custom" else _plain(tool)
                found.append((Identity(tool["name"], namespace, kind == "custom"), function))
            elif namespace:
                raise invalid(here, "a namespace cannot hold another")
            else:
                members = self._read(tool.get("tools", []), f"{here}.tools", tool["name"])
                for number, (_, function) in enumerate(members):  # Its description can be long, so it is given once.
                    about = f": {tool['description']}" if tool.get("description") and not number else ""
                    function["description"] = f"({tool['name']}{about}) {function['description']}".rstrip()
                found += members
        return found


def _joined(namespace: str | None, name: str) -> str:
    return f"{namespace}__{name}"[-_LONGEST_NAME:] if namespace else name


def _plain(tool: DeclaredTool) -> DeclaredFunction:
    return {
        "name": tool["name"],
        "description": tool.get("description") or "",
        "parameters": tool.get("parameters"),
        "strict": tool.get("strict"),
    }


def _as_function(tool: DeclaredTool) -> DeclaredFunction:
    """Strict, because a call with any other arguments could not be given to the client."""
    text: Json = {"type": "string", "description": "The tool's whole input, as plain text."}
    form = tool.get("format") or {}
    if form.get("syntax") == "regex" and form.get("definition"):
        text["pattern"] = f"^(?:{form['definition']})$"
    elif form.get("definition"):
        text["description"] += f" It follows this Lark grammar:\n{form['definition']}"
    schema = {
        "type": "object",
        "properties": {CUSTOM_KEY: text},
        "required": [CUSTOM_KEY],
        "additionalProperties": False,
    }
    return _plain(tool) | {"parameters": schema, "strict": True}
