import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { test } from "node:test";

import { verify } from "../src/index.js";
import { change, message } from "./wire.js";

const KEY = Buffer.from("a secret for these tests");
const SECRET = `whsec_${KEY.toString("base64")}`;
const BODY = message("resources.invalidated", 0, { source: "shop", ...change([{ type: "product", id: "é" }]) });

function signed(body = BODY, secondsAgo = 0) {
  const timestamp = String(Math.round(Date.now() / 1000) - secondsAgo);
  const signature = createHmac("sha256", KEY).update(`msg_1.${timestamp}.${body}`).digest("base64");
  return { "webhook-id": "msg_1", "Webhook-Timestamp": timestamp, "webhook-signature": `v1,old v1,${signature}` };
}

test("a signed callback gives its message, with tags filled in", () => {
  for (const headers of [signed(), new Headers(signed())]) {
    for (const body of [BODY, Buffer.from(BODY), new Uint8Array(Buffer.from(BODY)).buffer]) {
      const message = verify(SECRET, headers, body);
      assert.ok(message.type === "resources.invalidated");
      assert.deepEqual(message.tags, ["shop:product:id:%C3%A9", "shop:product:key:K", "shop:list:product"]);
    }
  }
});

test("every other kind of message is typed", () => {
  const files = [{ resource: "product", url: "/f", record_count: 2 }];
  for (const [type, data, expected] of [
    ["source.resync", { source: "s", reason: "manual" }, { tags: ["s"] }],
    ["source.heartbeat", { source: "s" }, { freshAsOf: null }],
    ["subscription.test", { subscription: "s" }, {}],
    [
      "baseline.ready",
      { source: "s", generation: "g", files },
      { files: [{ resource: "product", url: "/f", recordCount: 2 }] },
    ],
    ["newer", {}, { type: "unknown", sentType: "newer", data: {} }],
  ] as const) {
    const body = message(type, 0, data);
    assert.deepEqual(verify(SECRET, signed(body), body), { type, timestamp: new Date(0), ...data, ...expected });
  }
});

test("a callback that the relay did not just send is refused", () => {
  for (const [headers, body, message] of [
    [{}, BODY, /`webhook-id` header is missing/],
    [{ ...signed(), "webhook-signature": "v1,é" }, BODY, /malformed/],
    [{ ...signed(), "webhook-id": "msg_2" }, BODY, /No signature matches/],
    [signed(), `${BODY} `, /No signature matches/],
    [signed(BODY, 400), BODY, /within 5 minutes/],
    [signed(BODY, -400), BODY, /within 5 minutes/],
    [signed("[]"), "[]", /not a Refetch message/],
  ] as const) {
    assert.throws(() => verify(SECRET, headers, body), { name: "VerificationError", message });
  }
});

test("a bad secret or a parsed body is not taken for a forgery", () => {
  for (const secret of ["", undefined, "whsec_", "rft_token-for-the-tests-0123456789"]) {
    assert.throws(() => verify(secret as string, signed(), BODY), TypeError);
  }
  assert.throws(() => verify(SECRET, signed(), JSON.parse(BODY) as string), /raw body/);
});
