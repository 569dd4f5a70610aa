// The dialog that asks how far back to replay.

import { byId, h, patch } from "./dom.js";

const dialog = byId("replay");
const form = dialog.querySelector("form");
const { period, since, source, cancel } = form.elements;

period.onchange = () => {
  since.required = !period.value;
  since.parentElement.hidden = !since.required;
};
cancel.onclick = () => dialog.close();

/** Calls `start` with the request's body, unless cancelled. `status` gives the relay's latest status. */
export function askReplay(id, status, start) {
  form.reset();
  period.onchange();
  patch(byId("replay-title"), `Replay ${id}`);
  const names = status().sources.map(({ name }) => name).sort();
  patch(source, h("option", { value: "" }, "All that it follows"), names.map((name) => h("option", name)));
  form.onsubmit = (event) => {
    event.preventDefault();
    dialog.close();
    const time = period.value ? Date.parse(status().now) - period.value * 1000 : `${since.value}Z`;
    start({ since: new Date(time).toISOString(), source: source.value || null });
  };
  dialog.showModal();
}
