"""Running a caching proxy."""

import signal
from dataclasses import replace
from typing import Annotated

import typer

from refetch.cli.options import CONFIG, ConfigFile


def proxy(
    name: Annotated[str, typer.Argument(help="The name of its table under `proxies`.", show_default=False)],
    config: ConfigFile = CONFIG,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8081,
) -> None:
    """Cache an API's replies, and drop them when the relay announces a change."""
    import asyncio

    import structlog

    from refetch.config.file import load_config
    from refetch.config.settings import load_settings
    from refetch.proxy.serve import serving
    from refetch.server import http, process
    from refetch.telemetry import configure_logging

    settings = replace(load_settings(), config_file=str(config))
    configure_logging(settings.log_level)
    log, loaded = structlog.get_logger(), load_config(config)

    async def run() -> None:
        stop = process.stop_on_signal()
        if hasattr(signal, "SIGHUP"):  # It reloads a relay, so it may be sent to every `refetch` process.
            advice = "SIGHUP is ignored. Restart the proxy to apply a change to its table"
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, log.warning, advice)
        with http.listen(port, host) as listener:
            async with serving(name, loaded, settings, listener) as served:
                process.tune_garbage_collection()
                served.ended.add_done_callback(lambda _: stop.set())
                await stop.wait()
                log.info("stopping")

    process.run(run())
