"""The incremental JSON lexer. It reads one value as models write it and gives tokens that join to strict JSON.

It takes single quotes, Python's literals, trailing commas and raw control characters. Numbers and valid escapes pass
untouched. What has two readings, such as a repeated key, is a failure.
"""

import json
import re
from typing import Final

OPEN: Final = "open"
CLOSE: Final = "close"
COMMA: Final = "comma"
KEY: Final = "key"  # With its quotes and colon.
STRING_PART: Final = "string part"  # Never ends inside an escape. The first part has the opening quote.
STRING_END: Final = "string end"  # The last or only part, with the closing quote.
SCALAR: Final = "scalar"

# Kind, text, and the number of containers around the token. A bracket is outside its own container.
Token = tuple[str, str, int]

MAX_DEPTH: Final = 100
_MAX_WORD: Final = 2000

_VALUE, _ITEM, _KEY, _COLON, _REST = "value", "item or closer", "key or closer", "colon", "comma or closer"
_NEXT = re.compile(rf'\s*+(?:("[^"\\\x00-\x1f]*+")|([-+.\w]{{1,{_MAX_WORD + 1}}})|(.))', re.DOTALL)
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
_WORDS = {"true": "true", "false": "false", "null": "null", "True": "true", "False": "false", "None": "null"}
_UNICODE = r"\\u(?i:d[89ab][0-9a-f]{2})\\u(?i:d[c-f][0-9a-f]{2})|\\u(?i:(?!d[89ab])[0-9a-f]{4})"
# What can be copied as it stands, by the string's quote and by whether it has had a stray backslash.
_PLAIN = {
    (quote, stray): re.compile(rf'(?:[^"{quote}\\\x00-\x1f]++|\\["/{letters}]|{_UNICODE})*+')
    for quote in "\"'"
    for stray, letters in ((False, r"\\bfnrt"), (True, ""))
}
_LETTER_ESCAPE = re.compile(r"\\[\\bfnrt]")
_UNFINISHED_ESCAPE = re.compile(r"\\(?:[xuU][0-9a-fA-F]{0,7}(?:\\(?:u[0-9a-fA-F]{0,3})?)?)?\Z")
_LONE_SURROGATE = re.compile(r"\\u[0-9a-fA-F]{4}")
_PYTHON_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]{2}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4})")


