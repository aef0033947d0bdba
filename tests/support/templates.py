"""Chat templates in each structural family, with markers and keys made up at random."""

import string
from dataclasses import dataclass

from gateway.prompts.template import ChatTemplate

# What stands before the calls, how one is written, what joins two, and what follows them.
# $a, $b and $c become words. The other names become markers.
_EACH = "{% for key, value in call.function.arguments | items %}"
_RAW = "{{ value if value is string else value | tojson }}"
_NAME, _JSON = "{{ call.function.name }}", "{{ call.function.arguments | tojson }}"
FAMILIES = {
    "object": ("", f'$call\n{{"$a": "{_NAME}", "$b": {_JSON}}}\n$end_call', "\n", ""),
    "list of objects": (
        "$group[",
        f'{{"$b": {_JSON}, "$a": "{_NAME}", "$c": "{{{{ call.id }}}}"}}',
        ", ",
        "]$end_group",
    ),
    "name as key": ("$group[", f'{{"{_NAME}": {_JSON}}}', ", ", "]$end_group"),
    "object in an object": ("", f'$call{{"$c": {{"$a": "{_NAME}", "$b": {_JSON}}}}}$end_call', "", ""),
    "encoded arguments": (
        "",
        f'$call{{"$a": "{_NAME}", "$b": {{{{ call.function.arguments | tojson | tojson }}}}}}',
        "",
        "",
    ),
    "header": ("$group", f"$call{_NAME}$key{_JSON}$end_call", "", "$end_group"),
    "numbered header": ("", f"$call $a.{_NAME}:{{{{ loop.index }}}}\n```json\n{_JSON}\n```$end_call", "\n", ""),
    "header in words": ("", f"$a: {_NAME}\n$b: {_JSON}", "\n", ""),
    "attributes": (
        "$group\n",
        f'<$a $c="{_NAME}">\n{_EACH}<$b $c="{{{{ key }}}}">{_RAW}</$b>\n{{% endfor %}}</$a>',
        "\n",
        "\n$end_group",
    ),
    "padded values": (
        "",
        f"$call\n<$a={_NAME}>\n{_EACH}<$b={{{{ key }}}}>\n{_RAW}\n</$b>\n{{% endfor %}}</$a>\n$end_call",
        "\n",
        "",
    ),
    "key and value tags": (
        "",
        f"$call{_NAME}\n{_EACH}$key{{{{ key }}}}$end_key$value{_RAW}$end_value\n{{% endfor %}}$end_call",
        "",
        "",
    ),
    "typed tags": (
        "",
        f'<$a $c="{_NAME}">{_EACH}'
        f'<$b kind="{{{{ "str" if value is string else "json" }}}}" $c="{{{{ key }}}}">{_RAW}</$b>'
        "{% endfor %}</$a>",
        "",
        "",
    ),
    "keys as tags": (
        "$group",
        f"<{_NAME}>\n{_EACH}<{{{{ key }}}}>{_RAW}</{{{{ key }}}}>\n{{% endfor %}}</{_NAME}>",
        "\n",
        "$end_group",
    ),
    "values in JSON": (
        "",
        f"$call{_NAME}{_EACH}$key{{{{ key }}}}$value{{{{ value | tojson }}}}$end_value{{% endfor %}}$end_call",
        "",
        "",
    ),
    "python": (
        "$group[",
        f'{_NAME}({_EACH}{{{{ key }}}}={{{{ value | tojson }}}}{{{{ "" if loop.last else ", " }}}}{{% endfor %}})',
        ", ",
        "]$end_group",
    ),
    "python, one a tag": (
        "",
        f"$call{_NAME}({_EACH}"
        f'{{{{ key }}}}={{{{ value | tojson }}}}{{{{ "" if loop.last else ", " }}}}{{% endfor %}})$end_call',
        "\n",
        "",
    ),
    "braces": (
        "",
        f"$call$a:{_NAME}{{{{ '{{' }}}}{_EACH}{{{{ key }}}}:{{% if value is string %}}$value{{{{ value }}}}$value"
        '{% else %}{{ value | tojson }}{% endif %}{{ "" if loop.last else "," }}{% endfor %}}$end_call',
        "",
        "",
    ),
}
_PAIRS = [
    *(("<{}>", "</{}>"), ("<|{}|>", "<|/{}|>"), ("<|{}_begin|>", "<|{}_end|>"), ("<{}:start>", "<{}:stop>")),
    *(("[{}]", "[/{}]"), ("[[{}]]", "[[/{}]]"), ("<<{}>>", "<</{}>>"), ("⟦{}⟧", "⟦/{}⟧"), ("@@{}@@", "@@end{}@@")),
    *(("<｜{}▁in｜>", "<｜{}▁out｜>"), ("§{}§", "§/{}§")),
]
_TURNS = """\
{% if tools %}$turn system {{ tools | tojson }}$end_turn{% endif %}\
{% for message in messages %}$turn{{ message.role }}
{% if message.reasoning_content %}$think{{ message.reasoning_content }}$end_think{% endif %}{{ message.content }}\
{% if message.tool_calls %}BEFORE{% for call in message.tool_calls %}ONE{% if not loop.last %}JOINT{% endif %}\
{% endfor %}AFTER{% endif %}$end_turn{% endfor %}\
{% if add_generation_prompt %}${turn}assistant
{% if open_thought %}$think{% endif %}{% endif %}"""


@dataclass
class Invented:
    source: str
    markers: dict

    def written(self, message):
        """What a model trained on this template writes for a message, up to its end-of-turn marker."""
        turn = ChatTemplate(self.source, "invented").render([message], [], {}, open_turn=False)
        return turn.partition("assistant\n")[2]


def message(calls=(), **fields):
    listed = [{"id": f"id{n}", "function": {"name": name, "arguments": given}} for n, (name, given) in enumerate(calls)]
    return {"role": "assistant", "content": "", "tool_calls": listed, **fields}


def invent(rng, family):
    words = iter(
        rng.sample([first + rest for first in string.ascii_lowercase for rest in ("ork", "ump_2", "azzle")], 9)
    )
    markers = {name: next(words) for name in "abc"}
    opener, closer = rng.choice(_PAIRS)
    for name in ("group", "call", "key", "value", "think", "turn"):
        word = rng.choice((str.lower, str.upper))(next(words))
        markers |= {name: opener.format(word), f"end_{name}": closer.format(word)}
    source = _TURNS
    for place, text in zip(("BEFORE", "ONE", "JOINT", "AFTER"), FAMILIES[family], strict=True):
        source = source.replace(place, text)
    # Jinja drops a line break after a statement.
    source = string.Template(source.replace("%}\n", '%}{{ "\\n" }}')).substitute(markers)
    return Invented(source, markers)
