"""The demo, as a terminal shows it. Every figure comes from the relay's API, the upstream or a consumer of it."""

import asyncio
import json
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from refetch.cli.output import Json, count, say, verbatim, working
from refetch.cli.stopping import stop_on_hangup, until

if TYPE_CHECKING:
    from refetch.demo.prices import PriceCache
    from refetch.demo.services import DemoServices

_ROW = "{:>5}  {:>13}  {:>9}  {:>9}  {:>9}  {:>9}  {:>7}"
_HEADER = (
    _ROW.format("", "wrong prices:", "", "events", "healthy", "flaky", "flaky"),
    _ROW.format("time", "with Refetch", "with TTL", "read", "callbacks", "callbacks", "backlog"),
)
_PRICE_WIDTHS = 30, 11, 26, 0
_CHECK_SECONDS = 0.25
_CHECKS_PER_ROW = 8
_ROWS_PER_HEADER = 12


def demo(
    port: Annotated[int, typer.Option(min=0, max=65535, help="For the relay and its dashboard.")] = 8080,
    seconds: Annotated[float | None, typer.Option(min=0, help="Stop after this long.")] = None,
) -> None:
    """Run the real relay against a simulated upstream, with no set-up."""
    with working("Starting"):
        from refetch.server import process
        from refetch.telemetry import configure_logging

    configure_logging("error")
    os.environ["no_proxy"] = "*"  # the upstream is on loopback
    process.run(_Demo().run(port, seconds))


class _Demo:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._inbox = asyncio.Queue[tuple[str, str, Json]]()
        self._faults: list[str] = []

    async def run(self, port: int, seconds: float | None) -> None:
        from refetch.demo.services import start_services
        from refetch.server import http

        stop = stop_on_hangup()
        with http.listen(port) as listener:
            async with start_services(
                listener, self._faults.append, lambda *call: self._inbox.put_nowait(call)
            ) as services:
                _introduce(services)
                await until(stop, self._run_scenario(services, seconds))
                await _sum_up(services)
        say("The temporary folder is removed. To follow your own API, run `refetch init`.")

    async def _run_scenario(self, services: "DemoServices", seconds: float | None) -> None:
        product = next(iter(services.scenario.products))
        await self._change_one_price(services, product)
        await _read_through_proxy(services, product)
        say(("Now edits come in bursts,", "bold"), " and the relay merges them. Every price is read from")
        say("both caches four times a second. With Refetch, one is wrong until the next poll.")
        self._began = time.monotonic()
        jobs = services.scenario.edit(), services.scenario.inject_faults(), services.shop.keep_reading(product)
        scenario = [asyncio.create_task(job) for job in jobs]
        try:
            before, checks = await services.status(), 0
            while seconds is None or time.monotonic() - self._began < seconds:
                if checks % (_CHECKS_PER_ROW * _ROWS_PER_HEADER) == 0:
                    if checks:  # by now the link has scrolled away
                        _show_link(services)
                    for line in _HEADER:
                        say((line, "bold"))
                await asyncio.sleep(_CHECK_SECONDS)
                status, checks = await services.status(), checks + 1
                wrong = [_count_wrong(services, cache) for cache in (services.invalidated_cache, services.ttl_cache)]
                while self._faults:
                    say((f"{self._clock():>5}  ", "dim"), (self._faults.pop(0), "yellow"))
                for news in (*_differences(before, status), *self._resyncs()):
                    say((f"{self._clock():>5}  ", "dim"), (news, "cyan"))
                if checks % _CHECKS_PER_ROW == 2:
                    callbacks = (subscriber.callbacks for subscriber in services.subscribers.values())
                    figures = status["sources"][0]["events_read"], *callbacks, _health(status, "flaky")["pending"]
                    say(_ROW.format(self._clock(), *(f"{figure:,}" for figure in (*wrong, *figures))))
                before = status
        finally:
            for task in scenario:
                task.cancel()

    async def _change_one_price(self, services: "DemoServices", product: str) -> None:
        from refetch.demo.services import TTL_SECONDS

        titles = services.scenario.products[product], "upstream", "no expiry, with Refetch", f"{TTL_SECONDS} s TTL"
        _show_cells(*((title, "bold") for title in titles))
        _show_price(services, product, "Both caches have the price")
        services.scenario.reprice(product)
        changed = time.monotonic()
        _show_price(services, product, "It changes upstream")
        while (call := await self._inbox.get())[0] != "healthy":
            pass
        _show_price(services, product, f"{time.monotonic() - changed:.1f} s later")
        say()
        _show_callback(*call)

    def _clock(self) -> str:
        return "{}:{:02d}".format(*divmod(round(time.monotonic() - self._began), 60))

    def _resyncs(self) -> Iterator[str]:
        while not self._inbox.empty():
            name, _, message = self._inbox.get_nowait()
            if message["type"] == "source.resync":
                yield f"{name}: got source.resync ({message['data']['reason']})"


