/**
 * Next.js's two interfaces for a cache. Each entry keeps its times, so Next.js applies `revalidate` and `expire` itself.
 * A revalidated tag is always a miss, even with a profile that would allow the old value once more.
 */

import { buffer } from "node:stream/consumers";

import type { Moment } from "../core/freshness.js";
import type { Memory } from "./memory.js";
import { nextTime, type Stamp, type Stamps, withTags } from "./stamps.js";

export interface SharedCache {
  readonly stamps: Stamps;
  readonly memory: Memory<Stored<unknown>>;
  /** Resolves once the first attempt to follow the relay has ended. */
  ready(): Promise<void>;
}

interface Stored<Entry> {
  readonly entry: Entry;
  readonly stamp: Stamp;
}

/** Null is a page of the Pages Router that was not found. */
type IncrementalValue = { kind: string; headers?: Record<string, unknown> } | null;

interface IncrementalEntry {
  value: IncrementalValue;
  lastModified: number;
  cacheControl: unknown;
}

/** As a `lastModified`, this makes Next.js render the page again before it answers. */
const EXPIRED = -1;

/** The `cacheHandler`, for pages, route handlers, `fetch` and `unstable_cache`. Next.js makes one for each request. */
export class IncrementalHandler {
  readonly #cache: SharedCache;
  /** A fill that no `get` came before began after this. */
  readonly #created: Moment;
  /** By key, the first `get`. The fill that may follow began no earlier. */
  readonly #asked = new Map<string, Moment>();
  readonly #servedPages = new Map<string, Stored<IncrementalEntry>>();

  constructor(cache: SharedCache) {
    this.#cache = cache;
    this.#created = cache.stamps.now();
  }

  async get(key: string, context: { tags?: string[]; softTags?: string[] } = {}): Promise<IncrementalEntry | null> {
    const { stamps, memory } = this.#cache;
    await this.#cache.ready();
    if (!this.#asked.has(key)) this.#asked.set(key, stamps.now());
    const stored = memory.get(`incremental ${key}`) as Stored<IncrementalEntry> | undefined;
    if (!stored) return null;
    const stamp = withTags(stored.stamp, context.tags ?? []);
    const { value } = stored.entry;
    const isValid = stamps.isValid(stamp, context.softTags);
    // On a miss, the Pages Router answers 404 for a page that was not found in the build. So it gets an expired entry.
    if (!isValid && value !== null && value.kind !== "PAGES") return null;
    if (value?.kind === "FETCH") stamps.served(stamp);
    else this.#servedPages.set(key, stored);
    return isValid ? { ...stored.entry } : { ...stored.entry, lastModified: EXPIRED };
  }

  set(key: string, value: IncrementalValue, context: { tags?: string[]; cacheControl?: unknown } = {}): Promise<void> {
    const entry: IncrementalEntry = { value, lastModified: nextTime(), cacheControl: context.cacheControl };
    this.#cache.memory.set(`incremental ${key}`, { entry, stamp: this.#stamp(key, value, context.tags ?? []) });
    return Promise.resolve();
  }

  revalidateTag(tags: string | string[]): Promise<void> {
    this.#cache.stamps.revalidate([tags].flat());
    return Promise.resolve();
  }

  resetRequestCache(): void {}

  #stamp(key: string, value: IncrementalValue, fetchTags: string[]): Stamp {
    const { stamps } = this.#cache;
    const began = this.#asked.get(key) ?? this.#created;
    if (value?.kind === "FETCH") return stamps.stampData([...fetchTags], began);
    // When a regeneration fails, Next.js stores the old page again.
    const served = this.#servedPages.get(key);
    if (served && served.entry.value === value) return served.stamp;
    if (value?.kind === "IMAGE") return stamps.stampPage([], began);
    const header = value?.headers?.["x-next-cache-tags"];
    return stamps.stampPage(typeof header === "string" ? header.split(",") : null, began);
  }
}

export interface UseCacheEntry<Value = ReadableStream<Uint8Array>> {
  value: Value;
  tags: string[];
  /** When its fill began. */
  timestamp: number;
  stale: number;
  revalidate: number;
  expire: number;
}

/** One of the `cacheHandlers`, for `"use cache"`. */
export class UseCacheHandler {
  readonly #cache: SharedCache;
  readonly #writes = new Map<string, Promise<void>>();

  constructor(cache: SharedCache) {
    this.#cache = cache;
  }

  async get(key: string, softTags: string[] = []): Promise<UseCacheEntry | undefined> {
    const { stamps, memory } = this.#cache;
    await this.#cache.ready();
    await this.#writes.get(key);
    const stored = memory.get(`use-cache ${key}`) as Stored<UseCacheEntry<Uint8Array>> | undefined;
    if (!stored || !stamps.isValid(stored.stamp, softTags)) return undefined;
    stamps.served(stored.stamp);
    const value = new ReadableStream<Uint8Array>({
      start(controller) {
        // The reader gets a copy, since it may take over the bytes.
        controller.enqueue(new Uint8Array(stored.entry.value));
        controller.close();
      },
    });
    return { ...stored.entry, value };
  }

  async set(key: string, pendingEntry: Promise<UseCacheEntry>): Promise<void> {
    const write = this.#write(key, pendingEntry);
    this.#writes.set(key, write);
    await write;
    if (this.#writes.get(key) === write) this.#writes.delete(key);
  }

  refreshTags(): Promise<void> {
    return this.#cache.ready();
  }

  /** Infinity tells Next.js that `get` checks the soft tags. */
  getExpiration(): Promise<number> {
    return Promise.resolve(Infinity);
  }

  updateTags(tags: string[]): Promise<void> {
    this.#cache.stamps.revalidate(tags);
    return Promise.resolve();
  }

  async #write(key: string, pendingEntry: Promise<UseCacheEntry>): Promise<void> {
    const { stamps, memory } = this.#cache;
    try {
      const entry = await pendingEntry;
      const stamp = stamps.stampData([...entry.tags], stamps.momentAt(entry.timestamp));
      const value = new Uint8Array(await buffer(entry.value));
      if (entry.expire > 0) memory.set(`use-cache ${key}`, { entry: { ...entry, value }, stamp });
      else memory.delete(`use-cache ${key}`);
    } catch {
      // The fill failed, which Next.js reports itself. Part of a value is of no use.
    }
  }
}
