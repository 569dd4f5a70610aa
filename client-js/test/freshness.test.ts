import assert from "node:assert/strict";
import { test } from "node:test";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

import { Coverage } from "../src/core/coverage.js";
import { Freshness } from "../src/core/freshness.js";
import { resourceRequest } from "../src/core/requests.js";
import { Store } from "../src/core/store.js";
import { Stream } from "../src/core/stream.js";
import { listTag, resourceTag } from "../src/index.js";
import { FakeClock } from "./fake-clock.js";
import { change, event, message, SUBSCRIPTION } from "./wire.js";

const product = (id: string | number) => resourceTag("shop", "product", id);

function covered(subscription = {}, clock = new FakeClock(), maxStaleness = 60) {
  const freshness = new Freshness(clock, maxStaleness, 10);
  freshness.cover(new Coverage({ ...SUBSCRIPTION, ...subscription }));
  return freshness;
}

test("tags can be checked since a moment, for values that are kept elsewhere", () => {
  const clock = new FakeClock();
  const freshness = covered({}, clock);
  const before = freshness.now();
  freshness.invalidate([product(1)]);
  assert.equal(freshness.isValid([product(1)], before), false);
  assert.equal(freshness.isValid([product(1)], freshness.now()), true);
  assert.equal(freshness.isValid([product(2)], before), true);
  clock.advance(60);
  assert.equal(freshness.isValid([product(2)], before), false);
  freshness.vouch("shop", clock.now());
  assert.equal(freshness.isValid([product(2)], before), true);
  freshness.invalidate(Array.from({ length: 10 }, () => product(3)));
  assert.equal(freshness.isValid([product(2)], before), false);
});

test("a shortened tag is checked against the filter like any other", () => {
  const long = "é".repeat(100);
  const known = { shop: { types: ["product"], lists: [long], complete: true } };
  const freshness = covered({ resource_ids: [long], known });
  assert.equal(freshness.objection([product(long), listTag("shop", long)]), undefined);
  assert.match(freshness.objection([product(`${long}x`)])!, /`resource_ids` leave out/);
  assert.match(freshness.objection([listTag("shop", `${long}x`)])!, /has no list/);
  assert.match(freshness.objection([resourceTag("shop", "products", long)])!, /has no type 'products'/);
});

test("an event may be cut anywhere", () => {
  const freshness = covered();
  const stream = new Stream(freshness);
  stream.connecting();
  stream.receive(event("1", message("source.heartbeat", 0, { source: "shop", fresh_as_of: null })));
  const before = freshness.now();
  const data = { source: "shop", ...change([{ type: "product", id: "1" }]) };
  for (const character of event("2", message("resources.invalidated", 0, data)).replaceAll("\n", "\r\n")) {
    assert.equal(stream.receive(character), true);
  }
  assert.deepEqual([freshness.isValid([product(1)], before), freshness.isValid([product(2)], before)], [false, true]);
  assert.equal(stream.connecting(), "2");
});

for (const [outerLimit, innerLimit] of [[60, 20] as const, [20, 60] as const]) {
  test(`a value made from another cache's lasts until too stale for either (${outerLimit}, ${innerLimit})`, async () => {
    const clock = new FakeClock();
    const limits = { maxAge: 600, maxEntries: 10, loadTimeout: 30 };
    const outerFreshness = covered({ follows: ["erp"] }, clock, outerLimit);
    const outer = new Store(outerFreshness, limits);
    const inner = new Store(covered({}, clock, innerLimit), limits);
    const getInner = () => inner.miss(resourceRequest("shop", "product", 1, () => "v"));
    await getInner();
    clock.advance(10);
    await outer.miss(resourceRequest("erp", "order", 1, getInner));
    clock.advance(9);
    outerFreshness.vouch("erp", clock.now());
    assert.equal(await outer.hit("erp", "order", "1"), "v");
    clock.advance(1);
    assert.equal(outer.hit("erp", "order", "1"), undefined);
  });
}

test("`dependsOn` is refused in another cache's load, which would never hear of the tag", async () => {
  const limits = { maxAge: 600, maxEntries: 10, loadTimeout: 30 };
  const [one, other] = [new Store(covered(), limits), new Store(covered(), limits)];
  const request = resourceRequest("erp", "order", 1, () => other.dependsOn([product(1)]));
  await assert.rejects(one.miss(request), /only inside a `load` of this cache/);
});

test("memory is bounded beside a load that never ends", async () => {
  setFlagsFromString("--expose-gc");
  const collectGarbage = runInNewContext("gc") as () => void;
  const freshness = covered();
  const store = new Store(freshness, { maxAge: 600, maxEntries: 10, loadTimeout: 30 });
  let finish: (value: string) => void = assert.fail;
  const hung = store.miss(resourceRequest("erp", "order", 1, () => new Promise((resolve) => (finish = resolve))));
  let count = 0;
  const heapAfter = async (rounds: number) => {
    for (let round = 0; round < rounds; round++) {
      await store.miss(resourceRequest("shop", "product", count++, () => "v"));
      freshness.invalidate(Array.from({ length: 20 }, () => product(String(count++).padEnd(150, "x"))));
    }
    collectGarbage();
    return process.memoryUsage().heapUsed;
  };
  const before = await heapAfter(500);
  // The tags of these rounds alone take over 3 MB.
  const growth = (await heapAfter(1000)) - before;
  assert.ok(growth < 1_000_000, `The heap grew by ${growth} bytes.`);
  finish("late");
  assert.deepEqual([await hung, store.hit("erp", "order", "1")], ["late", undefined]);
});
