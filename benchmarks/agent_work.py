"""Requests like an agent's, made up from a seed."""

import json

_WORDS = (
    *("account", "buffer", "cache", "client", "config", "cursor", "deadline", "event", "field", "filter"),
    *("handler", "index", "invoice", "item", "limit", "message", "order", "owner", "parser", "payload"),
    *("price", "queue", "record", "region", "report", "request", "result", "route", "session", "shelf"),
    *("status", "stream", "ticket", "token", "total", "user", "value", "window", "worker"),
)
_TOPICS = (
    *("how tides work", "the history of paper", "why bread rises", "how bees find flowers", "what a compiler does"),
    *("life in a lighthouse", "how glaciers move", "the rules of chess", "why the sky is blue", "how a violin is made"),
)


def _tool(name, description, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def _text(description):
    return {"type": "string", "description": description}


def _small(most):
    return {"type": "integer", "minimum": 1, "maximum": most}


_PATH = _text("A path inside the project")
TOOLS = [
    _tool("read_file", "Reads a file", path=_PATH),
    _tool("write_file", "Writes a file", path=_PATH, text=_text("All of its text")),
    _tool(
        "edit_file", "Replaces a text in a file", path=_PATH, old=_text("What is there"), new=_text("What replaces it")
    ),
    _tool("list_folder", "Lists a folder", path=_PATH),
    _tool("search", "Finds a word in the project", word=_text("The word")),
    _tool("run_tests", "Runs the tests of a file", path=_PATH),
    _tool("get_ticket", "Shows a ticket", number=_small(9999)),
    _tool("comment", "Comments on a ticket", number=_small(9999), text=_text("The comment")),
    _tool("query", "Reads rows of a table", table=_text("Its name")),
    _tool("ask_user", "Asks the user a question", question=_text("The question")),
]
CLOSED_TOOL = _tool(
    "set_climate",
    "Sets the climate of a room",
    room={"enum": ["kitchen", "bedroom", "office", "living_room"]},
    mode={"enum": ["heating", "cooling", "ventilation"]},
    temperature=_small(30),
    fan_speed=_small(5),
    quiet_hours={"type": "boolean"},
    notify_owner={"type": "boolean"},
)
OPEN_TOOL = _tool(
    "send_message",
    "Sends a message",
    recipient={"type": "string", "maxLength": 40},
    subject={"type": "string", "maxLength": 60},
    body={"type": "string", "maxLength": 200},
)


def _name(rng):
    return "_".join(rng.sample(_WORDS, 2))


def _step(rng):
    """What the user asks, the call that it takes, and that call's result."""
    path, word = f"src/{_name(rng)}.py", _name(rng)
    code = [
        f"def {_name(rng)}({first}, {second}):\n    return {first}.{_name(rng)} + {second} * {rng.randint(2, 99)}\n"
        for first, second in (rng.sample(_WORDS, 2) for _ in range(9))
    ]
    rows = [{"id": rng.randint(1, 999), "name": _name(rng), "state": rng.choice(_WORDS)} for _ in range(11)]
    hits = [f"src/{_name(rng)}.py:{rng.randint(1, 400)}: {word} = {_name(rng)}()" for _ in range(10)]
    return rng.choice(
        [
            (f"Show me {path}.", "read_file", {"path": path}, "\n".join(code)),
            (f"Which rows does the table {word} have?", "query", {"table": word}, json.dumps(rows)),
            (f"Where is {word} set?", "search", {"word": word}, "\n".join(hits)),
        ]
    )


def conversation(rng, turns=8):
    """The requests of one conversation. Its history is fixed, so that every server reads the same prompts."""
    messages = [{"role": "system", "content": f"You maintain the project {_name(rng)}. Use the tools, and be brief."}]
    for number in range(turns):
        question, name, arguments, result = _step(rng)
        messages = [*messages, {"role": "user", "content": question}]
        yield {"messages": messages, "tools": TOOLS, "max_tokens": 64}
        call = {
            "id": f"call{number}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        messages = [
            *messages,
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": result},
        ]


def forced_call(rng, tool):
    room, degrees = rng.choice(["kitchen", "bedroom", "office"]), rng.randint(16, 26)
    text = f"The {room} should have {degrees} degrees {rng.choice(['tonight', 'by noon', 'at once'])}. See to it."
    choice = {"type": "function", "function": {"name": tool["function"]["name"]}}
    return {"messages": [{"role": "user", "content": text}], "tools": [tool], "tool_choice": choice, "max_tokens": 200}


def prose(rng):
    """Its first words are new, so that no cache helps."""
    text = f"{' '.join(rng.sample(_WORDS, 4))}: never mind those words. Explain at length {rng.choice(_TOPICS)}."
    return {"messages": [{"role": "user", "content": text}], "max_tokens": 96}
