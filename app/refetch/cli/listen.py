"""A temporary subscriber, for seeing callbacks."""

import asyncio
import secrets
import time
from contextlib import suppress
from typing import Annotated, Any

import typer

from refetch.cli.client import Api, UnreachableError
from refetch.cli.output import Json, Part, count, note, print_json, say
from refetch.cli.subscriptions import Sources
from refetch.core.errors import SetupError
from refetch.core.signing import new_secret, secret_bytes

_RESOURCES_SHOWN = 10
_PULL_SECONDS = 1  # a pull can't be interrupted, so this is also how long Ctrl-C may take


def listen(
    sources: Sources = None,
    secret: Annotated[
        str | None, typer.Option(help="Register nothing, and verify an existing subscription's callbacks.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The loopback port. 0 takes a free one.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object for each message.")] = False,
) -> None:
    """Subscribe for as long as this runs, and print each callback."""
    if secret is not None:
        if sources:
            raise SetupError("--source has no effect with --secret, which registers nothing. Leave one out")
        try:
            secret_bytes(secret)
        except ValueError as error:
            raise SetupError(f"--secret {error}") from None
    asyncio.run(_listen(None if secret else Api(), sources, secret or new_secret(), port, as_json))


async def _listen(api: Api | None, sources: list[str] | None, secret: str, port: int, as_json: bool) -> None:
    from refetch import main
    from refetch.demo.subscriber import Subscriber, stop_on_hangup

    stop, inbox = stop_on_hangup(), asyncio.Queue[Json]()
    subscriber = Subscriber(
        secret,
        lambda key, message: inbox.put_nowait({"id": key, "verified": True, "message": message}),
        lambda why: note((f"Refused a request: {why}", "red")),
    )

    async def show() -> None:
        while True:
            received = await inbox.get()
            if as_json:
                print_json(received, indent=None)
            else:
                show_message(received["message"], "verified" if received["verified"] else "pulled")

    async def wait(*work: Any) -> None:
        tasks = [asyncio.create_task(job) for job in (stop.wait(), show(), *work)]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
        done.pop().result()

    with main.listen(port) as listener:
        async with subscriber.serving(listener) as url:
            if api is None:
                note(f"Listening at {url} for callbacks signed with that secret. Ctrl-C stops.")
                return await wait()
            id = f"listen-{secrets.token_hex(4)}"
            spec = {"id": id, "target": "pull", "secret": secret, "sources": sources, "description": "refetch listen"}
            api.call("POST", "/subscriptions", spec)
            try:
                obstacle = await asyncio.to_thread(_try_callbacks, api, id, url)
                if obstacle is None:
                    note(f"Listening at {url} as {id}. Ctrl-C stops.")
                    await wait()
                else:
                    note(f"{obstacle}, so this uses a pull subscription. The messages are the same, but unsigned.")
                    note(f"Listening as {id}. Ctrl-C stops.")
                    await wait(_pull(api, id, inbox))
            finally:
                _remove(api, id)


def _try_callbacks(api: Api, id: str, url: str) -> str | None:
    """Turns the pull subscription into a webhook if that works. Otherwise says why not."""
    if not api.is_local:
        return "The relay is not on this machine"
    try:
        api.call("PATCH", f"/subscriptions/{id}", {"target": "webhook", "url": url})
    except SetupError as error:
        if "REFETCH_ALLOW_NETWORKS" not in str(error):
            raise
        return "The relay may not call 127.0.0.1 (see REFETCH_ALLOW_NETWORKS)"
    if api.call("POST", f"/subscriptions/{id}/test")["delivered"]:
        return None
    api.call("PATCH", f"/subscriptions/{id}", {"target": "pull", "url": None})
    return "The relay can't reach this machine's loopback, as from a container or a tunnel"


async def _pull(api: Api, id: str, inbox: asyncio.Queue[Json]) -> None:
    path, last, answering = f"/subscriptions/{id}", None, True
    while True:
        try:
            if pulled := await asyncio.to_thread(api.call, "GET", f"{path}/next", wait=_PULL_SECONDS):
                if pulled["id"] != last:
                    inbox.put_nowait({"id": pulled["id"], "verified": False, "message": pulled["message"]})
                last = pulled["id"]
                await asyncio.to_thread(api.call, "POST", f"{path}/ack", {"id": last})
            answering = True
        except UnreachableError:
            if answering:
                note(("The relay does not answer. Still trying.", "yellow"))
            answering = False
            await asyncio.sleep(_PULL_SECONDS)


def _remove(api: Api, id: str) -> None:
    try:
        api.call("DELETE", f"/subscriptions/{id}")
    except UnreachableError:
        raise SetupError(
            f"the relay does not answer, so {id} is still there. Later, run: refetch subscriptions delete {id}"
        ) from None
    with suppress(OSError):  # the terminal may have gone
        note(f"Removed {id}.")


def show_message(message: Json, how: str) -> None:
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
