"""Logs, and the counters of what this process has done. Gauges come from the database instead."""

import asyncio
import atexit
import json
import logging
import sys
import threading
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import orjson
import structlog
from prometheus_client import CollectorRegistry, Counter
from structlog.typing import EventDict

REGISTRY = CollectorRegistry()
OTHERS = "_others"  # the one series for all subscriptions made over REST; no id can start with "_"


def _counter(name: str, text: str, *labels: str) -> Counter:
    return Counter(f"refetch_{name}", text, labels, registry=REGISTRY)


EVENTS = _counter("events_read", "Feed records that were news.", "source")
POLLS = _counter("polls", "Polls, by outcome.", "source", "outcome")
REQUESTS = _counter("upstream_requests", "Requests made by polls and baselines.", "source")
WAITED = _counter("upstream_wait_seconds", "Time in which a rate limit or the budget held up reading.", "source")
RECOVERIES = _counter("recoveries", "Expired cursors and gaps found in a feed.", "source", "reason")
WEBHOOKS = _counter("inbound_webhooks", "Webhooks from upstreams, by outcome.", "source", "outcome")
IMPORTS = _counter("baseline_imports", "Baseline imports, by outcome.", "source", "outcome")


class _Output:
    """A structlog logger. The `info` lines of one turn of the event loop share a write."""

    def __init__(self) -> None:
        self._lines, self._lock = deque[str](), threading.Lock()
        self._will_flush: asyncio.AbstractEventLoop | None = None

    def info(self, line: str) -> None:
        self._lines.append(line)
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            self.flush()
        else:
            if self._will_flush is not loop:
                self._will_flush = loop
                loop.call_soon(self.flush)

    def warning(self, line: str) -> None:
        self._lines.append(line)
        self.flush()

    debug = error = critical = warning

    def flush(self) -> None:
        """A line that can't be written, as on a full disk, is lost. It must not end the worker that wrote it."""
        self._will_flush = None
        with self._lock, suppress(OSError):
            if lines := [self._lines.popleft() for _ in range(len(self._lines))]:
                sys.stderr.write("\n".join(lines) + "\n")  # line-buffered


def _json_line(_logger: object, _level: str, event: EventDict) -> str:
    event["timestamp"] = datetime.now(UTC)  # orjson writes it several times faster than `TimeStamper`
    try:
        return orjson.dumps(event, default=repr, option=orjson.OPT_UTC_Z).decode()
    except orjson.JSONEncodeError:  # a lone surrogate, or a number past 64 bits
        return json.dumps({**event, "timestamp": f"{event['timestamp']:%Y-%m-%dT%H:%M:%S.%fZ}"}, default=repr)


def configure_logging(level: str) -> None:
    """Readable on a terminal, and one JSON object a line anywhere else."""
    steps: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.format_exc_info,  # plain tracebacks: richer ones print local variables
    ]
    if sys.stderr.isatty():
        steps.append(structlog.processors.TimeStamper(fmt="iso"))
        steps.append(structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback))
    else:
        steps.append(_json_line)
    output = _Output()
    atexit.register(output.flush)  # the loop may have ended before its next turn
    structlog.configure(
        processors=steps,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: output,
        cache_logger_on_first_use=True,
    )
    # Libraries log URLs below this level, and a URL may hold a token.
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *steps]
        )
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
