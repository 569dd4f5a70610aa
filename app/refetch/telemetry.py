"""Sets up logging, and defines the Prometheus metrics that count what this process has done.

Gauges are not here, since they describe all replicas. `api/routes/metrics.py` reads them from the database.
"""

import json
import logging
import sys
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import orjson
import structlog
from prometheus_client import CollectorRegistry, Counter, Histogram
from structlog.typing import EventDict

REGISTRY = CollectorRegistry()
# Subscriptions that were made through the REST API share this label, since there can be any number of them.
# It can't clash with a subscription's id, because no id starts with "_".
OTHERS = "_others"
_BY_SOURCE: list[Counter] = []


def _counter(name: str, text: str, *labels: str) -> Counter:
    counter = Counter(f"refetch_{name}", text, labels, registry=REGISTRY)
    if "source" in labels:
        _BY_SOURCE.append(counter)
    return counter


def forget_source(name: str) -> None:
    """Removes a deleted source's series."""
    for counter in _BY_SOURCE:
        samples = [sample for family in counter.collect() for sample in family.samples]
        for values in {tuple(sample.labels.values()) for sample in samples if sample.labels["source"] == name}:
            counter.remove(*values)


EVENTS = _counter("events_read", "Feed records that were news.", "source")
POLLS = _counter("polls", "Polls, by outcome.", "source", "outcome")
REQUESTS = _counter("upstream_requests", "Requests made by polls and baselines.", "source")
WAITED = _counter("upstream_wait_seconds", "Time in which a rate limit or the budget held up reading.", "source")
RECOVERIES = _counter("recoveries", "Expired cursors and gaps found in a feed.", "source", "reason")
WEBHOOKS = _counter("inbound_webhooks", "Webhooks from upstreams, by outcome.", "source", "outcome")
IMPORTS = _counter("baseline_imports", "Baseline imports, by outcome.", "source", "outcome")
ATTEMPTS = _counter("attempts", "Delivery attempts, by outcome.", "subscription", "outcome")
RESOURCES_ANNOUNCED = _counter("resources_announced", "Resources in delivered messages.", "subscription")
CHANGES_COVERED = _counter("changes_covered", "Changes that delivered messages stood for.", "subscription")
ATTEMPT_SECONDS = Histogram("refetch_attempt_seconds", "How long subscribers take to answer.", registry=REGISTRY)


class _Output:
    """Writes log lines to standard error, and drops a line that can't be written, as on a full disk.

    structlog's own loggers would raise the error, which would end the worker that was logging.
    """

    def info(self, line: str) -> None:
        with suppress(OSError):
            sys.stderr.write(line + "\n")  # Standard error is line-buffered, so it needs no flush.

    debug = warning = error = critical = info


def _json_line(_logger: object, _level: str, event: EventDict) -> str:
    event["timestamp"] = datetime.now(UTC)  # orjson formats it several times faster than structlog's `TimeStamper`.
    try:
        return orjson.dumps(event, default=repr, option=orjson.OPT_UTC_Z).decode()
    except orjson.JSONEncodeError:  # orjson refuses lone surrogates, and integers of more than 64 bits.
        return json.dumps({**event, "timestamp": f"{event['timestamp']:%Y-%m-%dT%H:%M:%S.%fZ}"}, default=repr)


def configure_logging(level: str) -> None:
    """Logs are readable text on a terminal, and one JSON object per line anywhere else."""
    steps: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.format_exc_info,  # Richer tracebacks would print local variables, such as secrets.
    ]
    if sys.stderr.isatty():
        steps.append(structlog.processors.TimeStamper(fmt="iso"))
        steps.append(structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback))
    else:
        steps.append(_json_line)
    structlog.configure(
        processors=steps,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Output(),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *steps]
        )
    )
    # Libraries log only warnings and errors. At lower levels they log URLs, and a URL may hold a token.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
