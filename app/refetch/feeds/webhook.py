"""An upstream's own webhooks, and what they announce."""

import re
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

from refetch.config.settings import Settings
from refetch.config.source import SourceConfig
from refetch.core.changes import MAX_TYPE_BYTES, Change, as_name
from refetch.core.errors import InvalidError
from refetch.core.paths import getter
from refetch.feeds.only import Only
from refetch.feeds.pages import describe
from refetch.feeds.records import NOT_DELETED
from refetch.feeds.webhook_proofs import Headers, proof_for, read_json

MAX_RESOURCES = 100_000  # they are stored in one transaction


class Notice(NamedTuple):
    changes: list[Change]
    poll: bool = False  # something has changed that it does not name
    doubt: str | None = None  # why it names nothing, where the settings expected it to


class InboundWebhook:
    def __init__(self, config: SourceConfig, settings: Settings) -> None:
        assert config.webhook_secret_env is not None
        self._config, self.settings, self._only = config, config.webhook, Only(config.webhook.only)
        place = f"{settings.config_file}: sources.{config.name}.webhook_secret_env"
        secret = settings.secret(config.webhook_secret_env, place, partial(proof_for, config.webhook))
        self.proof = proof_for(config.webhook, secret)

    def read(self, headers: Headers, body: bytes) -> Notice:
        webhook, payload = self.settings, read_json(body)
        event = self._event(headers, payload)
        type = self._type(event, payload)
        deleted = self._is_deletion(event, type, payload)
        if not (_matches(event, webhook.events) and self._only.passes(payload, deleted)):
            return Notice([])
        if not webhook.id:
            return Notice([], poll=True)
        found = getter(webhook.id)(payload)
        ids = [as_name(value) for value in (found if isinstance(found, list) else [found])]
        if len(ids) > MAX_RESOURCES:
            raise InvalidError(f"The webhook names more than the limit of {MAX_RESOURCES:,} resources.")
        changes = [Change(type, id, deleted=deleted) for id in ids if type and id is not None]
        if changes and len(changes) == len(ids):
            return Notice(changes)
        setting = "id" if type else "type" if webhook.type else "event"
        holds = "is empty or not JSON" if payload is None else describe(payload)
        return Notice(changes, poll=True, doubt=f"`webhook.{setting}` finds nothing usable. The body {holds}.")

    def _event(self, headers: Headers, payload: Any) -> str:
        webhook = self.settings
        parts = [headers.get(webhook.event_header.lower())] if webhook.event_header else []
        if not parts or "event" in webhook.model_fields_set:
            parts.append(getter(webhook.event)(payload))
        return ".".join(filter(None, (as_name(part, MAX_TYPE_BYTES) for part in parts)))

    def _is_deletion(self, event: str, type: str, payload: Any) -> bool:
        webhook = self.settings
        if webhook.deleted:
            return getter(webhook.deleted)(payload) not in NOT_DELETED
        return _deletes(event, type) if webhook.deleted_events is None else _matches(event, webhook.deleted_events)

    def _type(self, event: str, payload: Any) -> str:
        config = self._config
        if self.settings.type:
            return as_name(getter(self.settings.type)(payload), MAX_TYPE_BYTES) or ""
        # A feed of many types names the type in each event, as in "store.deleted".
        type = as_name(event.rpartition(".")[0], MAX_TYPE_BYTES) or ""
        return type if config.fields.type or type in [also.type for also in config.also] else config.resource_type


def _matches(event: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(event, pattern) for pattern in patterns)


def _deletes(event: str, type: str) -> bool:
    """An upstream often sends the events of all its types to one address, and an invoice's id can be a customer's."""
    subject = re.sub(r"(deleted|(?<![a-z])delete)$", "", event)
    return subject != event and _singular(subject) in ("", _singular(type))


def _singular(name: str) -> str:
    return re.sub(r"(ies|y|e?s|e)$", "", re.sub(r"[\W_]", "", name.lower()).replace("ss", "ß"))
