/** What the relay has said, and what that means for a value with given tags. It holds no values. */

import type { Clock } from "./clock.js";
import type { Coverage } from "./coverage.js";
import { History } from "./history.js";
import { sourceTag, subjectOf, type Tag } from "./tags.js";

const MAX_INVALIDATIONS = 100_000;

// A label is what an invalidation names: a tag, or one of these two, which no tag can equal.
const EVERYTHING = "*";
export const keysLabel = (source: string, type: string): string => JSON.stringify([source, type]);

/** The labels whose invalidation outdates a value with these tags. */
export function labelsOf(tags: Iterable<Tag>): Set<string> {
  const labels = new Set([EVERYTHING]);
  for (const tag of tags) {
    const subject = subjectOf(tag);
    labels.add(tag);
    if (subject.source) labels.add(sourceTag(subject.source));
    if (subject.kind === "key") labels.add(keysLabel(subject.source, subject.type));
  }
  return labels;
}

/** A point in time. Two events can share a clock reading, so it also has a place among the invalidations. */
export interface Moment {
  readonly time: number;
  readonly nextInvalidation: number;
}

/** For each of a value's tags, the earliest time at which what it names may have been read. */
export type Reads = ReadonlyMap<Tag, number>;

/** The oldest read that a source can vouch for. With a null source, the oldest that none can. */
export interface OldestRead {
  readonly source: string | null;
  readonly time: number;
}

/** By source: every change that it showed by this time has been applied. */
export type Vouched = ReadonlyMap<string, number>;

export interface Observer {
  invalidated(label: string): void;
  coverageChanged(): void;
}

export class Freshness {
  readonly history: History;
  /** Whoever holds values, and drops them as soon as it is told. */
  observer: Observer | undefined;
  readonly #vouched = new Map<string, number>();
  /** Unknown until the relay has answered. */
  #coverage: Coverage | undefined;

  constructor(
    readonly clock: Clock,
    readonly maxStaleness: number,
    maxInvalidations = MAX_INVALIDATIONS,
  ) {
    this.history = new History(maxInvalidations);
  }

  get vouched(): Vouched {
    return this.#vouched;
  }

  now(): Moment {
    return { time: this.clock.now(), nextInvalidation: this.history.next };
  }

  /** Whether a value with these tags, whose making began at `since`, may be served now. */
  isValid(tags: readonly Tag[], since: Moment): boolean {
    if (this.objection(tags) || this.wasInvalidated(tags, since)) return false;
    return this.clock.now() < this.freshUntil(this.oldestReads(new Map(tags.map((tag) => [tag, since.time]))));
  }

  wasInvalidated(tags: Iterable<Tag>, since: Moment, until = this.now()): boolean {
    const [start, end] = [since.nextInvalidation, until.nextInvalidation];
    return start < end && this.history.mayInclude(labelsOf(tags), start, end);
  }

  /** Why a change to one of the tags might go unannounced, if it might. */
  objection(tags: Iterable<Tag>): string | undefined {
    for (const tag of tags) {
      const objection = this.#coverage?.objection(tag);
      if (objection) return objection;
    }
    return undefined;
  }

  oldestReads(reads: Reads): OldestRead[] {
    const oldest = new Map<string | null, number>();
    for (const [tag, time] of reads) {
      const subject = subjectOf(tag);
      // A resource can lose a key that the relay never saw it with, and a name that it doesn't know may be misspelt.
      const source = subject.kind !== "key" && this.#coverage?.knows(tag, subject) ? subject.source : null;
      oldest.set(source, Math.min(time, oldest.get(source) ?? time));
    }
    return Array.from(oldest, ([source, time]) => ({ source, time }));
  }

  /** The time from which a value's staleness counts. */
  freshAsOf(reads: readonly OldestRead[], vouched: Vouched = this.#vouched): number {
    let freshAsOf = Infinity;
    for (const { source, time } of reads) {
      freshAsOf = Math.min(freshAsOf, source === null ? time : Math.max(time, vouched.get(source) ?? time));
    }
    return freshAsOf;
  }

  /** When a value becomes too stale, unless the relay vouches for it again. */
  freshUntil(reads: readonly OldestRead[], vouched: Vouched = this.#vouched): number {
    return this.freshAsOf(reads, vouched) + this.maxStaleness;
  }

  invalidate(labels: Iterable<string>): void {
    for (const label of labels) {
      this.history.add(label);
      this.observer?.invalidated(label);
    }
  }

  invalidateAll(): void {
    this.invalidate([EVERYTHING]);
  }

  vouch(source: string, time: number): void {
    this.#vouched.set(source, Math.max(time, this.#vouched.get(source) ?? time));
  }

  cover(coverage: Coverage): void {
    this.#coverage = coverage;
    this.observer?.coverageChanged();
  }

  learn(source: string, types: string[], lists: string[]): void {
    if (this.#coverage?.learn(source, types, lists)) this.observer?.coverageChanged();
  }
}
