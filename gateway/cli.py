"""The command `callgate`. Its imports are late, so that --help answers at once."""

import json
from pathlib import Path

import click


@click.group()
@click.version_option(package_name="callgate")
def main() -> None:
    """Makes self-hosted models call tools exactly as OpenAI's API does."""


@main.command()
@click.option("--config", type=click.Path(path_type=Path), help="The configuration file.  [default: config.yaml]")
@click.option("--upstream", metavar="URL", help="Serve every model of the engine at this address, with no file.")
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=click.IntRange(0, 65535), help="The port to listen on.  [default: 8400]")
@click.option("--probe-port", type=int, help="A port for probes and metrics alone, on all addresses.")
@click.option("--workers", type=int, help="The number of processes.  [default: 1]")
@click.option("--open", is_flag=True, default=None, help="Allow an address other than loopback without API keys.")
def serve(config: Path | None, upstream: str | None, **flags: object) -> None:
    """Runs the gateway. CALLGATE_API_KEYS holds its API keys, unless the file does."""
    from backends.errors import CallgateError
    from gateway.loading import Source
    from gateway.server import listeners, run, start_app
    from gateway.settings import SettingsError

    if config and upstream:
        raise click.UsageError("Give --config or --upstream, not both.")
    file = None if upstream else config or Path("config.yaml")
    if file and not (config or file.exists()):
        raise click.UsageError("There is no config.yaml here. Give --config FILE, or --upstream URL for one engine.")
    source = Source(file, upstream, {name: value for name, value in flags.items() if value is not None})
    try:
        settings = source.load()
        sockets = listeners(settings.server)
        app = start_app(source, settings)  # Also beside workers, so that a mistake is named before they start.
    except (SettingsError, CallgateError) as error:
        raise click.ClickException(str(error)) from None
    models, host = ", ".join(settings.models) or "those that the engines list", settings.server.host
    address = "127.0.0.1" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    click.echo(f"Models: {models}\nexport OPENAI_BASE_URL=http://{address}:{sockets[0].getsockname()[1]}/v1", err=True)
    run(app, source, settings, sockets)


@main.command()
def schema() -> None:
    """Prints the JSON Schema of the configuration file."""
    from gateway.settings import Settings

    click.echo(json.dumps(Settings.model_json_schema(), indent=1, sort_keys=True))
