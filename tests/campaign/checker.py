"""Compares what was published with what was received. It shares no code with the relay, and reads no clock."""

import hashlib
import json
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from datetime import datetime

from tests.campaign.relay_clock import ClockHistory

_EXAMPLES_PER_KIND = 3
HEADINGS = {"timestamp": "drawn: ", "list": "lists: "}  # of the counts for each kind of drawn upstream


def seconds(rfc3339):
    return datetime.fromisoformat(rfc3339).timestamp()


@dataclass
class _Account:
    """What one subscriber is owed from one source."""

    name: str
    types: list | None
    ids: set | None
    heading: str  # of its counts
    owed: deque = field(default_factory=deque)  # (time, resource), oldest first
    overdue: list = field(default_factory=list)  # the same, once a freshness claim has passed over them
    gaps: list = field(default_factory=list)  # (time, reason). Each demands one resync
    allowed: list = field(default_factory=list)  # the same, but each only permits one, until freshness passes it
    named: dict = field(default_factory=dict)  # when the newest message that named each resource was composed
    held: set = field(default_factory=set)  # the resources that it last heard of as live
    dropped: set = field(default_factory=set)  # and as deleted
    resynced: float = 0.0
    claimed: float = 0.0

    def follows(self, type, id):
        return (self.types is None or type in self.types) and (self.ids is None or id in self.ids)


@dataclass
class _Deletions:
    """When each of a source's resources that has ever been deleted came to its present state."""

    possible: bool  # if not, the checker need not remember a million resources that are all live
    soft: dict = field(default_factory=dict)
    hard: dict = field(default_factory=dict)
    restored: dict = field(default_factory=dict)

    def move(self, resource, state, at):
        for each in self.soft, self.hard, self.restored:
            each.pop(resource, None)
        state[resource] = at

    def is_gone(self, resource):
        return resource in self.soft or resource in self.hard


