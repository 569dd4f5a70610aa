"""The ways in which a webhook proves that its sender has the secret."""

import base64
import hmac
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping

from refetch.config.webhook import WebhookConfig
from refetch.core.message.signing import TOLERANCE_SECONDS, hash_token, matches_any, secret_bytes, verify
from refetch.core.paths import getter
from refetch.core.source.changes import as_name
from refetch.core.times import SECOND, parse_time
from refetch.ingest.webhooks.formats import WebhookRequest, payloads

Headers = Mapping[str, str]  # by lowercase name


class UnprovenError(Exception):
    """Verification failed. The message is sent and logged, so it must not quote the secret or the request."""


class BodyMismatchError(UnprovenError):
    """Verification failed for this body. It may still succeed for the decompressed body."""


class Proof(ABC):
    """One way to verify a webhook. The constructor raises ValueError if the secret has the wrong format."""

    def __init__(self, webhook: WebhookConfig, secret: str) -> None:
        self._webhook, self._secret = webhook, secret

    @abstractmethod
    def check(self, request: WebhookRequest, now: float) -> str | None:
        """Raises UnprovenError, or returns the delivery's id if that is signed.

        Only an id identifies a duplicate, since two changes can have equal bodies.
        """


class _StandardSignature(Proof):
    def __init__(self, webhook: WebhookConfig, secret: str) -> None:
        super().__init__(webhook, secret)
        self._key = secret_bytes(secret)

    def check(self, request: WebhookRequest, now: float) -> str | None:
        headers, _, body = request
        prefixes = [prefix.lower() for prefix in self._webhook.header_prefixes]
        prefix = next((prefix for prefix in prefixes if f"{prefix}-signature" in headers), prefixes[0])
        given = {f"webhook-{part}": _header(headers, f"{prefix}-{part}") for part in ("signature", "timestamp", "id")}
        _require_recent(given["webhook-timestamp"], now)
        if not verify(self._key, given, body, now):
            raise BodyMismatchError("The signature is wrong.")
        return as_name(given["webhook-id"])


class _Signature(Proof):
    """An HMAC in hex, base64 or base64url. Its header may hold several, with labels, as in `t=1,v1=a,v1=b`."""

    def __init__(self, webhook: WebhookConfig, secret: str) -> None:
        super().__init__(webhook, secret)
        try:
            self._key = (
                base64.b64decode(secret, validate=True) if webhook.secret_encoding == "base64" else secret.encode()
            )
        except ValueError:
            raise ValueError("must be base64, as `webhook.secret_encoding` says") from None

    def check(self, request: WebhookRequest, now: float) -> None:
        webhook, headers, body = self._webhook, request.headers, request.body
        assert webhook.signature_header is not None
        fields = re.findall(r"(?:([\w-]{1,32})=(?=[^=,;\s]))?([^,;\s]+)", _header(headers, webhook.signature_header))
        if webhook.timestamp_header:
            timestamp: str | None = _header(headers, webhook.timestamp_header)
        else:
            timestamp = dict(fields).get(webhook.timestamp_field or "t", "" if webhook.timestamp_field else None)
        if timestamp is not None:
            _require_recent(timestamp, now)
        text = webhook.signed_text or ("{body}" if timestamp is None else "{timestamp}.{body}")
        before, after = (part.replace("{timestamp}", timestamp or "").encode() for part in text.split("{body}"))
        digest = hmac.digest(self._key, before + body + after, webhook.signature_hash)
        url_safe = base64.urlsafe_b64encode(digest).decode().rstrip("=")
        spellings = [digest.hex(), digest.hex().upper(), base64.b64encode(digest).decode(), url_safe]
        if not any(matches_any(value, spellings) for _, value in fields):
            raise BodyMismatchError("The signature is wrong.")


class _SharedSecret(Proof):
    def check(self, request: WebhookRequest, now: float) -> None:
        webhook, refusal = self._webhook, UnprovenError
        if webhook.secret_header:
            given = _header(request.headers, webhook.secret_header)
        elif webhook.secret_param:
            given = request.query.get(webhook.secret_param, "")
        else:
            given, refusal = as_name(getter(webhook.secret_path or "")(payloads(request)[0])) or "", BodyMismatchError
        if not is_one_of(given, [self._secret, f"Bearer {self._secret}"]):
            raise refusal("The secret is wrong.")


def proof_for(webhook: WebhookConfig, secret: str) -> Proof:
    if webhook.secret_header or webhook.secret_path or webhook.secret_param:
        return _SharedSecret(webhook, secret)
    return (_Signature if webhook.signature_header else _StandardSignature)(webhook, secret)


def is_one_of(given: str, secrets: list[str]) -> bool:
    """Hashes are compared, so that timing shows neither a secret's content nor its length."""
    return matches_any(hash_token(given), map(hash_token, secrets))


def _header(headers: Headers, name: str) -> str:
    if not (value := headers.get(name.lower())):
        raise UnprovenError(f"The header {name} is missing.")
    return value


def _require_recent(timestamp: str, now: float) -> None:
    if re.fullmatch(r"[0-9]{1,15}", timestamp):
        seconds = int(timestamp) / (1000 if len(timestamp) > 11 else 1)
    elif (time := parse_time(timestamp[:64])) is not None:
        seconds = time / SECOND
    else:
        raise UnprovenError("The signature's time is missing or unreadable.")
    if abs(now - seconds) > TOLERANCE_SECONDS:
        raise UnprovenError("The signature's time is more than 5 minutes from the relay's.")
