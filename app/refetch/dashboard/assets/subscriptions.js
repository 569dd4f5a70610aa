// The list of subscriptions, each opening onto its actions and recent attempts.

import { h } from "./dom.js";
import { age, ago, badge, button, cell, columns, count, number, outcome, span, took } from "./format.js";
import { isLate, worstFirst } from "./verdict.js";

export const MOST_LISTED = 1000;

export function countsView(summary) {
  const present = ["failing", "disabled", "paused", "active"].filter((state) => summary[state]);
  return present.map((state) => `${number(summary[state])} ${state}`).join(" · ");
}

export function subscriptionsView(state, actions) {
  const { total, worst } = state.status.subscriptions;
  if (!total) {
    return h(
      "p.empty",
      "Nothing is subscribed yet. Watch callbacks with ", h("code", "refetch listen"), ", or register a service with ",
      h("a", { href: "docs#create_subscription" }, "POST /v1/subscriptions"), ".",
    );
  }
  const listed = worstFirst([...worst, ...state.extras], state.status.now);
  return [
    columns("Subscription", "State", "Fresh as of", "Pending", "Delivered"),
    h("ul", listed.map((one) => row(one, state, actions))),
    total > worst.length &&
      h(
        "div.more",
        h("span.muted", `The worst ${number(worst.length)} of ${number(total)}.`),
        worst.length < MOST_LISTED ? button("Show more", false, actions.showMore) : "Open any other by its id.",
      ),
  ];
}

function row(one, state, actions) {
  const { now } = state.status;
  const open = state.panels.has(one.id);
  const toggle = { id: `toggle-${one.id}`, "aria-expanded": String(open), onclick: () => actions.toggle(one.id) };
  return h(
    "li.row",
    { key: one.id, "aria-label": one.id },
    h(
      "div.line",
      h("div.name", h("button.toggle", toggle, one.id), h("small", one.description || one.url || one.target)),
      cell("State", badge(one.state)),
      cell("Fresh as of", one.fresh_as_of ? h(isLate(one, now) ? "span.warn" : "span", ago(one.fresh_as_of, now)) : "not known"),
      cell("Pending", number(one.pending)),
      cell("Delivered", number(one.delivered)),
    ),
    one.last_error && h("p.error", h("span", one.last_error), h("span.muted", retrying(one, now))),
    open && panel(one, state, actions),
  );
}

function retrying({ state, failures, next_attempt_at: next }, now) {
  if (state !== "failing") return " · Nothing is sent until it is resumed.";
  const wait = next ? -age(next, now) : 0;
  return ` · ${count(failures, "failed attempt")}, ${wait >= 1 ? `next in ${span(wait)}` : "trying again now"}`;
}

function panel(one, { status, panels, results }, actions) {
  const { id, state } = one;
  const result = results.get(`subscription ${id}`);
  const offer = (text, action) => button(text, result?.busy, () => action(id));
  const stopped = state === "paused" || state === "disabled";
  return h(
    "div.panel",
    status.role === "api key" &&
      h(
        "div.actions",
        stopped ? offer("Resume", actions.resume) : offer("Pause", actions.pause),
        offer("Send test", actions.test),
        offer("Replay…", actions.replay),
        state === "failing" && offer("Retry now", actions.retry),
      ),
    outcome(result?.attempt ? { tone: "tested", content: attemptView(result.attempt, "Test") } : result),
    h("p.note", `Target: ${one.target}`, one.url && [" to ", h("code", one.url)], one.declared && " · declared in the config file"),
    attemptsView(panels.get(id), status.now, () => actions.showOlder(id)),
  );
}

function attemptsView({ attempts, limit, error }, now, showOlder) {
  if (error) return h("p.error", `Its attempts could not be loaded. ${error}`);
  if (!attempts) return h("p.note", "Loading attempts…");
  if (!attempts.data.length) return h("p.note", "No attempts yet. The first follows the next change that it subscribes to.");
  // Retries that got the same reply show it once, under the latest of them.
  const item = (attempt, place) => {
    const above = attempts.data[place - 1];
    const repeats = above?.key === attempt.key && above.reply === attempt.reply;
    const shown = repeats ? { ...attempt, reply: "" } : attempt;
    return h("li", { key: `${attempt.key} ${attempt.at}` }, attemptView(shown, ago(attempt.at, now)));
  };
  return h(
    "div.attempts",
    h("h3", "Recent attempts"),
    h("ol", attempts.data.map(item)),
    attempts.next_cursor && limit < MOST_LISTED && h("button.link", { onclick: showOlder }, "Show older attempts"),
  );
}

function attemptView(attempt, when) {
  return h(
    "div.attempt",
    h("span.muted", when),
    h(attempt.delivered ? "span.good" : "span.bad", attempt.error ?? ["delivered", attempt.status && `, ${attempt.status}`]),
    h("span", attempt.type, attempt.resources > 0 && ` (${number(attempt.resources)})`),
    h("span.muted", took(attempt.duration)),
    h("code.muted", attempt.key),
    attempt.reply && h("pre", { "aria-label": "Reply" }, attempt.reply),
  );
}
