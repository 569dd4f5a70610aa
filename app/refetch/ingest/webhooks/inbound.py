"""An upstream's own webhooks, and what they announce."""

import re
from fnmatch import fnmatchcase
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

from refetch.config.settings import Settings
from refetch.config.source import SourceConfig
from refetch.core.errors import InvalidError, NotFoundError, SetupError
from refetch.core.paths import getter
from refetch.core.security.redaction import printable
from refetch.core.source.changes import MAX_TYPE_BYTES, Change, as_name
from refetch.feeds.record_filter import RecordFilter
from refetch.feeds.records import NOT_DELETED
from refetch.ingest.webhooks.formats import InflatedTooLargeError, UnreadableError, WebhookRequest, inflated, payloads
from refetch.ingest.webhooks.handshakes import Answer, Handshakes
from refetch.ingest.webhooks.verification import BodyMismatchError, Headers, Proof, proof_for
from refetch.upstream.pages import describe

MAX_RESOURCES = 100_000  # they are stored in one transaction


class Notice(NamedTuple):
    """What a webhook says has changed."""

    changes: list[Change]
    poll: bool = False  # it doesn't name all that changed, so the source must be polled
    warning: str | None = None  # why it names nothing, where the settings expected it to


class Delivery(NamedTuple):
    """An inbound webhook whose signature or secret has been verified."""

    id: str | None  # the sender's id for it, if the signature covers one
    notice: Notice
    answer: Answer | None  # set if it is a handshake


class _Proven(NamedTuple):
    id: str | None
    request: WebhookRequest  # inflated, if it was compressed and could be
    why_unreadable: str | None = None


class InboundWebhook:
    """Verifies one source's webhooks, and reads the changes that they name."""

    def __init__(self, config: SourceConfig, settings: Settings) -> None:
        self._config, self.settings, self._only = config, config.webhook, RecordFilter(config.webhook.only)
        place = f"{settings.config_file}: sources.{config.name}"
        self.handshakes = Handshakes(config.webhook, settings, place)
        self._proof: Proof | None = None  # until there is a secret, only handshakes are answered
        if variable := config.webhook_secret_env:
            try:
                secret = settings.secret(variable, f"{place}.webhook_secret_env", partial(proof_for, config.webhook))
            except SetupError as error:
                if not config.webhook.handshake_brings_secret:
                    raise
                hint = "If the upstream has yet to give you the secret, leave out `webhook_secret_env` until it has"
                raise SetupError(f"{error}. {hint}") from None
            self._proof = proof_for(config.webhook, secret)

    def read(self, request: WebhookRequest, max_inflated_bytes: int, now: float) -> Delivery:
        id, request, why_unreadable = self._prove_and_inflate(request, max_inflated_bytes, now)
        found = payloads(request)
        changes: list[Change] = []
        poll, warning = False, None
        for payload in found:
            notice = self._notice(request.headers, payload, MAX_RESOURCES - len(changes))
            changes += notice.changes
            poll, warning = poll or notice.poll, warning or notice.warning
        if warning and why_unreadable and found == [None]:
            warning = why_unreadable
        answer = None if changes else self.handshakes.answer_proven(found[0])
        return Delivery(id, Notice(changes, poll, warning), answer)

    def _prove_and_inflate(self, request: WebhookRequest, limit: int, now: float) -> _Proven:
        """Some upstreams sign the bytes that they send, and others sign before they compress.

        A proven body that can't be inflated is read as it came. A proxy may have inflated it and kept the header.
        Otherwise it names nothing, and so starts a poll.
        """
        if self._proof is None:
            raise NotFoundError(f'Source "{self._config.name}" takes no webhooks yet. Set its `webhook_secret_env`.')
        try:
            id = self._proof.check(request, now)
        except BodyMismatchError:
            if not request.is_compressed:
                raise
            request = inflated(request, limit)
            return _Proven(self._proof.check(request, now), request)
        try:
            return _Proven(id, inflated(request, limit) if request.is_compressed else request)
        except InflatedTooLargeError:
            raise
        except UnreadableError as error:
            return _Proven(id, request, str(error))

    def _notice(self, headers: Headers, payload: Any, max_resources: int) -> Notice:
        """Reads one payload. If a filter can't be tested on it, or it names no resource, it asks for a poll."""
        webhook, event = self.settings, self._event(headers, payload)
        type = self._type(event, payload)
        deleted = self._is_deletion(event, type, payload)
        if not _matches(event, webhook.events):
            is_known = event and (payload is not None or not self._body_names_event)
            return Notice([]) if is_known else Notice([], poll=True, warning=_explain_missing("event", payload))
        if payload is not None and not self._only.passes(payload, deleted):
            return Notice([])
        ids = _names(getter(webhook.id)(payload)) if webhook.id else []
        if not ids and (payload is not None or not webhook.id):  # an empty list is no sign of a wrong path
            return Notice([], poll=True)
        if len(ids) > max_resources:
            raise InvalidError(f"The webhook names more than the limit of {MAX_RESOURCES:,} resources.")
        keys = _names(getter(webhook.key)(payload))
        pairs = zip(ids, keys if len(keys) == len(ids) else repeat(None), strict=False)
        changes = [Change(type, id, key, deleted) for id, key in pairs if type and id is not None]
        if changes and len(changes) == len(ids):
            return Notice(changes)
        return Notice(
            changes, poll=True, warning=_explain_missing("id" if type else "type" if webhook.type else "event", payload)
        )

    @property
    def _body_names_event(self) -> bool:
        return not self.settings.event_header or "event" in self.settings.model_fields_set

    def _event(self, headers: Headers, payload: Any) -> str:
        webhook = self.settings
        parts = [headers.get(webhook.event_header.lower())] if webhook.event_header else []
        if self._body_names_event:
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


def _names(found: Any) -> list[str | None]:
    return [as_name(value) for value in (found if isinstance(found, list) else [found])]


def _explain_missing(setting: str, payload: Any) -> str:
    holds = "is empty, or not JSON or a form" if payload is None else describe(payload)
    return f"`webhook.{setting}` finds nothing usable. The body {printable(holds[:500])}."


def _matches(event: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(event, pattern) for pattern in patterns)


def _deletes(event: str, type: str) -> bool:
    """Whether the event deletes a resource of this type.

    An upstream often sends events of all types to one address, and an invoice can have the same id as a customer.
    """
    subject = re.sub(r"(deleted|(?<![a-z])delete)$", "", event)
    return subject != event and _singular(subject) in ("", _singular(type))


def _singular(name: str) -> str:
    return re.sub(r"(ies|y|e?s|e)$", "", re.sub(r"[\W_]", "", name.lower()).replace("ss", "ß"))
