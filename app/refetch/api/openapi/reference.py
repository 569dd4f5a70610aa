"""What the OpenAPI document needs beyond the routes' own schemas, so that the API can be learnt from it alone."""

from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any

from fastapi.dependencies.models import Dependant
from fastapi.routing import iter_route_contexts
from starlette.routing import BaseRoute

from refetch.api.access import Allow, Role
from refetch.api.openapi.samples import sample_for

INTRODUCTION = (files("refetch.api.openapi") / "reference.md").read_text("utf-8")
_READING_A_STREAM = """\
The reply never ends, so this page can't show it. Read it with the command above, or with any client for server-sent
events that can send the header. A heartbeat comes at once, and each event looks like this:

```
id: 5be1c09a77;0;catalog,e04d7b2f19,41,41
data: {"type":"source.heartbeat","timestamp":"2026-10-02T07:00:02.000Z",\
"data":{"source":"catalog","fresh_as_of":"2026-10-02T07:00:00.250Z"}}
```

Handle each `data`, and then keep its `id`, if it has one. When you connect again, send the last as
`Last-Event-ID`."""


def describe_routes(document: dict[str, Any], routes: Sequence[BaseRoute]) -> None:
    """Adds to each operation its shell sample, and the credentials that its `Allow` dependency accepts."""
    for route in iter_route_contexts(routes):
        if not route.include_in_schema:
            continue
        path, roles = str(route.path_format), list(_roles(route.dependant))
        for method in route.methods or ():
            operation = document["paths"][path][method.lower()]
            sample = sample_for(operation["operationId"])
            for parameter in operation.get("parameters", ()):
                if parameter["name"] in sample.examples:
                    parameter["example"] = sample.examples[parameter["name"]]
            if sample.body is not None and "requestBody" in operation:
                operation["requestBody"]["content"]["application/json"]["example"] = sample.body
            paragraphs = (
                operation.get("description"),
                f"**Opened by** {_openers(roles, path)}." if roles else "**Needs no key.**",
                f"```sh\n{sample.script(method, path, keyed=bool(roles))}\n```",
                _READING_A_STREAM if sample.endless else None,
            )
            operation["description"] = "\n\n".join(filter(None, paragraphs))


def _roles(dependant: Dependant) -> Iterator[Role]:
    if isinstance(dependant.call, Allow):
        yield from dependant.call.roles
    for inner in dependant.dependencies:
        yield from _roles(inner)


def _openers(roles: Sequence[Role], path: str) -> str:
    names = {
        "api key": "the API key",
        "read key": "the read key",
        "token": "this subscription's token"
        if "{id}" in path
        else "the token of a subscription that follows this source and has `baselines`",
    }
    *others, last = (names[role] for role in roles)
    return f"{', '.join(others)} or {last}" if others else f"{last} alone"
