/**
 * Decides whether what Next.js has cached may still be served.
 *
 * A fill is the work of making one value: a fetch, a call of a cached function, or a page's render. Next.js passes
 * tags up from inner values to outer ones, but does not say which values those were. So a value is taken to contain
 * any data with one of its tags that was served, or whose fill ended, during its own fill.
 */

import type { Freshness, Moment, Reads } from "../core/freshness.js";
import { isTag, subjectOf, type Tag } from "../core/tags.js";
import type { Logger } from "../reader.js";

/** Next.js drops the tags that one call gives beyond this many. */
const MAX_TAGS = 128;
/**
 * A fill can join an earlier one, which joined a still earlier one. With no limit on such a chain, fills that merely
 * overlap would hand on an old start for ever, and a busy site would cache nothing.
 */
const MAX_JOINS = 4;
const MAX_USES = 10_000;
const MAX_INVALIDATION_TIMES = 100_000;
const MAX_WARNINGS = 100;

export interface Stamp {
  /** Refetch's tags, the site's own, and those that Next.js adds. */
  readonly tags: readonly string[];
  /** If not, the value may depend on anything. */
  readonly hasAllTags: boolean;
  /** Any invalidation of its tags from here on outdates the value. */
  readonly since: Moment;
  readonly reads: Reads;
}

/** Data became available to other fills. `began` is set if that was by the end of its own fill. */
interface Use {
  readonly time: number;
  readonly began?: Moment;
}

/** The time as Next.js measures it, in milliseconds. */
export const nextTime = (): number => performance.timeOrigin + performance.now();

/** The space keeps this apart from every label of the relay's. */
const revalidationLabel = (tag: string): string => `revalidated ${tag}`;

export class Stamps {
  readonly #freshness: Freshness;
  readonly #logger: Logger;
  readonly #warnings = new Set<string>();
  /** Oldest first. Data that is served again moves to the end. */
  readonly #uses = new Map<Pick<Stamp, "tags" | "reads">, Use>();
  /** The time of the latest use that is no longer in `#uses`. */
  #forgottenUntil = -Infinity;
  /** When each of the latest invalidations came, by `nextTime`. */
  readonly #invalidationTimes: number[] = [];

  constructor(freshness: Freshness, logger: Logger) {
    this.#freshness = freshness;
    this.#logger = logger;
    const times = this.#invalidationTimes;
    freshness.observer = {
      invalidated() {
        if (times.push(nextTime()) > 2 * MAX_INVALIDATION_TIMES) times.splice(0, MAX_INVALIDATION_TIMES);
      },
      coverageChanged() {},
    };
  }

  now(): Moment {
    return this.#freshness.now();
  }

  /** The moment at which `nextTime` gave this timestamp. */
  momentAt(timestamp: number): Moment {
    const now = this.now();
    const times = this.#invalidationTimes;
    const earlier = times.findLastIndex((time) => time < timestamp) + 1;
    return {
      time: now.time - Math.max(nextTime() - timestamp, 0) / 1000,
      nextInvalidation: earlier === 0 ? 0 : now.nextInvalidation - (times.length - earlier),
    };
  }

  /** For a page whose render has just ended. `tags` is null if Next.js gives none for its kind. */
  stampPage(tags: readonly string[] | null, began: Moment): Stamp {
    const hasAllTags = tags !== null && tags.length < MAX_TAGS;
    tags ??= [];
    const since = this.#earliestJoined(new Set(tags), began);
    const reads = new Map(tags.filter(isTag).map((tag) => [tag, since.time]));
    for (const [used, use] of this.#uses) {
      if (use.time < since.time || use.began) continue;
      for (const [tag, time] of used.reads) {
        if (reads.has(tag) || !hasAllTags) reads.set(tag, Math.min(time, reads.get(tag) ?? time));
      }
    }
    // If what it may contain has been forgotten, it counts as older than every invalidation.
    const isKnown = since.time > this.#forgottenUntil;
    return { tags, hasAllTags, reads, since: isKnown ? since : { ...since, nextInvalidation: -1 } };
  }

