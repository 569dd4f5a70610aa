/** Time in seconds, from any starting point. It never goes back. */
export interface Clock {
  now(): number;
  /** Calls back once, after this many seconds. Returns a function that cancels the call. */
  after(seconds: number, callback: () => void): () => void;
}
