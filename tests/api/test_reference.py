"""What the OpenAPI document tells a reader is true."""

import asyncio
import json
import re
import time
from typing import get_args

import pytest
from pydantic import TypeAdapter
from standardwebhooks import WebhookVerificationError

from refetch.api.app import create_app
from refetch.api.openapi.callbacks import Callback
from refetch.core.source.state import Reason
from refetch.main import web_app
from refetch.server.http import Server, listen
from tests.support.process import clean_environment
from tests.support.rig import API_KEY, NEKTIR, READ_KEY, bearer
from tests.support.servers import require
from tests.support.subscriber import SECRET


@pytest.fixture(scope="module")
def document():
    return create_app().openapi()


def operations(document):
    """Creating comes first and deleting last, so that the others have a subscription."""
    found = [(method, path, one) for path, methods in document["paths"].items() for method, one in methods.items()]
    return sorted(found, key=lambda item: (item[2]["operationId"] != "create_subscription", item[0] == "delete"))


def sample(text, language):
    (code,) = re.findall(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    return code


async def test_each_route_names_exactly_the_keys_that_open_it(lite, document):
    await lite.start()
    for number, (method, path, operation) in enumerate(operations(document)):
        id = f"sub{number}"
        token = (await lite.subscribe(id, baselines=True))["token"]
        url = path.format(id=id, name="main", generation="gen_1", resource="products")
        url += "?source=none" * (url == "/v1/stream")  # or the answer would never end
        claim = re.search(r"^\*\*(Opened by|Needs no key).*", operation["description"], re.MULTILINE)[0]
        for name, key in ("no key", "unknown"), ("read key", READ_KEY), ("token", token), ("API key", API_KEY):
            status = (await lite.api.request(method, url, headers=bearer(key))).status_code
            assert (status not in (401, 403)) == (name in claim or "no key" in claim), (method, path, name)


@pytest.mark.slow
async def test_every_routes_sample_works_in_a_shell(lite, document):
    for program in "curl", "jq", "openssl":
        require(program)
    lite.clock.now = time.time()  # one sample signs with `date`
    lite.env["WEBHOOK_SECRET"] = SECRET
    lite.nektir.put_product("42", price=1)
    webhook = {"webhook_secret_env": "WEBHOOK_SECRET", "webhook": {"challenge_param": "challenge"}}
    await lite.start(sources={"old_catalog": NEKTIR})
    await lite.start(sources={"catalog": NEKTIR | webhook})
    await lite.import_baseline("catalog")
    token = (await lite.subscribe("indexer", target="pull", url=None))["token"]
    stream_token = (await lite.subscribe("fleet", target="stream", url=None))["token"]
    await lite.invalidate("7", source="catalog")
    listener, server = listen(0), Server(web_app(lite.relay))
    serving = asyncio.create_task(server.serve([listener]))
    environment = clean_environment() | {
        "REFETCH_URL": f"http://127.0.0.1:{listener.getsockname()[1]}",
        "REFETCH_API_KEY": API_KEY,
        "REFETCH_TOKEN": token,
        "REFETCH_STREAM_TOKEN": stream_token,
        "WEBHOOK_SECRET": SECRET,
        "no_proxy": "*",
    }
    printed = {}
    try:
        for _, _, operation in operations(document):
            script = 'set -euo pipefail; curl() { command curl -sS --fail-with-body "$@"; }\n'
            if "text/event-stream" in operation["responses"].get("200", {}).get("content", {}):
                script += 'curl() { command curl -s --fail --max-time 2 "$@" || [ $? = 28 ]; }\n'  # 28: it timed out
            script += sample(operation["description"], "sh")
            shell = await asyncio.create_subprocess_exec("bash", "-c", script, env=environment, stdout=-1)
            printed[name := operation["operationId"]] = (await shell.communicate())[0]
            assert shell.returncode == 0, (script, printed[name])
            if name == "create_subscription":  # so that the test callback stays on this machine
                await lite.call("PATCH", "/v1/subscriptions/storefront", {"url": lite.subscriber.url})
    finally:
        server.should_exit = True
        await serving
    assert json.loads(printed["acknowledge_message"]) == {"acknowledged": True}
    assert json.loads(printed["receive_webhook"]) == {"accepted": 1}
    assert b"source.heartbeat" in printed["read_stream"]
    assert b"source.heartbeat" in printed["read_all_changes"]
    assert b'"42"' in printed["download_baseline_file"]
    assert json.loads(printed["change_subscription"])["max_batch"] == 500


async def test_the_verifying_sample_takes_a_real_callback_and_refuses_a_changed_one(lite, document):
    exec(sample(document["info"]["description"], "python"), names := {})
    lite.clock.now = time.time()
    await (await lite.start()).subscribe()
    await lite.act("test")
    (call,) = lite.subscriber.calls
    assert names["read_callback"](SECRET, call.body, dict(call.headers))["type"] == "subscription.test"
    with pytest.raises(WebhookVerificationError):
        names["read_callback"](SECRET, call.body + b" ", dict(call.headers))


def test_every_field_and_parameter_is_described(document):
    fields = {
        f"{model}.{name}": field
        for model, schema in document["components"]["schemas"].items()
        for name, field in schema.get("properties", {}).items()
    }
    parameters = {
        f"{method} {path}: {parameter['name']}": parameter
        for path, methods in (document["paths"] | document["webhooks"]).items()
        for method, operation in methods.items()
        for parameter in operation.get("parameters", ())
    }
    assert {"SourceView.name", "get /v1/status: worst"} <= (fields | parameters).keys()
    assert [name for name, one in (fields | parameters).items() if not one.get("description")] == []


def test_each_callbacks_sample_fits_its_schema_and_every_resync_reason_is_explained(document):
    descriptions = {name: item["post"]["description"] for name, item in document["webhooks"].items()}
    for name, description in descriptions.items():
        assert TypeAdapter(Callback).validate_json(sample(description, "json"), extra="forbid").type == name
    assert re.findall(r"^\| `(\w+)` \|", descriptions["source.resync"], re.MULTILINE)[1:] == list(get_args(Reason))
