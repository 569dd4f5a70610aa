/** Serves stored values, shares loads between callers, and decides which loaded values are stored. */

import { Entries, Entry, type Key } from "./entries.js";
import { NotCoveredError, RefetchError } from "./errors.js";
import type { Freshness, Moment, Reads, Vouched } from "./freshness.js";
import { currentLoad, Load, type Target, type Wait } from "./load.js";
import type { Request } from "./requests.js";
import type { Tag } from "./tags.js";

export interface Limits {
  maxAge: number;
  maxEntries: number;
  loadTimeout: number;
}

type Outcome = { value: unknown; isStored: boolean } | { error: unknown };

/** A load that callers may join. */
interface Flight {
  readonly load: Load;
  /** Each is called when the load ends, or with nothing if its caller should ask again. */
  readonly waiters: ((outcome?: Outcome) => void)[];
  cancelTimeout?: () => void;
}

export class Store {
  readonly #freshness: Freshness;
  readonly #limits: Limits;
  readonly #entries: Entries;
  /** The newest running load of each target, by the target's id. */
  readonly #flights = new Map<string, Flight>();
  #runningLoads = 0;

  constructor(freshness: Freshness, limits: Limits) {
    this.#freshness = freshness;
    this.#limits = limits;
    this.#entries = new Entries(limits.maxEntries);
    freshness.observer = {
      invalidated: (label) => {
        this.#entries.removeLabelled(label);
        // Only a running load can ask about the past.
        if (this.#runningLoads === 0) freshness.history.forgetBefore(freshness.history.next);
      },
      // Entries are checked now, so that a hit needs no check.
      coverageChanged: () => {
        for (const entry of this.#entries.all()) {
          if (freshness.objection(entry.reads.keys())) this.#entries.remove(entry);
          else entry.usableUntil = -Infinity;
        }
      },
    };
  }

  /** The stored value, if it may be served. */
  hit(first: string, second: string, third: string): Promise<unknown> | undefined {
    const entry = this.#entries.get(first, second, third);
    if (!entry || !this.#isUsable(entry)) return undefined;
    this.#entries.markUsed(entry);
    const outer = currentLoad();
    if (outer) this.#passUp(outer, entry);
    return entry.promise;
  }

  /** Joins or starts a load, once `ready` has resolved. */
  async miss(request: Request, ready?: Promise<void>): Promise<unknown> {
    const outer = currentLoad();
    const wait: Wait = {};
    outer?.waits.add(wait);
    if (outer && this.#owns(outer)) for (const tag of request.tags) outer.read(tag);
    try {
      if (ready) await ready;
      return await this.#obtain(request, outer, wait);
    } catch (error) {
      // The outer load may catch this and return a fallback, which no change would ever replace.
      if (outer) outer.isStorable = false;
      throw error;
    } finally {
      outer?.waits.delete(wait);
    }
  }

  dependsOn(tags: readonly Tag[]): void {
    const load = currentLoad();
    if (!load || !this.#owns(load)) {
      throw new RefetchError("`dependsOn` can be called only inside a `load` of this cache, before that has returned.");
    }
    // The load may catch the error and go on.
    if (this.#freshness.objection(tags)) load.isStorable = false;
    this.#requireCoverage(tags);
    for (const tag of tags) load.read(tag);
  }

  async #obtain(request: Request, outer: Load | undefined, wait: Wait): Promise<unknown> {
    const target: Target = { freshness: this.#freshness, id: JSON.stringify(request.key), name: request.name };
    for (;;) {
      const hit = this.hit(...request.key);
      if (hit) return hit;
      this.#requireCoverage(request.tags);
      outer?.refuseRecursion(target);

      const flight = this.#flights.get(target.id);
      if (!flight || !this.#isJoinable(flight.load)) {
        const began = this.#freshness.now();
        const load = (wait.on = new Load(target, began, began.time + this.#limits.maxAge, outer));
        return this.#deliver(load, await this.#run(load, request), outer);
      }

      outer?.refuseDeadlock(flight.load);
      wait.on = flight.load;
      const joined = this.#freshness.now();
      const vouched = new Map(this.#freshness.vouched);
      const outcome = await new Promise<Outcome | undefined>((resolve) => {
        // Only now are all of the load's tags known. The history is asked at once, as it is soon forgotten.
        this.#join(flight, (outcome) => {
          const isFit = outcome && ("error" in outcome || this.#wasValid(flight.load, joined, vouched));
          resolve(isFit ? outcome : undefined);
        });
      });
      if (outcome) return this.#deliver(flight.load, outcome, outer);
    }
  }

  #join(flight: Flight, waiter: (outcome?: Outcome) => void): void {
    flight.waiters.push(waiter);
    flight.cancelTimeout ??= this.#freshness.clock.after(this.#deadline(flight.load) - this.#now(), () => {
      this.#release(flight);
    });
  }

  /** Ends the wait of all who joined, and lets nobody else join. */
  #release(flight: Flight, outcome?: Outcome): void {
    const { id } = flight.load.target;
    if (this.#flights.get(id) === flight) this.#flights.delete(id);
    flight.cancelTimeout?.();
    for (const waiter of flight.waiters.splice(0)) waiter(outcome);
  }

  async #run(load: Load, request: Request): Promise<Outcome> {
    const flight: Flight = { load, waiters: [] };
    for (const tag of request.tags) load.read(tag);
    this.#flights.set(load.target.id, flight);
    this.#runningLoads++;
    let outcome: Outcome;
    try {
      const value = await load.run(request.load);
      outcome = { value, isStored: this.#keep(load, request.key, value) };
    } catch (error) {
      outcome = { error };
    }
    this.#release(flight, outcome);
    // Those who wait for a later load of this key can have the stored value instead.
    const later = this.#flights.get(load.target.id);
    if (later && "value" in outcome && outcome.isStored) this.#release(later);
    this.#runningLoads--;
    return outcome;
  }

  #keep(load: Load, key: Key, value: unknown): boolean {
    const freshness = this.#freshness;
    const tags = [...load.reads.keys()];
    if (!load.isStorable || freshness.objection(tags) || freshness.wasInvalidated(tags, load.began)) return false;
    // Of two loads of one key, the first to finish is stored.
    const rival = this.#entries.get(...key);
    if (rival && this.#isUsable(rival)) return false;
    this.#entries.add(new Entry(key, value, new Map(load.reads), load.expires));
    return true;
  }

  #deliver(load: Load, outcome: Outcome, outer: Load | undefined): unknown {
    if (outer) this.#passUp(outer, load);
    if ("error" in outcome) throw outcome.error;
    if (outer && !outcome.isStored) outer.isStorable = false;
    return outcome.value;
  }

  /** Makes the outer load depend on all that an inner value does. */
  #passUp(outer: Load, inner: { reads: Reads; expires: number }): void {
    outer.expires = Math.min(outer.expires, inner.expires);
    if (this.#owns(outer)) {
      for (const [tag, time] of inner.reads) outer.read(tag, time);
    } else {
      // Another cache does not hear this one's stream, so its value lasts only as long as this one is sure to be fresh.
      const freshness = this.#freshness;
      const maxStaleness = Math.min(freshness.maxStaleness, outer.target.freshness.maxStaleness);
      outer.expires = Math.min(outer.expires, freshness.freshAsOf(freshness.oldestReads(inner.reads)) + maxStaleness);
    }
  }

  #owns(load: Load): boolean {
    return load.target.freshness === this.#freshness;
  }

