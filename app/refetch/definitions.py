"""Builds and checks the sources and subscriptions in a config file, before anything is stored."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import httpx

from refetch.clock import Clock
from refetch.config.file import Config
from refetch.config.settings import Settings
from refetch.core.errors import InvalidError, SetupError
from refetch.core.subscription.spec import Spec
from refetch.delivery.push.sender import Sender
from refetch.ingest.webhooks.inbound import InboundWebhook
from refetch.net.slots import Slots
from refetch.upstream.client import Upstream

# A reload can't change these settings, since a running relay applies them only when it starts.
_FIXED = {
    "database_url": "REFETCH_DATABASE_URL",
    "encryption_keys": "REFETCH_ENCRYPTION_KEY",
    "callback_proxy": "REFETCH_CALLBACK_PROXY",
    "url": "REFETCH_URL",
    "log_level": "REFETCH_LOG_LEVEL",
}


class Differences(NamedTuple):
    added: list[str]
    changed: list[str]
    removed: list[str]

    @classmethod
    def between(cls, old: Mapping[str, object], new: Mapping[str, object]) -> "Differences":
        changed = [name for name in new if name in old and old[name] != new[name]]
        return cls([name for name in new if name not in old], changed, [name for name in old if name not in new])


@dataclass
class Definitions:
    """A loaded config, with its upstream clients, inbound webhooks and declared subscriptions."""

    settings: Settings
    config: Config
    upstreams: dict[str, Upstream] = field(default_factory=dict)
    webhooks: dict[str, InboundWebhook] = field(default_factory=dict)
    declared: dict[str, tuple[Spec, str | None, str | None]] = field(default_factory=dict)

    @cached_property
    def identities(self) -> Mapping[str, str]:
        return {name: source.identity for name, source in self.config.sources.items()}

    @cached_property
    def stored_logins(self) -> Mapping[str, str]:
        """By source, the id under which its refresh token is stored, if it has one."""
        return {name: upstream.stored_login for name, upstream in self.upstreams.items() if upstream.stored_login}

    async def close(self, keeping: "Definitions | None" = None) -> None:
        for name, upstream in self.upstreams.items():
            if keeping is None or keeping.upstreams.get(name) is not upstream:
                await upstream.close()

    def has_same_source(self, other: "Definitions", name: str) -> bool:
        """Whether a source's settings, the variables that they name and its trusted certificates are unchanged."""
        config = self.config.sources[name]
        mine, theirs = self.settings.environment, other.settings.environment
        same_values = all(mine.get(text) == theirs.get(text) for text in _texts(config.model_dump()))
        return same_values and config == other.config.sources.get(name) and other.upstreams[name].trust_is_current()


async def prepare(
    settings: Settings,
    config: Config,
    clock: Clock,
    transport: httpx.AsyncBaseTransport | None,
    slots: Slots,
    sender: Sender,
    running: Definitions | None = None,
) -> Definitions:
    """Builds the definitions. A source that is unchanged from `running` keeps its `Upstream`, budget and login."""
    new = Definitions(settings, config)
    for name, variable in _FIXED.items():
        if running is not None and getattr(settings, name) != getattr(running.settings, name):
            raise SetupError(f"{variable} has changed, and that takes a restart")
    try:
        for name, source in config.sources.items():
            if running is not None and new.has_same_source(running, name):
                new.upstreams[name] = running.upstreams[name]
            else:
                new.upstreams[name] = Upstream(source, settings, clock, transport, slots)
            if source.webhook_secret_env or source.webhook.handshake_brings_secret:
                new.webhooks[name] = InboundWebhook(source, settings)
        for group, id, table in config.declared:
            place = f"{settings.config_file}: {group}.{id}"
            new.declared[id] = table.resolve(settings, place)
            try:
                await sender.check(new.declared[id][0])
            except InvalidError as error:
                raise SetupError(f"{place}.{error}") from None
    except BaseException:
        await new.close(keeping=running)
        raise
    return new


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for inner in value.values():
            yield from _texts(inner)