class Checker:
    def __init__(self, sources=(), subscriptions=None):
        """`subscriptions` maps each id to its REST fields."""
        self._accounts, self._deletions = {}, {}
        self._hidden_lags = {}
        self._first = {}  # each key's digest, and the time of its composition
        self.claimed = defaultdict(float)  # the latest `fresh_as_of` that anyone has had from each source
        self.silent = {}  # the sources whose feeds have nothing left to tell, and whether their baselines have none
        self.clock_history = ClockHistory()
        self.counts = Counter()
        self.violations = Counter()
        self.examples = []
        for source in sources:
            self.add_source(source, subscriptions, drawn=False)

    def add_source(self, source, subscriptions, drawn=True, hidden_lag=0, kind="timestamp"):
        """No reader can know of a lag that no header shows, so each `fresh_as_of` is taken to be that much earlier."""
        self._hidden_lags[source] = hidden_lag
        self._deletions[source] = _Deletions(possible=drawn)
        self._accounts[source] = {
            id: _Account(
                f"{id} from {source}",
                spec.get("resource_types"),
                set(spec.get("resource_ids", ())) or None,
                HEADINGS[kind] if drawn else "",
            )
            for id, spec in subscriptions.items()
            if source in spec.get("sources", [source])
        }

    def violation(self, kind, detail):
        self.violations[kind] += 1
        if self.violations[kind] <= _EXAMPLES_PER_KIND:
            self.examples.append(f"{kind}: {detail}")

    def published(self, source, type, id, at, *, deleted=False):
        """`at` is when the feed could first show the change, whatever time the record bears."""
        self.counts["events"] += 1
        change, deletions = (at, (type, id)), self._deletions[source]
        if deleted or deletions.is_gone((type, id)):
            deletions.move((type, id), deletions.soft if deleted else deletions.restored, at)
        for account in self._accounts[source].values():
            if account.follows(type, id):
                account.owed.append(change)

    def withdrawn(self, source, type, id):
        """The feed can no longer show this resource's changes so far."""
        for account in self._accounts[source].values():
            account.owed = deque(change for change in account.owed if change[1] != (type, id))

    def vanished(self, source, type, id, at):
        """A hard delete. A baseline owes it to whoever holds the resource."""
        self.withdrawn(source, type, id)
        self._deletions[source].move((type, id), self._deletions[source].hard, at)

    def left_list(self, source, type, id, at, appearances):
        """A hard delete in a `list` source, where it is owed like any change.

        `appearances` are the times at which the resource was created or restored. One that no listing is known to
        have shown is undone by the delete, and nothing from then on is owed.
        """
        resource, deletions = (type, id), self._deletions[source]
        self.counts["events"] += 1
        # Being named doesn't prove that a restore was shown, or that a lagging reply has not lacked the resource since.
        naming_proves = len(appearances) == 1 and resource not in deletions.restored and not self._hidden_lags[source]
        deletions.move(resource, deletions.hard, at)
        for account in self._accounts[source].values():
            unshown = [since for since in appearances if since >= account.claimed]
            if unshown and not (naming_proves and resource in account.held):
                self.counts[f"{account.heading}undone before a listing"] += 1
                account.owed = deque(one for one in account.owed if one[1] != resource or one[0] < unshown[0])
            elif account.follows(type, id):
                account.owed.append((at, resource))
                account.held.add(resource)

    def listed(self, source, resources):
        """These were there before any change, so subscribers hold them without having been told."""
        for account in self._accounts[source].values():
            account.held.update(resource for resource in resources if account.follows(*resource))

    def gap(self, source, reason, at):
        for account in self._accounts[source].values():
            account.gaps.append((at, reason))

    def allow(self, source, reason, at):
        for account in self._accounts[source].values():
            account.allowed.append((at, reason))

    def received(self, subscriber, key, body, at, *, handled=True):
        """A message that was not handled covers nothing and claims nothing, but its key is still bound to its body."""
        message, digest = json.loads(body), hashlib.sha256(body).digest()
        data, is_new = message["data"], key not in self._first
        # A retry is as old as its first attempt, and no message is younger than its arrival, whatever it says.
        stamped = self.clock_history.latest(seconds(message["timestamp"]), by=at)
        first_digest, composed = self._first.setdefault(key, (digest, min(at, stamped)))
        self.counts["messages" if is_new else "repeated messages"] += 1
        if digest != first_digest:
            self.violation("two_bodies", f"{subscriber} got {key} again with other bytes")
        source, resources = data["source"], data.get("resources", ())
        account, is_resync = self._accounts[source][subscriber], message["type"] == "source.resync"
        if is_resync and is_new:
            self._excuse(account, data["reason"], composed)
        if is_new and source in self.silent:
            told = [each for each in resources if self.silent[source] or each["times"]]  # a baseline gives no times
            # A log can lose its history whenever the relay is held up. `_excuse` has judged that.
            if told or (is_resync and data["reason"] != "checkpoint_expired"):
                self.violation("noise", f"{account.name}: {data.get('reason') or told[:2]} at {composed:.3f}")
        if not handled:
            return
        if is_resync:
            account.resynced = max(account.resynced, composed)
        self.counts["resources named"] += len(resources)
        for resource in resources:
            if composed >= account.named.get(name := (resource["type"], resource["id"]), 0.0):
                account.named[name] = composed
                self._hint(account, self._deletions[source], name, resource.get("deleted"), composed)
        if data.get("fresh_as_of"):
            self.counts["heartbeat claims" if message["type"] == "source.heartbeat" else "freshness claims"] += 1
            self.claim(subscriber, source, self.clock_history.earliest(seconds(data["fresh_as_of"])), at)

    def claim(self, subscriber, source, fresh_as_of, at):
        account, missed, is_ahead = self._accounts[source][subscriber], [], fresh_as_of > at + 1e-6
        fresh_as_of -= self._hidden_lags[source]
        while account.owed and account.owed[0][0] < fresh_as_of:
            change = account.owed.popleft()
            if not self._is_covered(account, *change):
                missed.append(change)
        if self._hidden_lags[source]:
            # An edit within the lag hides a record from a reader whose pages come from both sides of it. It stays owed.
            edited = {resource for when, resource in account.owed if when >= fresh_as_of}
            missed = [change for change in missed if change[1] not in edited]
        account.overdue += missed
        if missed or is_ahead:
            self.violation("early_freshness", f"{account.name}: at {at:.3f} claims {fresh_as_of:.3f}, but {missed[:2]}")
        account.claimed = max(account.claimed, fresh_as_of)
        account.allowed = [excuse for excuse in account.allowed if excuse[0] >= fresh_as_of]
        self.claimed[source] = max(self.claimed[source], fresh_as_of)

    def quiet_point(self, sources=None):
        """Call when nothing is being published and the relay says that it has nothing left to tell."""
        self.counts["quiet points"] += 1
        for source in sources or self._accounts:
            deletions = self._deletions[source]
            for account in self._accounts[source].values():
                for at, resource in (*account.overdue, *account.owed):
                    if not self._is_covered(account, at, resource):
                        self.violation("uncovered", f"{account.name}: {resource} changed at {at:.3f}")
                for at, reason in account.gaps:
                    self.violation("silent_gap", f"{account.name}: {reason} at {at:.3f}")
                self._compare("false_delete", account, account.dropped, deletions.restored, "was restored")
                self._compare("missed_delete", account, account.held, deletions.soft, "was deleted")
                for settled in account.owed, account.overdue, account.gaps:
                    settled.clear()
                if not deletions.possible:
                    account.named.clear()

    def listing_point(self, source):
        """Call once a baseline that began after the last hard delete has been delivered."""
        for account in self._accounts[source].values():
            for resource, at in self._deletions[source].hard.items():
                if resource in account.held and max(account.resynced, account.named.get(resource, 0.0)) < at:
                    self.violation("missed_delete", f"{account.name}: {resource} vanished at {at:.3f}, untold")

    def baseline_point(self, source):
        """Call once three such listings that span the overlap have been delivered, which is proof of a deletion."""
        hard = self._deletions[source].hard
        for account in self._accounts[source].values():
            self.counts[f"{account.heading}hard deletes found"] += len(account.dropped & hard.keys())
            self._compare("missed_delete", account, account.held, hard, "vanished")

    def _compare(self, kind, account, belief, truth, event):
        for resource in belief & truth.keys():
            if account.resynced < truth[resource]:
                self.violation(kind, f"{account.name}: {resource} {event} at {truth[resource]:.3f}")
                belief.remove(resource)

    def _hint(self, account, deletions, resource, deleted, composed):
        if deletions.possible:
            (account.held if deleted else account.dropped).discard(resource)
            (account.dropped if deleted else account.held).add(resource)
        if deleted and not deletions.is_gone(resource):
            # The relay may not have read a restore yet, or may have lost it in a gap.
            restored = deletions.restored.get(resource)
            if restored is None or account.resynced < restored < account.claimed <= composed:
                self.violation("false_delete", f"{account.name}: {resource} is live at {composed:.3f}")

    def _excuse(self, account, reason, composed):
        self.counts[f"{account.heading}resyncs, {reason}"] += 1
        if reason != "source_started":  # a gap that closely follows the start is told in its place
            account.gaps = [gap for gap in account.gaps if gap[1] != "source_started"]
        for excuses in account.gaps, account.allowed:
            if excuse := next((each for each in excuses if each[1] == reason and each[0] <= composed), None):
                excuses.remove(excuse)
                return
        self.violation("needless_resync", f"{account.name}: {reason} at {composed:.3f}")

    def _is_covered(self, account, at, resource):
        if account.named.get(resource, 0.0) >= at:
            self.counts[f"{account.heading}covered by name"] += 1
        elif account.resynced >= at:
            self.counts[f"{account.heading}covered by a resync alone"] += 1
        else:
            return False
        return True
