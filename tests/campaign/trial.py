"""One drawn upstream against a relay in this process, on a virtual clock. The seed fixes all that happens."""

import asyncio
import random
import re
import traceback
from collections import Counter

import httpx

from tests.campaign.checker import Checker, seconds
from tests.support.rig import Rig
from tests.support.unkind.draw import NEW_YORK_GOES_BACK, draw
from tests.support.unkind.lists import UnkindList, draw_list
from tests.support.unkind.upstream import Unkind

_LATENCY = 0.02
_HOLD_SECONDS = 5  # the longest that the relay may keep a change back
# Far more than any draw needs. A relay that takes longer has stalled.
_PATIENCE_POLLS = 500
_MOST_REQUESTS = 20_000
_FAULTS_A_REQUEST = 0.12
_FREEZE_SECONDS = (0.5, 3, 11)


class StalledError(Exception):
    pass


class Trial:
    draw_from, upstream_type = staticmethod(draw), Unkind

    def __init__(self, rig, seed, patience):
        # Some have the short overlaps and histories of a real campaign, which a freeze can outlast.
        self.rig, self.clock, self.draw = rig, rig.clock, self.draw_from(seed, real_time=seed % 5 == 3)
        self._random, self._patience = random.Random(f"trial {seed}"), patience
        if self.draw.clocks_go_back:
            self.clock.advance(NEW_YORK_GOES_BACK - self.draw.skew - self._random.uniform(5, 150) - self.clock())
        self.began = self.clock()
        self.checker = Checker()
        self.checker.add_source("main", {"sub": {}}, hidden_lag=self.draw.hidden_lag, kind=self.draw.kind)
        self.upstream = self.upstream_type("main", self.draw, self.clock, self.checker)
        self._due = {}  # when each worker wants to run
        self._crash_in = None  # requests
        self._faulty = False
        self._crashed = asyncio.Event()
        self._source, self._deliver_until = {}, None
        rig.transport, rig.subscriber.hook = httpx.MockTransport(self._answer), self._receive

    async def run(self):
        await self._restart(self.draw.source("https://unkind.test/customers"))
        await self.rig.subscribe(max_batch=self._random.choice([20, 1000]), heartbeat_seconds=1)
        self.checker.gap("main", "source_started", self.clock())
        self.upstream.busy = self._random.random() < 0.3
        await self._settle()
        if self.draw.refuses_old:  # so that where the relay stands grows too old to ask for
            while self.clock() < self.began + min(self.draw.history, 300):
                await self._work()
        episodes = [self._steady, self._bulk_edit, self._relay_down, self._upstream_down, self._crash]
        for episode in self._random.sample(episodes, 3) + [self._faults] * (self.draw.seed % 5 in (0, 3)):
            self.upstream.note(f"== {episode.__name__.strip('_')}")
            self.upstream.busy = True
            await episode()
            await self._steady()
            if self._random.random() < 0.4:
                await self._settle()
        await self._settle()
        await self._listen_to_silence(await self._prove_deletions())

    async def _steady(self):
        for _ in range(self._random.randint(2, 6)):
            self._write(self._random.choice([0, 1, 2, self.draw.page_size]))
            if self._random.random() < 0.05:
                self.upstream.expire_cursors()
            await self._work()

    async def _bulk_edit(self):
        self.upstream.collection.burst()

    async def _relay_down(self):
        await self.rig.stop()
        for _ in range(parts := self._random.randint(2, 12)):
            self.clock.advance(self._outage() / parts)
            self._write(self.draw.page_size) if self._random.random() < 0.8 else self.upstream.collection.burst()
        self.clock.advance(self._random.choice([0.1, 2 * self.draw.overlap]))
        await self._restart()

    async def _upstream_down(self):
        self.upstream.down_until = self.clock() + self._outage()
        while self.clock() < self.upstream.down_until:
            self._write(self.draw.page_size)
            await self._work()

    async def _crash(self):
        self.upstream.collection.burst() if self._random.random() < 0.5 else self._write(4 * self.draw.page_size)
        self._crash_in = self._random.randint(2, 8)
        if self.draw.baselines and self._random.random() < 0.5:
            await self.rig.call("POST", "/v1/sources/main/baseline")

    async def _faults(self):
        """One on top of another, at any request, and so also while the relay recovers from the last."""
        self._faulty = True
        for _ in range(2):
            self.upstream.collection.burst()
            await self._steady()
        self._faulty = False

    def _freeze(self):
        self.upstream.note("-- freeze")
        seconds = self._random.choice(_FREEZE_SECONDS)
        for _ in range(4):
            self._write(self._random.randint(0, 2))
            self.clock.advance(seconds / 4)
        self.upstream.obstacles.review()

    def _outage(self):
        return self.draw.overlap * self._random.uniform(1.5, 3) + self._random.choice([0, 0, 200])

    def _write(self, count):
        for _ in range(count):
            self.clock.advance(self._random.choice([0.002, 0.03, 0.3]))
            self.upstream.collection.write()
        self.clock.advance(0.002)

    async def _settle(self):
        self.upstream.note("== settle")
        if self.upstream.busy and not self.checker.claimed["main"]:  # writes go on all through the first poll
            await self._work()
        self.upstream.busy, now = False, self.clock()
        await self._until(lambda: self.checker.claimed["main"] > now, "fresh_as_of stands still")
        self.checker.quiet_point()

    async def _prove_deletions(self):
        """Returns False if a baseline could not be taken."""
        if not self.draw.baselines:
            return True
        self.clock.advance(self.draw.lag)  # until then, a cache may give the pages of an earlier listing
        if not await self._baseline():
            return False
        self.checker.listing_point("main")
        for wait in (self.draw.overlap + self.draw.lag + 1, 0) if "hard" in self.draw.deletes else ():
            self.clock.advance(wait)
            if not await self._baseline():
                return False
        self.checker.baseline_point("main")
        return True

    async def _baseline(self):
        """Returns False if none could be taken."""
        if not self.draw.baselines:
            return True
        self.upstream.note("== baseline")
        self.clock.advance(0.002)
        asked = self.clock()
        await self.rig.call("POST", "/v1/sources/main/baseline")
        may_fail = self.upstream.obstacles.prevent_listing()

        def is_taken():
            return self._baseline_at() > asked - 0.001

        def has_failed():
            return self._source["baseline"]["last_error"] and not self._source["baseline"]["importing"]

        await self._until(lambda: is_taken() or (may_fail and has_failed()), "no baseline is completed")
        await self._settle()
        return is_taken()

    async def _listen_to_silence(self, listed):
        if linger := self.upstream.obstacles.linger:
            self.clock.advance(linger)
            await self._settle()
        if self.draw.volatile and not self.draw.ignored:  # it takes a few reads to learn which field to ignore
            for _ in range(4):
                await self._settle()
            await self._baseline()
        self.upstream.note("== silence")
        self.checker.silent["main"] = listed
        for wait in 0, 0, self.draw.overlap + 3, 0:
            # In one leap, unless that would be an outage to the log.
            self.clock.advance(0 if self.draw.history else wait)
            await self._settle()
        if listed:
            await self._baseline()
        if self._source["state"] != "ok":
            self.checker.violation("failing", self._source["last_error"])

    async def _until(self, condition, complaint):
        deadline = self.clock() + self._patience * self.draw.poll_seconds
        latest = deadline + max(self.draw.skew, 0)
        for _ in range(4 * self._patience):
            await self._work()
            if condition():
                return
            if self.draw.excuses(self._source["last_error"]):
                deadline = latest
            if self.clock() > deadline:
                break
        raise StalledError(f"{complaint}: {self._source}")

    async def _work(self):
        """Waits for the next worker that is due, runs it, and delivers."""
        source_workers = self.rig.relay.owned_sources.workers["main"]
        workers = {"poller": source_workers.poller} | (
            {"importer": source_workers.importer} if source_workers.importer else {}
        )
        await self.rig.relay.source_cache.run_once()
        if source_workers.wake_importer.is_set():
            source_workers.wake_importer.clear()
            self._due["importer"] = min(self._due.get("importer", 0), self.clock())
        role = min(workers, key=lambda role: self._due.get(role, 0))
        self.clock.advance(max(self._due.get(role, 0) - self.clock(), 0) + 0.002)
        self.upstream.note(f"-- {role}")
        work, crash = asyncio.create_task(workers[role].run_once()), asyncio.create_task(self._crashed.wait())
        await asyncio.wait([work, crash], return_when=asyncio.FIRST_COMPLETED)
        crash.cancel()
        if self._crashed.is_set():
            work.cancel()
            await asyncio.wait([work])
            if self.upstream.answered.total() >= _MOST_REQUESTS:
                raise StalledError("the requests never end")
            await self._restart()
        else:
            self._due[role] = self.clock() + work.result()
        before, self._source = self._source, await self.rig.source()
        if any(before.get(part) != self._source[part] for part in ("head", "fresh_as_of")):
            self._deliver_until = self.clock() + _HOLD_SECONDS
        if self._deliver_until:  # an idle delivery costs as much as a poll
            await self.rig.deliver()
            if self.clock() > self._deliver_until:
                self._deliver_until = None
        if self._has_listed():
            self.upstream.collection.listed()
        if error := self._source["last_error"] or (self._source["baseline"] or {}).get("last_error"):
            self.upstream.note(f"!! {error[:200]}")
        self.clock.advance(0.002)

    def _has_listed(self):
        return self._baseline_at()

    def _baseline_at(self):
        taken_at = (self._source["baseline"] or {}).get("taken_at")
        return seconds(taken_at) if taken_at else 0

    async def _restart(self, source=None):
        self.upstream.note("-- start")
        self._due, self._crash_in = {}, None
        self._crashed.clear()
        await self.rig.start(source, poll=False)

    async def _answer(self, request):
        self.clock.advance(_LATENCY)
        fault = None
        if self._faulty and self._random.random() < _FAULTS_A_REQUEST:
            fault = self._random.choice(["freeze before", "freeze after", "kill", "reset", "garbage"])
        if fault == "freeze before":
            self._freeze()
        status, headers, body = self.upstream.answer(str(request.url), request.headers.get("if-none-match"))
        if fault in ("freeze after", "kill"):  # the next relay takes time to start
            self._freeze()
        if fault == "kill":
            self._crash_in = 1
        elif fault == "reset":
            raise httpx.ReadError("connection reset")
        elif fault == "garbage":
            status, body = 200, body[: len(body) // 2]
        self.clock.advance(_LATENCY if self._random.random() < 0.97 else 2)
        if self._crash_in is not None:
            self._crash_in -= 1
        if self._crash_in == 0 or self.upstream.answered.total() >= _MOST_REQUESTS:
            self._crashed.set()
            await asyncio.Future()
        return httpx.Response(status, headers=headers, stream=httpx.ByteStream(body))

    async def _receive(self, call, _):
        data, before = call.data, len(self.checker.examples)
        self.checker.received("sub", call.key, call.body, self.clock())
        told = [each["id"] + "(deleted)" * each["deleted"] for each in data.get("resources", ())]
        fresh = data.get("fresh_as_of") and f"fresh as of {seconds(data['fresh_as_of']) - self.began:.3f}"
        self.upstream.note(" ".join(filter(None, ["=>", call.type, data.get("reason"), *told, fresh])))
        for example in self.checker.examples[before:]:
            self.upstream.note(f"VIOLATION {example}")

    def dump(self):
        """Times are seconds from the start. A page is "results before + served + results after"."""
        verdict = (re.sub(r"\b1\d{9}\.\d+", self._from_start, example) for example in self.checker.examples)
        return "\n".join([self.upstream.dump(self.began), *verdict])

    def _from_start(self, time):
        return f"{float(time[0]) - self.began:.3f}"


class ListTrial(Trial):
    """Each poll is a listing, so it needs no baselines."""

    draw_from, upstream_type = staticmethod(draw_list), UnkindList

    def _has_listed(self):
        return self._source["fresh_as_of"]

    async def _prove_deletions(self):
        self.clock.advance(self.draw.overlap + self.draw.lag + 1)
        await self._settle()
        self.checker.baseline_point("main")
        return True


TRIALS = {"timestamp": Trial, "list": ListTrial}


async def run_trial(database_url, seed, patience=_PATIENCE_POLLS, kind="timestamp"):
    random.seed(seed)  # the relay's jitter
    async with Rig(database_url) as rig:
        trial = TRIALS[kind](rig, seed, patience)
        try:
            await trial.run()
        except StalledError as stall:
            trial.checker.violation("stalled", stall)
        except Exception:
            trial.checker.violation("exception", traceback.format_exc())
    trial.checker.counts["requests"] = trial.upstream.answered.total()
    return trial


async def run_trials(folder, seeds, verbose, kind):
    """Prints each failure, and keeps its dump in `folder`. Returns what was checked, and the violations."""
    counts, violations = Counter(), Counter()
    for seed in seeds:
        if seed % 25 == 0:
            print(f"at seed {seed}")
        trial = await run_trial(f"sqlite:///{folder}/trial.db", seed, kind=kind)
        for file in folder.glob("trial.db*"):
            file.unlink()
        counts.update(trial.checker.counts, upstreams=1)
        violations.update(trial.checker.violations.keys())
        if verbose:
            print(trial.dump())
        if trial.checker.violations:
            (folder / f"{seed}.txt").write_text(trial.dump())
            print(f"seed {seed}: {', '.join(trial.checker.violations)}. {trial.checker.examples[0][-300:]}")
    return counts, violations
