/** Which changes a subscription announces. */

import { array, object, optional, string } from "./json.js";
import { keyTag, listTag, resourceTag, type Subject, subjectOf, type Tag } from "./tags.js";

type Names = ReadonlySet<string>;

/** The types and lists that a source is known to announce. */
interface Known {
  types: Set<string>;
  lists: Set<string>;
  /** Whether it can announce no others. */
  complete: boolean;
}

export class Coverage {
  readonly #sources: Set<string>;
  // In these four, null lets everything pass.
  readonly #types: Names | null;
  readonly #ids: Names | null;
  readonly #keys: Names | null;
  readonly #wholeLists: Map<string, Names> | null;
  /** By source. An older relay does not say, and then every name is taken on trust. */
  readonly #known: Map<string, Known> | null;

  /** Takes the relay's reply about a subscription. */
  constructor(subscription: Record<string, unknown>) {
    this.#sources = names(subscription.follows);
    this.#types = optional(subscription.resource_types, names);
    this.#ids = optional(subscription.resource_ids, names);
    this.#keys = optional(subscription.resource_keys, names);
    this.#wholeLists = optional(subscription.whole_lists, (value) => bySource(value, names));
    this.#known = optional(subscription.known, (value) => bySource(value, readKnown));
  }

  /** Takes in the names that a message used. Returns whether any was new. */
  learn(source: string, types: string[], lists: string[]): boolean {
    // A subscription to all sources gains one when the relay does.
    const isNewSource = !this.#sources.has(source);
    this.#sources.add(source);
    if (!this.#known) return isNewSource;
    const known = this.#known.get(source) ?? { types: new Set(), lists: new Set(), complete: false };
    this.#known.set(source, known);
    const before = known.types.size + known.lists.size;
    for (const type of types) known.types.add(type);
    for (const list of lists) known.lists.add(list);
    return isNewSource || known.types.size + known.lists.size > before;
  }

  /** Whether the source is known to use the type or the list that the tag names. */
  knows(tag: Tag, subject: Subject): boolean {
    if (subject.kind === "unreadable") return false;
    if (!this.#known) return true;
    const known = this.#known.get(subject.source);
    if (subject.kind === "list") return includes(known?.lists, tag, subject);
    return "type" in subject ? known?.types.has(subject.type) === true : true;
  }

  /** Why a change to what the tag names might go unannounced, if it might. */
  objection(tag: Tag): string | undefined {
    const subject = subjectOf(tag);
    const { source } = subject;
    if (!this.#sources.has(source))
      return `it does not follow the source '${source}'. It follows ${some(this.#sources)}`;
    const known = this.#known?.get(source);
    const isMisspelt = known?.complete === true && !this.knows(tag, subject);

    if (subject.kind === "list") {
      const name = subject.name ?? tag;
      if (isMisspelt) return `the source '${source}' has no list '${name}'. Its lists are ${some(known.lists)}`;
      if (this.#wholeLists && !includes(this.#wholeLists.get(source), tag, subject)) {
        return `its filter leaves out resources that may belong in the list '${name}'`;
      }
    }
    if (!("type" in subject)) return undefined;

    const { kind, type, name = tag } = subject;
    if (isMisspelt) return `the source '${source}' has no type '${type}'. Its types are ${some(known.types)}`;
    if (this.#types && !this.#types.has(type)) {
      return `its \`resource_types\` leave out '${type}'. They are ${some(this.#types)}`;
    }
    for (const [filtered, allowed] of [["id", this.#ids] as const, ["key", this.#keys] as const]) {
      if (!allowed) continue;
      if (kind !== filtered) {
        return `it has \`resource_${filtered}s\`, and the ${kind} '${name}' does not show whether that passes`;
      }
      if (!includes(allowed, tag, subject)) return `its \`resource_${kind}s\` leave out '${name}'`;
    }
    return undefined;
  }
}

/** A shortened tag has lost its name, so it is compared with the tag that each name would give. */
function includes(allowed: Names | undefined, tag: Tag, subject: Extract<Subject, { name: unknown }>): boolean {
  if (!allowed) return false;
  if (subject.name !== undefined) return allowed.has(subject.name);
  const { source } = subject;
  if (subject.kind === "list") return [...allowed].some((name) => listTag(source, name) === tag);
  const tagOf = subject.kind === "id" ? resourceTag : keyTag;
  return [...allowed].some((name) => tagOf(source, subject.type, name) === tag);
}

function names(value: unknown): Set<string> {
  return new Set(array(value, string));
}

function readKnown(value: unknown): Known {
  const { types, lists, complete } = object(value);
  return { types: names(types), lists: names(lists), complete: complete === true };
}

function bySource<T>(value: unknown, read: (value: unknown) => T): Map<string, T> {
  return new Map(Object.entries(object(value)).map(([source, item]) => [source, read(item)]));
}

function some(all: Names): string {
  const first = [...all].sort().slice(0, 10);
  return first.map((name) => `'${name}'`).join(", ") + (all.size > 10 ? " and more" : "") || "none";
}
