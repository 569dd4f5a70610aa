"""Running the relay, and looking after its database."""

import signal
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from refetch.cli.client import Api
from refetch.cli.options import CONFIG, AsJson, ConfigFile
from refetch.cli.output import print_json, say, working


def serve(
    config: ConfigFile = CONFIG,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8080,
) -> None:
    """Migrate the database, then run the API, the pollers and the dispatcher."""
    import structlog

    from refetch import main
    from refetch.config.file import load_config
    from refetch.config.settings import Settings, load_settings
    from refetch.server import http, process
    from refetch.telemetry import configure_logging

    def read_settings() -> Settings:
        return replace(load_settings(), config_file=str(config))

    if hasattr(signal, "SIGHUP"):  # ignore it until the relay is ready to reload
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    settings = read_settings()
    configure_logging(settings.log_level)

    async def run() -> None:
        loaded = load_config(config)
        if not settings.encryption_keys:
            structlog.get_logger().warning(
                "secrets are stored in the clear",
                fix="set REFETCH_ENCRYPTION_KEY to the output of `openssl rand -hex 32`",
            )
        with http.listen(port, host) as listener:
            await main.serve(
                settings, loaded, listener, main.stop_on_signal(), lambda: (read_settings(), load_config(config))
            )

    process.run(run())


def reload(as_json: AsJson = False) -> None:
    """Have a running relay read its config file and .env again."""
    with working("Reloading"):
        reloaded = Api().call("POST", "/reload")
    if as_json:
        print_json(reloaded)
        return
    lines = [
        f"{what.title()} {how}: {', '.join(names)}"
        for what, part in reloaded.items()
        for how, names in part.items()
        if names
    ]
    say("Reloaded." if lines else "Reloaded. No source or subscription has changed.")
    for line in lines:
        say(line, indent=2)
    if reloaded["sources"]["removed"]:
        say("What a removed source has stored is kept, until you run `refetch sources delete NAME`.")


def migrate(
    restored: Annotated[
        bool, typer.Option("--restored", help="The database came from a dump: have every subscriber resync.")
    ] = False,
) -> None:
    """Bring the database to this release's schema, as `serve` also does."""
    from refetch.config.settings import load_settings
    from refetch.server import process
    from refetch.store.db.database import starting
    from refetch.store.db.migrate import open_database
    from refetch.store.source import sources

    async def run() -> None:
        settings = load_settings()
        database = await open_database(settings.database_url, settings.encryption_keys, settings.environment)
        try:
            if restored:
                with starting():
                    await sources.mark_restored(database)
        finally:
            await database.close()

    with working("Migrating the database"):
        process.run(run())
    say("The database is up to date." + (" Subscribers will be told to resync." if restored else ""))


def backup(file: Annotated[Path, typer.Argument(help="Where to write the copy.")]) -> None:
    """Copy the SQLite database, even while it is being served."""
    from refetch.config.settings import load_settings
    from refetch.server import process
    from refetch.store.db.backup import back_up

    settings = load_settings()
    with working(f"Copying the database to {file}"):
        process.run(back_up(settings.database_url, file))
    if settings.encryption_keys:
        say(f"Wrote {file}. Keep REFETCH_ENCRYPTION_KEY too, somewhere else: the copy can't be served without it.")
    else:
        say(f"Wrote {file}. It holds signing secrets in the clear, so keep it private.")
