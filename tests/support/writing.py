"""Writes calls in any form of the table, as a model would, and makes up arguments for them."""

import json

from gateway.dialects.table import DIALECTS

TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
FORMS = {f"{name}-{n}": (name, form) for name, row in DIALECTS.items() for n, form in enumerate(row.forms)}

_AWKWARD = [
    *("\n", "\n\n", "\r\n", "\t", " ", '"', "'", '"""', "\\", "\\n", "\\u00e9", "{", "}", "[", "]", "(", ")", ",", ":"),
    *(
        "=",
        "<",
        ">",
        "</",
        "&amp;",
        "`",
        "```",
        "007",
        "true",
        "None",
        "\0",
        "\x7f",
        "\x85",
        "\u2028",
        "é",
        "東京",
        "🙂",
    ),
    *("<think>", "</think>", "<|im_end|>", "word", "x = f(y)"),
]


def fill(marker, **holes):
    holes = {"id": "0", "suffix": "", "type": "string"} | holes
    for hole, value in holes.items():
        marker = marker.replace(f"{{{hole}}}", value)
    return marker


def write_call(form, name, arguments):
    opener, closer = form.open[-1:], form.close[:1]
    if form.codec == "python" and form.head == ("{name}",):
        opener, closer = (form.open[0] + "[",), ("]" + form.close[0],)
    elif form.codec == "tagged":
        closer = form.close
    elif opener == ("[",) or "".join(opener).endswith("functools["):
        closer = ("]",)
    elif "".join(opener).startswith("{"):
        closer = ("}",)
    head = fill(form.head[-1], name=name) if form.head else ""
    return fill("".join(opener)) + head + _BODIES[form.codec](form, name, arguments) + fill("".join(closer))


def _json(value):
    return json.dumps(value, ensure_ascii=False)


def _envelope(form, name, arguments):
    return _json({form.name_keys[0]: name, form.argument_keys[0]: arguments} if form.name_keys else {name: arguments})


def _pairs(form, _, arguments):
    pairs = arguments.items() if isinstance(arguments, dict) else [(form.item, item) for item in arguments]
    return "".join(
        fill(form.key[-1], key=key, type=_type_tag(form, value))
        + form.padding[0]
        + _raw(form, value)
        + form.padding[1]
        + fill(form.value_close[0], key=key)
        for key, value in pairs
    )


def _type_tag(form, value):
    return _json(isinstance(value, str)) if 'string="' in form.key[-1] else TYPES[type(value)]


def _raw(form, value):
    if isinstance(value, str):
        return value.join(form.verbatim) if form.verbatim and "<" in value else value
    return _pairs(form, "", value) if form.item and isinstance(value, list | dict) else _json(value)


def _braces(form, _, value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_braces(form, '', item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_braces(form, "", item) for item in value) + "]"
    return form.quote + value + form.quote if isinstance(value, str) else _json(value)


_BODIES = {
    "json": _envelope,
    "json_arguments": lambda form, name, arguments: _json(arguments),
    "tagged": _pairs,
    "python": lambda form, name, arguments: f"({', '.join(f'{key}={value!r}' for key, value in arguments.items())})",
    "braces": _braces,
    "code": lambda form, name, arguments: arguments["code"],
}


def markers_of(form):
    return [
        fill(m, name="other", key="other") for m in (*form.open, *form.head, *form.close, *form.key, *form.value_close)
    ]


def random_text(rng, form):
    """Raw values have no escapes, so a marker in one is followed by a letter, which shows that it ends nothing."""
    markers = [marker + "x" for marker in markers_of(form) if not (form.item and marker.endswith("<other>"))]
    pieces = [
        *_AWKWARD,
        *markers,
        *(chr(rng.choice((rng.randrange(0xD800), rng.randrange(0xE000, 0x110000)))) for _ in "abc"),
    ]
    return "".join(rng.choices(pieces, k=rng.randint(0, 8)))


def random_value(rng, form, depth=0):
    kind = rng.choice([str, str, str, int, float, bool, *([list, dict] if depth < 2 else [])])
    if kind is list:
        first = random_value(rng, form, depth + 1)
        return [first] * rng.randint(0, 3)
    if kind is dict:
        return random_arguments(rng, form, depth + 1)
    makers = {
        str: lambda: random_text(rng, form),
        int: lambda: rng.choice((0, -7, rng.getrandbits(90))),
        float: lambda: rng.choice((0.5, -1e-7, rng.uniform(-1e6, 1e6))),
        bool: lambda: rng.random() < 0.5,
    }
    return makers[kind]()


def random_arguments(rng, form, depth=0):
    if form.codec == "code":
        return {"code": f"print({random_text(rng, form)!r})"}
    keys = rng.sample(["path", "text", "count", "name", "arguments", "type", "größe"], rng.randint(0, 4))
    return {key: random_value(rng, form, depth) for key in keys}


def schema_of(value):
    schema = {"type": TYPES[type(value)]}
    if isinstance(value, dict):
        return schema | {"properties": {key: schema_of(item) for key, item in value.items()}, "required": list(value)}
    return schema | {"items": schema_of(value[0])} if isinstance(value, list) and value else schema
