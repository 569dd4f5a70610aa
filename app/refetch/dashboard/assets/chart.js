// Events in and callbacks out, from the differences between the totals that this page has seen.

import { h } from "./dom.js";
import { span } from "./format.js";

const WINDOWS = [60, 120, 180, 240, 300];
// Feeds are read in bursts, so a rate over one refresh would only show the polling.
const SMOOTH_SECONDS = 10;
// A hidden tab or a sleeping laptop misses refreshes, just as an outage does.
const GAP_SECONDS = 15;
const SERIES = { events: "Events in", callbacks: "Callbacks out" };

/** Returns `samples` with one more, and without those that have left the chart. No rate spans two runs of samples. */
export function sampled(samples, status, afterOutage) {
  const at = Date.parse(status.now) / 1000;
  const last = samples.at(-1);
  // Replicas' clocks differ a little. One that has been set back would leave an old rate on show until it caught up.
  if (last && at <= last.at) return last.at - at > GAP_SECONDS ? sampled([], status, afterOutage) : samples;
  const totals = {
    events: status.sources.reduce((sum, source) => sum + source.events_read, 0),
    callbacks: status.subscriptions.delivered,
  };
  const continues = last && !afterOutage && at - last.at <= GAP_SECONDS;
  const sample = { at, totals, run: continues ? last.run : at, sums: {}, rates: continues ? {} : null };
  const run = samples.filter((earlier) => earlier.run === sample.run);
  const start = run.findLast((earlier) => at - earlier.at >= SMOOTH_SECONDS) ?? run[0];
  for (const name in SERIES) {
    // A total falls when a subscription or a source is removed.
    sample.sums[name] = continues ? last.sums[name] + Math.max(0, totals[name] - last.totals[name]) : 0;
    if (continues) sample.rates[name] = (sample.sums[name] - start.sums[name]) / (at - start.at);
  }
  return [...samples.filter((earlier) => at - earlier.at <= WINDOWS.at(-1)), sample];
}

const rate = (value) => value.toLocaleString("en-US", value < 10 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 0 });

function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= value);
}

/** Each series has its own scale, since one callback may carry a thousand events. */
export function chartView({ samples, outage }) {
  const last = samples.at(-1);
  const points = samples.filter((sample) => sample.rates);
  const runs = [...new Set(points.map(({ run }) => run))].map((run) => points.filter((point) => point.run === run));
  const seconds = WINDOWS.find((width) => last.at - (points[0] ?? last).at <= width) ?? WINDOWS.at(-1);
  const x = (point) => (100 - ((last.at - point.at) / seconds) * 100).toFixed(2);

  function seriesView([name, text]) {
    const top = ceiling(Math.max(0, ...points.map((point) => point.rates[name])) || 1);
    const y = (point) => (100 - (point.rates[name] / top) * 100).toFixed(2);
    const line = (run) => `M${run.map((point) => `${x(point)} ${y(point)}`).join("L")}`;
    return h(
      `div.plot.${name}`,
      h("div.legend", h("span", text), h("strong", last.rates && !outage ? `${rate(last.rates[name])}/s` : "–")),
      h("div.ticks", { "aria-hidden": "true" }, [top, 0].map((value) => h("span", rate(value)))),
      h(
        "svg",
        { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${text} a second, over ${span(seconds)}` },
        [0, 100].map((level) => h("line", { x1: 0, x2: 100, y1: level, y2: level })),
        runs.map((run) => [h("path.area", { d: `${line(run)}V100H${x(run[0])}Z` }), h("path.rate", { d: line(run) })]),
      ),
    );
  }

  return [
    Object.entries(SERIES).map(seriesView),
    h(
      "div.times",
      h("span", `${span(seconds)} ${outage ? "before" : "ago"}`),
      h("span", points.length < 8 && "fills in as you watch"),
      h("span", outage ? "last answer" : "now"),
    ),
  ];
}
