"""Rebuilds a client's `pattern` from the few constructs that engines' grammars read correctly."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Final

MAX_REPEATS: Final = 1000  # llama.cpp's grammar switches itself off near 2,000, and Ollama's runner crashes.
_MAX_LENGTH, _MAX_DEPTH = 500, 4

_ESCAPE = r"\\(?:[dDwWsSnrt]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[^0-9A-Za-z])"
_CHARACTER = re.compile(rf"\[\^?(?:[^\[\]\\]|{_ESCAPE})+\]|{_ESCAPE}|[^\\\[\](){{}}|*+?^$]")
_GROUP = re.compile(r"\((?:\?:|(?!\?))")
_REPEAT = re.compile(r"(?:([*+?])|\{(\d{1,4})(?:(,)(\d{0,4}))?\})\??")
_TOKEN = re.compile(rf"{_CHARACTER.pattern}|{_GROUP.pattern}|{_REPEAT.pattern}|[)|^$]")
_SET_OPERATION = re.compile(r"--|&&|~~|\|\|")  # Libraries disagree about these.
_SIGNS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_JSON_ESCAPES = {'"': '"', "\\": "\\", "\n": "n", "\r": "r", "\t": "t"}
# Validators disagree about which of these are whitespace.
_UNICODE_SPACES = r"(?![\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff])"
_ANYTHING = "(?s:.*)"
_ALL = ((0, 0xD7FF), (0xE000, 0xFFFF))
_UNESCAPED = ((0x20, 0x21), (0x23, 0x5B), (0x5D, 0xD7FF), (0xE000, 0xFFFF))


class _UnsafeError(Exception):
    pass


@dataclass(frozen=True)
class _Piece:
    text: str
    size: int = 1  # With its repeats written out.
    may_be_empty: bool = False


@lru_cache(maxsize=1024)
def safe_pattern(pattern: str, shortest: int, longest: int | None) -> str | None:
    """For llama.cpp and Ollama. None if it cannot be rebuilt.

    They match a pattern against a string's JSON text, and crash or give up on shorthand classes, non-capturing groups
    and much else. The lengths count only where the pattern is one repeated character class.
    """
    if len(pattern) > _MAX_LENGTH or not pattern.startswith("^") or _SET_OPERATION.search(pattern):
        return None
    ends = re.search(r"(?<!\\)(?:\\\\)*\$\Z", pattern)
    body = pattern[1:-1] if ends else pattern[1:] + r"[\s\S]*"
    if (run := _CHARACTER.match(body)) and body[run.end() :] in ("*", "+"):
        body = f"{run[0]}{{{max(shortest, body.endswith('+')):d},{'' if longest is None else longest}}}"
    try:
        whole, end = _sequence(body, 0, 0)
    except (_UnsafeError, re.error):
        return None
    return f"^{whole.text}$" if end == len(body) else None


@lru_cache(maxsize=1024)
def regular_pattern(pattern: str) -> str | None:
    """For llguidance, which takes any regular expression: one that matches the whole string, between `^` and `$`."""
    tokens = [token[0] for token in _TOKEN.finditer(pattern)]
    if "".join(tokens) != pattern or len(pattern) > _MAX_LENGTH or _SET_OPERATION.search(pattern):
        return None
    branches: list[list[str]] = [[]]
    depth = 0
    for token in tokens:
        depth += token.startswith("(") - (token == ")")
        branches.append([]) if token == "|" and not depth else branches[-1].append(token)
    try:
        re.compile(pattern)
        return f"^({'|'.join(map(_whole_branch, branches))})$"
    except (_UnsafeError, re.error):
        return None


def classes_in(pattern: str) -> set[str]:
    """Its characters and classes. Rebuilding it takes a search through Unicode for each."""
    return set(_CHARACTER.findall(pattern))


def _whole_branch(tokens: list[str]) -> str:
    starts, ends = tokens[:1] == ["^"], tokens[-1:] == ["$"]
    tokens = tokens[starts : len(tokens) - ends]
    if "^" in tokens or "$" in tokens:
        raise _UnsafeError
    plain = (
        _class(token, _ALL) if _CHARACTER.fullmatch(token) else token[0] + token[1:].rstrip("?") for token in tokens
    )
    return f"{'' if starts else _ANYTHING}{''.join(plain)}{'' if ends else _ANYTHING}"


def _sequence(body: str, at: int, depth: int) -> tuple[_Piece, int]:
    pieces: list[_Piece] = []
    while at < len(body) and body[at] not in "|)":
        if opener := _GROUP.match(body, at):
            piece, at = _alternatives(body, opener.end(), depth + 1)
        elif character := _CHARACTER.match(body, at):
            piece, at = _character(character[0]), character.end()
        else:
            raise _UnsafeError
        if repeat := _REPEAT.match(body, at):
            piece, at = _repeated(piece, repeat), repeat.end()
        pieces.append(piece)
    size = sum(piece.size for piece in pieces)
    if not pieces or size > MAX_REPEATS:
        raise _UnsafeError
    return _Piece("".join(piece.text for piece in pieces), size, all(piece.may_be_empty for piece in pieces)), at


def _alternatives(body: str, at: int, depth: int) -> tuple[_Piece, int]:
    branches: list[_Piece] = []
    while depth <= _MAX_DEPTH and at < len(body):
        branch, end = _sequence(body, at, depth)
        branches.append(branch)
        at = end + 1
        if body[end:at] == ")":
            text = "|".join(branch.text for branch in branches)
            return _Piece(f"({text})", sum(b.size for b in branches), any(b.may_be_empty for b in branches)), at
    raise _UnsafeError


def _repeated(piece: _Piece, repeat: re.Match[str]) -> _Piece:
    sign, first, comma, second = repeat.groups()
    least, most = _SIGNS[sign] if sign else (int(first), int(second) if second else None if comma else int(first))
    if piece.may_be_empty or (most is not None and most < max(least, 1)):  # The first is a loop that reads nothing.
        raise _UnsafeError
    bounds = f"{{{least},{'' if most is None else most}}}"
    return _Piece(piece.text + bounds, piece.size * (most or least + 1), least == 0)


@cache
def _every_character() -> str:
    return "".join(map(chr, range(0x10000)))


@lru_cache(maxsize=2048)
def _class(source: str, ranges: tuple[tuple[int, int], ...]) -> str:
    """One character of a pattern, as an explicit class within the ranges."""
    doubtful = _UNICODE_SPACES if (r"\s" in source) != (r"\S" in source) else ""
    matcher = re.compile(f"(?:{doubtful}{source})+", re.ASCII)  # In JSON Schema, \d and \w are ASCII.
    runs = (run.span() for low, high in ranges for run in matcher.finditer(_every_character(), low, high + 1))
    listed = "".join(_spelled(start) + (f"-{_spelled(end - 1)}" if end > start + 1 else "") for start, end in runs)
    listed += r"\U00010000-\U0010FFFF" if matcher.match("\U00010000") else ""
    if not listed or max(source) > "\uffff":
        raise _UnsafeError
    return f"[{listed}]"


def _character(source: str) -> _Piece:
    """As JSON writes it."""
    letters = [letter for character, letter in _JSON_ESCAPES.items() if re.fullmatch(source, character, re.ASCII)]
    plain, escaped = _class(source, _UNESCAPED), "".join(_spelled(ord(letter)) for letter in letters)
    return _Piece(rf"({plain}|[\x5C][{escaped}])" if escaped else plain)


def _spelled(code: int) -> str:
    return chr(code) if code < 0x80 and chr(code).isalnum() else rf"\x{code:02X}" if code < 0x80 else rf"\u{code:04X}"
