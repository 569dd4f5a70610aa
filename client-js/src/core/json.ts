/** Readers for parsed JSON. Each throws a `TypeError` if the value has another shape. */

export function object(value: unknown): Record<string, unknown> {
  if (typeof value !== "object" || value === null || Array.isArray(value)) throw new TypeError("Expected an object.");
  return value as Record<string, unknown>;
}

export function string(value: unknown): string {
  if (typeof value !== "string") throw new TypeError("Expected a string.");
  return value;
}

export function array<T>(value: unknown, read: (item: unknown) => T): T[] {
  if (!Array.isArray(value)) throw new TypeError("Expected an array.");
  return value.map((item) => read(item));
}

export function date(value: unknown): Date {
  const time = new Date(string(value));
  if (Number.isNaN(time.getTime())) throw new TypeError("Expected a time.");
  return time;
}

export function optional<T>(value: unknown, read: (value: unknown) => T): T | null {
  return value === null || value === undefined ? null : read(value);
}
