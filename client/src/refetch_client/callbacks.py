"""Verifying a callback, which is signed by the Standard Webhooks scheme."""

import base64
import hmac
import time
from collections.abc import Callable, Iterable
from typing import Protocol

from .errors import VerificationError
from .messages import Message, parse

_TOLERANCE_SECONDS = 300
_HEADERS = "webhook-id", "webhook-timestamp", "webhook-signature"


class Headers(Protocol):
    def items(self) -> Iterable[tuple[str, str]]: ...


def verify(secret: str, headers: Headers, body: bytes, *, clock: Callable[[], float] = time.time) -> Message:
    """The message in a callback's raw body. Raises `VerificationError` unless the relay sent it just now."""
    key = _key(secret)
    if not isinstance(body, bytes | bytearray):
        raise TypeError(f"The signature covers the raw body, so pass its bytes, and not a {type(body).__name__}.")
    given = {name.lower(): value for name, value in headers.items()}
    for name in _HEADERS:
        if not given.get(name) or not given[name].isascii():
            raise VerificationError(f"The `{name}` header is missing or malformed.")
    id, timestamp, signatures = (given[name] for name in _HEADERS)
    expected = "v1," + base64.b64encode(hmac.digest(key, f"{id}.{timestamp}.".encode() + body, "sha256")).decode()
    if not any(hmac.compare_digest(expected, signature) for signature in signatures.split()):
        raise VerificationError("No signature matches. Check the secret, and that nothing has rewritten the body.")
    if not (timestamp.isdecimal() and len(timestamp) < 16 and abs(clock() - int(timestamp)) <= _TOLERANCE_SECONDS):
        raise VerificationError("It was not signed within 5 minutes of now. It is a replay, or a clock is wrong.")
    try:
        return parse(body)
    except ValueError as error:
        raise VerificationError(f"The body is signed, but is {error}.") from None


def _key(secret: str) -> bytes:
    encoded = (secret or "").strip().removeprefix("whsec_").rstrip("=")
    try:
        key = base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        key = b""
    if len(key) < 16:
        raise ValueError("The secret must be the subscription's: whsec_ followed by at least 16 bytes in base64.")
    return key
