import json
from pathlib import Path

import jsonschema_rs
import pytest
import yaml
from click.testing import CliRunner

from gateway.catalog import Catalog
from gateway.cli import main
from gateway.loading import Source
from gateway.settings import SettingsError

BACKEND = "backends: {b: {type: ollama, url: 'http://127.0.0.1:1'}}\n"
SHIPPED = Path(__file__).parents[2] / "config.yaml"


def load(folder, text, encoding="utf-8"):
    (file := folder / "config.yaml").write_bytes(text.encode(encoding))
    return Source(file).load()


def test_the_shipped_file_serves_the_bundled_engine_and_a_variable_replaces_its_model(monkeypatch):
    monkeypatch.delenv("CALLGATE_MODEL", raising=False)
    settings = Source(SHIPPED).load()
    assert (settings.backends["bundled"].type, settings.models["local"].model) == ("transformers", "Qwen/Qwen3-1.7B")
    monkeypatch.setenv("CALLGATE_MODEL", "a: [b")
    assert Source(SHIPPED).load().models["local"].model == "a: [b"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it_gives_the_same_settings(tmp_path, encoding):
    text = "server:\r\nbackends:\r\n  b: {url: ' localhost:1 '}\r\n"
    text += "models:\r\n  3.10: {backend: b}\r\n  é: {backend: b}\r\n"
    settings = load(tmp_path, text, encoding)
    assert (list(settings.models), settings.backends["b"].url) == (["3.10", "é"], "http://localhost:1")


def test_empty_sections_letter_case_and_the_ends_of_addresses_change_nothing(serve, scripted):
    engines = {kind: scripted(kind) for kind in ("llamacpp", "openai")}
    types = {"llamacpp": "Llama.CPP", "openai": "OpenAI"}
    backends = {
        f"{kind}{end}": {"type": types[kind], "url": engine.url.removesuffix("/v1") + end, "headers": None}
        for kind, engine in engines.items()
        for end in ("", "/", "/v1", "/v1/")
    }
    models = {name: {"backend": name, "tool_mode": "Native", "defaults": None, "fallbacks": None} for name in backends}
    client = serve({"backends": backends, "models": models, "server": None, "store": {"url": ""}, "dialects": None})
    assert {client.chat(model=name).content for name in models} == {"Hi."}


def test_the_published_schema_is_current_and_fits_the_shipped_file():
    published = (SHIPPED.parent / "config.schema.json").read_text()
    assert published == CliRunner().invoke(main, ["schema"]).output, "Run: callgate schema > config.schema.json"
    validator, shipped = jsonschema_rs.validator_for(json.loads(published)), yaml.safe_load(SHIPPED.read_text())
    assert (validator.is_valid(shipped), validator.is_valid(shipped | {"server": {"prot": 1}})) == (True, False)


def dialect(form):
    return f"{BACKEND}dialects: {{mine: {{forms: [{form}]}}}}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must be a mapping"),
        ("backends: [", "not valid YAML in line"),
        (BACKEND + BACKEND, "line 2: the key 'backends' is repeated"),
        ("backends: {b: {type: vllm, url: x}}", "backends.b.type: Input should be 'tgi', 'ollama'"),
        ("backends: {b: {type: tgi}}", "backends.b: it needs a url"),
        ("backends: {b: {url: 'ftp://x'}}", "backends.b.url: it must be an address"),
        ("backends: {b: {url: 'http://me:secret@x'}}", "use api_key"),
        ("backends: {b: {url: x, api_key: '${CALLGATE_UNSET}'}}", "CALLGATE_UNSET, which is not set"),
        ("backends: {b: {type: transformers}}", "needs a model"),
        (BACKEND + "models: {m: {backend: c}}", "models.m.backend: there is no 'c'; choose from b"),
        (BACKEND + "models: {m: {backend: b, dialect: x}}", "models.m.dialect: there is no 'x'; choose from hermes"),
        (BACKEND + "models: {m: {backend: b, mode: native}}", "models.m: there is no key 'mode'; did you mean"),
        (BACKEND + "models: {m: {backend: b, defaults: {stream: true}}}", "stream cannot have a default"),
        (BACKEND + "models: {m: {backend: b, fallbacks: [c]}}", "models.m.fallbacks.0.backend: there is no 'c'"),
        (BACKEND + "server: {api_keys: ['${CALLGATE_UNSET:-}']}", "server.api_keys: it is empty"),
        (BACKEND + "server: {api_keys: 0123}", "put it in quotes"),
        (BACKEND + "server: {api_keys: '${file:gone}'}", "gone, which cannot be read"),
        (BACKEND + "store: {url: 'http://:secret@x'}", "store.url"),
        ("backends: {b: {url: x, headers: {Content-Length: '1'}}}", "sets content-length itself"),
        ("backends: {b: {type: transformers}}\nmodels: {m: {backend: b}}\nserver: {workers: 2}", "workers must be 1"),
        (dialect(""), "dialects.mine.forms: a dialect needs at least one"),
        (dialect("{codec: xml}"), "dialects.mine.forms.0.codec"),
        (dialect("{codec: json, open: ''}"), "dialects.mine.forms.0.open: a marker cannot be empty"),
        (dialect("{codec: python, open: x}"), "dialects.mine.forms.0.head: the python codec needs a head"),
        (dialect("{codec: tagged, head: '<{name}>', key: '<k>', value_close: x}"), "forms.0.key: it must hold {key}"),
        (
            dialect("{codec: tagged, head: '<{name}>', key: '<{key}>'}"),
            "forms.0.value_close: the tagged codec needs it",
        ),
    ],
)
def test_a_mistake_is_named_by_its_field(tmp_path, text, message):
    with pytest.raises(SettingsError) as refusal:
        load(tmp_path, text)
    assert message in str(refusal.value)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("source", "message"), [(None, "cannot read"), ("\n{% if %}", "t.jinja has a fault in line 2")]
)
def test_a_bad_template_is_refused_at_the_start(tmp_path, source, message):
    if source:
        (tmp_path / "t.jinja").write_text(source)
    settings = load(tmp_path, BACKEND + "models: {m: {backend: b, chat_template: t.jinja}}")
    with pytest.raises(SettingsError, match=f"models.m.chat_template: .*{message}"):
        Catalog(settings, tmp_path)
