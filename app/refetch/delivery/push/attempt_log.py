"""The log lines and the counters for attempts."""

from collections.abc import Sequence
from functools import cache

import structlog
from prometheus_client import Counter

from refetch import telemetry
from refetch.core.subscription.progress import Attempt
from refetch.core.subscription.spec import Subscription

log = structlog.get_logger()


@cache
def _counters(label: str) -> tuple[Counter, Counter, Counter, Counter]:
    """Creates all of a subscription's series together, so that each shows 0 before its first increase."""
    return (
        telemetry.ATTEMPTS.labels(label, "delivered"),
        telemetry.ATTEMPTS.labels(label, "failed"),
        telemetry.RESOURCES_ANNOUNCED.labels(label),
        telemetry.CHANGES_COVERED.labels(label),
    )


def record_attempts(subscription: Subscription, attempts: Sequence[Attempt], changes_covered: int) -> None:
    """Logs attempts and counts them in the metrics. Together they moved the positions past `changes_covered`."""
    id, successes, announced_resources = subscription.id, 0, 0
    for key, type, resources, _, duration, status, error, _, _ in attempts:
        if subscription.style.handover == "sent":  # an acknowledgement of a pull is no answer, and has no duration
            telemetry.ATTEMPT_SECONDS.observe(duration)
        seconds = round(duration, 4)
        if error is None:
            successes, announced_resources = successes + 1, announced_resources + resources
            log.info(
                "delivered", subscription=id, key=key, type=type, status=status, seconds=seconds, resources=resources
            )
        else:
            log.warning(
                "attempt failed", subscription=id, key=key, type=type, status=status, seconds=seconds, error=error
            )
    amounts = successes, len(attempts) - successes, announced_resources, changes_covered
    for counter, amount in zip(_counters(id if subscription.declared else telemetry.OTHERS), amounts, strict=True):
        if amount:
            counter.inc(amount)
