/** Cache tags, spelled byte for byte as the relay spells them. */

import { createHash } from "node:crypto";

declare const brand: unique symbol;

/** A string that one of this module's four functions made. */
export type Tag = string & { readonly [brand]: true };

/** An id or a key. A number must be a safe integer. */
export type Id = string | number | bigint;

const MAX_BYTES = 200;
const KEPT_BYTES = 167;
const PART = String.raw`(?:[\w.~-]|%[0-9A-F]{2})+`;
const WHOLE = new RegExp(`^${PART}(?::list:${PART}|:${PART}:(?:id|key):${PART})?$`);
const SHORTENED = new RegExp(String.raw`^[\w.~%:-]{${KEPT_BYTES}}=[0-9a-f]{32}$`);

/** Purged when the relay can't name what changed. Every entry of a CDN needs it. */
export function sourceTag(source: string): Tag {
  return join(source);
}

/** Purged when the resource changes. */
export function resourceTag(source: string, type: string, id: Id): Tag {
  return join(source, type, "id", idText(id));
}

/** Purged when the resource with this key, such as a SKU, changes. */
export function keyTag(source: string, type: string, key: Id): Tag {
  return join(source, type, "key", idText(key));
}

/** Purged when a resource changes that may belong in this kind of list. */
export function listTag(source: string, name: string): Tag {
  return join(source, "list", name);
}

export function idText(id: Id): string {
  if (typeof id === "string") return id;
  if (typeof id === "bigint" || Number.isSafeInteger(id)) return String(id);
  throw new TypeError(`An id or a key is a string or a safe integer, as the feed has it. Got ${String(id)}.`);
}

export function isTag(value: unknown): value is Tag {
  return typeof value === "string" && value.length <= MAX_BYTES && (WHOLE.test(value) || SHORTENED.test(value));
}

/** What a tag names. A shortened tag has lost its `name`, and an `unreadable` one its type too. */
export type Subject =
  | { kind: "source" | "unreadable"; source: string }
  | { kind: "list"; source: string; name: string | undefined }
  | { kind: "id" | "key"; source: string; type: string; name: string | undefined };

export function subjectOf(tag: Tag): Subject {
  const shortened = tag.includes("=");
  const parts = tag.split(":");
  if (shortened) parts.pop();
  const [source = "", second, third, fourth] = parts.map(decodeURIComponent);
  if (second === undefined) return { kind: shortened ? "unreadable" : "source", source };
  if (parts.length + Number(shortened) === 3) {
    return second === "list" ? { kind: "list", source, name: third } : { kind: "unreadable", source };
  }
  return { kind: third === "key" ? "key" : "id", source, type: second, name: fourth };
}

function join(...parts: string[]): Tag {
  const text = parts.map(encode).join(":");
  if (text.length <= MAX_BYTES) return text as Tag;
  return `${text.slice(0, KEPT_BYTES)}=${createHash("sha256").update(text).digest("hex").slice(0, 32)}` as Tag;
}

function encode(part: unknown): string {
  if (typeof part !== "string" || part === "") {
    throw new TypeError(
      `A source, type, id, key or list is named by a string that is not empty. Got "${String(part)}".`,
    );
  }
  // The relay also encodes the five marks that `encodeURIComponent` leaves.
  return encodeURIComponent(part).replace(/[!'()*]/g, (mark) => `%${mark.charCodeAt(0).toString(16).toUpperCase()}`);
}