def _introduce(services: "DemoServices") -> None:
    size = f"{len(services.scenario.products)} products in {len(services.scenario.stores)} stores"
    say(("The real relay", "bold"), f" is following a simulated catalogue of {size},")
    say("for a healthy subscriber, which caches prices, and a flaky one. Ctrl-C stops it.")
    say()
    _show_link(services)
    say("Commands   work in another terminal, after:")
    verbatim(f"  export REFETCH_URL={services.url} REFETCH_API_KEY={services.key}")
    say()


async def _read_through_proxy(services: "DemoServices", product: str) -> None:
    from refetch.demo.shop import REPLICAS

    shop = services.shop

    async def show_row(when: str, read: Callable[[str], Awaitable[set[str]]]) -> None:
        reads, proxied = shop.reads, services.proxied_requests
        prices = ", ".join(f"${price}" for price in sorted(await read(product)))
        cells = when, str(shop.reads - reads), str(services.proxied_requests - proxied), prices
        _show_cells(*((cell, "") for cell in cells))

    say(("A shop with no cache code", "bold"), " reads that price through `refetch proxy`:")
    _show_cells(*((title, "bold") for title in ("", "requests", "reached the upstream", "price")))
    await show_row(f"Its {REPLICAS} replicas ask at once", shop.read)
    await show_row("They ask again", shop.read)
    services.scenario.reprice(product)
    await show_row("They ask until a change shows", shop.read_until_right)
    say("Try it, and see the Cache-Status header:")
    verbatim(f"  curl -i '{shop.url_of(product)}'")
    say()


def _show_link(services: "DemoServices") -> None:
    verbatim("Dashboard  ", (f"{services.url}/#key={services.key}", "underline"))


def _show_price(services: "DemoServices", product: str, when: str) -> None:
    truth = services.scenario.prices[product]
    cached = (
        (f"${price}", "green") if price == truth else (f"${price} wrong", "red")
        for price in (services.invalidated_cache.get(product), services.ttl_cache.get(product))
    )
    _show_cells((when, ""), (f"${truth}", ""), *cached)


def _show_cells(*cells: tuple[str, str]) -> None:
    verbatim(*((text.ljust(width), style) for (text, style), width in zip(cells, _PRICE_WIDTHS, strict=True)))


def _count_wrong(services: "DemoServices", cache: "PriceCache") -> int:
    return sum(cache.get(product) != price for product, price in services.scenario.prices.items())


def _show_callback(name: str, key: str, message: Json) -> None:
    say(f"The {name} subscriber got this, verified its signature, and dropped the price:")
    say((f"webhook-id: {key}", "dim"), indent=2)
    for field, value in {"type": message["type"], **message["data"]}.items():
        if field in ("resources", "refetch"):
            for inner in ("type", "id", "key") if field == "resources" else ("url",):
                verbatim((f"  {field}[0].{inner}: ", "dim"), str(value[0][inner]))
        else:
            say((f"{field}: ", "dim"), value if isinstance(value, str) else json.dumps(value), indent=2)
    say()


def _health(status: Json, id: str) -> Json:
    """The dashboard can delete a subscription while the demo runs."""
    found = (one for one in status["subscriptions"]["worst"] if one["id"] == id)
    return next(found, {"state": "deleted", "pending": 0})


def _differences(before: Json, after: Json) -> Iterator[str]:
    was, source = before["sources"][0], after["sources"][0]
    if source["state"] != was["state"]:
        cause = (source["last_error"] or "").partition(". ")[0]
        yield (f"relay: {cause}; keeping the position" if cause else "relay: the feed answers again; carrying on")
    if (recovery := source["last_recovery"]) != was["last_recovery"]:
        remedy = "reading again from the checkpoint" if recovery["reason"] == "cursor_expired" else "sending a resync"
        yield f"relay: {recovery['reason']}; {remedy}"
    for id in "healthy", "flaky":
        state = _health(after, id)["state"]
        if state != _health(before, id)["state"]:
            yield f"relay: {id} is {state}" + ("; retrying, and merging its backlog" if state == "failing" else "")


async def _sum_up(services: "DemoServices") -> None:
    events = (await services.status())["sources"][0]["events_read"]
    say()
    say((f"The relay read {count(events, 'event')}.", "bold"))
    for name, subscriber in services.subscribers.items():
        callbacks, resources = count(subscriber.callbacks, "callback"), count(subscriber.resources, "resource")
        say(f"The {name} subscriber verified {callbacks}, naming {resources}.")
    for name, cache in ("With Refetch", services.invalidated_cache), ("With a TTL", services.ttl_cache):
        reads = f"{cache.wrong_reads:,} of {count(cache.reads, 'read')}"
        say((name, "bold"), f", the price was wrong in {reads}. Upstream fetches: {cache.fetches:,}.")
    shop, proxied = services.shop, services.proxied_requests
    requests = f"{shop.reads - proxied:,} of the shop's {count(shop.reads, 'request')}"
    say(("The proxy", "bold"), f" saved {requests}. The upstream got {proxied:,}.")
