"""The FastAPI application."""

from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

from fastapi import FastAPI
from starlette.types import Receive, Scope, Send

from refetch.api import problems
from refetch.api.bodies import Bodies
from refetch.api.openapi import reference
from refetch.api.openapi.callbacks import describe_callbacks
from refetch.api.routes import (
    baselines,
    deliveries,
    metrics,
    reload,
    resources,
    source_deletion,
    sources,
    status,
    streams,
    subscriptions,
    trace,
    webhooks,
)
from refetch.relay import Relay
from refetch.server.problem import Problem


class _Api(FastAPI):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Routes then match whether or not a proxy has stripped the prefix.
        scope["root_path"] = urlsplit(self.state.relay.settings.url).path
        await super().__call__(scope, self.state.bodies.guard(scope, receive), send)

    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is not None:
            return self.openapi_schema
        document = super().openapi()
        document["components"]["schemas"]["Problem"] = Problem.model_json_schema()
        reference.describe_routes(document, self.routes)
        return document


def create_app(relay: Relay | None = None) -> FastAPI:
    """Without a relay, the app can only generate its OpenAPI document."""
    app = _Api(
        title="Refetch",
        summary="Reads an API's change feed once, and tells your services what to fetch again.",
        description=reference.INTRODUCTION,
        version=version("refetch-relay"),
        docs_url=None,  # the stock pages load their scripts from a CDN
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.relay, app.state.bodies, app.state.webhook_intake = relay, Bodies(), webhooks.Intake()
    about_sources = sources, source_deletion, webhooks, trace, resources, baselines
    for routes in status, reload, metrics, *about_sources, subscriptions, deliveries, streams:
        app.include_router(routes.router, responses=problems.RESPONSES)
    describe_callbacks(app.webhooks)
    problems.install(app)
    return app
