/** One call of a user's `load`, and what has been read during it. */

import { AsyncLocalStorage } from "node:async_hooks";

import { CycleError } from "./errors.js";
import type { Freshness, Moment } from "./freshness.js";
import type { Tag } from "./tags.js";

export type LoadFunction<T> = () => T | PromiseLike<T>;

/** What a caller asked for. Callers with the same `id`, in the same cache, can share a load. */
export interface Target {
  /** Each cache has its own. */
  readonly freshness: Freshness;
  readonly id: string;
  /** For error messages. */
  readonly name: string;
}

/** One `get` inside a load that has not returned yet. */
export interface Wait {
  on?: Load;
}

// All caches share this, so that a load also notices what it reads from another cache.
const context = new AsyncLocalStorage<Load>();
let runningLoads = 0;

/** The load that the calling code is part of, if any. */
export function currentLoad(): Load | undefined {
  const load = runningLoads > 0 ? context.getStore() : undefined;
  return load?.isRunning ? load : undefined;
}

export class Load {
  readonly reads = new Map<Tag, number>();
  readonly waits = new Set<Wait>();
  /** False once it has used something that was not stored. */
  isStorable = true;
  isRunning = true;
  #parent: Load | undefined;

  constructor(
    readonly target: Target,
    readonly began: Moment,
    public expires: number,
    parent: Load | undefined,
  ) {
    this.#parent = parent;
  }

  read(tag: Tag, time = this.began.time): void {
    this.reads.set(tag, Math.min(time, this.began.time, this.reads.get(tag) ?? time));
  }

  async run(load: LoadFunction<unknown>): Promise<unknown> {
    runningLoads++;
    try {
      // A thenable, such as a query builder, may do its work only when awaited, so that must be in the context too.
      return reusable(await context.run(this, async () => await load()));
    } finally {
      this.isRunning = false;
      this.#parent = undefined;
      // The value may be a fallback for a `get` that was too slow, or may hold that one's promise.
      if (this.waits.size > 0) this.isStorable = false;
      // Before Node 24, an enabled context slows every promise in the process.
      if (--runningLoads === 0) context.disable();
    }
  }

  /** Throws if this load is already part of making the target. */
  refuseRecursion(target: Target, inner: readonly Target[] = [target]): void {
    const chain = [this.target, ...inner];
    if (this.target.freshness === target.freshness && this.target.id === target.id) throw cycleError(chain);
    if (this.#parent?.isRunning) this.#parent.refuseRecursion(target, chain);
  }

  /** Throws if the other load is waiting for this one, directly or through others. */
  refuseDeadlock(other: Load): void {
    const paths = new Map([[other, [this.target, other.target]]]);
    for (const [load, path] of paths) {
      if (load === this) throw cycleError(path);
      for (const { on } of load.waits) {
        if (on?.isRunning && !paths.has(on)) paths.set(on, [...path, on.target]);
      }
    }
  }
}

function cycleError(path: readonly Target[]): CycleError {
  return new CycleError(`These loads need each other, in a cycle: ${path.map(({ name }) => name).join(" -> ")}.`);
}

/** Refuses a value that the first caller would use up. Shapes are checked, since libraries bring their own classes. */
function reusable(value: unknown): unknown {
  if (typeof value !== "object" || value === null) return value;
  const has = (method: PropertyKey) => method in value && typeof Reflect.get(value, method) === "function";
  const refuse = (what: string, remedy: string) => {
    throw new TypeError(`\`load\` returned ${what}, which can be read only once. ${remedy}`);
  };
  if ("bodyUsed" in value && has("arrayBuffer")) refuse("a Response", "Return its content, as in `response.json()`.");
  if (has("getReader") || (has("pipe") && has("read"))) refuse("a stream", "Read it, and return its content.");
  if (has("next") && (has(Symbol.iterator) || has(Symbol.asyncIterator))) refuse("an iterator", "Return an array.");
  return value;
}
