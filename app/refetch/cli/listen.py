"""`refetch listen`: printing messages as they come. It creates no subscription, so it leaves nothing behind."""

import asyncio
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Annotated, NoReturn

import typer

from refetch.cli.client import Api, UnreachableError
from refetch.cli.output import Json, Part, count, note, print_json, say
from refetch.cli.stopping import stop_on_hangup, until
from refetch.cli.subscriptions import Sources
from refetch.core.errors import SetupError
from refetch.core.message.signing import secret_bytes

_RESOURCES_SHOWN = 10
_RETRY_SECONDS = 1

Show = Callable[[Json], None]


def listen(
    sources: Sources = None,
    secret: Annotated[str | None, typer.Option(help="Verify an existing subscription's callbacks instead.")] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="With --secret, the loopback port. 0 takes a free one.")
    ] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object for each message.")] = False,
) -> None:
    """Print each message that a subscriber would get, for as long as this runs."""
    show = partial(_show, as_json=as_json)
    if secret is None:
        _follow(Api(), sources, show)
    if sources:
        raise SetupError("--source has no effect with --secret, whose subscription decides. Leave one out")
    try:
        secret_bytes(secret)
    except ValueError as error:
        raise SetupError(f"--secret {error}") from None
    asyncio.run(_receive(secret, port, show))


def _follow(api: Api, sources: list[str] | None, show: Show) -> NoReturn:
    for number in signal.SIGINT, signal.SIGTERM, *([] if sys.platform == "win32" else [signal.SIGHUP]):
        signal.signal(number, lambda *_: sys.exit(0))
    last, answering = None, False
    if not api.call("GET", "/sources")["data"]:
        raise SetupError("the relay has no sources, so there is nothing to listen to. Add one to refetch.toml")
    while True:
        try:
            for position, message in api.events("/stream", last, source=sources):
                if not answering:
                    note(f"Listening to {api.url}. Ctrl-C stops.")
                last, answering = position, True
                if message["type"] != "source.heartbeat":
                    show({"id": position, "verified": False, "message": message})
        except UnreachableError:
            if answering:
                note(("The relay does not answer. Still trying.", "yellow"))
            answering = False
        time.sleep(_RETRY_SECONDS)


async def _receive(secret: str, port: int, show: Show) -> None:
    from refetch.demo.subscriber import Subscriber
    from refetch.server import http

    stop, inbox = stop_on_hangup(), asyncio.Queue[Json]()
    subscriber = Subscriber(
        secret,
        lambda key, message: inbox.put_nowait({"id": key, "verified": True, "message": message}),
        lambda why: note((f"Refused a request: {why}", "red")),
    )

    async def show_all() -> None:
        while True:
            show(await inbox.get())

    with http.listen(port) as listener:
        async with subscriber.serving(listener) as url:
            note(f"Listening at {url} for callbacks signed with that secret. Ctrl-C stops.")
            await until(stop, show_all())


def _show(received: Json, as_json: bool) -> None:
    if as_json:
        print_json(received, indent=None)
    else:
        _show_message(received["message"], "verified" if received["verified"] else "streamed")


def _show_message(message: Json, how: str) -> None:
    data = message["data"]
    resources = data.get("resources", [])
    facts = [data.get("source"), data.get("reason"), data.get("generation")]
    facts.append(resources and count(len(resources), "resource"))
    details: list[Part] = [f"  {fact}" for fact in facts if fact]
    say((time.strftime("%H:%M:%S  "), "dim"), (message["type"], "bold"), *details, (f"  {how}", "green"))
    for resource in resources[:_RESOURCES_SHOWN]:
        key = f"  key {resource['key']}" if resource["key"] else ""
        deleted = "  deleted" if resource["deleted"] else ""
        say(f"{resource['type']} {resource['id']}", (key, "dim"), (deleted, "red"), indent=10)
    if len(resources) > _RESOURCES_SHOWN:
        say((f"and {len(resources) - _RESOURCES_SHOWN:,} more; --json shows them all", "dim"), indent=10)
