"""The log line and the counters for an attempt."""

from functools import cache
from typing import Any

import structlog

from refetch import telemetry
from refetch.core.progress import Attempt, Progress
from refetch.core.subscription import Subscription

log = structlog.get_logger()


@cache
def _series(label: str) -> tuple[Any, ...]:
    outcomes = (telemetry.ATTEMPTS.labels(label, outcome) for outcome in ("delivered", "failed"))
    return (*outcomes, telemetry.ANNOUNCED.labels(label), telemetry.COVERED.labels(label))


def account(subscription: Subscription, progress: Progress, attempt: Attempt) -> None:
    """Call before the attempt is settled."""
    if subscription.manner.handover == "sent":  # an acknowledgement of a pull is no answer, and has no duration
        telemetry.ATTEMPT_SECONDS.observe(attempt.duration)
    delivered, failed, announced, covered = _series(subscription.id if subscription.declared else telemetry.OTHERS)
    facts = {
        "subscription": subscription.id,
        "key": attempt.key,
        "type": attempt.type,
        "status": attempt.status,
        "seconds": round(attempt.duration, 4),
    }
    if attempt.error is not None:
        failed.inc()
        log.warning("attempt failed", **facts, error=attempt.error)
        return
    delivered.inc()
    log.info("delivered", **facts, resources=attempt.resources)
    message = progress.message
    if attempt.resources and message and message.source and message.then:
        announced.inc(attempt.resources)
        covered.inc(message.then.seq - progress.position(message.source).seq)
