/** Turns a caller's arguments into what a store takes. Each function throws a `TypeError` for a bad one. */

import type { Key } from "./entries.js";
import type { LoadFunction } from "./load.js";
import { type Id, idText, isTag, resourceTag, type Tag } from "./tags.js";

export interface Request {
  key: Key;
  /** For error messages. */
  name: string;
  tags: readonly Tag[];
  load: LoadFunction<unknown>;
}

export function resourceRequest(source: string, type: string, id: Id, load: LoadFunction<unknown>): Request {
  const tag = resourceTag(source, type, id);
  return { key: [source, type, idText(id)], name: tag, tags: [tag], load: checkedLoad(load) };
}

export function taggedRequest(name: string, tags: Iterable<Tag>, load: LoadFunction<unknown>): Request {
  if (typeof name !== "string") throw new TypeError("An entry's name must be a string.");
  const sorted = [...new Set(checkedTags(tags))].sort();
  if (sorted.length === 0) throw new TypeError("An entry needs at least one tag, or no change would ever reach it.");
  // With the tags in the key, no caller gets an entry that depends on less than it asked for.
  return { key: ["", sorted.join(" "), name], name, tags: sorted, load: checkedLoad(load) };
}

export function checkedTags(tags: Iterable<Tag>): Tag[] {
  const all = [...tags];
  if (typeof tags === "string" || !all.every(isTag)) {
    throw new TypeError("Give a list of tags, each made by `resourceTag`, `listTag`, `keyTag` or `sourceTag`.");
  }
  return all;
}

function checkedLoad(load: LoadFunction<unknown>): LoadFunction<unknown> {
  if (typeof load !== "function") throw new TypeError("`load` must be a function, such as `() => api.product(id)`.");
  return load;
}
