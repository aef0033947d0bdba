"""Learns what a prompt of ours needs to know of a template: its layout, its turn markers and how it spells a call."""

import re
from dataclasses import replace

from backends.events import Finish, Text
from backends.generation import Message, Tool
from backends.jsontext import Json
from gateway.dialects.dialect import JSON_CODECS
from gateway.dialects.learning.cuts import MARKER, shared_start
from gateway.dialects.learning.sources import Source
from gateway.dialects.learning.specimens import (
    ANSWER,
    ASKED,
    IDS,
    KEYS,
    NUMBERS,
    QUESTION,
    THOUGHT,
    TOOLS,
    VALUES,
    WORDS,
    Specimens,
    calling,
)
from gateway.dialects.markers import lead_of
from gateway.dialects.scanner import Scanner
from gateway.dialects.spelling import NAME, Spelling
from gateway.dialects.syntax import Syntax
from gateway.dialects.table import END_OF_TURN
from gateway.prompts.layout import BASIC_KEYWORDS, Layout

_RULE, _LATE_RULE, _RESULTS = "Proberule", "Probelate", ("Proberesulta", "Proberesultb")
_SYSTEM: Message = {"role": "system", "content": _RULE}
_ANSWERED: Message = {"role": "assistant", "content": ANSWER}
_CALLS = [(WORDS.name, dict(zip(KEYS, VALUES, strict=True))), (WORDS.name, dict.fromkeys(KEYS, str(NUMBERS[0])))]
_SENTINELS = re.compile("|".join((_RULE, QUESTION, ANSWER)))
_SIGNS = re.compile(r"[^\w\s]\S{1,12}[^\w\s]")  # A token that is no tag.
_SOME_ID = "k3Jd9QxT2"
_DOCUMENT_ENDS = ("<|endoftext|>", "<|end_of_text|>")
_EXAMPLE_WORDS = {
    WORDS.name: "function_name",
    KEYS[0]: "key1",
    KEYS[1]: "key2",
    VALUES[0]: "value1",
    VALUES[1]: "value2",
}


def _with_member(word: str) -> Json:
    return {"type": "object", "properties": {"inner": {"type": "string", "description": word}}, "required": []}


_KEYWORDS: dict[str, Json] = {
    "pattern": {"type": "string", "pattern": "probepattern"},
    "$ref": {"type": "string", "$ref": "#/$defs/Defined"},
    "enum": {"type": "string", "enum": ["probeenum", "other"]},
    "properties": _with_member("probeproperties"),
    "items": {"type": "array", "items": _with_member("probeitems")},
    "anyOf": {"type": "string", "anyOf": [{"type": "string", "description": "probeanyOf"}]},
}


def learn_layout(specimens: Specimens, *, reads_calls: bool) -> Layout:
    source, tools = specimens.source, TOOLS if specimens.instructions else []
    late: Message = {"role": "system", "content": _LATE_RULE}
    # Mistral's templates put the system message before the last message, and only if that is the user's.
    conversations = [[_SYSTEM, ASKED], *[[_SYSTEM, ASKED, *_exchange(1)]] * reads_calls]
    prompts = [source.render(messages, tools) for messages in conversations]
    layout = Layout(
        system=_RULE in prompts[0] and all(_RULE in prompt for prompt in prompts if prompt),
        later_system=_shows(source.render([_SYSTEM, ASKED, _ANSWERED, late, ASKED], tools), _RULE, _LATE_RULE),
    )
    if tools and (reads_calls or not specimens.calls):  # Otherwise it would teach calls that nothing reads.
        needs_system = WORDS.name not in source.render([ASKED], tools)
        layout = replace(layout, tools=True, tools_need_system=needs_system, keywords=_shown_keywords(source))
    if not reads_calls:
        return layout
    results = _RESULTS[0] in specimens.turn(*_exchange(1))
    return replace(
        layout,
        calls=True,
        results=results,
        parallel_calls=_shows(specimens.turn(*_exchange(2)), VALUES[1], str(NUMBERS[0]), *_RESULTS[: 2 * results]),
        prose_beside_calls=VALUES[1] in specimens.turn(calling(_CALLS[:1]) | {"content": ANSWER}, _exchange(1)[1]),
    )


def _shows(prompt: str, *words: str) -> bool:
    return all(word in prompt for word in words)


def _exchange(count: int) -> list[Message]:
    results: list[Message] = [
        {"role": "tool", "content": result, "tool_call_id": call_id, "name": WORDS.name}
        for call_id, result in zip(IDS, _RESULTS[:count], strict=False)
    ]
    return [calling(_CALLS[:count]), *results]


def _shown_keywords(source: Source) -> frozenset[str] | None:
    properties = {
        f"key{number}": schema | {"description": "A value."} for number, schema in enumerate(_KEYWORDS.values())
    }
    defined = {"Defined": {"type": "string", "description": "probe$ref"}}
    schema = {"type": "object", "properties": properties, "required": [], "$defs": defined}
    prompt = source.render([_SYSTEM, ASKED], [Tool(WORDS.name, WORDS.description, schema)])
    shown = {keyword for keyword in _KEYWORDS if f"probe{keyword}" in prompt}
    if len(shown) == len(_KEYWORDS):
        return None
    return BASIC_KEYWORDS | shown - {"pattern", "$ref"} | ({"required"} if "properties" in shown else set())


