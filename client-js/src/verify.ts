/** Verifying a callback, which is signed by the Standard Webhooks scheme. */

import { createHmac, timingSafeEqual } from "node:crypto";

import { VerificationError } from "./core/errors.js";
import { type Message, parseMessage } from "./core/messages.js";

const TOLERANCE_SECONDS = 300;

/** A fetch `Headers`, or an object such as Node's `request.headers`. */
export type CallbackHeaders = { get(name: string): string | null } | Record<string, string | string[] | undefined>;

/** The message in a callback's raw body. Throws a `VerificationError` unless the relay sent it just now. */
export function verify(secret: string, headers: CallbackHeaders, body: string | Uint8Array | ArrayBuffer): Message {
  const key = keyOf(secret);
  const bytes = bytesOf(body);
  const id = header(headers, "webhook-id");
  const timestamp = header(headers, "webhook-timestamp");
  const signatures = header(headers, "webhook-signature").split(" ");

  const digest = createHmac("sha256", key).update(`${id}.${timestamp}.`).update(bytes).digest("base64");
  const expected = Buffer.from(`v1,${digest}`);
  if (!signatures.some((one) => one.length === expected.length && timingSafeEqual(Buffer.from(one), expected))) {
    throw new VerificationError("No signature matches. Check the secret, and that nothing has rewritten the body.");
  }
  if (!/^\d+$/.test(timestamp) || Math.abs(Date.now() / 1000 - Number(timestamp)) > TOLERANCE_SECONDS) {
    throw new VerificationError("It was not signed within 5 minutes of now. It is a replay, or a clock is wrong.");
  }
  try {
    return parseMessage(bytes.toString());
  } catch (cause) {
    throw new VerificationError("The body is signed, but is not a Refetch message.", { cause });
  }
}

function keyOf(secret: unknown): Buffer {
  const encoded = typeof secret === "string" ? secret.trim().replace(/^whsec_/, "") : "";
  const key = Buffer.from(encoded, "base64");
  if (key.length < 16 || !/^[A-Za-z0-9+/]+=*$/.test(encoded)) {
    throw new TypeError("The secret must be the subscription's: whsec_ followed by at least 16 bytes in base64.");
  }
  return key;
}

function bytesOf(body: unknown): Buffer {
  if (typeof body === "string") return Buffer.from(body);
  if (ArrayBuffer.isView(body)) return Buffer.from(body.buffer, body.byteOffset, body.byteLength);
  if (body instanceof ArrayBuffer) return Buffer.from(body);
  throw new TypeError("The signature covers the raw body, so pass its bytes or its text, and not parsed JSON.");
}

function header(headers: CallbackHeaders, name: string): string {
  const value: unknown =
    typeof headers.get === "function"
      ? headers.get(name)
      : Object.entries(headers).find(([given]) => given.toLowerCase() === name)?.[1];
  const text: unknown = Array.isArray(value) ? value.join(" ") : value;
  if (typeof text !== "string" || !/^[ -~]+$/.test(text)) {
    throw new VerificationError(`The \`${name}\` header is missing or malformed.`);
  }
  return text;
}
