"""The thread that follows the stream. Both caches use it, so a busy event loop delays no invalidation."""

import logging
import random
import socket
import threading
import time
from collections import deque
from concurrent.futures import Future
from contextlib import closing, suppress

from .coverage import Coverage
from .errors import SubscriptionError
from .loads import Load, Loads
from .relay import TIMEOUT_SECONDS, PositionRefusedError, Relay, UnavailableError
from .store import Store
from .stream import Stream

log = logging.getLogger("refetch_client")

_MAX_LINE_BYTES = 64 * 2**20  # well above a batch of 1,000 resources with the longest names
_HEARTBEAT_SECONDS = 2  # the relay's default
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.25, 5


class Reader:
    """One process's store, and its connection."""

    def __init__(self, relay: Relay, store: Store, *, load_timeout: float, forgiving: bool) -> None:
        self.store, self.loads, self.stream = store, Loads(store, load_timeout), Stream(store)
        self.lock = threading.Lock()  # around every use of those three, and never around I/O or a load
        self.abandoned: deque[Load] = deque()  # loads whose tasks were destroyed. Adding to it needs no lock
        self.problem: str | None = "The relay has not answered yet."
        self.refusal: str | None = None  # set only while every attempt so far has been refused
        self.tried: Future[None] = Future()  # done at the first event, or the first failure
        self.tried.set_running_or_notify_cancel()  # so that a caller who stops waiting can't cancel it
        self._patient_until = time.monotonic() + TIMEOUT_SECONDS
        self._relay, self._forgiving = relay, forgiving
        self._socket: socket.socket | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="refetch-client", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def patience(self) -> float:
        """How much longer a caller should wait for `tried`."""
        return 0 if self.tried.done() else max(0, self._patient_until - time.monotonic())

    def stop(self) -> None:
        self._stopping.set()
        if connected := self._socket:
            with suppress(OSError):
                connected.shutdown(socket.SHUT_RDWR)  # ends a blocked read, which `close` would not
        if self._thread.is_alive():
            self._thread.join(1)  # one that is still connecting ends by itself

    def _run(self) -> None:
        wait, jitter = _FIRST_WAIT_SECONDS, random.SystemRandom()  # forked workers must not retry in step
        while not self._stopping.is_set():
            try:
                self._follow()
            except Exception as error:  # whatever it is, the store must be followed again
                if not self._stopping.is_set():
                    self._fail(error)
            wait = _FIRST_WAIT_SECONDS if self.problem is None else min(2 * wait, _LONGEST_WAIT_SECONDS)
            self._stopping.wait(jitter.uniform(wait / 4, wait))
        self._end_first_try()

    def _follow(self) -> None:
        with closing(self._relay.connect()) as connection:
            connected = self._socket = connection.sock
            if self._stopping.is_set():
                return
            with self.lock:
                self.stream.connecting()
            with self._relay.open_stream(connection, self.stream.position) as response:
                # Read second, since any later edit ends the stream. Read first, it could miss one for good.
                subscription = self._relay.read_subscription()
                coverage = Coverage.of(subscription)
                connected.settimeout(TIMEOUT_SECONDS + 3 * (subscription["heartbeat_seconds"] or _HEARTBEAT_SECONDS))
                with self.lock:
                    self.store.cover(coverage)
                while (line := response.readline(_MAX_LINE_BYTES)).endswith(b"\n"):
                    with self.lock:
                        go_on = self.stream.receive(line)
                    if self.problem and self.stream.is_live:
                        self._succeed()
                    if not go_on:
                        return
                if len(line) == _MAX_LINE_BYTES:
                    self.stream.position = None  # it would only be sent again
                    raise UnavailableError("It sent an event of over 64 MiB.")
                if not self.stream.is_live:
                    raise UnavailableError("It ended the stream before any event.")

    def _succeed(self) -> None:
        if self.tried.done():
            log.info("Following %s.", self._relay.url)
        self.problem = self.refusal = None
        self._end_first_try()

    def _fail(self, error: Exception) -> None:
        if isinstance(error, PositionRefusedError):
            self.stream.position = None
        if isinstance(error, SubscriptionError):
            level, problem = logging.ERROR, str(error)
            if self.refusal or not (self._forgiving or self.tried.done()):
                self.refusal = problem
        else:
            cause = str(error) if isinstance(error, UnavailableError) else f"{type(error).__name__}: {error}."
            level, problem = logging.WARNING, f"Can't follow {self._relay.url}. {cause}"
        if problem != self.problem and not self.refusal:
            log.log(level, "%s Until that is mended, entries last %g s.", problem, self.store.max_staleness)
        self.problem = problem
        self._end_first_try()

    def _end_first_try(self) -> None:
        if not self.tried.done():
            self.tried.set_result(None)
