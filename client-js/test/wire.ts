/** What a relay would send. */

export const SUBSCRIPTION = {
  target: "stream",
  follows: ["shop", "erp"],
  heartbeat_seconds: null,
  resource_types: null,
  resource_ids: null,
  resource_keys: null,
  whole_lists: null,
};

export function isoTime(seconds: number): string {
  return new Date(Math.round(seconds * 1000)).toISOString();
}

export function message(type: string, sentAt: number, data: object): string {
  return JSON.stringify({ type, timestamp: isoTime(sentAt), data });
}

export function event(id: string, message: string): string {
  return `id: ${id}\ndata: ${message}\n\n`;
}

export function change(resources: { type: string; id: string }[], lists = resources.map(({ type }) => type)) {
  return { resources: resources.map((one) => ({ key: "K", deleted: false, times: {}, ...one })), lists, refetch: [] };
}
