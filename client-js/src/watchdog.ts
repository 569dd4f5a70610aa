/** Calls back after a silence. It does not keep the process alive. */
export class Watchdog {
  readonly #onSilence: (seconds: number) => void;
  #timer: NodeJS.Timeout | undefined;

  constructor(onSilence: (seconds: number) => void) {
    this.#onSilence = onSilence;
  }

  restart(seconds: number): void {
    this.stop();
    // When a blocked thread resumes, timers run before sockets are read. A second timer gives those their turn.
    const confirm = () => (this.#timer = setTimeout(this.#onSilence, 100, seconds).unref());
    this.#timer = setTimeout(confirm, Math.min(seconds * 1000, 2 ** 31 - 1)).unref();
  }

  stop(): void {
    clearTimeout(this.#timer);
  }
}
