/** Values by key, within a number of bytes. The least recently used one goes first. */
export class Memory<Value> {
  readonly #maxBytes: number;
  /** In order of use. */
  readonly #items = new Map<string, { value: Value; bytes: number }>();
  #bytes = 0;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  get(key: string): Value | undefined {
    const item = this.#items.get(key);
    if (!item) return undefined;
    this.#items.delete(key);
    this.#items.set(key, item);
    return item.value;
  }

  set(key: string, value: Value): void {
    this.delete(key);
    const bytes = sizeOf(key) + sizeOf(value);
    if (bytes > this.#maxBytes) return;
    this.#items.set(key, { value, bytes });
    this.#bytes += bytes;
    for (const oldest of this.#items.keys()) {
      if (this.#bytes <= this.#maxBytes) break;
      this.delete(oldest);
    }
  }

  delete(key: string): void {
    this.#bytes -= this.#items.get(key)?.bytes ?? 0;
    this.#items.delete(key);
  }
}

const OVERHEAD_BYTES = 32;

/** An estimate, for data with no cycles. */
function sizeOf(value: unknown): number {
  if (typeof value === "string") return OVERHEAD_BYTES + Buffer.byteLength(value);
  if (ArrayBuffer.isView(value)) return OVERHEAD_BYTES + value.byteLength;
  if (typeof value !== "object" || value === null) return OVERHEAD_BYTES;
  const parts: unknown[] = value instanceof Map ? [...value] : Object.values(value);
  return parts.reduce<number>((bytes, part) => bytes + sizeOf(part), OVERHEAD_BYTES);
}
