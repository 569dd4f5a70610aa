/** The module that Next.js loads for each of its `cacheHandlers`. package.json picks the runtime's own. */

export { useCacheHandler as default } from "#next-runtime";
