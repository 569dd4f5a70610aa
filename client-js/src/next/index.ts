/** Next.js's caches, kept right by a Refetch relay. */

import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";

interface Handlers {
  cacheHandler: string;
  cacheHandlers: { default: string; remote: string };
}

/** Adds the handlers for pages, `fetch` and `"use cache"` to a Next.js config. */
export function withRefetch<Config extends object>(config: Config = {} as Config): Config & Handlers {
  if (typeof config !== "object" || config instanceof Promise) {
    throw new TypeError("`withRefetch` takes a config object. If yours is a function, call `withRefetch` inside it.");
  }
  for (const name of ["cacheHandler", "cacheHandlers"]) {
    if ((config as Record<string, unknown>)[name]) {
      throw new TypeError(`The config has its own \`${name}\`, which would not hear of changes. Remove it.`);
    }
  }
  checkNextVersion();
  const path = (name: string) => fileURLToPath(new URL(name, import.meta.url));
  const useCache = path("use-cache-handler.js");
  return { ...config, cacheHandler: path("cache-handler.js"), cacheHandlers: { default: useCache, remote: useCache } };
}

/** With `dynamicParams = false`, older versions answer 404 for a page that the cache does not hold. */
function checkNextVersion(): void {
  let version: string;
  try {
    ({ version } = createRequire(import.meta.url)("next/package.json") as { version: string });
  } catch {
    // Some package managers hide a package from those that don't depend on it.
    return;
  }
  if (version.localeCompare("16.5", "en", { numeric: true }) < 0) {
    throw new RangeError(`refetch-client/next needs Next.js 16.5 or later, and this is ${version}.`);
  }
}
