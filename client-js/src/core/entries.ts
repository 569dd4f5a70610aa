/** The stored values, found by key or by label. When there are too many, the least recently used one goes. */

import { labelsOf, type Reads } from "./freshness.js";

/** Three strings, which are looked up in turn so that a hit need not join them. */
export type Key = readonly [string, string, string];

export class Entry {
  /** It is known to be usable before this time. After it, the relay may have vouched for it again. */
  usableUntil = -Infinity;
  readonly labels: readonly string[];
  /** What every hit returns, made once. */
  readonly promise: Promise<unknown>;
  older: Entry | undefined;
  newer: Entry | undefined;

  constructor(
    readonly key: Key,
    value: unknown,
    readonly reads: Reads,
    /** It is not served from this time on, whatever the relay says. */
    readonly expires: number,
  ) {
    this.labels = [...labelsOf(reads.keys())];
    this.promise = Promise.resolve(value);
  }
}

export class Entries {
  readonly #capacity: number;
  readonly #byKey = new Map<string, Map<string, Map<string, Entry>>>();
  readonly #byLabel = new Map<string, Set<Entry>>();
  #oldest: Entry | undefined;
  #newest: Entry | undefined;
  #size = 0;

  constructor(capacity: number) {
    this.#capacity = capacity;
  }

  get(first: string, second: string, third: string): Entry | undefined {
    return this.#byKey.get(first)?.get(second)?.get(third);
  }

  all(): Entry[] {
    const all = [];
    for (let entry = this.#oldest; entry; entry = entry.newer) all.push(entry);
    return all;
  }

  add(entry: Entry): void {
    const [first, second, third] = entry.key;
    const replaced = this.get(first, second, third);
    if (replaced) this.remove(replaced);
    const group = ensure(this.#byKey, first, () => new Map<string, Map<string, Entry>>());
    ensure(group, second, () => new Map<string, Entry>()).set(third, entry);
    for (const label of entry.labels) ensure(this.#byLabel, label, () => new Set<Entry>()).add(entry);
    this.#append(entry);
    if (++this.#size > this.#capacity) this.remove(this.#oldest!);
  }

  markUsed(entry: Entry): void {
    this.#unlink(entry);
    this.#append(entry);
  }

  remove(entry: Entry): void {
    const [first, second, third] = entry.key;
    const group = this.#byKey.get(first)!;
    const siblings = group.get(second)!;
    siblings.delete(third);
    if (siblings.size === 0) group.delete(second);
    if (group.size === 0) this.#byKey.delete(first);
    for (const label of entry.labels) {
      const labelled = this.#byLabel.get(label)!;
      labelled.delete(entry);
      if (labelled.size === 0) this.#byLabel.delete(label);
    }
    this.#unlink(entry);
    this.#size--;
  }

  removeLabelled(label: string): void {
    for (const entry of this.#byLabel.get(label) ?? []) this.remove(entry);
  }

  #append(entry: Entry): void {
    entry.older = this.#newest;
    if (this.#newest) this.#newest.newer = entry;
    else this.#oldest = entry;
    this.#newest = entry;
  }

  #unlink(entry: Entry): void {
    const { older, newer } = entry;
    if (older) older.newer = newer;
    else this.#oldest = newer;
    if (newer) newer.older = older;
    else this.#newest = older;
    entry.older = entry.newer = undefined;
  }
}

function ensure<V>(map: Map<string, V>, key: string, make: () => V): V {
  let value = map.get(key);
  if (value === undefined) map.set(key, (value = make()));
  return value;
}
