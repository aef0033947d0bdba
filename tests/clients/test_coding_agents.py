"""Codex and opencode write a file through the gateway. They exit with 0 after a refused call, so the file decides."""

import json

import pytest

from tests.support.manual import set_up
from tests.support.raw import means
from tests.support.scripted import whole

TEXT = 'Grüße, "world"\n' + "and a line that makes the call long enough to be streamed\n" * 8
PATCH = "*** Begin Patch\n*** Add File: hello.txt\n" + "".join(f"+{line}" for line in TEXT.splitlines(True))
PATCH += "*** End Patch\n"
SHELL = "exec_command", {"cmd": f"printf %s '{TEXT}' > hello.txt", "yield_time_ms": "5000"}
QUIET_CODEX = """
approval_policy = "never"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features = { plugins = false, apps = false, remote_plugin = false, daemon_auto_start = false, daemon_updates = false }
"""
QUIET_OPENCODE = {
    f"OPENCODE_DISABLE_{name}": "1"
    for name in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "CLAUDE_CODE", "EXTERNAL_SKILLS")
} | {"npm_config_offline": "true"}


def calling(name, arguments):
    call = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    first = means(f"<think>\nA file is wanted.\n</think>\n\nWriting it.\n<tool_call>\n{call}\n</tool_call>")
    return lambda asked: (
        "It is written." if "<tool_response>" in asked.prompt.partition("hello.txt")[2] else first(asked)
    )


def refuse_once(engine, when):
    """The engine finds the first prompt too long that has these words. Gives the prompts from then on."""
    serve, prompts = engine.routes["/completion"], []

    def completion(body):
        if prompts or when in body["prompt"]:
            prompts.append(body["prompt"])
        if len(prompts) != 1:
            return serve(body)
        return whole({"error": {"code": 400, "message": "request exceeds the available context size"}}, 400)

    engine.routes["/completion"] = completion
    return prompts


@pytest.fixture
def codex(run, tmp_path):
    def start(client, *arguments, model="m"):
        (tmp_path / ".codex").mkdir(exist_ok=True)
        (tmp_path / ".codex/config.toml").write_text(set_up("Codex", client.url) + QUIET_CODEX)
        flags = "--skip-git-repo-check", "-s", "workspace-write", "-m", model
        return run("node_modules/.bin/codex", "exec", *flags, *arguments)

    return start


@pytest.fixture
def opencode(run, work):
    def start(client, package):
        config = json.loads(set_up("opencode", client.url).replace("openai-compatible", package))
        (work / "opencode.json").write_text(
            json.dumps(config | {"share": "disabled", "enabled_providers": ["callgate"]})
        )
        program = "node_modules/opencode-linux-x64/bin/opencode"
        return run(program, "run", "--pure", "--title", "t", "Make hello.txt.", **QUIET_OPENCODE)

    return start


@pytest.mark.parametrize(
    ("model", "call"),
    [  # Its tools depend on the model's name: functions, a custom tool, or a custom tool in a namespace.
        ("m", SHELL),
        ("gpt-5.5", ("apply_patch", {"input": PATCH})),
        ("gpt-6-sol", ("exec", {"input": f"text(await tools.apply_patch({json.dumps(PATCH)}))"})),
    ],
)
def test_codex_writes_a_file(raw, codex, work, model, call):
    route, client = raw(models={model: {"backend": "lab"}})
    route.model = calling(*call)
    result = codex(client, "Make hello.txt.", model=model)
    assert result.stdout.strip() == "It is written.", result.stderr
    assert (work / "hello.txt").read_text() == TEXT


def test_codex_compacts_by_our_usage_and_shortens_a_prompt_that_is_too_long(raw, codex):
    route, client = raw()
    first, prompts = calling(*SHELL), refuse_once(route.engine, "Writing it.")
    route.model = lambda asked: ["In short: all is done.", "Finished."][len(prompts) > 2] if prompts else first(asked)
    result = codex(client, "-c", "model_auto_compact_token_limit=5000", "Make hello.txt.")
    assert result.stdout.strip() == "Finished.", result.stderr
    assert (len(prompts[1]) < len(prompts[0]), "In short: all is done." in prompts[2]) == (True, True)


@pytest.mark.parametrize("package", ["openai-compatible", "anthropic", "openai"])
def test_opencode_writes_a_file_and_compacts_a_prompt_that_is_too_long(raw, opencode, work, package):
    route, client = raw()
    first = calling("write", {"filePath": str(work / "hello.txt"), "content": TEXT})
    prompts = refuse_once(route.engine, "Writing it.")
    route.model = lambda asked: ["In short: all is done.", "Finished."][len(prompts) > 2] if prompts else first(asked)
    result = opencode(client, package)
    assert (work / "hello.txt").read_text() == TEXT
    assert ("In short: all is done." in prompts[-1], "Finished." in result.stdout) == (True, True), result.stderr
