import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { text } from "node:stream/consumers";
import { test } from "node:test";

import { Coverage } from "../src/core/coverage.js";
import { Freshness } from "../src/core/freshness.js";
import { listTag, resourceTag } from "../src/index.js";
import { IncrementalHandler, type SharedCache, UseCacheHandler } from "../src/next/handlers.js";
import { withRefetch } from "../src/next/index.js";
import { Memory } from "../src/next/memory.js";
import { nextTime, Stamps } from "../src/next/stamps.js";
import { FakeClock } from "./fake-clock.js";
import { SUBSCRIPTION } from "./wire.js";

const product = (id: number) => resourceTag("shop", "product", id);
const [A, B] = [product(1), product(2)];
const page = (...tags: string[]) => ({
  kind: "APP_PAGE",
  headers: { "x-next-cache-tags": ["_N_T_/page", ...tags].join(",") },
});

function entry(tags: string[], timestamp = nextTime(), value = new Blob(["value"]).stream()) {
  return Promise.resolve({ value, tags, timestamp, stale: 300, revalidate: 900, expire: 3600 });
}

/** One process's handlers, called as Next.js calls them. The maximum staleness is 60 s. */
class Site {
  readonly clock = new FakeClock();
  readonly freshness = new Freshness(this.clock, 60);
  readonly warnings: string[] = [];
  readonly cache: SharedCache = {
    stamps: new Stamps(this.freshness, { info() {}, warn: (message) => this.warnings.push(message) }),
    memory: new Memory(2 ** 20),
    ready: () => Promise.resolve(),
  };
  readonly useCache = new UseCacheHandler(this.cache);

  constructor(complete = true) {
    const known = { shop: { types: ["product"], lists: ["product"], complete } };
    this.freshness.cover(new Coverage({ ...SUBSCRIPTION, known }));
  }

  request() {
    return new IncrementalHandler(this.cache);
  }

  /** Begins a fill, and gives the function that ends it. */
  async begin(key: string, value: { kind: string } | null, tags: string[] = []) {
    const handler = this.request();
    this.clock.advance(0.01);
    await handler.get(key, { tags });
    return () => handler.set(key, value, { tags });
  }

  async fill(key: string, value: { kind: string } | null, tags: string[] = []) {
    const end = await this.begin(key, value, tags);
    await end();
  }

  async holds(key: string, context = {}) {
    const found = await this.request().get(key, context);
    return found !== null && found.lastModified !== -1;
  }

  /** Lets time pass while the relay is working. */
  wait(seconds: number) {
    this.clock.advance(seconds);
    this.freshness.vouch("shop", this.clock.now());
  }
}

test("next: an entry is kept until one of its tags, or its source's, is invalidated", async () => {
  const site = new Site();
  await site.fill("a", page(A));
  await site.fill("b", page(B));
  await site.fill("fetch", { kind: "FETCH" }, [A]);
  await site.useCache.set("call", entry([A]));
  const held = async () => [
    ...(await Promise.all(["a", "b", "fetch"].map((key) => site.holds(key)))),
    (await site.useCache.get("call")) !== undefined,
  ];
  site.wait(1e6);
  assert.deepEqual(await held(), [true, true, true, true]);
  site.freshness.invalidate([A]);
  assert.deepEqual(await held(), [false, true, false, false]);
  site.freshness.invalidate(["shop"]);
  assert.equal(await site.holds("b"), false);
});

test("next: what was filled before the reader's first position is not served", async () => {
  const site = new Site();
  await site.fill("a", page(A));
  site.freshness.invalidateAll();
  assert.equal(await site.holds("a"), false);
});

test("next: a change during a fill outdates it, even if no get came first", async () => {
  const site = new Site();
  const [end, unasked, timestamp] = [await site.begin("a", page(A)), site.request(), nextTime()];
  site.freshness.invalidate([A]);
  await end();
  await unasked.set("unasked", page(A));
  await site.useCache.set("call", entry([A], timestamp));
  assert.deepEqual([await site.holds("a"), await site.holds("unasked")], [false, false]);
  assert.equal(await site.useCache.get("call"), undefined);
  site.wait(1);
  await site.useCache.set("call", entry([A]));
  assert.notEqual(await site.useCache.get("call"), undefined);
});

test("next: a page is checked from the start of a fill that it may have joined, directly or not", async () => {
  const site = new Site();
  const endInner = await site.begin("inner", { kind: "FETCH" }, [A]);
  site.freshness.invalidate([A, B]);
  const endOuter = await site.begin("outer", { kind: "FETCH" }, [A]);
  await endInner();
  const ends = [await site.begin("joined", page(A)), await site.begin("unrelated", page(B))];
  await endOuter();
  for (const end of ends) await end();
  assert.deepEqual(await Promise.all(["outer", "joined", "unrelated"].map((key) => site.holds(key))), [
    false,
    false,
    true,
  ]);
});

test("next: fills that never end, or that keep overlapping, don't stop pages from being kept", async () => {
  const site = new Site();
  await site.begin("abandoned", { kind: "FETCH" }, [A]);
  let end = await site.begin("first", { kind: "FETCH" }, [A]);
  site.freshness.invalidate([A]);
  for (let n = 0; n < 10; n++) {
    const next = await site.begin(`fetch ${n}`, { kind: "FETCH" }, [A]);
    await end();
    end = next;
  }
  const endPage = await site.begin("a", page(A));
  await end();
  await endPage();
  assert.equal(await site.holds("a"), true);
});

