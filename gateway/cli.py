"""The command `callgate`. Its imports are late, so that --help answers at once."""

import gc
import logging
from contextlib import suppress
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
def serve(config: Path | None, upstream: str | None, host: str | None, port: int | None) -> None:
    """Runs the gateway."""
    from backends.errors import CallgateError
    from gateway.server import create_app, create_server, listen
    from gateway.settings import SettingsError, load_settings, upstream_settings
    from gateway.site import Site

    if config and upstream:
        raise click.UsageError("Give --config or --upstream, not both.")
    file = config or Path("config.yaml")
    if not (config or upstream or file.exists()):
        raise click.UsageError("There is no config.yaml here. Give --config FILE, or --upstream URL for one engine.")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("callgate").setLevel(logging.INFO)
    try:
        settings = upstream_settings(upstream) if upstream else load_settings(file)
        site = Site(settings, file.parent)
    except (SettingsError, CallgateError) as error:
        raise click.ClickException(str(error)) from None
    host, port = host or settings.server.host, settings.server.port if port is None else port
    try:
        listener = listen(host, port)
    except OSError as error:
        raise click.ClickException(f"Cannot listen on {host} port {port}: {error.strerror}.") from None
    models = ", ".join(settings.models) or "those that the engines list"
    address = f"[{host}]" if ":" in host else host
    click.echo(f"Models: {models}\nexport OPENAI_BASE_URL=http://{address}:{listener.getsockname()[1]}/v1", err=True)
    server = create_server(create_app(site))
    gc.freeze()  # What is loaded now stays, so collections need not walk through it.
    with listener, suppress(KeyboardInterrupt):
        server.run([listener])
