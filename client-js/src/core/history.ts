/** The most recent invalidations, numbered from 0 in the order that they came. Each is of one label. */
export class History {
  readonly #capacity: number;
  readonly #labels = new Map<number, string>();
  /** For each label, the numbers of its invalidations, oldest first. */
  readonly #numbers = new Map<string, number[]>();
  #next = 0;

  constructor(capacity: number) {
    this.#capacity = capacity;
  }

  /** The number that the next invalidation will get. */
  get next(): number {
    return this.#next;
  }

  get #oldest(): number {
    return this.#next - this.#labels.size;
  }

  add(label: string): void {
    const number = this.#next++;
    this.#labels.set(number, label);
    const numbers = this.#numbers.get(label);
    if (numbers) numbers.push(number);
    else this.#numbers.set(label, [number]);
    this.forgetBefore(this.#next - this.#capacity);
  }

  /** Whether an invalidation numbered from `start`, and below `end`, had any of the labels. A forgotten one may have. */
  mayInclude(labels: Iterable<string>, start: number, end: number): boolean {
    if (start >= end) return false;
    if (start < this.#oldest) return true;
    for (const label of labels) {
      const latest = this.#numbers.get(label)?.findLast((number) => number < end);
      if (latest !== undefined && latest >= start) return true;
    }
    return false;
  }

  forgetBefore(end: number): void {
    for (let number = this.#oldest; number < end; number++) {
      const label = this.#labels.get(number)!;
      const numbers = this.#numbers.get(label)!;
      this.#labels.delete(number);
      numbers.shift();
      if (numbers.length === 0) this.#numbers.delete(label);
    }
  }
}
