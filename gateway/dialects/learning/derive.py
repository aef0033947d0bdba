"""Cuts the markers from around a probe's known values, and proposes forms. The round trip decides among them."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from backends.jsontext import Json, loads
from backends.lexer import Lexer
from gateway.dialects.calls import MAX_OPENERS
from gateway.dialects.dialect import LIST_CODECS, Form
from gateway.dialects.learning.cuts import TAG, markers_in, spaced, split_joint
from gateway.dialects.learning.specimens import AWKWARD, COUNTS, IDS, KEYS, NOTHING, NUMBERS, VALUES, WORDS

_ARGUMENTS = dict(zip(KEYS, VALUES, strict=True))
_NAME = WORDS.name
_ID = re.compile("|".join(IDS))
_COUNTER = re.compile(r"(?<![^\W_])\d+(?![^\W_])")
_PUNCTUATION = re.compile(r"\A[\s,;]*(?:[\]})]+(?![^\s,;]))?[\s,;]*")

Texts = Mapping[str, str]


@dataclass
class _Body:
    """Where the first call lies in a text, from its name or its brace to the end of its arguments."""

    start: int
    end: int
    fields: Json
    after_name: str | None = None  # The end of the head. None if the name is inside the body.


def derive_forms(texts: Texts) -> Iterator[tuple[Form, ...]]:
    """Takes the specimens' texts by kind."""
    plain_ids = {kind: _ID.sub("{id}", text) for kind, text in texts.items()}
    counted = {kind: _COUNTER.sub(_counter, text) for kind, text in plain_ids.items()}
    for variant in (plain_ids, counted) if counted != plain_ids else (plain_ids,):
        for locate in (_envelope, _json_arguments, _python, _braces, _tagged, _tagged_json):
            with suppress(ValueError):  # A value is missing from the text, or the row makes no sense.
                yield _forms(locate, variant)


def _counter(number: re.Match[str]) -> str:
    return number[0] if int(number[0]) in NUMBERS else "{id}"


def _forms(locate: Callable[[str, Texts], _Body], texts: Texts) -> tuple[Form, ...]:
    plain = texts["plain"]
    body = locate(plain, texts)
    before, after = _without_name(plain[: body.start]), _without_name(plain[body.end :])
    closer, separator, opener = "", "", before
    if several := texts.get("several"):
        rest = several[locate(several, texts).end :]
        closer, separator, opener = split_joint(before, _without_name(rest[: locate(rest, texts).start]), after)
    takes_lists = body.fields["codec"] in LIST_CODECS
    group = before[: len(before) - len(opener)]
    if takes_lists and before.rstrip().endswith("[") and before.strip() != "[" and not (several and opener.strip()):
        group, opener = before.rstrip()[:-1], ""
    if takes_lists and (group + opener).strip() != before.strip():
        after = after.lstrip().removeprefix("]")
    closers = [*_markers(closer), *_markers(after[len(closer) :])]
    if several and not several.rstrip().endswith(after.strip()):  # A group may be closed only if it has several calls.
        closers += [tag[0] for tag in TAG.finditer(several.rpartition(NOTHING.name)[2]) if tag[0] not in plain]
    fields = body.fields | {"close": [*closers, *_markers(separator)]}
    if body.after_name is None:
        return (Form.model_validate(fields | {"open": _openers(group, opener)}),)
    # The head takes what is on the name's own line, unless that is a whole marker which a model could leave out.
    lines, _, lead = opener.rpartition("\n")
    if not several and (last := re.search(r"<[^<>]*\Z", lead)):
        lines, lead = f"{lines}\n{lead[: last.start()]}", last[0]
    if lead.strip() == "[":
        lines, lead = opener, ""
    fields |= {"open": _openers(group, lines), "head": spaced(f"{lead}{{name}}{body.after_name}")}
    if before.strip():
        return (Form.model_validate(fields),)
    # The prompt has supplied the opener of the first call.
    first = Form.model_validate(fields | {"anchored": True, "close": closers})
    later = fields | {"open": _markers(separator), "close": closers}
    return (Form.model_validate(later), first) if later["open"] else (first,)


def _without_name(text: str) -> str:
    return text.replace(_NAME, "{id}")


def _markers(text: str) -> list[str]:
    """Brackets and commas around a body need no marker."""
    return markers_in(_PUNCTUATION.sub("", text))


def _openers(*texts: str) -> list[str]:
    markers = [marker for text in texts for marker in markers_in(text)]
    return markers if len(markers) <= MAX_OPENERS else [spaced(text) for text in texts if text.strip()]


def _json_at(text: str, start: int) -> tuple[Any, int]:
    lexer = Lexer()
    tokens = lexer.feed(text, start)
    return loads("".join(token[1] for token in tokens)) if lexer.done else None, lexer.position


def _are_arguments(value: Any) -> bool:
    return bool((_json_at(value, 0)[0] if isinstance(value, str) else value) == _ARGUMENTS)


