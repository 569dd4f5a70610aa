// The list of sources.

import { h } from "./dom.js";
import { ago, badge, button, cell, columns, count, number, outcome } from "./format.js";
import { isLate } from "./verdict.js";

export function sourcesView(state, actions) {
  if (!state.status.sources.length) {
    return h(
      "p.empty",
      "No sources are configured. Add a ", h("code", "[sources.NAME]"), " table to ", h("code", "refetch.toml"),
      ", try it with ", h("code", "refetch probe NAME"), ", and restart the relay.",
    );
  }
  // The relay puts the stalest first, which among healthy sources changes with every poll.
  const healthy = (source) => source.state === "ok" && !isLate(source, state.status.now);
  const sources = [...state.status.sources].sort((a, b) =>
    healthy(a) && healthy(b) ? a.name.localeCompare(b.name) : healthy(a) - healthy(b),
  );
  return [
    columns("Source", "State", "Fresh as of", "Events read", "Baseline"),
    h("ul", sources.map((source) => row(source, state, actions))),
  ];
}

function row(source, { status: { now, role }, results }, actions) {
  const { name, baseline, last_recovery: recovery } = source;
  const result = results.get(`source ${name}`);
  return h(
    "li.row",
    { key: name, "aria-label": name },
    h(
      "div.line",
      h("div.name", h("strong", name), h("small", source.kind ?? "not in this replica’s config")),
      cell("State", badge(source.state)),
      cell("Fresh as of", source.fresh_as_of ? h(isLate(source, now) ? "span.warn" : "span", ago(source.fresh_as_of, now)) : "not yet"),
      cell("Events read", number(source.events_read)),
      cell("Baseline", baselineView(source, now)),
      role === "api key" && h("div.end", button("Poll now", result?.busy, () => actions.poll(name))),
    ),
    source.last_error && h("p.error", source.last_error),
    baseline?.last_error && h("p.error", "Baseline: ", baseline.last_error),
    recovery && h("p.note", "Last recovery: ", h("code", recovery.reason), " ", ago(recovery.at, now)),
    outcome(result),
  );
}

function baselineView({ baseline, drift }, now) {
  if (!baseline) return h("span.muted", "off");
  if (baseline.importing) return [baseline.importing.phase, h("small", `${count(baseline.importing.records, "record")} so far`)];
  if (!baseline.taken_at) return "none yet";
  const title = "Differences in the last baseline that the feed never mentioned";
  return [
    ago(baseline.taken_at, now),
    baseline.stale && h("span.warn", { title: "A gap came after it" }, ", stale"),
    drift !== null && h(drift ? "small.warn" : "small", { title }, drift ? `drift: ${number(drift)} missed by the feed` : "no drift"),
  ];
}
