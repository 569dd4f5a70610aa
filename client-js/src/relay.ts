/** Requests to the relay, and what a refusal means. */

import http, { type IncomingMessage } from "node:http";
import https from "node:https";
import type { SecureContext } from "node:tls";

import { SubscriptionError } from "./core/errors.js";
import { object } from "./core/json.js";

/** The largest filter is about 20 MB. */
const MAX_REPLY_LENGTH = 64 * 2 ** 20;
/** What servers answer to a header that is too long. */
const HEADER_REFUSALS = [400, 413, 431, 494];

/** The relay, or a proxy in front of it, won't take a header as long as the position. */
export class PositionRefusedError extends Error {}

/** One subscription's address and token. No message shows the token. */
export class Relay {
  readonly streamUrl: string;
  readonly #subscriptionUrl: string;
  readonly #id: string;
  readonly #token: string;
  readonly #sslContext: SecureContext | undefined;

  constructor(url: string, subscription: string, token: string, sslContext?: SecureContext) {
    for (const [name, value] of Object.entries({ "relay's URL": url, "subscription's id": subscription, token })) {
      if (typeof value !== "string" || !value.trim()) {
        throw new TypeError(`The ${name} is missing. Give the URL, the subscription's id and its token.`);
      }
    }
    if (/[^ -~]/.test(token.trim())) {
      throw new TypeError("The token has a line break, or another character that no token has.");
    }
    if (/[@?#]/.test(url)) throw new TypeError("The relay's URL can't have a user, a password, a query or a fragment.");
    if (!/^https?:\/\/[^\s/]\S*$/i.test(url.trim()) || !URL.canParse(url)) {
      throw new TypeError("The relay's URL must be http:// or https:// and a host, as in https://relay.example.com.");
    }
    const base = new URL(url).href.replace(/\/+$/, "");
    this.#subscriptionUrl = `${base}/v1/subscriptions/${encodeURIComponent(subscription)}`;
    this.streamUrl = `${this.#subscriptionUrl}/stream`;
    this.#id = subscription;
    this.#token = token.trim();
    this.#sslContext = sslContext;
  }

  async openStream(position: string | undefined, signal: AbortSignal): Promise<IncomingMessage> {
    const headers = { accept: "text/event-stream", ...(position && { "last-event-id": position }) };
    const response = await this.#get(this.streamUrl, headers, signal);
    if (isOk(response, headers.accept)) return response;
    const status = response.statusCode;
    if (position && HEADER_REFUSALS.includes(status ?? 0)) {
      throw new PositionRefusedError(`It answered ${status} to a position of ${position.length} bytes.`);
    }
    if (status === 409 && isFromRelay(response)) {
      const { target } = await this.readSubscription(signal);
      // A paused subscription must not keep a service from starting.
      if (target === "stream") throw new Error(await describe(response));
      throw new SubscriptionError(
        `The subscription '${this.#id}' has \`target = "${String(target)}"\`. A cache needs "stream".`,
      );
    }
    throw await this.#failure(response);
  }

  async readSubscription(signal: AbortSignal): Promise<Record<string, unknown>> {
    const response = await this.#get(this.#subscriptionUrl, { accept: "application/json" }, signal);
    if (!isOk(response, "application/json")) throw await this.#failure(response);
    return readJson(response);
  }

  /** This is not `fetch`, whose sockets keep the process alive, and which frameworks replace with a caching one. */
  #get(url: string, headers: Record<string, string>, signal: AbortSignal): Promise<IncomingMessage> {
    const options = {
      agent: false,
      headers: { ...headers, authorization: `Bearer ${this.#token}`, "cache-control": "no-cache" },
      secureContext: this.#sslContext,
    };
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const request = (url.startsWith("https:") ? https : http).get(url, options);
      signal.addEventListener("abort", () => request.destroy());
      request.on("socket", (socket) => socket.unref());
      request.on("response", (response) => resolve(response.setEncoding("utf8")));
      request.on("error", reject);
    });
  }

  /** Only the relay's own refusal is final. A proxy can answer anything for a moment, as during a deploy. */
  async #failure(response: IncomingMessage): Promise<Error> {
    const status = response.statusCode ?? 0;
    const answer = await describe(response);
    if (!isFromRelay(response) || status < 400 || status >= 500 || status === 408 || status === 429) {
      return new Error(answer);
    }
    if (status === 401) {
      return new SubscriptionError(`The relay does not know the token for '${this.#id}'. It may have been rotated.`);
    }
    if (status === 403) {
      return new SubscriptionError(`The token is not that of the subscription '${this.#id}'. Check both.`);
    }
    return new SubscriptionError(`There is no stream at ${this.streamUrl}. Check the URL and the id. ${answer}`);
  }
}

function mediaType(response: IncomingMessage): string | undefined {
  return response.headers["content-type"]?.split(";")[0]?.trim().toLowerCase();
}

function isOk(response: IncomingMessage, expectedType: string): boolean {
  return response.statusCode === 200 && mediaType(response) === expectedType;
}

function isFromRelay(response: IncomingMessage): boolean {
  return mediaType(response) === "application/problem+json";
}

async function describe(response: IncomingMessage): Promise<string> {
  const answer = `It answered ${response.statusCode}`;
  if (response.headers.location) return `It redirects to ${response.headers.location}. Use that address.`;
  if (!isFromRelay(response))
    return `${answer} with ${mediaType(response) ?? "no type"}, as no relay does. Check the URL.`;
  const { detail } = await readJson(response);
  return typeof detail === "string" ? `${answer}: ${detail}` : `${answer}.`;
}

async function readJson(response: AsyncIterable<string>): Promise<Record<string, unknown>> {
  let text = "";
  for await (const piece of response) {
    text += piece;
    if (text.length > MAX_REPLY_LENGTH) throw new Error("It sent a reply of over 64 MiB.");
  }
  return object(JSON.parse(text));
}
