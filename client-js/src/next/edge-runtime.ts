/** Next.js also bundles the handlers into middleware and Edge routes. Those can't follow the stream, so cache nothing. */

const nothing = () => Promise.resolve(undefined);

export class CacheHandler {
  readonly get = () => Promise.resolve(null);
  readonly set = nothing;
  readonly revalidateTag = nothing;
  resetRequestCache(): void {}
}

export const useCacheHandler = {
  get: nothing,
  set: nothing,
  refreshTags: nothing,
  getExpiration: () => Promise.resolve(0),
  updateTags: nothing,
};
