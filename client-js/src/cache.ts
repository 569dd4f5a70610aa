import type { SecureContext } from "node:tls";

import { RefetchError } from "./core/errors.js";
import { Freshness } from "./core/freshness.js";
import type { LoadFunction } from "./core/load.js";
import { checkedTags, resourceRequest, taggedRequest } from "./core/requests.js";
import { type Limits, Store } from "./core/store.js";
import { type Id, idText, type Tag } from "./core/tags.js";
import { type Logger, Reader } from "./reader.js";
import { Relay } from "./relay.js";
import { systemClock } from "./system-clock.js";

/** All times are in seconds. */
export interface CacheOptions {
  /** An entry is served only if it was loaded, or vouched for by the relay, within this time. 300 by default. */
  maxStaleness?: number;
  /** An entry of this age is loaded again, whatever the relay says. 86,400 by default. */
  maxAge?: number;
  /** Past this, the least recently used entry goes. 10,000 by default. */
  maxEntries?: number;
  /** When a load has run for this long, a caller who waits for it starts another. 30 by default. */
  loadTimeout?: number;
  /** For a relay with a private certificate authority. */
  sslContext?: SecureContext;
  /** Is told when the stream is lost, and when it is back. `console` by default. */
  logger?: Logger;
}

/** What exists between opening and closing. */
interface Session {
  freshness: Freshness;
  store: Store;
  reader: Reader;
}

/** A cache in memory that a relay keeps right. It connects on `open`, or else at the first `get`. */
export class Cache {
  readonly #relay: Relay;
  readonly #limits: Limits & { maxStaleness: number };
  readonly #logger: Logger;
  #session: Session | undefined;
  #isClosed = false;

  /** `url` is the relay's, and `subscription` is the id of one whose target is `stream`. */
  constructor(url: string, subscription: string, token: string, options: CacheOptions = {}) {
    const { maxStaleness = 300, maxAge = 86_400, maxEntries = 10_000, loadTimeout = 30, ...rest } = options;
    const { sslContext, logger = console, ...unknown } = rest;
    const [misspelt] = Object.keys(unknown);
    if (misspelt) throw new TypeError(`There is no option \`${misspelt}\`.`);
    this.#limits = { maxStaleness, maxAge, maxEntries, loadTimeout };
    for (const [name, limit] of Object.entries(this.#limits)) {
      if (typeof limit !== "number" || !(limit > 0)) {
        throw new RangeError(`\`${name}\` must be a number above 0, and not ${String(limit)}.`);
      }
    }
    this.#relay = new Relay(url, subscription, token, sslContext);
    this.#logger = logger;
  }

  /** Why the cache is not following the stream, or null if it is. */
  get problem(): string | null {
    return this.#session ? this.#session.reader.problem : "The cache is not open.";
  }

  /** Connects, waiting up to 5 s. It rejects only if the relay refuses the id or the token. */
  async open(): Promise<this> {
    this.#isClosed = false;
    try {
      await this.#started().reader.ready();
    } catch (error) {
      this.close();
      throw error;
    }
    return this;
  }

  /** Ends the connection and drops every entry. A process can exit without this. */
  close(): void {
    this.#isClosed = true;
    this.#session?.reader.stop();
    this.#session = undefined;
  }

  /** One resource. `load` reads it from the upstream, and is called only if no usable copy is held. */
  get<T>(source: string, type: string, id: Id, load: LoadFunction<T>): Promise<T> {
    // This method is not `async`, so that a hit makes no new promise.
    const isValidId = typeof id === "string" || typeof id === "bigint" || Number.isSafeInteger(id);
    const hit = isValidId ? this.#session?.store.hit(source, type, idText(id)) : undefined;
    return (hit ?? this.#load(source, type, id, load)) as Promise<T>;
  }

  /** Anything that is made from several resources or lists. A change to any of `tags` drops it. */
  async getTagged<T>(name: string, tags: Iterable<Tag>, load: LoadFunction<T>): Promise<T> {
    const request = taggedRequest(name, tags, load);
    const { store, reader } = this.#started();
    return (store.hit(...request.key) ?? store.miss(request, reader.ready())) as Promise<T>;
  }

  /** Inside a `load`: the value that is being loaded has these tags too. */
  dependsOn(...tags: Tag[]): void {
    this.#started().store.dependsOn(checkedTags(tags));
  }

  /** Drops this cache's entries with any of these tags, as after a write of your own. */
  invalidate(...tags: Tag[]): void {
    const labels = checkedTags(tags);
    this.#session?.freshness.invalidate(labels);
  }

  async #load(source: string, type: string, id: Id, load: LoadFunction<unknown>): Promise<unknown> {
    const request = resourceRequest(source, type, id, load);
    const { store, reader } = this.#started();
    return store.miss(request, reader.ready());
  }

  #started(): Session {
    if (this.#isClosed) throw new RefetchError("The cache is closed.");
    if (!this.#session) {
      const freshness = new Freshness(systemClock, this.#limits.maxStaleness);
      const store = new Store(freshness, this.#limits);
      this.#session = { freshness, store, reader: new Reader(this.#relay, freshness, this.#logger) };
    }
    return this.#session;
  }
}
