/** Follows the stream, and connects again whenever that ends. It keeps the process alive only while someone waits. */

import { setTimeout as sleep } from "node:timers/promises";

import { Coverage } from "./core/coverage.js";
import { SubscriptionError } from "./core/errors.js";
import type { Freshness } from "./core/freshness.js";
import { Stream } from "./core/stream.js";
import { PositionRefusedError, type Relay } from "./relay.js";
import { Watchdog } from "./watchdog.js";

const TIMEOUT_SECONDS = 5;
const DEFAULT_HEARTBEAT_SECONDS = 2;
const FIRST_WAIT_MS = 250;
const LONGEST_WAIT_MS = 5000;

export interface Logger {
  info(message: string): void;
  warn(message: string): void;
}

export class Reader {
  /** Why the stream is not being followed, or null if it is. */
  problem: string | null = "The relay has not answered yet.";
  readonly #relay: Relay;
  readonly #freshness: Freshness;
  readonly #logger: Logger;
  readonly #stream: Stream;
  readonly #stopping = new AbortController();
  #connection: AbortController | undefined;
  /** Set if the relay refused the first attempt, until one succeeds. */
  #refusal: string | undefined;
  /** Resolves at the first event, the first failure or the timeout. */
  readonly #firstAttempt: Promise<void>;
  #endFirstAttempt: (() => void) | undefined;

  /** It starts at once. */
  constructor(relay: Relay, freshness: Freshness, logger: Logger) {
    this.#relay = relay;
    this.#freshness = freshness;
    this.#logger = logger;
    this.#stream = new Stream(freshness);
    this.#firstAttempt = new Promise((resolve) => {
      // This timer keeps the process alive for those who await `ready`.
      const timer = setTimeout(() => this.#endFirstAttempt?.(), TIMEOUT_SECONDS * 1000);
      this.#endFirstAttempt = () => {
        this.#endFirstAttempt = undefined;
        clearTimeout(timer);
        resolve();
      };
    });
    void this.#run();
  }

  /** Waits for the first attempt to connect. Rejects only if the relay itself has refused the subscription. */
  async ready(): Promise<void> {
    await this.#firstAttempt;
    if (this.#refusal) throw new SubscriptionError(this.#refusal);
  }

  stop(): void {
    this.#stopping.abort();
    this.#connection?.abort();
    this.#endFirstAttempt?.();
  }

  async #run(): Promise<void> {
    const { signal } = this.#stopping;
    let waitMs = FIRST_WAIT_MS;
    while (!signal.aborted) {
      const connection = (this.#connection = new AbortController());
      const watchdog = new Watchdog((seconds) => connection.abort(new Error(`It was silent for ${seconds} s.`)));
      try {
        await this.#follow(connection.signal, watchdog);
      } catch (error) {
        if (error instanceof PositionRefusedError) this.#stream.forgetPosition();
        if (!signal.aborted) this.#fail(connection.signal.aborted ? connection.signal.reason : error);
      } finally {
        watchdog.stop();
        connection.abort();
      }
      waitMs = this.problem === null ? FIRST_WAIT_MS : Math.min(2 * waitMs, LONGEST_WAIT_MS);
      // The wait is random, so that many processes don't retry in step.
      await sleep(waitMs * (0.25 + 0.75 * Math.random()), undefined, { ref: false });
    }
  }

  async #follow(signal: AbortSignal, watchdog: Watchdog): Promise<void> {
    watchdog.restart(TIMEOUT_SECONDS);
    const events: AsyncIterable<string> = await this.#relay.openStream(this.#stream.connecting(), signal);
    watchdog.restart(TIMEOUT_SECONDS);
    // Any later edit to the subscription ends the stream. If this were read first, an edit could be missed for good.
    const subscription = await this.#relay.readSubscription(signal);
    this.#freshness.cover(new Coverage(subscription));
    const silenceSeconds = TIMEOUT_SECONDS + 3 * (Number(subscription.heartbeat_seconds) || DEFAULT_HEARTBEAT_SECONDS);

    watchdog.restart(silenceSeconds);
    for await (const text of events) {
      watchdog.restart(silenceSeconds);
      const shouldContinue = this.#stream.receive(text);
      if (this.problem !== null && this.#stream.isLive) this.#succeed();
      if (!shouldContinue) return;
    }
    signal.throwIfAborted();
    if (!this.#stream.isLive) throw new Error("It ended the stream before any event.");
  }

  #succeed(): void {
    if (!this.#endFirstAttempt) this.#logger.info(`refetch-client: Following ${this.#relay.streamUrl}.`);
    this.problem = null;
    this.#refusal = undefined;
    this.#endFirstAttempt?.();
  }

  #fail(error: unknown): void {
    const isRefusal = error instanceof SubscriptionError;
    const problem = isRefusal ? error.message : `Can't follow ${this.#relay.streamUrl}. ${sentence(error)}`;
    if (isRefusal && (this.#refusal || this.#endFirstAttempt)) this.#refusal = problem;
    if (problem !== this.problem && !this.#refusal) {
      this.#logger.warn(
        `refetch-client: ${problem} Until that is mended, entries last ${this.#freshness.maxStaleness} s.`,
      );
    }
    this.problem = problem;
    this.#endFirstAttempt?.();
  }
}

function sentence(error: unknown): string {
  // When each of a host's addresses fails, Node gives an error with no message of its own.
  if (error instanceof AggregateError) return error.errors.map(sentence).join(" ");
  return (error instanceof Error ? error.message : String(error)).replace(/\.?$/, ".");
}
