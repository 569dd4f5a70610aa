// Calling the relay, with the key that this tab holds.

// Relays under different prefixes of one host share the storage.
const SLOT = `refetch-key ${new URL(".", document.baseURI).pathname}`;

export const key = {
  get: () => sessionStorage.getItem(SLOT),
  set: (value) => sessionStorage.setItem(SLOT, value.trim()),
  forget: () => sessionStorage.removeItem(SLOT),
};

class Failure extends Error {
  /** `status` is 0 where there was no answer. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const get = (path, query = {}) => call("GET", `${path}?${new URLSearchParams(query)}`, undefined, 8);

// A test waits up to 15 s for the subscriber.
export const post = (path, body) => call("POST", path, body, 25);

export const sourcePath = (name) => `v1/sources/${encodeURIComponent(name)}`;
export const subscriptionPath = (id) => `v1/subscriptions/${encodeURIComponent(id)}`;

async function call(method, path, body, seconds) {
  // `fetch` would refuse such a header, which would look like an outage.
  if (!/^[ -~]+$/.test(key.get() ?? "")) throw new Failure(401, "A key has only printable ASCII characters.");
  let response, text;
  try {
    response = await fetch(path, {
      method,
      headers: { Authorization: `Bearer ${key.get()}`, ...(body && { "Content-Type": "application/json" }) },
      body: JSON.stringify(body),
      cache: "no-store",
      signal: AbortSignal.timeout(seconds * 1000),
    });
    text = await response.text();
  } catch (error) {
    throw new Failure(0, error.name === "TimeoutError" ? `No answer within ${seconds} s.` : "The connection failed.");
  }
  if (response.status === 202 && !text) return null;
  let reply;
  try {
    reply = JSON.parse(text);
  } catch {
    throw new Failure(0, `Something other than the relay answered, with status ${response.status}.`);
  }
  if (!response.ok) throw new Failure(response.status, reply?.detail ?? `The answer had status ${response.status}.`);
  return reply;
}
