"""Compares what was published with what was received. It shares no code with the relay, and reads no clock."""

import hashlib
import json
from collections import Counter, deque
from dataclasses import dataclass, field
from datetime import datetime

_EXAMPLES_PER_KIND = 3


def seconds(rfc3339):
    return datetime.fromisoformat(rfc3339).timestamp()


@dataclass
class _Account:
    """What one subscriber is owed from one source."""

    name: str
    types: list | None
    owed: deque = field(default_factory=deque)  # (time, resource), oldest first
    overdue: list = field(default_factory=list)  # the same, once a freshness claim has passed over them
    gaps: list = field(default_factory=list)  # (time, reason). Each excuses one resync
    named: dict = field(default_factory=dict)  # when the newest message that named each resource was composed
    resynced: float = 0.0


class Checker:
    def __init__(self, sources, subscriptions):
        """`subscriptions` maps each id to its REST fields."""
        self._accounts = {
            source: {
                id: _Account(f"{id} from {source}", spec.get("resource_types"))
                for id, spec in subscriptions.items()
                if source in spec.get("sources", sources)
            }
            for source in sources
        }
        self._first = {}  # each key's digest, and the time of its composition
        self.counts = Counter()
        self.violations = Counter()
        self.examples = []

    def violation(self, kind, detail):
        self.violations[kind] += 1
        if self.violations[kind] <= _EXAMPLES_PER_KIND:
            self.examples.append(f"{kind}: {detail}")

    def published(self, source, type, id, at):
        self.counts["events"] += 1
        change = (at, (type, id))
        for account in self._accounts[source].values():
            if account.types is None or type in account.types:
                account.owed.append(change)

    def gap(self, source, reason, at):
        for account in self._accounts[source].values():
            account.gaps.append((at, reason))

    def received(self, subscriber, key, body, at, *, handled=True):
        """A message that was not handled covers nothing and claims nothing, but its key is still bound to its body."""
        message, digest = json.loads(body), hashlib.sha256(body).digest()
        data, is_new = message["data"], key not in self._first
        # A retry is as old as its first attempt, and no message is younger than its arrival, whatever it says.
        first_digest, composed = self._first.setdefault(key, (digest, min(at, seconds(message["timestamp"]))))
        self.counts["messages" if is_new else "repeated messages"] += 1
        if digest != first_digest:
            self.violation("two_bodies", f"{subscriber} got {key} again with other bytes")
        account = self._accounts[data["source"]][subscriber]
        is_resync = message["type"] == "source.resync"
        if is_resync and is_new:
            self._excuse(account, data["reason"], composed)
        if not handled:
            return
        if is_resync:
            account.resynced = max(account.resynced, composed)
        self.counts["resources named"] += len(resources := data.get("resources", ()))
        for resource in resources:
            name = (resource["type"], resource["id"])
            account.named[name] = max(account.named.get(name, 0.0), composed)
        if data.get("fresh_as_of"):
            self.counts["heartbeat claims" if message["type"] == "source.heartbeat" else "freshness claims"] += 1
            self._claim(account, seconds(data["fresh_as_of"]), at, key)

    def quiet_point(self):
        """Call when nothing is being published and the relay says that it has nothing left to tell."""
        self.counts["quiet points"] += 1
        for accounts in self._accounts.values():
            for account in accounts.values():
                for at, resource in (*account.overdue, *account.owed):
                    if not self._is_covered(account, at, resource):
                        self.violation("uncovered", f"{account.name}: {resource} changed at {at:.3f}")
                for at, reason in account.gaps:
                    self.violation("silent_gap", f"{account.name}: {reason} at {at:.3f}")
                for settled in account.owed, account.overdue, account.gaps, account.named:
                    settled.clear()

    def _excuse(self, account, reason, composed):
        self.counts["resyncs"] += 1
        if gap := next((gap for gap in account.gaps if gap[1] == reason and gap[0] <= composed), None):
            account.gaps.remove(gap)
        else:
            self.violation("needless_resync", f"{account.name}: {reason} at {composed:.3f}")

    def _claim(self, account, fresh_as_of, arrived, key):
        missed = []
        while account.owed and account.owed[0][0] < fresh_as_of:
            change = account.owed.popleft()
            if not self._is_covered(account, *change):
                missed.append(change)
        account.overdue += missed
        if missed or fresh_as_of > arrived:
            self.violation("early_freshness", f"{account.name}: {key} claims {fresh_as_of:.3f}, but {missed[:2]}")

    def _is_covered(self, account, at, resource):
        if account.named.get(resource, 0.0) >= at:
            self.counts["covered by name"] += 1
        elif account.resynced >= at:
            self.counts["covered by a resync alone"] += 1
        else:
            return False
        return True