  /** For data whose fill has just ended. Unlike a page, it can become part of other values. */
  stampData(tags: readonly string[], began: Moment): Stamp {
    const stamp = this.stampPage(tags, began);
    this.#record({ tags, reads: stamp.reads }, { time: this.now().time, began });
    return stamp;
  }

  /** Call this whenever data is served. */
  served(stamp: Stamp): void {
    this.#record(stamp, { time: this.now().time });
  }

  /** `pathTags` are those that Next.js makes from the path of the page that asks. */
  isValid(stamp: Stamp, pathTags: readonly string[] = []): boolean {
    const freshness = this.#freshness;
    const { since } = stamp;
    const now = this.now();
    // A plain word, such as "posts", is spelled like a source's tag. If no such source is followed, it is the site's.
    const reads = new Map(
      [...stamp.reads].filter(([tag]) => subjectOf(tag).kind !== "source" || !freshness.objection([tag])),
    );
    if (!this.#isCovered(reads.keys()) || now.time >= freshness.freshUntil(freshness.oldestReads(reads))) return false;
    if (!stamp.hasAllTags) {
      return since.nextInvalidation === now.nextInvalidation && now.time < since.time + freshness.maxStaleness;
    }
    const labels = [...stamp.tags, ...pathTags].map(revalidationLabel);
    return (
      !freshness.wasInvalidated(reads.keys(), since, now) &&
      !freshness.history.mayInclude(labels, since.nextInvalidation, now.nextInvalidation)
    );
  }

  /** Applies the site's own `revalidateTag`, `updateTag` or `revalidatePath`. */
  revalidate(tags: readonly string[]): void {
    this.#freshness.invalidate(tags.map(revalidationLabel));
  }

  /** The start of the oldest fill that this one may have joined, or else its own. */
  #earliestJoined(tags: ReadonlySet<string>, began: Moment): Moment {
    let { time, nextInvalidation } = began;
    for (let joins = 0; joins < MAX_JOINS; joins++) {
      const start = time;
      for (const [used, use] of this.#uses) {
        if (!use.began || use.time < start || !used.tags.some((tag) => tags.has(tag))) continue;
        time = Math.min(time, use.began.time);
        nextInvalidation = Math.min(nextInvalidation, use.began.nextInvalidation);
      }
      if (time === start) break;
    }
    return { time, nextInvalidation };
  }

  #record(used: Pick<Stamp, "tags" | "reads">, use: Use): void {
    if (used.tags.length === 0) return;
    this.#uses.delete(used);
    this.#uses.set(used, use);
    for (const [oldest, { time }] of this.#uses) {
      if (this.#uses.size <= MAX_USES) break;
      this.#uses.delete(oldest);
      this.#forgottenUntil = time;
    }
  }

  #isCovered(tags: Iterable<Tag>): boolean {
    const objection = this.#freshness.objection(tags);
    if (objection && !this.#warnings.has(objection) && this.#warnings.size < MAX_WARNINGS) {
      this.#warnings.add(objection);
      this.#logger.warn(
        `refetch-client: A value is not cached, as the subscription misses one of its tags: ${objection}.`,
      );
    }
    return !objection;
  }
}

/** A fetch's key leaves out its tags, so one caller can name tags that the caller who stored it did not. */
export function withTags(stamp: Stamp, tags: readonly string[]): Stamp {
  const added = tags.filter((tag) => !stamp.tags.includes(tag));
  if (added.length === 0) return stamp;
  return {
    tags: [...stamp.tags, ...added],
    hasAllTags: stamp.hasAllTags && tags.length < MAX_TAGS,
    since: stamp.since,
    reads: new Map([...added.filter(isTag).map((tag) => [tag, stamp.since.time] as const), ...stamp.reads]),
  };
}
