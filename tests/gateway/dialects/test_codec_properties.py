"""What holds for every form in the table, and so for every codec."""

import json

import pytest

from backends.events import Arguments
from backends.generation import Tool
from gateway.dialects.table import DIALECTS
from tests.support.reading import batches, read, split, tool
from tests.support.writing import FORMS, markers_of, random_arguments, random_text, schema_of, write_call

every_form = pytest.mark.parametrize(("dialect", "form"), FORMS.values(), ids=FORMS)


def random_turn(rng, form):
    names = (
        ["python"] if form.codec == "code" else rng.sample(["save", "save.all", "fs-read", "ns:run"], rng.randint(1, 2))
    )
    calls = [(name, random_arguments(rng, form)) for name in (names[:1] if form.anchored else names)]
    tools = [Tool(name, "", schema_of(arguments)) for name, arguments in calls]
    return "\n".join(write_call(form, *call) for call in calls), calls, tools


def damaged(rng, text, form):
    for _ in range(rng.randint(1, 3)):
        at, scrap = rng.randint(0, len(text)), rng.choice([*markers_of(form), random_text(rng, form), "", ""])
        text = text[:at] + scrap + text[at + rng.choice((0, 1, 5, 30)) :]
    return text


@every_form
def test_written_calls_are_read_back_equal(dialect, form, seeds):
    for rng in seeds(25):
        text, calls, tools = random_turn(rng, form)
        result = read(split(rng, text), tools, dialect, stream=True)
        assert (result.calls, result.content, result.finish) == (calls, "", "tool_calls"), text


@every_form
def test_no_split_changes_the_answer_even_to_a_damaged_text(dialect, form, seeds):
    for rng in seeds(25):
        text, _, tools = random_turn(rng, form)
        text = damaged(rng, text, form)
        options = {"stream": True, "hold": rng.choice((0, 20, 256)), "finish": rng.choice(("stop", "length"))}
        assert read(split(rng, text), tools, dialect, **options) == read(text, tools, dialect, **options), text


@every_form
def test_a_stream_agrees_with_the_whole_answer_or_fails(dialect, form, seeds):
    for rng in seeds(15):
        text, _, tools = random_turn(rng, form)
        text = damaged(rng, text, form)
        streamed = read(split(rng, text), tools, dialect, stream=True, hold=0)
        assert streamed.finish is None or streamed == read(text, tools, dialect), text


@every_form
def test_a_cut_at_any_point_gives_no_wrong_call(dialect, form, seeds):
    for rng in seeds(2):
        text, calls, tools = random_turn(rng, form)
        for at in range(len(text)):
            result = read(text[:at], tools, dialect, finish="length", stream=True, hold=rng.choice((0, 256)))
            assert result.calls == calls[: len(result.calls)], text[:at]
            assert result.finish == (None if result.unfinished is not None else "length")
            if result.unfinished:
                with pytest.raises(json.JSONDecodeError):
                    json.loads(result.unfinished)


@every_form
def test_text_without_a_declared_call_is_unchanged(dialect, form, seeds):
    for rng in seeds(15):
        text = f"Look: {random_turn(rng, form)[0]} and so on."
        if not any(marker.strip() in text for marker in DIALECTS[dialect].noise):
            result = read(split(rng, text), [tool("unrelated")], dialect)
            assert (result.content, result.calls, result.finish) == (text, [], "stop")


@every_form
def test_a_long_value_streams_while_it_is_written(dialect, form):
    arguments = {"code": "print('line')\n" * 200}
    text = write_call(form, "python", arguments)
    pieces = [text[at : at + 4] for at in range(0, len(text) // 2, 4)]
    early = batches(pieces, [tool("python", code="string")], dialect, stream=True)
    sent = "".join(e.text for batch in list(early)[:-1] for e in batch if isinstance(e, Arguments))
    assert json.dumps(arguments, separators=(",", ":")).startswith(sent)
    assert len(sent) > len(text) * 0.4
