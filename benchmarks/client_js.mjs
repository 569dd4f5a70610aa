// Prints the nanoseconds that a hit takes in the TypeScript client and in lru-cache, as JSON.
//
// Each figure is the median of 301 rounds of 1,000 hits among 10,000 entries, and the caches take their rounds in turns.
// The client is the real `Cache`, reading a stream on loopback. Its entries are older than `maxStaleness`, so each is
// served on the relay's word, which the client looks up again only when the last has run out.
// lru-cache has a TTL. Its `fetch` does the same job as the client's `get`: both are awaited,
// and both would load on a miss. Its `get` does neither.

import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";

import { Cache } from "../client-js/dist/index.js";

const { LRUCache } = createRequire(new URL("../client-js/", import.meta.url))("lru-cache");

const [ENTRIES, HITS, ROUNDS, MAX_STALENESS] = [10_000, 1000, 301, 2];

const relay = createServer((request, response) => {
  if (!request.url.endsWith("/stream")) {
    response.writeHead(200, { "content-type": "application/json" }).end('{"follows": ["shop"]}');
    return;
  }
  response.writeHead(200, { "content-type": "text/event-stream" });
  const beat = () => {
    const now = new Date();
    const message = { type: "source.heartbeat", timestamp: now, data: { source: "shop", fresh_as_of: now } };
    response.write(`id: 1\ndata: ${JSON.stringify(message)}\n\n`);
  };
  beat();
  setInterval(beat, 100).unref();
});
await once(relay.listen(0, "127.0.0.1"), "listening");

function missed() {
  throw new Error("A hit was a miss.");
}

const cache = new Cache(`http://127.0.0.1:${relay.address().port}`, "benchmark", "token", {
  maxStaleness: MAX_STALENESS,
});
const lru = new LRUCache({ max: ENTRIES, ttl: 86_400_000, fetchMethod: missed });
const all = Array.from({ length: ENTRIES }, (_, number) => `p${number}`);
for (const id of all) lru.set(id, await cache.get("shop", "product", id, () => true));
await sleep(MAX_STALENESS * 1000);

// A prime stride spreads the hits over the entries.
const ids = Array.from({ length: HITS }, (_, number) => all[(number * 7919) % ENTRIES]);
const work = {
  hit_lru_get() {
    for (const id of ids) lru.get(id) ?? missed();
  },
  async hit_lru_fetch() {
    for (const id of ids) await lru.fetch(id);
  },
  async hit_js() {
    for (const id of ids) await cache.get("shop", "product", id, () => missed());
  },
};
const times = Object.fromEntries(Object.keys(work).map((name) => [name, []]));
for (let round = 0; round < ROUNDS; round++) {
  for (const [name, hits] of Object.entries(work)) {
    const began = performance.now();
    await hits();
    times[name].push(((performance.now() - began) * 1e6) / HITS);
  }
  // This lets the client read its heartbeats.
  await sleep(0);
}
const median = (taken) => taken.sort((a, b) => a - b)[taken.length >> 1];
console.log(JSON.stringify(Object.fromEntries(Object.entries(times).map(([name, taken]) => [name, median(taken)]))));
cache.close();
relay.close();
