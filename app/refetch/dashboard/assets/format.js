// Numbers, times and states as people read them. `now` is always the relay's, never the browser's.

import { h } from "./dom.js";

const TONES = { ok: "good", active: "good", told: "good", failing: "bad", disabled: "bad", paused: "warn", pending: "warn" };

export const number = (value) => value.toLocaleString("en-US");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const age = (time, now) => (Date.parse(now) - Date.parse(time)) / 1000;
export const utc = (time) => `${time.slice(0, 19).replace("T", " ")} UTC`;
export const took = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`);

export function span(seconds) {
  if (seconds < 1) return "under 1 s";
  if (seconds < 90) return `${Math.floor(seconds)} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

export function ago(time, now) {
  const seconds = age(time, now);
  return h("time", { datetime: time, title: utc(time) }, seconds < 1 ? "just now" : `${span(seconds)} ago`);
}

export const badge = (state, text = state) => h(`span.badge.${TONES[state] ?? "muted"}`, text);

/** One value of a row. Wide screens show the labels once, above the list. */
export const cell = (label, ...content) => h("div.cell", h("span.label", label), h("span", ...content));
export const columns = (...labels) => h("div.line.columns", { "aria-hidden": "true" }, labels.map((text) => h("span", text)));

/** A busy button is not `disabled`, which would drop the keyboard's focus. */
export const button = (text, busy, onclick) => h("button", { "aria-disabled": busy ? "true" : null, onclick }, text);

/** How the last action went. It is always there, since screen readers only announce changes to a region. */
export const outcome = (result) => h(`div.outcome.${result?.tone ?? "muted"}`, { role: "status" }, result?.content);
