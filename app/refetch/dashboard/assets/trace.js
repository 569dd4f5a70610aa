// The search box: when did a resource last change, and who has been told?

import { get, sourcePath } from "./api.js";
import { byId, h, patch } from "./dom.js";
import { ago, badge, button, utc } from "./format.js";

const MEANINGS = {
  told: "has acknowledged it",
  pending: "has not been told yet",
  filtered: "leaves it out with a filter",
  subscribed_later: "subscribed after the change",
};
const ORDER = ["pending", "told", "filtered", "subscribed_later"];

const form = byId("trace");
let now = null;
let searches = 0;

form.onsubmit = (event) => {
  event.preventDefault();
  const { source, type, resource } = form.elements;
  search(source.value, { type: type.value.trim(), id: resource.value }, []);
};

// A trace is of one moment, so it is not drawn again on a refresh.
async function search(source, query, earlier) {
  const turn = ++searches;
  const view = await get(`${sourcePath(source)}/trace`, query).then(
    (trace) => traceView({ ...trace, subscriptions: [...earlier, ...trace.subscriptions] }),
    (failure) => h("p.error", failure.message),
  );
  if (turn === searches) patch(byId("traced"), view);
}

export function renderTrace(status) {
  now = status.now;
  const names = status.sources.map(({ name }) => name).sort();
  patch(form.elements.source, names.map((name) => h("option", { key: name }, name)));
  form.closest("section").hidden = !names.length;
}

function traceView({ source, type, id, last_change: change, subscriptions, next_cursor: cursor }) {
  const resource = [h("code", type), " ", h("code", id), ` in ${source}`];
  if (!change) {
    return h("p", resource, " has not changed within the retained history. Types and ids must match exactly.");
  }
  const times = Object.entries(change.times).filter(([, time]) => time !== null);
  const facts = [change.key !== null && `key ${change.key}`, ...times.map(([name, time]) => `${name} ${time}`)];
  const sorted = [...subscriptions].sort((a, b) => ORDER.indexOf(a.status) - ORDER.indexOf(b.status));
  return [
    h("p", resource, change.deleted ? " was deleted " : " last changed ", ago(change.at, now), `, at ${utc(change.at)}.`),
    h("p.note", facts.filter(Boolean).join(" · ")),
    sorted.length || cursor ? h("ul", sorted.map(toldView)) : h("p.note", "No subscription follows this source."),
    cursor && button("Show more subscriptions", false, () => search(source, { type, id, cursor }, subscriptions)),
  ];
}

function toldView({ id, state, status }) {
  const why = status === "pending" && state !== "active" && `, and is ${state}`;
  return h("li", h("span", badge(status, status.replace("_", " "))), h("span", h("strong", id), ` ${MEANINGS[status]}`, why));
}
