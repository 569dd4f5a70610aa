import type { Clock } from "./core/clock.js";

const LONGEST_TIMER_MS = 2 ** 31 - 1;
const JUMP_MS = 100;

let wall = Date.now();
let monotonic = performance.now();
let sleptMs = 0;

/**
 * The monotonic clock stops while the machine sleeps, so time that only the wall clock saw is added to it.
 * A wall clock that is set forward looks the same, which only makes entries seem older.
 */
export const systemClock: Clock = {
  now() {
    const newWall = Date.now();
    // Within one millisecond the last reading serves, so that a hit reads only one clock.
    if (newWall !== wall) {
      const newMonotonic = performance.now();
      const unseen = newWall - wall - (newMonotonic - monotonic);
      if (unseen > JUMP_MS) sleptMs += unseen;
      wall = newWall;
      monotonic = newMonotonic;
    }
    return (monotonic + sleptMs) / 1000;
  },

  after(seconds, callback) {
    const timer = setTimeout(callback, Math.min(seconds * 1000, LONGEST_TIMER_MS));
    return () => clearTimeout(timer);
  },
};
