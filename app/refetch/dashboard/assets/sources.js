// The list of sources.

import { h } from "./dom.js";
import { age, ago, button, cell, columns, count, exact, foreign, freshnessView, number, span, stateView, utc } from "./format.js";
import { outcomeView } from "./outcomes.js";
import { inOrder } from "./steady.js";

export function sourcesView(state, actions) {
  if (!state.status.sources.length) {
    return h(
      "p.empty",
      "No sources are configured. Add a ", h("code", "[sources.NAME]"), " table to ", h("code", "refetch.toml"),
      ", try it with ", h("code", "refetch probe NAME"), ", and run ", h("code", "refetch reload"), ".",
    );
  }
  const sources = inOrder("sources", state.status.sources, ({ name }) => name);
  return [
    columns("Source", "State", "Fresh as of", "Events read", "Baseline"),
    h("ul", sources.map((source) => row(source, state, actions))),
  ];
}

function row(source, { status: { now, role }, outcomes }, actions) {
  const { name, baseline, last_recovery: recovery, ignored_fields: ignored } = source;
  const outcome = outcomes.get(`source ${name}`);
  return h(
    "li.row",
    { key: name, "aria-label": name },
    h(
      "div.line",
      h("div.name", h("strong", name), h("small", source.kind ?? "not in this replica’s config")),
      cell("State", stateView(source)),
      cell("Fresh as of", freshnessView(source, now, "not yet")),
      cell("Events read", number(source.events_read), h("small", count(source.requests, "request"))),
      cell("Baseline", baselineView(source, now)),
      role === "api key" && h("div.end", button("Poll now", outcome?.busy, () => actions.poll(name))),
    ),
    source.last_error && h("p.error", foreign(source.last_error)),
    baseline?.last_error && h("p.error", "Baseline: ", foreign(baseline.last_error)),
    waitView(source, now),
    checkView(source, now),
    baseline?.missed_edits && missedEditsView(baseline.missed_edits, now),
    source.notes.map((note) => h("p.note", `${note}.`)),
    ignored.length > 0 &&
      h("p.note", "Ignored, since they change on every read: ", ignored.map((path, place) => [place > 0 && ", ", exact(path)])),
    recovery && h("p.note", "Last recovery: ", h("code", recovery.reason), " ", ago(recovery.at, now)),
    outcomeView(outcome),
  );
}

function waitView({ waiting_until: until, waited_seconds: waited }, now) {
  const left = until ? -age(until, now) : 0;
  const total = waited >= 1 && `Rate limits and the budget have held up reading for ${span(waited)} so far.`;
  const waiting = left > 0 && h("span.warn", `Waiting out a rate limit or its budget until ${utc(until)}, ${span(left)} from now. `);
  return (waiting || total) && h("p.note", waiting, total);
}

function checkView({ checked_at: checkedAt, baseline }, now) {
  const { fell_at: fellAt, last_error: error } = baseline?.total ?? {};
  return h(
    "p.note",
    checkedAt
      ? ["Hard deletes and silent edits were last checked ", ago(checkedAt, now), "."]
      : "Hard deletes and silent edits have never been checked, so only what the feed shows is announced.",
    fellAt && [" The total fell ", ago(fellAt, now), ", and a baseline will find what has gone."],
    error && h("span.warn", " The total can’t be read, so hard deletes wait for the next baseline: ", foreign(error)),
  );
}

function missedEditsView({ found_at: foundAt, count: edits, examples, likely_cause: cause }, now) {
  return h(
    "p.note",
    h("span.warn", `A baseline found ${count(edits, "edit")} that the feed should have shown`), ", ", ago(foundAt, now), ", such as ",
    examples.map(({ type, id }, place) => [place > 0 && ", ", exact(`${type} ${id}`)]),
    `. ${cause}.`,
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
