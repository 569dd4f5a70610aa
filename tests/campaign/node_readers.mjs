// The TypeScript client's caches, read on behalf of node_caches.py. Each line in or out is one JSON object.
import { AsyncLocalStorage } from "node:async_hooks";
import { createInterface } from "node:readline";

const { client, subscription, type, maxStaleness, sabotage } = JSON.parse(process.argv[2]);
const { Cache, resourceTag, sourceTag } = await import(client);

if (sabotage === "no_inherited_tags") {
  // A nested `get` runs as if no load had called it, so it has nowhere to pass its tags.
  const outsideAnyLoad = AsyncLocalStorage.snapshot();
  const { get } = Cache.prototype;
  Cache.prototype.get = function (...rest) {
    return outsideAnyLoad(() => get.apply(this, rest));
  };
}

const send = (message) => process.stdout.write(`${JSON.stringify(message)}\n`);
const loads = new Map();
let nextLoad = 0;

function load({ kind, id }) {
  send({ load: nextLoad, kind, id });
  return new Promise((resolve) => loads.set(nextLoad++, resolve));
}

const getItem = (cache, item) => cache.get(item.source, type, item.id, () => load(item));
const getPage = (cache, item, make) => cache.getTagged(item.id, [sourceTag(item.source)], make);

const readers = {
  plain: getItem,
  async nested(cache, item) {
    if (item.readFirst) await getItem(cache, item);
    return getPage(cache, item, () => getItem(cache, item));
  },
  "late tags": (cache, item) =>
    getPage(cache, item, async () => {
      const value = await load(item);
      cache.dependsOn(resourceTag(item.source, type, item.id));
      return value;
    }),
};

const logger = { info() {}, warn() {} }; // It would warn of every fault.
const caches = {};
for (const kind of Object.keys(readers)) {
  caches[kind] = await new Cache(...subscription, { maxStaleness, logger }).open();
}
setInterval(() => send({ connected: Object.values(caches).every((cache) => cache.problem === null) }), 100);

createInterface({ input: process.stdin })
  .on("line", async (line) => {
    const message = JSON.parse(line);
    if ("load" in message) {
      loads.get(message.load)(message.value);
      loads.delete(message.load);
    } else {
      // A read that fails ends the process, and with it the campaign.
      send({ read: message.read, value: await readers[message.kind](caches[message.kind], message) });
    }
  })
  .on("close", () => process.exit());
