/** Runs the scenarios that the Python client also passes. client/scenarios/README.md gives their format. */

import assert from "node:assert/strict";
import { AsyncResource } from "node:async_hooks";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { setImmediate as settle } from "node:timers/promises";

import { Coverage } from "../src/core/coverage.js";
import { Freshness } from "../src/core/freshness.js";
import { resourceRequest, taggedRequest } from "../src/core/requests.js";
import { Store } from "../src/core/store.js";
import { Stream } from "../src/core/stream.js";
import { CycleError, keyTag, listTag, NotCoveredError, resourceTag, sourceTag, type Tag } from "../src/index.js";
import { FakeClock } from "./fake-clock.js";
import { change, event, isoTime, message, SUBSCRIPTION } from "./wire.js";

const FOLDER = new URL("../../../client/scenarios/", import.meta.url);
const OPTIONS = { max_staleness: 60, max_age: 600, max_entries: 100, load_timeout: 30, max_invalidations: 1000 };

type TagSpec = ["source", string] | ["list", string, string] | ["resource" | "key", string, string, string];
type Failure = { error: string; mentions?: string[] };
type State = "loads" | "joins" | { hit: string } | { result: string } | Failure;

/** Each kind of step has only some of these. */
interface Step {
  do: keyof typeof FIELDS;
  expect?: Record<string, State>;
  seconds: number;
  subscription?: object;
  sends?: string | null;
  source?: string;
  sent_ago?: number;
  fresh_ago?: number | null;
  id?: string;
  id_length?: number;
  reconnects?: boolean;
  resources: { type: string; id: string }[];
  lists?: string[];
  lines: string[];
  caller: string;
  resource?: [string, string, string];
  name: string;
  tags: TagSpec[];
  inside?: string;
  raises?: Failure;
  value: string;
}

interface Scenario {
  name: string;
  options?: Partial<typeof OPTIONS>;
  steps: Step[];
}

const EVENT_FIELDS = ["source", "sent_ago", "id", "id_length", "reconnects"];
const FIELDS = {
  advance: ["seconds"],
  step_relay_clock: ["seconds"],
  connect: ["subscription", "sends"],
  heartbeat: [...EVENT_FIELDS, "fresh_ago"],
  change: [...EVENT_FIELDS, "fresh_ago", "resources", "lists"],
  resync: EVENT_FIELDS,
  lines: ["lines", "reconnects"],
  get: ["caller", "resource", "name", "tags", "inside"],
  depends_on: ["caller", "tags", "raises"],
  finish: ["caller", "value"],
  fail: ["caller"],
  invalidate: ["tags"],
};

class LoadError extends Error {}
const ERRORS: Record<string, new () => Error> = { load: LoadError, not_covered: NotCoveredError, cycle: CycleError };

interface Caller {
  state: Exclude<State, Failure> | Error;
  load?: { scope: AsyncResource; resolve(value: string): void; reject(error: Error): void };
}

class Run {
  readonly #clock = new FakeClock();
  readonly #freshness: Freshness;
  readonly #store: Store;
  readonly #stream: Stream;
  readonly #callers = new Map<string, Caller>();
  #relayTime = 1_800_000_000;
  #step: Step | undefined;

  constructor(options: typeof OPTIONS) {
    const { max_age: maxAge, max_entries: maxEntries, load_timeout: loadTimeout } = options;
    this.#freshness = new Freshness(this.#clock, options.max_staleness, options.max_invalidations);
    this.#store = new Store(this.#freshness, { maxAge, maxEntries, loadTimeout });
    this.#stream = new Stream(this.#freshness);
  }

  async take(step: Step): Promise<void> {
    assertOnly(step, ["do", "expect", ...FIELDS[step.do]]);
    this.#step = step;
    this.#perform(step);
    await settle();
    for (const [name, expected] of Object.entries(step.expect ?? {})) {
      const { state } = this.#callers.get(name)!;
      if (typeof expected === "object" && "error" in expected) assertFailure(state, expected);
      else assert.deepEqual({ [name]: state }, { [name]: expected });
    }
  }

