"""Strapi 5 on PostgreSQL, and an editor who works through the API that its admin panel uses."""

import json
import os
import shutil
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx

from tests.support.servers import Postgres, answers, free_port, require, running

LOCALIZED = {"pluginOptions": {"i18n": {"localized": True}}}


def _relation(relation, target, **side):
    return {"type": "relation", "relation": relation, "target": f"api::{target}.{target}", **side}


def _schema(name, attributes, kind="collectionType", drafts=False, **more):
    info = {"singularName": name, "pluralName": f"{name}s", "displayName": name}
    options = {"draftAndPublish": drafts}
    return {
        "kind": kind,
        "collectionName": f"{name}s",
        "info": info,
        "options": options,
        "attributes": attributes,
    } | more


TEXT = {name: {"type": "text", **LOCALIZED} for name in ("title", "slug", "body")}
ARTICLE = TEXT | {
    "author": _relation("manyToOne", "author", inversedBy="articles"),
    "tags": _relation("manyToMany", "tag", inversedBy="articles"),
}
NAME = {"name": {"type": "string"}}
SCHEMAS = [
    _schema("article", ARTICLE, drafts=True, **LOCALIZED),
    _schema("author", NAME | {"articles": _relation("oneToMany", "article", mappedBy="author")}),
    _schema("tag", NAME | {"articles": _relation("manyToMany", "article", mappedBy="tags")}),
    _schema("homepage", TEXT | {"tags": _relation("oneToMany", "tag")}, "singleType", drafts=True, **LOCALIZED),
]

# The middlewares are those that `create-strapi` writes.
MIDDLEWARES = ["logger", "errors", "security", "cors", "poweredBy", "query", "body", "session", "favicon", "public"]
SECRET = "only-for-tests"
ADMIN = {
    "serveAdminPanel": False,
    "auth": {"secret": SECRET},
    "apiToken": {"salt": SECRET},
    "transfer": {"token": {"salt": SECRET}},
    "secrets": {"encryptionKey": SECRET},
    "ai": {"enabled": False},
}
PACKAGE = {"name": "cms", "dependencies": {"@strapi/strapi": "5.30.0"}, "strapi": {"telemetryDisabled": True}}
START = "require('@strapi/strapi').createStrapi().start()"


def _project(port, database_url, max_limit):
    """The project's files, by path."""
    server = {"host": "127.0.0.1", "port": port, "app": {"keys": [SECRET]}, "logger": {"updates": {"enabled": False}}}
    files = {
        "package.json": PACKAGE,
        "config/server.json": server,
        "config/admin.json": ADMIN,
        "config/api.json": {"rest": {"defaultLimit": 25, "maxLimit": max_limit, "withCount": True}},
        "config/database.json": {
            "connection": {"client": "postgres", "connection": {"connectionString": database_url}}
        },
        "config/middlewares.json": [f"strapi::{name}" for name in MIDDLEWARES],
    }
    files = {path: json.dumps(value) for path, value in files.items()} | {
        "public/uploads/.gitkeep": "",
        "favicon.png": "",
    }
    for schema in SCHEMAS:
        name = schema["info"]["singularName"]
        files[f"src/api/{name}/content-types/{name}/schema.json"] = json.dumps(schema)
        for folder, factory in {"controllers": "Controller", "routes": "Router", "services": "Service"}.items():
            code = f"module.exports = require('@strapi/strapi').factories.createCore{factory}('api::{name}.{name}');"
            files[f"src/api/{name}/{folder}/{name}.js"] = code
    return files


class Strapi:
    """`token` is read-only, and `full_token` is not. Each method is one button of the admin panel.

    Ids are `documentId`s.
    """

    def __init__(self, url, client):
        self.url, self._client = url, client
        editor = {"firstname": "Editor", "email": "editor@example.com", "password": "Only-for-tests-1"}
        client.headers["Authorization"] = (
            f"Bearer {self._call('POST', '/admin/register-admin', editor)['data']['token']}"
        )
        token = {"name": "Refetch", "type": "read-only", "lifespan": None}
        self.token = self._call("POST", "/admin/api-tokens", token)["data"]["accessKey"]
        token |= {"name": "Setup", "type": "full-access"}
        self.full_token = self._call("POST", "/admin/api-tokens", token)["data"]["accessKey"]
        self._call("POST", "/i18n/locales", {"name": "French", "code": "fr", "isDefault": False})

    def save(self, type, id=None, locale="en", **fields):
        """Saves a draft, or the entry itself if its type has no drafts. With no id, makes one. Gives the id."""
        method = "PUT" if id or type == "homepage" else "POST"
        return self._call(method, self._path(type, id), fields, locale)["data"]["documentId"]

    def publish(self, type, id=None, locale="en", **fields):
        """Saves, and then publishes. In a new locale, that adds the locale to the document. Gives the id."""
        return self._call("POST", f"{self._path(type, id)}/actions/publish", fields, locale)["data"]["documentId"]

    def publish_in_bulk(self, type, ids, locale="en"):
        """Publishes drafts without saving them, so their `updatedAt` stays as it was."""
        self._call("POST", f"{self._path(type)}/actions/bulkPublish", {"documentIds": ids}, locale)

    def unpublish(self, type, id=None, locale="en"):
        self._call("POST", f"{self._path(type, id)}/actions/unpublish", {}, locale)

    def delete(self, type, id=None, locale="*"):
        self._call("DELETE", self._path(type, id), None, locale)

    def token_for(self, *permissions):
        """An API token that may do only these, such as `api::tag.tag.find`."""
        token = {"name": " ".join(permissions), "type": "custom", "lifespan": None, "permissions": permissions}
        return self._call("POST", "/admin/api-tokens", token)["data"]["accessKey"]

    def add_webhook(self, url, headers):
        events = [f"entry.{name}" for name in ("create", "update", "delete", "publish", "unpublish")]
        self._call("POST", "/admin/webhooks", {"name": "Refetch", "url": url, "headers": headers, "events": events})

    def _path(self, type, id=None):
        kind = "single-types" if type == "homepage" else "collection-types"
        return f"/content-manager/{kind}/api::{type}.{type}" + (f"/{id}" if id else "")

    def _call(self, method, path, body, locale=None):
        reply = self._client.request(method, self.url + path, json=body, params={"locale": locale} if locale else {})
        assert reply.is_success, reply.text
        return reply.json()


@contextmanager
def strapi(max_limit=100):
    """Yields a `Strapi` with no entries, and the locales `en` and `fr`.

    /api/articles has drafts, locales, an `author` and `tags`. /api/authors and /api/tags have neither drafts nor
    locales, and each has `articles`. /api/homepage is a single type.
    """
    modules, port = Path(require("strapi")).parents[1], free_port()
    with tempfile.TemporaryDirectory(prefix="refetch-strapi-") as folder, Postgres() as postgres:
        for name, text in _project(port, postgres.url, max_limit).items():
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        Path(folder, "node_modules").symlink_to(modules)
        # In production, Strapi refuses a webhook to a private address.
        env = {"PATH": os.defpath, "HOME": folder, "NODE_ENV": "development", "STRAPI_TELEMETRY_DISABLED": "true"}
        with (
            running([shutil.which("node"), "-e", START], folder, partial(answers, port), env),
            httpx.Client(trust_env=False, timeout=60) as client,
        ):
            yield Strapi(f"http://127.0.0.1:{port}", client)