def learn_turn_markers(specimens: Specimens, syntax: Syntax, layout: Layout) -> tuple[str, ...]:
    """What the template writes between messages, apart from the markers of calls and reasoning."""
    source, turns = specimens.source, [ASKED, _ANSWERED, ASKED]
    start, *joints = _SENTINELS.split(source.render([_SYSTEM, *turns], []) or source.render(turns, []))
    if layout.results:
        called, answered = specimens.turn(_exchange(1)[0]), specimens.turn(*_exchange(1))
        before, _, after = answered.partition(_RESULTS[0])
        joints += [before[shared_start(before, called) :], after]
    # The start may also hold the template's own instructions, and they plain tags.
    found = [marker for n, marker in enumerate(_markers_of(start)) if n < 2 or not re.fullmatch(r"</?\w+>", marker)]
    found += [marker for joint in joints for marker in _markers_of(joint) if WORDS.name not in marker]
    dialect = syntax.dialect
    own = [*dialect.reasoning_open, *dialect.reasoning_close, "<think>", "</think>"]
    own += [marker for form in dialect.forms for marker in (*form.open, *form.close, *form.value_close)]
    is_own = [re.compile(re.escape(marker).replace(r"\{suffix\}", r"(?::\w*)?")).fullmatch for marker in own]
    found = [marker for marker in found if marker in END_OF_TURN or not any(fits(marker) for fits in is_own)]
    return tuple(dict.fromkeys((*found, *_DOCUMENT_ENDS, *(() if layout.results else ("</tool_response>",)))))


def _markers_of(joint: str) -> list[str]:
    if found := re.findall(MARKER, joint) or _SIGNS.findall(joint):
        return found
    return [label for line in joint.splitlines() if re.fullmatch(r".{3,30}:", label := line.strip())]  # "USER:"


def learn_spelling(specimens: Specimens, syntax: Syntax) -> Spelling | None:
    """None if the dialect does not read what the template writes."""
    if "plain" not in specimens.calls:
        return None
    specimen = specimens.calls["plain"]
    text = specimen.text[_past_reasoning(specimen.text, syntax) :]
    if specimens.prompt[-1:].isspace() or text != specimen.text:
        text = text.lstrip()
    scanner = Scanner(syntax, {WORDS.name: WORDS}, bare_calls=False)
    scanner.feed([Text(text), Finish("stop")])
    if not (scanner.bodies and (body := scanner.bodies[0])):
        return None
    opening, members = text[: body.at].replace(IDS[0], _SOME_ID), ""
    if body.form.codec == "json_arguments":
        opening += text[body.at :].partition("{")[0].partition('"')[0].rstrip(" ")
    if body.form.codec == "json":
        members = text[body.at : text.rindex("{", 0, text.index(KEYS[0]))].rstrip()
        if WORDS.name not in members or not members.endswith(":"):  # It writes the name last, or encodes twice.
            members = f'{{"{body.form.name_keys[0]}": "{WORDS.name}", "{body.form.argument_keys[0]}":'
    thought = specimens.turn(calling(_CALLS[:1]) | {"reasoning_content": THOUGHT}).partition(THOUGHT)[2]
    thought = thought.replace(IDS[0], _SOME_ID)
    joint = thought[: max(thought.find(opening.strip() or "{"), 0)] + opening.lstrip()
    if not _past_reasoning(joint, syntax):
        closer = next(iter(syntax.dialect.reasoning_close), "</think>").replace("{suffix}", "")
        joint = f"\n{closer}\n\n{opening.lstrip()}"
    example = re.sub("|".join(_EXAMPLE_WORDS), lambda word: _EXAMPLE_WORDS[word[0]], text.strip())
    opening, joint, members = (part.replace(WORDS.name, NAME) for part in (opening, joint, members))
    line_end = _line_end(specimens) if body.form.codec in JSON_CODECS else ""
    return Spelling(body.form, opening, joint, members, example, line_end)


def _line_end(specimens: Specimens) -> str:
    texts = [specimens.calls[kind].text if kind in specimens.calls else "" for kind in ("plain", "several")]
    alone, followed = (re.match(r'"\}+(\n+)', text.partition(VALUES[1])[2]) for text in texts)
    return alone[1] if alone and followed and alone[0] == followed[0] else ""


def _past_reasoning(text: str, syntax: Syntax) -> int:
    at, closer = syntax.reasoning_close.find(text.partition(WORDS.name)[0], 0, final=True)
    return at + len(closer.text) if closer else 0


def may_reason(specimens: Specimens, syntax: Syntax) -> bool:
    """Whether the model may open a block of reasoning by itself."""
    thinking, direct = (specimens.prompt_of(specimens.source.with_reasoning(wanted)) for wanted in (True, False))
    written = specimens.calls["plain"].text if specimens.calls else ""
    has_own = any(specimens.source.may_write(lead_of(marker)) for marker in syntax.dialect.reasoning_open)
    return thinking != direct or has_own or bool(_past_reasoning(written, syntax))


def tags_of(specimens: Specimens, syntax: Syntax) -> list[str]:
    """Whatever could be a special token, among all that the template or the model writes."""
    dialect = syntax.dialect
    texts = [specimens.instructions, specimens.turn(*_exchange(1)), *(call.text for call in specimens.calls.values())]
    texts += [*dialect.reasoning_open, *dialect.reasoning_close, *dialect.preamble, *dialect.noise, "<think></think>"]
    for form in dialect.forms:
        texts += [*form.open, *form.head, *form.close, *form.key, *form.value_close, form.quote or ""]
    tags = [tag for text in texts for tag in re.findall(r"<[^<>\s{}]{1,60}>|\[/?[A-Z_]{2,40}\]", text)]
    # A token may also be only the start of a tag, or lie inside one.
    parts = re.findall(r"</?[a-z_]+(?=[ =])|｜\w+｜|\]<\]\w+\[>\[", " ".join(texts[2:]))
    return list(dict.fromkeys([*tags, *parts]))