class Lexer:
    __slots__ = (
        "_carry",
        "_comma",
        "_containers",
        "_escaped",
        "_expect",
        "_parts",
        "_python",
        "_quote",
        "_stray",
        "done",
        "failed",
        "mended",
        "position",
    )

    def __init__(self) -> None:
        self.done = self.failed = False
        self.mended = False  # The text was not strict JSON.
        self.position = 0  # Where the last feed stopped: past the value, at the fault, or at the end of its text.
        self._expect = _VALUE
        self._containers: list[set[str] | None] = []  # An object's keys so far; None for an array.
        self._comma = False  # A comma is passed on only once something follows it.
        self._carry = ""  # A word or an escape that the next text may continue.
        self._quote = ""
        self._parts: list[str] = []
        self._escaped = self._stray = False
        self._python = False  # A single quote has shown that this is Python, which has more escapes.

    @property
    def depth(self) -> int:
        return len(self._containers)

    @property
    def after_value(self) -> bool:
        """Whether the last thing read was a whole value, so that a closing bracket would lose nothing."""
        return self._expect is _REST

    @property
    def wants_key(self) -> bool:
        return self._expect is _KEY

    def feed(self, text: str, start: int = 0) -> list[Token]:
        tokens: list[Token] = []
        at, shift = start, 0
        if self._carry:
            text, at, shift = self._carry + text[start:], 0, start - len(self._carry)
            self._carry = ""
        end = len(text)
        while at < end and not (self.done or self.failed):
            at = self._string(text, at, tokens) if self._quote else self._structure(text, at, tokens)
        if self._parts and self._expect is not _KEY:
            tokens.append((STRING_PART, "".join(self._parts), len(self._containers)))
            self._parts.clear()
        self.position = max(start, at + shift)
        return tokens

    def _structure(self, text: str, at: int, tokens: list[Token]) -> int:
        match = _NEXT.match(text, at)
        if match is None:
            return len(text)
        string, word, sign = match.groups()
        expect, containers = self._expect, self._containers
        takes_value = expect is _VALUE or expect is _ITEM
        if string and (takes_value or expect is _KEY):
            self._end_string(string, tokens)
        elif sign == ":" and expect is _COLON:
            self._expect = _VALUE
        elif sign == "," and expect is _REST:
            self._comma, self._expect = True, _ITEM if containers[-1] is None else _KEY
        elif expect in (_REST, _ITEM, _KEY) and sign == ("]" if containers[-1] is None else "}"):
            containers.pop()
            self.mended, self._comma = self.mended or self._comma, False
            self._end_value(CLOSE, sign, tokens)
        elif sign in ("{", "[") and takes_value and len(containers) < MAX_DEPTH:
            self._pass_comma(tokens)
            tokens.append((OPEN, sign, len(containers)))
            containers.append(set() if sign == "{" else None)
            self._expect = _KEY if sign == "{" else _ITEM
        elif sign in ('"', "'") and (takes_value or expect is _KEY):
            if takes_value:
                self._pass_comma(tokens)
            self._quote, self._escaped, self._stray = sign, False, False
            self._python |= sign == "'"
            self.mended |= self._python
            self._parts.append('"')
        elif word and takes_value:
            fits = len(word) <= _MAX_WORD
            if fits and match.end() == len(text):
                self._carry = word
            elif fits and (word in _WORDS or _NUMBER.fullmatch(word)):
                self.mended |= word[0] in "TFN"
                self._end_value(SCALAR, _WORDS.get(word, word), tokens)
            else:
                self.failed = True  # Past the word, where a text split inside it would stop too.
        else:
            self.failed = True
            return match.start(match.lastindex or 0)
        return match.end()

    def _string(self, text: str, at: int, tokens: list[Token]) -> int:
        match = _PLAIN[self._quote, self._stray].match(text, at)
        assert match
        if plain := match[0]:
            self._parts.append(plain)
            if not self._escaped and "\\" in plain:
                self._escaped = bool(_LETTER_ESCAPE.search(plain))
        at = match.end()
        if at == len(text):
            return at
        character = text[at]
        if character == "\\":
            return self._escape(text, at)
        if character == self._quote:
            string, self._quote = "".join(self._parts) + '"', ""
            self._parts.clear()
            self._end_string(string, tokens)
        else:
            self.mended = True
            self._parts.append(escape(character))
        return at + 1

    def _escape(self, text: str, at: int) -> int:
        if _UNFINISHED_ESCAPE.match(text, at):
            self._carry = text[at:]
            return len(text)
        self.mended |= text[at + 1] != "u"
        if text[at + 1] == "'":
            self._parts.append("'")
            return at + 2
        if match := _LONE_SURROGATE.match(text, at):
            self._parts.append(match[0])
            return match.end()
        if self._python and (match := _PYTHON_ESCAPE.match(text, at)):
            self._parts.append(escape(chr(int(match[0][2:], 16))))
            return match.end()
        # A stray backslash stands for itself, as in "\d+". Beside real escapes it shows that the writer did not mean
        # all of them, as in "C:\new\dir", and the string has no safe reading.
        if self._escaped or _LETTER_ESCAPE.match(text, at):
            self.failed = True
        else:
            self._stray = True
            self._parts.append("\\\\")
        return at + 1

    def _end_string(self, string: str, tokens: list[Token]) -> None:
        if self._expect is not _KEY:
            self._end_value(STRING_END, string, tokens)
            return
        keys, key = self._containers[-1], unescape(string[1:-1])
        assert keys is not None
        if key in keys:
            self.failed = True
            return
        keys.add(key)
        self._pass_comma(tokens)
        tokens.append((KEY, string + ":", len(self._containers)))
        self._expect = _COLON

    def _end_value(self, kind: str, text: str, tokens: list[Token]) -> None:
        self._pass_comma(tokens)
        tokens.append((kind, text, len(self._containers)))
        self._expect, self.done = _REST, not self._containers

    def _pass_comma(self, tokens: list[Token]) -> None:
        if self._comma:
            self._comma = False
            tokens.append((COMMA, ",", len(self._containers)))


class StringDecoder:
    """Turns the tokens of strings back into their characters, part by part."""

    def __init__(self) -> None:
        self._inside = False

    def decode(self, kind: str, text: str) -> str:
        body = text[0 if self._inside else 1 : -1 if kind is STRING_END else None]
        self._inside = kind is STRING_PART
        return unescape(body)


def escape(text: str) -> str:
    """The inside of a JSON string."""
    return json.encoder.encode_basestring(text)[1:-1]


def unescape(body: str) -> str:
    return json.loads(f'"{body}"') if "\\" in body else body


def key_of(text: str) -> str:
    """The name in a KEY token."""
    return unescape(text[1:-2])


def lex_whole(text: str) -> list[Token] | None:
    """The tokens of a text that is exactly one value."""
    lexer = Lexer()
    tokens = lexer.feed(text + " ")
    return tokens if lexer.done and not text[lexer.position :].strip() else None


def repaired(text: str) -> str | None:
    """Strict JSON for a text that is exactly one value."""
    tokens = lex_whole(text)
    return "".join(token[1] for token in tokens) if tokens else None
