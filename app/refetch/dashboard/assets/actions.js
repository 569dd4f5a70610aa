// What the buttons do.

import { get, post, sourcePath, subscriptionPath } from "./api.js";
import { byId, patch } from "./dom.js";
import { utc } from "./format.js";
import { askReplay } from "./replay.js";
import { MOST_LISTED } from "./subscriptions.js";

const FIRST_ATTEMPTS = 5;
const CONFIRMATION_SECONDS = 10;

export function createActions(state, render, refresh) {
  /** Runs one request at a time for a row, and shows how it went. `describe` turns the reply into a result. */
  async function run(row, waiting, request, describe) {
    if (state.results.get(row)?.busy) return;
    state.results.set(row, { busy: true, content: waiting });
    render();
    const result = await request().then(describe, (failure) => ({ tone: "bad", content: failure.message }));
    state.results.set(row, result);
    if (result.brief) {
      setTimeout(() => state.results.get(row) === result && state.results.delete(row), CONFIRMATION_SECONDS * 1000);
    }
    await refresh();
  }

  const confirm = (content) => () => ({ tone: "good", content, brief: true });
  const steer = (id, verb, waiting, describe, body) =>
    run(`subscription ${id}`, waiting, () => post(`${subscriptionPath(id)}/${verb}`, body), describe);

  const open = (id) => state.panels.has(id) || state.panels.set(id, { limit: FIRST_ATTEMPTS });

  async function reveal(id) {
    patch(byId("not-found"));
    try {
      await get(subscriptionPath(id));
    } catch (failure) {
      patch(byId("not-found"), [404, 422].includes(failure.status) ? `There is no subscription “${id}”.` : failure.message);
      return;
    }
    open(id);
    await refresh();
    byId(`toggle-${id}`)?.focus();
    byId(`toggle-${id}`)?.closest("li").scrollIntoView({ block: "nearest" });
  }

  return {
    reveal,
    toggle(id) {
      if (!state.panels.delete(id)) open(id);
      render();
      refresh();
    },
    showMore() {
      state.worst = Math.min(MOST_LISTED, state.worst * 5);
      refresh();
    },
    showOlder(id) {
      const panel = state.panels.get(id);
      panel.limit = Math.min(MOST_LISTED, panel.limit * 5);
      refresh();
    },
    poll: (name) => run(`source ${name}`, "Asking…", () => post(`${sourcePath(name)}/poll`), confirm("A poll was requested.")),
    pause: (id) => steer(id, "pause", "Pausing…", confirm("Paused. Changes wait until it is resumed.")),
    resume: (id) => steer(id, "resume", "Resuming…", confirm("Resumed from where it stopped.")),
    retry(id) {
      byId(`toggle-${id}`).focus(); // the button goes when the retry succeeds
      return steer(id, "resume", "Asking…", confirm("A retry was requested."));
    },
    test: (id) =>
      steer(id, "test", "Waiting for the subscriber’s answer…", (attempt) =>
        attempt ? { attempt } : confirm("The test is queued for the subscriber’s next pull.")(),
      ),
    replay: (id) =>
      askReplay(
        id,
        () => state.status,
        (body) => steer(id, "replay", "Asking…", confirm(`Replaying changes since ${utc(body.since)}.`), body),
      ),
  };
}
