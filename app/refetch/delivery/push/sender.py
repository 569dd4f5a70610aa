"""One attempt at one message, with an outcome that is fit to be stored and shown."""

import time
from collections.abc import Collection

from refetch.clock import Clock
from refetch.core.errors import InvalidError
from refetch.core.message.messages import Body
from refetch.core.security.redaction import printable, redact
from refetch.core.subscription.progress import Attempt
from refetch.core.subscription.spec import Spec, Subscription
from refetch.net.egress.client import Egress
from refetch.net.slots import InterruptedRequestError, OverdueRequestError, Slot
from refetch.targets import target_of
from refetch.targets.target import Answer

_REDACTED_BYTES = 64 * 1024
_KEPT_BYTES = 1024
_INTERRUPTED = (
    "given up early, since it was slow to answer and other callbacks were waiting for a connection. "
    "The next attempt gets the full time"
)


class Sender:
    """Sends a message through its subscription's target, and removes credentials from the outcome."""

    def __init__(self, egress: Egress, clock: Clock) -> None:
        self._egress, self._clock = egress, clock
        self.slots = egress.slots

    async def check(self, spec: Spec, given: Collection[str] = tuple(Spec.model_fields)) -> None:
        """Raises InvalidError for unusable settings. `given` names the fields that the user has just set.

        Wildcards and the URL's address are checked only in those fields, since the others were accepted earlier.
        """
        try:
            target_of(spec).check(spec)
            spec.refuse_wildcards(given)
        except ValueError as error:
            raise InvalidError(f"{error}.") from None
        if "url" in given:
            await target_of(spec).check_address(spec, self._egress)

    async def send(self, subscription: Subscription, key: str, body: Body, slot: Slot) -> Attempt | None:
        """Makes one attempt, in a slot from `slots` that the caller holds.

        Returns None if the target has done only part of the work. The same message must then be sent again at once.
        """
        at, started = self._clock(), time.monotonic()
        sending = target_of(subscription.spec).send(subscription, key, body, self._egress, at)
        try:
            answer = await self._egress.in_slot(slot, sending)
        except InterruptedRequestError:
            answer = Answer(_INTERRUPTED)
        except OverdueRequestError as overdue:
            answer = Answer(str(overdue))
        if answer.unfinished:
            return None
        error = answer.error and self._shown(answer.error, subscription)[:300]
        reply = answer.reply[:_REDACTED_BYTES].decode(errors="replace")
        excerpt, duration = reply and self._shown(reply, subscription), time.monotonic() - started
        return Attempt(key, body.type, body.resources, at, duration, answer.status, error, excerpt, answer.retry_after)

    def _shown(self, text: str, subscription: Subscription) -> str:
        # Redacted before it is cut, or the cut could leave half a secret that no longer matches.
        text = redact(text, [*subscription.credentials, *self._egress.credentials])
        text = printable(" ".join(text[: 4 * _KEPT_BYTES].split()))
        return text.encode()[:_KEPT_BYTES].decode(errors="ignore")
