export { Cache, type CacheOptions } from "./cache.js";
export { CycleError, NotCoveredError, RefetchError, SubscriptionError, VerificationError } from "./core/errors.js";
export type {
  BaselineFile,
  BaselineReady,
  Heartbeat,
  Invalidation,
  Message,
  RefetchLink,
  Resource,
  Resync,
  SubscriptionTest,
  UnknownMessage,
} from "./core/messages.js";
export { type Id, keyTag, listTag, resourceTag, sourceTag, type Tag } from "./core/tags.js";
export type { Logger } from "./reader.js";
export { type CallbackHeaders, verify } from "./verify.js";
