import assert from "node:assert/strict";
import { test } from "node:test";

import { isTag, subjectOf } from "../src/core/tags.js";
import { keyTag, listTag, resourceTag, sourceTag } from "../src/index.js";

test("tags are spelled as the relay spells them", () => {
  assert.equal(resourceTag("shop", "product", "a b,c:!'()*~é"), "shop:product:id:a%20b%2Cc%3A%21%27%28%29%2A~%C3%A9");
  assert.deepEqual(
    [sourceTag("shop"), keyTag("shop", "product", 7), resourceTag("shop", "list", 2n ** 64n), listTag("shop", "id")],
    ["shop", "shop:product:key:7", "shop:list:id:18446744073709551616", "shop:list:id"],
  );
  assert.equal(resourceTag("s", "t", "x".repeat(193)).includes("="), false);
  assert.match(resourceTag("s", "t", "x".repeat(194)), /^s:t:id:x{160}=[0-9a-f]{32}$/);
});

test("a tag is never read back as something else, wherever it was shortened", () => {
  for (let length = 1; length < 220; length++) {
    const type = "t".repeat(length);
    const tag = keyTag("shop", type, "é".repeat(40));
    assert.ok(isTag(tag));
    const whole = { kind: "key", source: "shop", type, name: undefined };
    assert.deepEqual(subjectOf(tag), length <= 157 ? whole : { kind: "unreadable", source: "shop" });
  }
});

test("an id that can't be the feed's is refused", () => {
  for (const id of ["", 1.5, 2 ** 53, NaN, undefined, null, {}]) {
    assert.throws(() => resourceTag("shop", "product", id as string), TypeError);
  }
});
