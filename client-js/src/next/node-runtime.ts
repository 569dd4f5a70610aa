/** The handlers for the Node.js runtime. A process has one cache for them all, set up from its environment. */

import { AsyncLocalStorage } from "node:async_hooks";

import { Freshness } from "../core/freshness.js";
import { Reader } from "../reader.js";
import { Relay } from "../relay.js";
import { systemClock } from "../system-clock.js";
import { IncrementalHandler, type SharedCache, UseCacheHandler } from "./handlers.js";
import { Memory } from "./memory.js";
import { Stamps } from "./stamps.js";

// Next.js may load this module more than once.
const KEY = Symbol.for("refetch-client/next");
const cache = ((globalThis as { [KEY]?: SharedCache })[KEY] ??= createCache());

export class CacheHandler extends IncrementalHandler {
  constructor() {
    super(cache);
  }
}

export const useCacheHandler = new UseCacheHandler(cache);

function createCache(): SharedCache {
  // Next.js abandons a prerender that calls `Date.now()` or `Math.random()`. It loads handlers outside any render.
  const outsideRenders = AsyncLocalStorage.snapshot();
  const clock = { ...systemClock, now: () => outsideRenders(() => systemClock.now()) };
  const freshness = new Freshness(clock, setting("REFETCH_MAX_STALENESS_SECONDS", 300));
  let ready: Promise<void> | undefined;
  return {
    stamps: new Stamps(freshness, console),
    memory: new Memory(setting("REFETCH_MAX_MEGABYTES", 256) * 2 ** 20),
    ready: () => (ready ??= outsideRenders(follow, freshness)),
  };
}

/** Resolves after the first attempt to connect. A site with no relay still serves, within its bound on staleness. */
async function follow(freshness: Freshness): Promise<void> {
  const { NEXT_PHASE, REFETCH_URL = "", REFETCH_SUBSCRIPTION = "", REFETCH_TOKEN = "" } = process.env;
  if (NEXT_PHASE === "phase-production-build") return;
  try {
    await new Reader(new Relay(REFETCH_URL, REFETCH_SUBSCRIPTION, REFETCH_TOKEN), freshness, console).ready();
  } catch (error) {
    console.error(
      `refetch-client: ${(error as Error).message} Check REFETCH_URL, REFETCH_SUBSCRIPTION and REFETCH_TOKEN. ` +
        `Until that is mended, entries last ${freshness.maxStaleness} s.`,
    );
  }
}

function setting(name: string, byDefault: number): number {
  const value = Number(process.env[name] || byDefault);
  if (!(value > 0)) throw new RangeError(`${name} must be a number above 0, and not "${process.env[name]}".`);
  return value;
}
