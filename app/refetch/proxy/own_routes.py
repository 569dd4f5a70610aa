"""The routes under /_refetch/, which the proxy answers itself."""

from starlette.responses import JSONResponse, Response

from refetch.proxy.cache import Cache
from refetch.proxy.metrics import Metrics
from refetch.server.problem import problem

PREFIX = "/_refetch/"


def answer(method: str, path: str, cache: Cache, metrics: Metrics) -> Response:
    name = path.removeprefix(PREFIX)
    if name not in ("healthz", "metrics"):
        return problem(404, f"The proxy's own routes are {PREFIX}healthz and {PREFIX}metrics.")
    if method not in ("GET", "HEAD"):
        return problem(405, "Use GET.", {"Allow": "GET, HEAD"})
    if name == "metrics":
        return Response(metrics.as_text(), media_type="text/plain; version=0.0.4")
    # It keeps its promise without the relay, so it is healthy then too. A restart would only empty the cache.
    cause = cache.problem
    return JSONResponse({"status": "degraded" if cause else "ok", "problem": cause})