  #requireCoverage(tags: readonly Tag[]): void {
    const objection = this.#freshness.objection(tags);
    if (objection) throw new NotCoveredError(`The subscription can't keep this right: ${objection}.`);
  }

  #isUsable(entry: Entry): boolean {
    const now = this.#now();
    if (now < entry.usableUntil) return true;
    const freshness = this.#freshness;
    entry.usableUntil = Math.min(entry.expires, freshness.freshUntil(freshness.oldestReads(entry.reads)));
    return now < entry.usableUntil;
  }

  #isJoinable(load: Load): boolean {
    const now = this.#freshness.now();
    return now.time < this.#deadline(load) && this.#wasValid(load, now, this.#freshness.vouched);
  }

  /** Whether the load's value, by the tags that it has so far, could have been served at that moment. */
  #wasValid(load: Load, at: Moment, vouched: Vouched): boolean {
    const freshness = this.#freshness;
    const until = Math.min(load.expires, freshness.freshUntil(freshness.oldestReads(load.reads), vouched));
    return at.time < until && !freshness.wasInvalidated(load.reads.keys(), load.began, at);
  }

  #deadline(load: Load): number {
    return load.began.time + this.#limits.loadTimeout;
  }

  #now(): number {
    return this.#freshness.clock.now();
  }
}
