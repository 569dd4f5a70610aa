/**
 * What a stream's events mean for freshness.
 *
 * The relay's times are turned into ours with no trust that the two clocks agree, or that an event has just been sent.
 * A connection's first event was composed after its request left. So pairing that event's time with the request's gives
 * an offset that can only make the relay's times look older than they are, however long an event waits to be read.
 */

import { type Freshness, keysLabel } from "./freshness.js";
import { type Heartbeat, type Invalidation, type Message, parseMessage } from "./messages.js";

/** The relay rounds its times. */
const SLACK_SECONDS = 0.01;
/** A slow link must not be asked for one new connection after another. */
const SETTLED_SECONDS = 30;
/** Clocks drift, so an offset is good for only this long. */
const OFFSET_SECONDS = 3600;
/** The relay refuses a request whose headers pass 64 KiB. */
const MAX_POSITION_LENGTH = 60_000;
/** This is well above a batch of 1,000 resources with the longest names. */
const MAX_EVENT_LENGTH = 64 * 2 ** 20;

interface Connection {
  readonly requestedAt: number;
  /** By the relay's clock. */
  firstSentAt?: number;
  unfinishedLine: string;
  id?: string;
  data?: string;
}

export class Stream {
  readonly #freshness: Freshness;
  /** Every event up to here has been applied. */
  #position: string | undefined;
  #connection: Connection = { requestedAt: 0, unfinishedLine: "" };
  /** The last `fresh_as_of` of each source, whether or not it was believed. */
  readonly #lastFreshAsOf = new Map<string, number>();

  constructor(freshness: Freshness) {
    this.#freshness = freshness;
  }

  /** Whether this connection has brought an event. */
  get isLive(): boolean {
    return this.#connection.firstSentAt !== undefined;
  }

  /** Call this just before each request. Returns the `Last-Event-ID` to send, if any. */
  connecting(): string | undefined {
    this.#connection = { requestedAt: this.#freshness.clock.now(), unfinishedLine: "" };
    if (this.#position && this.#position.length > MAX_POSITION_LENGTH) this.forgetPosition();
    return this.#position;
  }

  /** The next connection will start from the present, and its first event will invalidate everything. */
  forgetPosition(): void {
    this.#position = undefined;
  }

  /** Takes the next piece of the stream, cut anywhere. False asks for a new connection, and so does an error. */
  receive(text: string): boolean {
    const connection = this.#connection;
    const lines = text.split("\n");
    lines[0] = connection.unfinishedLine + lines[0];
    connection.unfinishedLine = lines.pop()!;
    try {
      if (connection.unfinishedLine.length + (connection.data?.length ?? 0) > MAX_EVENT_LENGTH) {
        throw new RangeError("It is over 64 MiB.");
      }
      return lines.every((line) => this.#receiveLine(line.trimEnd()));
    } catch (cause) {
      // The event may have named anything, and from this position it would only be sent again.
      this.forgetPosition();
      throw new Error(`It sent an event that is not a Refetch message (${String(cause)})`, { cause });
    }
  }

  #receiveLine(line: string): boolean {
    const connection = this.#connection;
    const { data } = connection;
    if (line.startsWith("id:")) {
      connection.id = line.slice("id:".length).trimStart();
      if (/[^ -~]/.test(connection.id)) throw new TypeError("Its id could not be sent in a header.");
    } else if (line.startsWith("data:")) {
      connection.data = `${data ?? ""}${line.slice("data:".length)}\n`;
    } else if (line === "" && data !== undefined) {
      connection.data = undefined;
      return this.#apply(parseMessage(data));
    }
    return true;
  }

  #apply(message: Message): boolean {
    const freshness = this.#freshness;
    const connection = this.#connection;
    // With no position, changes from before this event will never be announced.
    if (this.#position === undefined) freshness.invalidateAll();
    if ("tags" in message) freshness.invalidate(message.tags);
    if (message.type === "resources.invalidated") {
      const { source, resources, lists } = message;
      freshness.invalidate(
        new Set(resources.filter(({ key }) => key === null).map(({ type }) => keysLabel(source, type))),
      );
      freshness.learn(source, [...new Set(resources.map(({ type }) => type))], lists);
    } else if (message.type === "source.heartbeat") {
      freshness.learn(message.source, [], []);
    }
    this.#position = connection.id || this.#position;

    const now = freshness.clock.now();
    const sentAt = seconds(message.timestamp);
    const firstSentAt = (connection.firstSentAt ??= sentAt);
    const toOurTime = (time: number) => connection.requestedAt + (time - firstSentAt) - SLACK_SECONDS;
    const freshAsOf = "freshAsOf" in message ? this.#newFreshAsOf(message) : undefined;
    const delay = now - toOurTime(sentAt);
    // An event can't come before it is sent, so one of the clocks has jumped.
    if (delay < 0) return false;
    // A time from outside this connection may have been read before the relay's clock was set back.
    if ("source" in message && freshAsOf !== undefined && firstSentAt <= freshAsOf && freshAsOf <= sentAt) {
      freshness.vouch(message.source, toOurTime(freshAsOf));
    }
    // A long delay may be the relay's clock set back, which a new offset will show.
    return now - connection.requestedAt < (delay > freshness.maxStaleness / 4 ? SETTLED_SECONDS : OFFSET_SECONDS);
  }

  /** Each time is judged once. One from a clock that ran ahead would otherwise come to vouch for a dead feed. */
  #newFreshAsOf({ source, freshAsOf }: Heartbeat | Invalidation): number | undefined {
    if (!freshAsOf || seconds(freshAsOf) === this.#lastFreshAsOf.get(source)) return undefined;
    this.#lastFreshAsOf.set(source, seconds(freshAsOf));
    return seconds(freshAsOf);
  }
}

function seconds(time: Date): number {
  return time.getTime() / 1000;
}
