"""The command `callgate`. Its imports are late, so that --help answers at once."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from gateway.loading import Source

_DEFAULT_FILE = Path("config.yaml")


def _source_options(command: Callable[..., None]) -> Callable[..., None]:
    config = click.option(
        "--config", type=click.Path(path_type=Path), help="The configuration file.  [default: config.yaml]"
    )
    upstream = click.option("--upstream", metavar="URL", help="One engine with all its models, in place of a file.")
    return config(upstream(command))


def _source(config: Path | None, upstream: str | None, **flags: Any) -> "Source":
    from gateway.loading import Source

    if config and upstream:
        raise click.UsageError("Give --config or --upstream, not both.")
    if not (config or upstream or _DEFAULT_FILE.exists()):
        raise click.UsageError("There is no config.yaml here. Give --config FILE, or --upstream URL for one engine.")
    given = {name: value for name, value in flags.items() if value is not None}
    return Source(None if upstream else config or _DEFAULT_FILE, upstream, given)


@contextmanager
def _mistakes_named() -> Iterator[None]:
    from backends.errors import CallgateError
    from gateway.settings import SettingsError

    try:
        yield
    except (SettingsError, CallgateError) as error:
        raise click.ClickException(str(getattr(error, "message", error))) from None


@click.group()
@click.version_option(package_name="callgate")
def main() -> None:
    """Makes self-hosted models call tools exactly as OpenAI's API does."""


@main.command()
@_source_options
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=click.IntRange(0, 65535), help="The port to listen on.  [default: 8400]")
@click.option("--probe-port", type=int, help="A port for probes and metrics alone, on all addresses.")
@click.option("--workers", type=int, help="The number of processes.  [default: 1]")
@click.option("--open", is_flag=True, default=None, help="Allow an address other than loopback without API keys.")
def serve(config: Path | None, upstream: str | None, **flags: object) -> None:
    """Runs the gateway.

    CALLGATE_API_KEYS holds its API keys, unless the file does.
    """
    from gateway.server import greeting, listeners, run, start_app

    source = _source(config, upstream, **flags)
    with _mistakes_named():
        settings = source.load()
        sockets = listeners(settings.server)
        message = greeting(source, settings, sockets[0].getsockname()[1])
        app = start_app(source, settings)  # Also beside workers, so that a mistake is named before they start.
    click.echo(message, err=True)
    run(app, source, settings, sockets)


@main.command()
@_source_options
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@click.argument("models", nargs=-1)
def doctor(config: Path | None, upstream: str | None, as_json: bool, models: tuple[str, ...]) -> None:
    """Shows why a model does not call tools.

    It checks all models, or those that you name, on the engine alone and through callgate. The exit status is 0 if all
    is well through callgate, 1 for a fault or a model that cannot be reached, and 3 if only a model chose badly.
    """
    from gateway.diagnosis.commands import run_doctor

    with _mistakes_named():
        sys.exit(run_doctor(_source(config, upstream, open=True), list(models), as_json=as_json))


@main.command()
@_source_options
@click.option("--model", help="The model.  [default: the request's]")
@click.option(
    "--api", type=click.Choice(["chat", "responses", "messages"]), help="The request's API.  [default: by its shape]"
)
@click.option("--dialect", help="The dialect of the text, so that no engine is needed.")
@click.argument("files", nargs=-1, required=True, type=click.File("rb"))
def explain(config: Path | None, upstream: str | None, files: tuple[Any, ...], **choices: str | None) -> None:
    """Explains a saved request, or a model's saved text.

    For a request's JSON body, it prints the plan and what the engine would get. For a model's text, it prints the calls
    and each repair. Give both, and the text is read with the request's tools. No model is run.
    """
    from gateway.diagnosis.commands import run_explain

    with _mistakes_named():
        run_explain(lambda: _source(config, upstream, open=True), bool(config or upstream), files, **choices)


@main.command()
def schema() -> None:
    """Prints the JSON Schema of the configuration file."""
    from gateway.settings import Settings

    click.echo(json.dumps(Settings.model_json_schema(), indent=1, sort_keys=True))
