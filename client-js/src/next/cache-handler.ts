/** The module that Next.js loads as its `cacheHandler`. package.json picks the runtime's own. */

export { CacheHandler as default } from "#next-runtime";