  /** Ends the loads that are still running, which would otherwise outlive the test. */
  async end(): Promise<void> {
    for (const { load } of this.#callers.values()) load?.reject(new LoadError());
    await settle();
    if ([...this.#callers.values()].some(({ state }) => state === "loads")) await this.end();
  }

  #perform(step: Step): void {
    const freshness = { fresh_as_of: step.fresh_ago == null ? null : isoTime(this.#relayTime - step.fresh_ago) };
    switch (step.do) {
      case "advance":
        this.#relayTime += step.seconds;
        return this.#clock.advance(step.seconds);
      case "step_relay_clock":
        this.#relayTime += step.seconds;
        return;
      case "connect": {
        const position = this.#stream.connecting() ?? null;
        if (step.sends !== undefined) assert.equal(position, step.sends);
        return this.#freshness.cover(new Coverage({ ...SUBSCRIPTION, ...step.subscription }));
      }
      case "heartbeat":
        return this.#send(step, "source.heartbeat", freshness);
      case "change":
        return this.#send(step, "resources.invalidated", { ...freshness, ...change(step.resources, step.lists) });
      case "resync":
        return this.#send(step, "source.resync", { reason: "manual" });
      case "lines":
        return this.#receive(step, step.lines.map((line) => `${line}\n`).join(""));
      case "get":
        return step.inside ? this.#loadOf(step.inside).scope.runInAsyncScope(() => this.#get(step)) : this.#get(step);
      case "depends_on": {
        const { scope } = this.#loadOf(step.caller);
        const call = () => scope.runInAsyncScope(() => this.#store.dependsOn(step.tags.map(tagOf)));
        const { raises } = step;
        return raises ? assert.throws(call, (error) => assertFailure(error, raises)) : call();
      }
      case "finish":
        return this.#loadOf(step.caller).resolve(step.value);
      case "fail":
        return this.#loadOf(step.caller).reject(new LoadError());
      case "invalidate":
        return this.#freshness.invalidate(step.tags.map(tagOf));
    }
  }

  #send(step: Step, type: string, data: object): void {
    const id = step.id_length ? "x".repeat(step.id_length) : (step.id ?? "p");
    const sentAt = this.#relayTime - (step.sent_ago ?? 0);
    this.#receive(step, event(id, message(type, sentAt, { source: step.source ?? "shop", ...data })));
  }

  #receive(step: Step, text: string): void {
    let reconnects = true;
    try {
      reconnects = !this.#stream.receive(text);
    } catch (error) {
      if (step.do !== "lines") throw error;
    }
    if (step.reconnects !== undefined) assert.equal(reconnects, step.reconnects);
  }

  #get(step: Step): void {
    const caller: Caller = { state: "joins" };
    this.#callers.set(step.caller, caller);
    const load = () =>
      new Promise<string>((resolve, reject) => {
        caller.state = "loads";
        caller.load = { scope: new AsyncResource("load"), resolve, reject };
      });
    const request = step.resource
      ? resourceRequest(...step.resource, load)
      : taggedRequest(step.name, step.tags.map(tagOf), load);
    (this.#store.miss(request) as Promise<string>).then(
      (value) => (caller.state = this.#step === step ? { hit: value } : { result: value }),
      (error: Error) => (caller.state = error),
    );
  }

  #loadOf(name: string): NonNullable<Caller["load"]> {
    const caller = this.#callers.get(name);
    assert.ok(caller?.load && caller.state === "loads", `${name} is not loading`);
    return caller.load;
  }
}

function tagOf(spec: TagSpec): Tag {
  if (spec[0] === "source") return sourceTag(spec[1]);
  if (spec[0] === "list") return listTag(spec[1], spec[2]);
  return { resource: resourceTag, key: keyTag }[spec[0]](spec[1], spec[2], spec[3]);
}

function assertOnly(value: object, fields: string[]): void {
  for (const field of Object.keys(value)) assert.ok(fields.includes(field), `The field ${field} is unknown.`);
}

function assertFailure(actual: unknown, expected: Failure): true {
  assertOnly(expected, ["error", "mentions"]);
  assert.ok(
    actual instanceof ERRORS[expected.error]!,
    `Expected ${expected.error}, and got ${JSON.stringify(actual)}.`,
  );
  for (const text of expected.mentions ?? []) assert.ok(actual.message.includes(text), actual.message);
  return true;
}

const files = readdirSync(FOLDER).filter((name) => name.endsWith(".json"));
assert.notEqual(files.length, 0);
for (const file of files) {
  for (const scenario of JSON.parse(readFileSync(new URL(file, FOLDER), "utf8")) as Scenario[]) {
    test(`${file}: ${scenario.name}`, async (t) => {
      assertOnly(scenario, ["name", "options", "steps"]);
      assertOnly(scenario.options ?? {}, Object.keys(OPTIONS));
      const run = new Run({ ...OPTIONS, ...scenario.options });
      t.after(() => run.end());
      for (const [index, step] of scenario.steps.entries()) {
        await run.take(step).catch((error: Error) => {
          assert.fail(`Step ${index + 1}, ${JSON.stringify(step)}: ${error.message}`);
        });
      }
    });
  }
}