def _envelope(text: str, _: Texts) -> _Body:
    for start in reversed([brace.start() for brace in re.finditer(r"\{", text[: text.index(KEYS[0])])]):
        value, end = _json_at(text, start)
        members = value if isinstance(value, dict) else {}
        names = [key for key in members if members[key] == _NAME]
        arguments = [key for key in members if _are_arguments(members[key])]
        if arguments and (names or arguments == [_NAME]):
            fields: Json = {"codec": "json", "name_keys": names[:1]}
            fields["argument_keys"] = list(dict.fromkeys([*arguments[: len(names)], "arguments", "parameters"]))
            others = [key for key in members if key not in (*names[:1], *arguments)]
            return _Body(start, end, fields | {"other_keys": list(dict.fromkeys([*others, "id", "type"]))})
    raise ValueError("no object holds the name")


def _header(text: str, bracket: str) -> tuple[int, int, str]:
    """Where the name and the body start, and what lies between them."""
    key = text.index(KEYS[0])
    name = text.rindex(_NAME, 0, key)
    body = text.rindex(bracket, name, key)
    return name, body, text[name + len(_NAME) : body]


def _json_arguments(text: str, _: Texts) -> _Body:
    name, body, after_name = _header(text, "{")
    value, end = _json_at(text, body)
    if value != _ARGUMENTS:
        raise ValueError("the arguments are not JSON")
    return _Body(name, end, {"codec": "json_arguments"}, after_name)


def _python(text: str, _: Texts) -> _Body:
    name, _body, after_name = _header(text, "(")
    return _Body(name, text.index(")", text.index(VALUES[1])) + 1, {"codec": "python"}, after_name)


def _braces(text: str, _: Texts) -> _Body:
    name, _body, after_name = _header(text, "{")
    quote = _between(text, KEYS[0], VALUES[0]).partition(":")[2].strip()
    end = text.index("}", text.index(VALUES[1]) + len(VALUES[1]) + len(quote)) + 1
    return _Body(name, end, {"codec": "braces", "quote": None if quote in "\"'" else quote}, after_name)


def _between(text: str, first: str, second: str) -> str:
    start = text.index(first) + len(first)
    return text[start : text.index(second, start)]


def _tagged(text: str, texts: Texts) -> _Body:
    name = text.rindex(_NAME, 0, text.index(KEYS[0]))
    last_value_end = text.index(VALUES[1]) + len(VALUES[1])
    sample = _with_type_holes(texts)
    sample = sample[sample.rindex(_NAME, 0, sample.index(KEYS[0])) :]
    to_key, to_value = _between(sample, _NAME, KEYS[0]), _between(sample, KEYS[0], VALUES[0])
    joint = _between(sample, VALUES[0], KEYS[1]).replace(KEYS[0], "{key}")
    ending = sample.partition(VALUES[1])[2].replace(KEYS[1], "{key}")
    closer, separator, opener = split_joint(to_key, joint, ending)
    if not closer.strip() and "\n" in opener.strip():  # Nothing but the end of its line closes a value.
        closer, opener = closer or "\n", opener.lstrip()
    padding = (to_value[len(to_value.rstrip()) :], closer[: len(closer) - len(closer.lstrip())])
    key = spaced(f"{opener}{{key}}{to_value}")
    fields: Json = {"codec": "tagged", "key": [key, spaced(separator + key)] if separator.strip() else key}
    fields |= {"value_close": spaced(closer) or "\n", "padding": padding if closer.strip() else (padding[0], "")}
    fields |= _nesting(texts, opener, to_value) | _verbatim(texts, to_value, closer)
    end = last_value_end + len(closer.rstrip().replace("{key}", KEYS[1]))
    return _Body(name, end, fields, to_key[: len(to_key) - len(opener)])


def _tagged_json(text: str, texts: Texts) -> _Body:
    def unquoted(quoted: str) -> str:
        return re.sub(f'"({"|".join(VALUES)})"', r"\1", quoted)

    if unquoted(text) == text:
        raise ValueError("the strings have no quotes")
    body = _tagged(unquoted(text), {kind: unquoted(texts[kind]) for kind in ("plain", "typed") if kind in texts})
    return _Body(body.start, body.end + 2 * len(VALUES), body.fields | {"encoded": True}, body.after_name)


def _with_type_holes(texts: Texts) -> str:
    """The plain call, with a hole for each word that changes with the type of the values."""
    typed = texts.get("typed", "").replace(COUNTS.name, _NAME)
    for number, value in zip(NUMBERS, VALUES, strict=True):
        typed = typed.replace(str(number), value)
    words, others = re.split(r"(\w+)", texts["plain"]), re.split(r"(\w+)", typed)
    if len(words) != len(others):
        return texts["plain"]
    return "".join(word if word == other else "{type}" for word, other in zip(words, others, strict=True))


def _nesting(texts: Texts, opener: str, to_value: str) -> Json:
    if "nested" not in texts or not opener.strip():
        return {}
    inside = _between(texts["nested"], KEYS[0], VALUES[0])
    item = re.search(rf"{re.escape(opener.strip())}(\w+){re.escape(to_value.strip())}\s*\Z", inside)
    return {"item": item[1]} if item else {}


def _verbatim(texts: Texts, to_value: str, closer: str) -> Json:
    before, found, after = texts.get("awkward", "").partition(AWKWARD)
    opening = before.partition(KEYS[0] + to_value)[2]
    closing = after.partition(closer.replace("{key}", KEYS[0]) or "\n")[0]
    return {"verbatim": (opening, closing)} if found and opening and closing else {}
