/** What the relay says, in callbacks and on streams. Its times are by its own clock. */

import { array, date, object, optional, string } from "./json.js";
import { keyTag, listTag, resourceTag, sourceTag, type Tag } from "./tags.js";

export interface Resource {
  type: string;
  id: string;
  key: string | null;
  /** A hint: the upstream's answer decides. */
  deleted: boolean;
  times: Record<string, unknown>;
  formerKey: string | null;
  /** The keys before `formerKey`, newest first. */
  earlierKeys: string[];
  /** It has had more keys than the relay can name. */
  keysMissing: boolean;
}

export interface RefetchLink {
  type: string;
  ids: string[];
  url: string;
}

export interface BaselineFile {
  resource: string;
  url: string;
  recordCount: number;
}

/** Fetch these resources again. */
export interface Invalidation {
  type: "resources.invalidated";
  timestamp: Date;
  source: string;
  resources: Resource[];
  lists: string[];
  refetch: RefetchLink[];
  freshAsOf: Date | null;
  tags: Tag[];
}

/** Treat all that you hold from this source as stale. */
export interface Resync {
  type: "source.resync";
  timestamp: Date;
  source: string;
  reason: string;
  tags: Tag[];
}

/** You have been told of every change that the feed showed at `freshAsOf`. */
export interface Heartbeat {
  type: "source.heartbeat";
  timestamp: Date;
  source: string;
  freshAsOf: Date | null;
}

/** Load this snapshot, then replay from it. */
export interface BaselineReady {
  type: "baseline.ready";
  timestamp: Date;
  source: string;
  generation: string;
  files: BaselineFile[];
}

export interface SubscriptionTest {
  type: "subscription.test";
  timestamp: Date;
  subscription: string;
}

/** From a relay that is newer than this package. Answer 2xx. */
export interface UnknownMessage {
  type: "unknown";
  timestamp: Date;
  sentType: string;
  data: Record<string, unknown>;
}

export type Message = Invalidation | Resync | Heartbeat | BaselineReady | SubscriptionTest | UnknownMessage;

/** Throws unless this is a message. Fields that a newer relay adds are passed over. */
export function parseMessage(text: string): Message {
  const message = object(JSON.parse(text));
  const type = string(message.type);
  const timestamp = date(message.timestamp);
  const data = object(message.data);
  switch (type) {
    case "resources.invalidated": {
      const source = string(data.source);
      const resources = array(data.resources, readResource);
      const lists = array(data.lists, string);
      const sent = array(data.tags ?? [], string) as Tag[];
      const tags = sent.length > 0 ? sent : [...new Set(tagsOf(source, resources, lists))];
      const refetch = array(data.refetch, readLink);
      return { type, timestamp, source, resources, lists, refetch, freshAsOf: optional(data.fresh_as_of, date), tags };
    }
    case "source.resync": {
      const source = string(data.source);
      return { type, timestamp, source, reason: string(data.reason), tags: [sourceTag(source)] };
    }
    case "source.heartbeat":
      return { type, timestamp, source: string(data.source), freshAsOf: optional(data.fresh_as_of, date) };
    case "baseline.ready": {
      const files = array(data.files, readFile);
      return { type, timestamp, source: string(data.source), generation: string(data.generation), files };
    }
    case "subscription.test":
      return { type, timestamp, subscription: string(data.subscription) };
    default:
      return { type: "unknown", timestamp, sentType: type, data };
  }
}

function readResource(value: unknown): Resource {
  const fields = object(value);
  return {
    type: string(fields.type),
    id: string(fields.id),
    key: optional(fields.key, string),
    deleted: fields.deleted === true,
    times: object(fields.times),
    formerKey: optional(fields.former_key, string),
    earlierKeys: array(fields.earlier_keys ?? [], string),
    keysMissing: fields.keys_missing === true,
  };
}

function readLink(value: unknown): RefetchLink {
  const { type, ids, url } = object(value);
  return { type: string(type), ids: array(ids, string), url: string(url) };
}

function readFile(value: unknown): BaselineFile {
  const { resource, url, record_count } = object(value);
  return { resource: string(resource), url: string(url), recordCount: Number(record_count) };
}

function* tagsOf(source: string, resources: Resource[], lists: string[]): Iterable<Tag> {
  for (const { type, id, key, formerKey, earlierKeys, keysMissing } of resources) {
    yield resourceTag(source, type, id);
    for (const name of [key, formerKey, ...earlierKeys]) {
      if (name) yield keyTag(source, type, name);
    }
    if (keysMissing) yield sourceTag(source);
  }
  for (const name of lists) yield listTag(source, name);
}
