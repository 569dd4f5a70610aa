// The status page: signing in, refreshing, and drawing.

import { createActions } from "./actions.js";
import { get, key, subscriptionPath } from "./api.js";
import { chartView, sampled } from "./chart.js";
import { byId, h, patch } from "./dom.js";
import { count, span, utc } from "./format.js";
import { sourcesView } from "./sources.js";
import { countsView, subscriptionsView } from "./subscriptions.js";
import { renderTrace } from "./trace.js";
import { judge, verdictView } from "./verdict.js";

const REFRESH_SECONDS = 2;
const FIRST_LISTED = 20;

const state = {
  status: null, // the last answer, which stays on show through an outage
  answeredAt: 0, // by the browser's clock, and only ever compared with that
  outage: null,
  worst: FIRST_LISTED,
  extras: [], // open subscriptions that are not among the worst
  panels: new Map(), // by the id of each open subscription: {limit, attempts, error}
  results: new Map(), // by row: how its last action went
  samples: [],
};
const actions = createActions(state, render, refresh);
let timer = null;
let latest = null;

/** Only the latest refresh counts, so a slow answer from before an action can't undo it on screen. */
function refresh() {
  clearTimeout(timer);
  const mine = load().then(
    (loaded) => (latest === mine ? accept(loaded) : latest),
    (failure) => (latest === mine ? fail(failure) : latest),
  );
  latest = mine;
  return mine;
}

async function load() {
  const status = await get("v1/status", { worst: state.worst });
  const listed = new Set(status.subscriptions.worst.map(({ id }) => id));
  const extras = [];
  const loadPanel = async ([id, panel]) => {
    try {
      if (!listed.has(id)) extras.push(await get(subscriptionPath(id)));
      panel.attempts = await get(`${subscriptionPath(id)}/deliveries`, { limit: panel.limit });
      panel.error = null;
    } catch (failure) {
      if (failure.status === 404) state.panels.delete(id);
      else panel.error = failure.message;
    }
  };
  await Promise.all([...state.panels].map(loadPanel));
  return { status, extras };
}

function accept({ status, extras }) {
  Object.assign(state, { status, extras, outage: null, answeredAt: Date.now(), samples: sampled(state.samples, status) });
  timer = setTimeout(refresh, REFRESH_SECONDS * 1000);
  render();
}

function fail(failure) {
  if ([401, 403].includes(failure.status)) {
    askForKey(failure.status === 403 ? "That is a subscription’s token. Use the API key or the read key." : failure.message);
    return;
  }
  state.outage = failure.message;
  timer = setTimeout(refresh, REFRESH_SECONDS * 1000);
  render();
}

function render() {
  const { status, outage } = state;
  const old = status && ` What you see is old: it is from ${utc(status.now)}.`;
  patch(byId("outage"), outage && h("p", h("strong", "Can’t get the relay’s status."), ` ${outage}`, old, " Trying again."));
  if (!status) return;
  byId("sign-in").hidden = true;
  byId("board").hidden = byId("sign-out").hidden = false;
  byId("board").classList.toggle("old", Boolean(outage));
  byId("find").hidden = status.subscriptions.total <= FIRST_LISTED;
  document.title = `${outage ? "No answer" : judge(status).title} · Refetch`;
  const connection = [
    outage ? `No answer for ${span((Date.now() - state.answeredAt) / 1000)}` : "Live",
    status.replicas > 1 && count(status.replicas, "replica"),
    status.role === "read key" && "read only",
  ];
  patch(byId("connection"), connection.filter(Boolean).join(" · "));
  patch(byId("verdict"), verdictView(state, actions));
  patch(byId("chart"), chartView(state.samples));
  patch(byId("sources"), sourcesView(state, actions));
  patch(byId("counts"), countsView(status.subscriptions));
  patch(byId("subscriptions"), subscriptionsView(state, actions));
  renderTrace(status);
}

function askForKey(refusal) {
  key.forget();
  state.status = state.outage = null;
  render();
  document.title = "Refetch";
  byId("replay").close();
  byId("board").hidden = byId("sign-out").hidden = true;
  byId("sign-in").hidden = false;
  patch(byId("connection"));
  patch(byId("refusal"), refusal);
  byId("sign-in").querySelector("input").focus();
}

function takeKeyFromAddress() {
  if (!location.hash.startsWith("#key=")) return;
  // Unescaped, `+` would be read as a space and `&` as the key's end.
  key.set(new URLSearchParams(location.hash.slice(1).replace(/[+&]/g, encodeURIComponent)).get("key"));
  history.replaceState(null, "", location.pathname + location.search);
}

function start() {
  takeKeyFromAddress();
  if (key.get()) refresh();
  else askForKey();
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  key.set(event.target.elements.key.value);
  event.target.reset();
  patch(byId("refusal"));
  refresh();
};
byId("sign-out").onclick = () => {
  key.forget();
  location.reload();
};
byId("find").onsubmit = (event) => {
  event.preventDefault();
  actions.reveal(event.target.elements.subscription.value.trim());
};
// Browsers slow the timers of a hidden tab.
document.onvisibilitychange = () => !document.hidden && key.get() && refresh();
window.onhashchange = start;
start();
