// Events in against callbacks out, from the differences between the totals that this page has seen.

import { h } from "./dom.js";
import { span } from "./format.js";

const WINDOWS = [60, 120, 180, 240, 300];
// Feeds are read in bursts, so a rate over one refresh would only show the polling.
const SMOOTH_SECONDS = 10;
const SERIES = { events: "Events in", callbacks: "Callbacks out" };

/** Returns `samples` with one more, and without those that have left the chart. */
export function sampled(samples, status) {
  const at = Date.parse(status.now) / 1000;
  const last = samples.at(-1);
  if (last && at <= last.at) return samples;
  const totals = {
    events: status.sources.reduce((sum, source) => sum + source.events_read, 0),
    callbacks: status.subscriptions.delivered,
  };
  const sample = { at, totals, sums: {}, rates: last && {} };
  const start = samples.findLast((earlier) => at - earlier.at >= SMOOTH_SECONDS) ?? samples[0];
  for (const name in SERIES) {
    // A total falls when a subscription or a source is removed.
    sample.sums[name] = last ? last.sums[name] + Math.max(0, totals[name] - last.totals[name]) : 0;
    if (last) sample.rates[name] = (sample.sums[name] - start.sums[name]) / (at - start.at);
  }
  return [...samples.filter((earlier) => at - earlier.at <= WINDOWS.at(-1)), sample];
}

const rate = (value) => value.toLocaleString("en-US", { maximumFractionDigits: value < 10 ? 1 : 0 });

function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= value);
}

export function chartView(samples) {
  const points = samples.filter((sample) => sample.rates);
  const last = points.at(-1);
  const seconds = WINDOWS.find((width) => !last || last.at - points[0].at <= width) ?? WINDOWS.at(-1);
  const top = ceiling(Math.max(1, ...points.flatMap((point) => Object.values(point.rates))));
  const x = (point) => (100 - ((last.at - point.at) / seconds) * 100).toFixed(2);
  const y = (value) => (100 - (value / top) * 100).toFixed(2);
  const line = (name) => `M${points.map((point) => `${x(point)} ${y(point.rates[name])}`).join("L")}`;
  const label = `Events in and callbacks out a second, over the last ${span(seconds)}`;
  return [
    h(
      "div.legend",
      Object.entries(SERIES).map(([name, text]) =>
        h(`div.${name}`, h("span.muted", text), h("strong", last ? `${rate(last.rates[name])}/s` : "–")),
      ),
    ),
    h(
      "div.plot",
      h("div.ticks", { "aria-hidden": "true" }, [top, top / 2, 0].map((value) => h("span", rate(value)))),
      h(
        "svg",
        { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label },
        [0, 50, 100].map((level) => h("line", { x1: 0, x2: 100, y1: level, y2: level })),
        last && h("path.area.events", { d: `${line("events")}V100H${x(points[0])}Z` }),
        last && Object.keys(SERIES).map((name) => h(`path.${name}`, { d: line(name) })),
      ),
      h(
        "div.times",
        h("span", `${span(seconds)} ago`),
        h("span", points.length < 8 && "fills in as you watch"),
        h("span", "now"),
      ),
    ),
  ];
}
