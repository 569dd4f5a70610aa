/** The public class, against a scripted relay on loopback. */

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { Readable } from "node:stream";
import { test, type TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

import { Cache, type CacheOptions, listTag, resourceTag, type Tag } from "../src/index.js";
import { Watchdog } from "../src/watchdog.js";
import { change, event, message, SUBSCRIPTION } from "./wire.js";

const PROBLEM = "application/problem+json";

async function start(t: TestContext, options: CacheOptions = {}) {
  const relay = {
    subscription: SUBSCRIPTION,
    /** The status and the type of the next replies to requests for the stream. */
    refusals: [] as [number, string][],
    positions: [] as unknown[],
    stream: undefined as ServerResponse | undefined,
    send(type: string, data: object) {
      relay.stream?.write(event("p", message(type, Date.now() / 1000, { source: "shop", ...data })));
    },
    change: (id: string) => relay.send("resources.invalidated", change([{ type: "product", id }])),
  };
  const server = createServer((request, response) => {
    if (!request.url?.endsWith("/stream")) {
      response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(relay.subscription));
      return;
    }
    relay.positions.push(request.headers["last-event-id"]);
    const refusal = relay.refusals.shift();
    if (refusal) {
      response.writeHead(refusal[0], { "content-type": refusal[1] }).end('{"detail": "It is paused."}');
    } else {
      relay.stream = response.writeHead(200, { "content-type": "text/event-stream; charset=utf-8" });
      relay.send("source.heartbeat", {});
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const logs: string[] = [];
  const log = (line: string) => logs.push(line);
  const cache = new Cache(url, "sub", "rft_token", { logger: { info: log, warn: log }, ...options });
  t.after(() => {
    cache.close();
    server.close().closeAllConnections();
  });
  const product = (id: string | number, value: unknown) => cache.get("shop", "product", id, () => value);
  return { relay, url, cache, logs, product };
}

async function eventually(check: () => unknown): Promise<void> {
  for (let attempt = 0; !(await check()); attempt++) {
    assert.ok(attempt < 3000, `Never true: ${String(check)}`);
    await sleep(5);
  }
}

test("a change drops a resource, and the pages that read it or depend on it", async (t) => {
  const { relay, cache, product } = await start(t);
  const tags = [listTag("erp", "order")];
  const pages = (value: string) => [
    cache.getTagged("reads", tags, () => sleep(1).then(() => product("é", value))),
    cache.getTagged("declares", tags, async () => {
      await sleep(1);
      cache.dependsOn(resourceTag("shop", "product", "é"));
      return value;
    }),
    cache.getTagged("unrelated", tags, () => product(2, value)),
  ];
  await Promise.all(pages("old"));
  assert.deepEqual(await Promise.all([...pages("new"), product("2", "new")]), ["old", "old", "old", "old"]);
  relay.change("é");
  await eventually(async () => (await product("é", "new")) === "new");
  assert.deepEqual(await Promise.all(pages("new")), ["new", "new", "old"]);
  cache.invalidate(resourceTag("shop", "product", 2));
  assert.deepEqual(await Promise.all(pages("new")), ["new", "new", "new"]);
  assert.equal(cache.problem, null);
});

test("a thenable that works only when awaited is part of its load", async (t) => {
  const { cache, product } = await start(t);
  const lazy = (value: string): PromiseLike<unknown> => ({ then: (...both) => product(1, value).then(...both) });
  await cache.get("erp", "order", 1, () => lazy("old"));
  cache.invalidate(resourceTag("shop", "product", 1));
  assert.equal(await cache.get("erp", "order", 1, () => lazy("new")), "new");
});

test("a hung load is passed over after loadTimeout", async (t) => {
  const { product } = await start(t, { loadTimeout: 0.01 });
  let finish: (value: string) => void = assert.fail;
  const hung = product(1, new Promise((resolve) => (finish = resolve)));
  assert.equal(await product(1, "second"), "second");
  finish("first");
  assert.deepEqual([await hung, await product(1, "third")], ["first", "second"]);
});

test("what can be read only once is refused, and anything else is kept", async (t) => {
  const { product } = await start(t);
  const generator = (function* () {})();
  const asyncGenerator = (async function* () {})();
  for (const value of [
    generator,
    asyncGenerator,
    [].values(),
    new Response(""),
    new ReadableStream(),
    Readable.from([]),
  ]) {
    await assert.rejects(product(1, value), { name: "TypeError", message: /only once/ });
  }
  for (const [id, value] of [undefined, null, new Map(), new Blob([]), { next: "/2", bodyUsed: 1 }].entries()) {
    await product(id, value);
    assert.equal(await product(id, "other"), value);
  }
});

test("the relay's own refusal is final", async (t) => {
  const { relay, cache } = await start(t);
  relay.subscription = { ...SUBSCRIPTION, target: "pull" };
  const causes = { 401: /does not know the token/, 403: /not that of/, 404: /no stream at/, 409: /target = "pull"/ };
  for (const [status, message] of Object.entries(causes)) {
    relay.refusals.push([Number(status), PROBLEM]);
    await assert.rejects(cache.open(), { name: "SubscriptionError", message });
  }
});

test("with no `open`, the first `get` reports the refusal", async (t) => {
  const { relay, product } = await start(t);
  relay.refusals.push([401, PROBLEM]);
  await assert.rejects(product(1, "v"), { name: "SubscriptionError" });
});

test("a proxy's answer, an outage or a pause lets a service start", async (t) => {
  const { relay, cache, product, logs } = await start(t);
  for (const refusal of [
    [503, PROBLEM],
    [409, PROBLEM],
    [401, "text/html"],
    [404, "text/html"],
  ] as const) {
    cache.close();
    relay.refusals.push([...refusal]);
    await cache.open();
    assert.match(cache.problem!, new RegExp(`answered ${refusal[0]}`));
  }
  assert.deepEqual([await product(1, "a"), await product(1, "b")], ["a", "a"]);
  await eventually(() => cache.problem === null);
  assert.equal(await product(1, "b"), "b");
  assert.match(logs.slice(-2).join("\n"), /404.*entries last 300 s.\n.*Following/);
});

test("it resumes from its position, and goes without one that is refused", async (t) => {
  const refuseWith = async (status: number) => {
    const { relay, product } = await start(t);
    await product(1, "old");
    relay.refusals.push([status, "text/plain"]);
    relay.stream?.end();
    await eventually(async () => (await product(1, "new")) === "new");
    assert.deepEqual(relay.positions, [undefined, "p", undefined]);
  };
  await Promise.all([400, 413, 431, 494].map(refuseWith));
});

test("a blocked thread is not taken for a silent relay", (t) => {
  const silences: number[] = [];
  const watchdog = new Watchdog((seconds) => silences.push(seconds));
  t.mock.timers.enable({ apis: ["setTimeout"] });
  watchdog.restart(5);
  t.mock.timers.tick(5000);
  // This stands for the data that was waiting in the socket.
  watchdog.restart(6);
  t.mock.timers.tick(6000);
  assert.deepEqual(silences, []);
  t.mock.timers.tick(100);
  assert.deepEqual(silences, [6]);
});

test("a process that never closes its cache still exits", async (t) => {
  const { url } = await start(t);
  const program = `
    import { Cache } from "${new URL("../src/index.js", import.meta.url).href}";
    const cache = new Cache("${url}", "sub", "rft_token");
    console.log(await cache.get("shop", "product", 1, () => "v"), cache.problem);`;
  const { stdout } = await promisify(execFile)(process.execPath, ["--input-type=module", "-e", program], {
    timeout: 30_000,
  });
  assert.equal(stdout, "v null\n");
});

test("bad arguments are refused", async (t) => {
  const { cache, url, product } = await start(t);
  for (const bad of ["", "relay", "ftp://relay", "http://user:password@relay", "http://relay?x", "http://relay:port"]) {
    assert.throws(() => new Cache(bad, "sub", "token"), TypeError);
  }
  assert.throws(() => new Cache(url, "sub", undefined as never), /token is missing/);
  assert.throws(() => new Cache(url, "sub", "a\nb"), /line break/);
  assert.throws(() => new Cache(url, "sub", "token", { maxAge: NaN }), RangeError);
  assert.throws(() => new Cache(url, "sub", "token", { max_age: 1 } as CacheOptions), /no option `max_age`/);
  await assert.rejects(product(undefined as never, "v"), TypeError);
  await assert.rejects(cache.get("shop", "product", 1, Promise.resolve() as never), /must be a function/);
  for (const tags of [[], "shop", ["shop:product:1"]]) {
    await assert.rejects(cache.getTagged("page", tags as Tag[], String), TypeError);
  }
  assert.throws(() => cache.dependsOn(listTag("shop", "product")), /only inside a `load`/);
  cache.close();
  await assert.rejects(product(1, "v"), /closed/);
});
