"""The fields of a dialect, for built-in, derived and configured rows alike."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationInfo, field_validator

from gateway.dialects.markers import holes_of, lead_of

Codec = Literal["json", "json_arguments", "tagged", "python", "braces", "code"]
JSON_CODECS: frozenset[Codec] = frozenset({"json", "json_arguments"})  # Their arguments are a JSON object.
LIST_CODECS: frozenset[Codec] = frozenset({"json", "python"})  # Their calls may stand in a bracketed list.


def _one_or_many(value: Any) -> Any:
    return (value,) if isinstance(value, str) else value


def _check_markers(markers: tuple[str, ...]) -> tuple[str, ...]:
    for marker in markers:
        if not marker or marker.startswith(" "):
            raise ValueError("a marker cannot be empty or start with a space")
        if any(count > 1 for hole, count in Counter(holes_of(marker)).items() if hole in ("name", "key", "type")):
            raise ValueError(f"{marker!r} has the same hole twice; write {{id}} for the second")
    return markers


def _check_leads(markers: tuple[str, ...]) -> tuple[str, ...]:
    for marker in markers:
        if not lead_of(marker):
            raise ValueError(f"{marker!r} must start with literal text")
    return markers


Words = Annotated[tuple[str, ...], BeforeValidator(_one_or_many)]
Patterns = Annotated[Words, AfterValidator(_check_markers)]
Searched = Annotated[Patterns, AfterValidator(_check_leads)]


class _Row(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True)


class Form(_Row):
    """One way of writing a call: openers, a head with the name, a body that the codec reads, and closers."""

    codec: Codec
    open: Searched = ()  # Any of them, in any order. They may be missing if the head starts with literal text.
    head: Patterns = ()
    close: Searched = ()  # Any of them, in any order, or none.
    anchored: bool = False  # Only where a message starts, so it needs no opener.
    # json
    name_keys: Words = ("name",)  # Empty if the name is the key of the arguments.
    argument_keys: Words = ("arguments", "parameters")
    other_keys: Words = ("id", "type")
    # tagged
    key: Patterns = ()
    value_close: Searched = ()
    padding: tuple[str, str] = ("", "")  # Removed once before and once after a value.
    verbatim: tuple[str, str] | None = None  # Around a string that is taken as it stands.
    encoded: bool = False  # Values are JSON, so that strings have quotes and escapes.
    item: str | None = None  # Values nest, and this is the key of a list's items.
    # braces
    quote: str | None = None  # A token around strings, which then have no escapes.

    @field_validator("head")
    @classmethod
    def _names_the_tool(cls, heads: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        codec = info.data.get("codec")
        if codec == "json" and heads:
            raise ValueError("the json codec finds the name in the object; use open, or the codec json_arguments")
        if codec not in (None, "json", "code") and not heads:
            raise ValueError(f"the {codec} codec needs a head with {{name}}")
        if any("name" not in holes_of(head) for head in heads):
            raise ValueError("a head must hold {name}")
        return heads

    @field_validator("anchored")
    @classmethod
    def _can_be_found(cls, anchored: bool, info: ValidationInfo) -> bool:
        data = info.data
        if anchored or not {"codec", "open", "head"} <= data.keys() or data["open"] or data["codec"] == "json":
            return anchored
        if not data["head"] or not all(map(lead_of, data["head"])):
            raise ValueError("must be true for a form that has no open and whose head does not start with literal text")
        return anchored

    @field_validator("close", "key", "value_close", "quote")
    @classmethod
    def _fits_the_codec(cls, value: Any, info: ValidationInfo) -> Any:
        codec, needed_by = info.data.get("codec"), "braces" if info.field_name == "quote" else "tagged"
        if codec == needed_by and not value and info.field_name != "quote":
            raise ValueError(f"the {codec} codec needs it")
        if codec not in (None, needed_by) and value and info.field_name != "close":
            raise ValueError(f"only the {needed_by} codec uses it")
        if info.field_name == "key" and any("key" not in holes_of(marker) for marker in value):
            raise ValueError("it must hold {key}")
        return value


class Dialect(_Row):
    models: str = ""  # Who writes it, for people.
    forms: tuple[Form, ...]
    reasoning_open: Searched = ()  # Beside <think>, which every dialect has.
    reasoning_close: Searched = ()
    preamble: Searched = ()  # Dropped where a message starts.
    noise: Searched = ()  # Dropped anywhere. A message starts after it.
    ending: Searched = ()  # Dropped at the end, beside the well-known end-of-turn tokens.
    answer: Searched = ()  # Opens a JSON object whose one value is the text of the answer.
    variables: dict[str, Words] = {}  # Template variables that choose among the forms, and their values.

    @field_validator("reasoning_close")
    @classmethod
    def _closes_what_opens(cls, closers: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        if info.data.get("reasoning_open") and not closers:
            raise ValueError("reasoning_open needs it")
        return closers

    def joined(self, other: "Dialect") -> Self:
        """A dialect that reads all that either reads."""
        lists = ("forms", "reasoning_open", "reasoning_close", "preamble", "noise", "ending", "answer")
        return self.model_copy(
            update={field: tuple(dict.fromkeys(getattr(self, field) + getattr(other, field))) for field in lists}
        )
