// Are caches fresh, and if not, why?

import { h } from "./dom.js";
import { age, count, number, span } from "./format.js";

// This far past its usual interval, a source or a subscription is worth a look even though nothing is failing.
const LATE_SECONDS = 120;
const MOST_REASONS = 4;
const STATES = ["failing", "disabled", "paused", "active"];

export const isLate = (one, now) =>
  one.fresh_as_of !== null && age(one.fresh_as_of, now) > one.interval_seconds + LATE_SECONDS;

/** Subscriptions that are keeping up go by id, so that rows don't swap places under the pointer. */
export function worstFirst(subscriptions, now) {
  const staleness = (one) => (one.fresh_as_of === null ? 0 : isLate(one, now) ? Date.parse(one.fresh_as_of) : 1e15);
  return [...subscriptions].sort(
    (a, b) => STATES.indexOf(a.state) - STATES.indexOf(b.state) || staleness(a) - staleness(b) || a.id.localeCompare(b.id),
  );
}

function sourceTrouble(source, now) {
  if (source.state === "failing") return { tone: "bad", text: "can’t be read", cause: source.last_error };
  if (source.fresh_as_of === null) return { tone: "warn", text: "has not been read to its end yet" };
  if (isLate(source, now)) return { tone: "warn", text: `was last read ${span(age(source.fresh_as_of, now))} ago` };
  return null;
}

function subscriptionTrouble(one, now) {
  const waiting = `${count(one.pending, "resource")} pending`;
  if (one.state === "failing") return { tone: "bad", text: `is failing, with ${waiting}`, cause: one.last_error };
  if (one.state === "disabled") return { tone: "bad", text: `is disabled, with ${waiting}`, cause: one.last_error };
  if (one.state === "paused") return { tone: "warn", text: `is paused, with ${waiting}` };
  // With nothing pending it is as fresh as its sources, which speak for themselves.
  if (one.pending && (one.fresh_as_of === null || isLate(one, now))) {
    return { tone: "warn", text: `is behind, with ${waiting}` };
  }
  return null;
}

export function judge({ sources, subscriptions, now }) {
  const reasons = [
    ...sources.map((source) => ({ source: source.name, ...sourceTrouble(source, now) })),
    ...worstFirst(subscriptions.worst, now).map((one) => ({ id: one.id, ...subscriptionTrouble(one, now) })),
  ].filter((reason) => reason.tone);
  reasons.sort((a, b) => (b.tone === "bad") - (a.tone === "bad"));
  const stopped = subscriptions.failing + subscriptions.disabled + subscriptions.paused;
  const unlisted = stopped - subscriptions.worst.filter((one) => one.state !== "active").length;
  const more = Math.max(0, reasons.length - MOST_REASONS) + unlisted;
  const verdict = (tone, title) => ({ tone, title, reasons: reasons.slice(0, MOST_REASONS), more });
  if (reasons[0]?.tone === "bad") return verdict("bad", "Some caches may be stale");
  if (!sources.length) return verdict("muted", "No sources yet");
  if (reasons.length) return verdict("warn", "Some caches may be behind");
  if (!subscriptions.total) return verdict("muted", "No subscribers yet");
  return verdict("good", "Caches are fresh");
}

function reassurance({ sources, subscriptions }) {
  if (!sources.length) return "The relay is running, and has no feed to read.";
  if (!subscriptions.total) return "The feeds are being read, and there is nobody to tell.";
  return "Every feed is being read, and every subscriber is keeping up.";
}

export function verdictView({ status, outage }, actions) {
  const { tone, title, reasons, more } = judge(status);
  const reasonView = ({ source, id, text, cause }) =>
    h(
      "li",
      { key: source ? `source ${source}` : `subscription ${id}` },
      source ? ["Source ", h("strong", source)] : h("button.link", { onclick: () => actions.reveal(id) }, id),
      ` ${text}.`,
      cause && h("span.cause", cause),
    );
  return [
    h(`h1.${outage ? "muted" : tone}`, outage ? "Freshness is unknown" : title),
    outage && h("p.muted", `At the last answer: ${title.toLowerCase()}.`),
    reasons.length ? h("ul", reasons.map(reasonView)) : !outage && h("p", reassurance(status)),
    more > 0 && h("p.muted", `And ${number(more)} more below.`),
    tallies(status),
  ];
}

function tallies({ sources, subscriptions, now }) {
  const tally = (label, value) => h("div", h("dt", label), h("dd", value));
  const times = [...sources, ...subscriptions.worst].map((one) => one.fresh_as_of).sort();
  return h(
    "dl",
    tally("Sources ok", `${sources.filter((source) => source.state === "ok").length} of ${sources.length}`),
    tally("Subscriptions active", `${number(subscriptions.active)} of ${number(subscriptions.total)}`),
    tally("Stalest", times.length && !times.includes(null) ? span(age(times[0], now)) : "not known"),
  );
}
