"""A shell sample for each route. A test runs them all, as the reference shows them."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode


@dataclass(frozen=True)
class ShellSample:
    """What a route's sample `curl` command sends."""

    body: Any = None
    query: Mapping[str, str | int] = field(default_factory=dict)
    source: str = "catalog"
    subscription: str = "storefront"
    key: str = "REFETCH_API_KEY"
    endless: bool = False
    # For what only the relay can supply: lines that set shell variables, and arguments that use them.
    before: str = ""
    arguments: Sequence[str] = ()

    # What the reference page's form starts with, where that differs from `query`.
    form: Mapping[str, str | int] = field(default_factory=dict)

    @property
    def examples(self) -> dict[str, str | int]:
        """The example value of each parameter, by name."""
        return {"name": self.source, "id": self.subscription, "resource": "products", **self.query, **self.form}

    def script(self, method: str, path: str, *, keyed: bool) -> str:
        url = path.format(**self.examples, generation="$generation") + ("?" if self.query else "")
        options = "--no-buffer " * self.endless + ("" if method == "GET" else f"-X {method} ")
        parts = [f'curl {options}"$REFETCH_URL{url}{urlencode(self.query)}"']
        if keyed:
            parts.append(f'-H "Authorization: Bearer ${self.key}"')
        if self.body is not None or self.arguments:
            parts.append("-H 'Content-Type: application/json'")
            parts.extend(self.arguments or [f"-d {shlex.quote(json.dumps(self.body))}"])
        return self.before + " \\\n  ".join(parts)


_PULL = """\
id=$(curl "$REFETCH_URL/v1/subscriptions/indexer/next?wait=30" \\
  -H "Authorization: Bearer $REFETCH_TOKEN" | jq -r .id)
"""
_FIND_BASELINE = """\
generation=$(curl "$REFETCH_URL/v1/sources/catalog/baseline" \\
  -H "Authorization: Bearer $REFETCH_API_KEY" | jq -r .generation)
"""
_SIGN = """\
# WEBHOOK_SECRET is the variable that the source's webhook_secret_env names.
body='{"type": "product.updated", "data": {"id": "42"}}'
id=$(openssl rand -hex 16) now=$(date +%s)
key=$(printf %s "${WEBHOOK_SECRET#whsec_}" | openssl base64 -d -A | od -An -v -tx1 | tr -d ' \\n')
signature=$(printf %s "$id.$now.$body" |
  openssl dgst -sha256 -mac HMAC -macopt "hexkey:$key" -binary | openssl base64)
"""

_SAMPLES = {
    "create_subscription": ShellSample({"id": "storefront", "url": "https://shop.example.com/hooks/refetch"}),
    "change_subscription": ShellSample({"resource_types": ["product"], "max_batch": 500}),
    "replay_subscription": ShellSample({"since": "2026-10-02T07:00:00Z"}),
    "rotate_secret": ShellSample({}),
    "pull_message": ShellSample(query={"wait": 30}, form={"wait": 0}, subscription="indexer", key="REFETCH_TOKEN"),
    "acknowledge_message": ShellSample(
        {"id": "msg_6943d55a2658d26e2abb503e41b01fe5"},
        subscription="indexer",
        key="REFETCH_TOKEN",
        before=_PULL,
        arguments=[r'-d "{\"id\": \"$id\"}"'],
    ),
    "read_stream": ShellSample(subscription="fleet", key="REFETCH_STREAM_TOKEN", endless=True),
    "read_all_changes": ShellSample(query={"source": "catalog"}, endless=True),
    "delete_source": ShellSample(source="old_catalog"),
    "invalidate_resources": ShellSample({"resources": [{"type": "product", "id": "42"}]}),
    "trace_resource": ShellSample(query={"type": "product", "id": "42"}),
    "find_resources": ShellSample(query={"q": "SKU-42"}),
    "download_baseline_file": ShellSample(before=_FIND_BASELINE),
    "answer_webhook_challenge": ShellSample(query={"challenge": "abc123"}),
    "receive_webhook": ShellSample(
        {"type": "product.updated", "data": {"id": "42"}},
        before=_SIGN,
        arguments=[
            '-H "webhook-id: $id" -H "webhook-timestamp: $now" -H "webhook-signature: v1,$signature"',
            '-d "$body"',
        ],
    ),
}


def sample_for(operation: str) -> ShellSample:
    return _SAMPLES.get(operation, ShellSample())