test("next: a page is no fresher than the data that was served while it rendered", async () => {
  const site = new Site();
  await site.fill("fetch", { kind: "FETCH" }, [A]);
  await site.useCache.set("call", entry([B]));
  site.clock.advance(50);
  const values = { a: page(A), b: page(B), old: { kind: "PAGES" }, unrelated: page(product(3)) };
  const ends = await Promise.all(Object.entries(values).map(([key, value]) => site.begin(key, value)));
  assert.ok((await site.holds("fetch")) && (await site.useCache.get("call")));
  for (const end of ends) await end();
  const held = () => Promise.all(Object.keys(values).map((key) => site.holds(key)));
  assert.deepEqual(await held(), [true, true, true, true]);
  site.clock.advance(11);
  assert.deepEqual(await held(), [false, false, false, true]);
});

test("next: a render is not kept if what it may contain has been forgotten", async () => {
  const site = new Site();
  const end = await site.begin("a", page(A));
  const { stamps } = site.cache;
  for (let n = 0; n <= 10_000; n++)
    stamps.served({ tags: [B], hasAllTags: true, since: stamps.now(), reads: new Map() });
  await end();
  assert.equal(await site.holds("a"), false);
});

test("next: the old page that a failed regeneration stores keeps its stamp, with new times", async () => {
  const site = new Site();
  await site.fill("a", page(A));
  site.clock.advance(50);
  const handler = site.request();
  await handler.set("a", (await handler.get("a"))!.value, { cacheControl: { revalidate: 3 } });
  assert.deepEqual((await site.request().get("a"))?.cacheControl, { revalidate: 3 });
  site.clock.advance(11);
  assert.equal(await site.holds("a"), false);
});

test("next: a value that may lack tags goes at any change, or at the maximum staleness", async () => {
  for (const value of [{ kind: "PAGES" }, null, page(...Array.from({ length: 128 }, (_, n) => product(n + 10)))]) {
    const site = new Site();
    await site.fill("a", value);
    assert.equal(await site.holds("a"), true);
    site.freshness.invalidate([A]);
    assert.equal(await site.holds("a"), false);
    await site.fill("a", value);
    site.wait(61);
    assert.equal(await site.holds("a"), false);
  }
});

test("next: a fetch is checked against the tags of whoever asks for it", async () => {
  const site = new Site();
  await site.fill("fetch", { kind: "FETCH" }, [A]);
  site.freshness.invalidate([B]);
  assert.equal(await site.holds("fetch", { tags: [A] }), true);
  assert.equal(await site.holds("fetch", { tags: [B] }), false);
});

test("next: a misspelt tag is reported once, and never stale for long", async () => {
  const site = new Site();
  for (const tag of [resourceTag("shop", "products", 1), listTag("shop", "all"), listTag("shoq", "product")]) {
    await site.fill("a", page(tag));
    assert.deepEqual([await site.holds("a"), await site.holds("a")], [false, false]);
  }
  assert.equal(site.warnings.length, 3);
  assert.match(site.warnings[0]!, /no type 'products'. Its types are 'product'/);

  const open = new Site(false);
  await open.fill("a", page(resourceTag("shop", "products", 1)));
  assert.equal(await open.holds("a"), true);
  open.wait(61);
  assert.equal(await open.holds("a"), false);
});

test("next: the site's own tags and paths need no relay, and can be revalidated", async () => {
  const site = new Site();
  await site.fill("a", page("posts", "post:1"));
  await site.fill("fetch", { kind: "FETCH" });
  await site.useCache.set("call", entry(["posts"]));
  site.clock.advance(1e6);
  await site.request().revalidateTag("_N_T_/other");
  assert.equal(await site.holds("a"), true);
  assert.equal(await site.holds("fetch", { softTags: ["_N_T_/page"] }), true);
  assert.equal(await site.holds("fetch", { softTags: ["_N_T_/other"] }), false);
  assert.notEqual(await site.useCache.get("call", ["_N_T_/page"]), undefined);
  assert.equal(await site.useCache.get("call", ["_N_T_/other"]), undefined);
  await site.useCache.updateTags(["posts"]);
  assert.equal(await site.holds("a"), false);
  assert.equal(await site.useCache.get("call"), undefined);
  assert.deepEqual(site.warnings, []);
});

test("next: a get waits for a pending set, gives a new stream each time, and never part of a value", async () => {
  const { useCache } = new Site();
  void useCache.set("call", entry([A]));
  for (const found of await Promise.all([useCache.get("call"), useCache.get("call")])) {
    assert.deepEqual([await text(found!.value), found!.revalidate], ["value", 900]);
  }
  const broken = new ReadableStream({ pull: (controller) => controller.error(new Error("broken")) });
  await useCache.set("broken", entry([A], nextTime(), broken));
  await useCache.set("failed", Promise.reject(new Error("failed")));
  assert.deepEqual([await useCache.get("broken"), await useCache.get("failed")], [undefined, undefined]);
});

test("next: memory is bounded in bytes, and the least recently used value goes", () => {
  const memory = new Memory<object>(25_000);
  memory.set("a", { html: "x".repeat(10_000) });
  memory.set("b", { segments: new Map([["/", Buffer.alloc(10_000)]]) });
  memory.get("a");
  memory.set("c", { body: Buffer.alloc(10_000) });
  memory.set("huge", { body: Buffer.alloc(30_000) });
  assert.deepEqual(
    ["a", "b", "c", "huge"].filter((key) => memory.get(key)),
    ["a", "c"],
  );
});

test("next: withRefetch keeps the config, and refuses one that it would break", () => {
  const config = withRefetch({ basePath: "/shop" });
  assert.equal(config.basePath, "/shop");
  assert.ok([config.cacheHandler, ...Object.values(config.cacheHandlers)].every(existsSync));
  assert.throws(() => withRefetch({ cacheHandler: "mine.js" }), /its own `cacheHandler`/);
  assert.throws(() => withRefetch(() => ({})), /inside it/);
});
