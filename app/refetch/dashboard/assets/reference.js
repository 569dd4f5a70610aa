// The API reference: the relay's own OpenAPI document, drawn.

import { byId, h, patch, prose } from "./dom.js";
import { Schemas } from "./schema.js";

const METHODS = ["get", "post", "put", "patch", "delete"];
const BASE = new URL(".", location.href).href.slice(0, -1);

function operations(items = {}, webhook = false) {
  return Object.entries(items).flatMap(([path, item]) =>
    METHODS.filter((method) => item[method]).map((method) => {
      return { ...item[method], method: method.toUpperCase(), path, webhook, anchor: webhook ? path : item[method].operationId };
    }),
  );
}

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

function curl({ method, path, parameters = [], requestBody, security }, schemas) {
  const query = parameters.filter((one) => one.in === "query" && one.required).map(({ name }) => `${name}=${name.toUpperCase()}`);
  const url = BASE + path.replace(/\{(\w+)\}/g, (_, name) => name.toUpperCase()) + (query.length ? `?${query.join("&")}` : "");
  const body = requestBody?.required && requestBody.content["application/json"];
  return [
    `curl ${method === "GET" ? "" : `-X ${method} `}${quoted(url)}`,
    security && '-H "Authorization: Bearer $REFETCH_API_KEY"',
    body && `-H 'Content-Type: application/json'`,
    body && `-d ${quoted(JSON.stringify(schemas.example(body.schema)))}`,
  ].filter(Boolean).join(" \\\n  ");
}

function contentView(content = {}, schemas, marked) {
  return Object.entries(content).map(([mediaType, { schema }]) => [
    h("p.note", h("code", mediaType), " ", prose(schemas.resolve(schema).description)),
    schemas.fields(schema, marked),
  ]);
}

function responseView([status, { description, content }], schemas) {
  const good = status.startsWith("2");
  const title = [h(good ? "strong.good" : "strong", status), " ", prose(description)];
  if (!content) return h("p.response", title);
  return h("details.response", { open: good ? "" : null }, h("summary", title), contentView(content, schemas, false));
}

function operationView(operation, schemas) {
  const { method, path, webhook, parameters, requestBody: body, responses } = operation;
  const parameter = ({ name, schema, description, required, in: place }) =>
    schemas.field(name, { description, ...schema }, `${place}${required ? ", required" : ""}`, true);
  const sample = webhook ? JSON.stringify(schemas.example(body.content["application/json"].schema), null, 2) : curl(operation, schemas);
  return h(
    "details.operation",
    { id: operation.anchor },
    h("summary", h(`span.method.${method.toLowerCase()}`, method), h("code", path), h("span.muted", prose(operation.summary))),
    h(
      "div.body",
      operation.description && h("p", prose(operation.description)),
      webhook && h("p.note", "The relay sends this to your subscription’s URL."),
      !webhook && !operation.security && h("p.note", "Takes no key."),
      h("pre", sample),
      parameters && [h("h3", "Parameters"), h("ul.fields", parameters.map(parameter))],
      body && [h("h3", body.required ? "Body" : "Body, optional"), contentView(body.content, schemas, !webhook)],
      h("h3", webhook ? "Your answer" : "Responses"),
      Object.entries(responses).map((response) => responseView(response, schemas)),
      h("p.note", h("a", { href: `#${operation.anchor}` }, "Link to this")),
    ),
  );
}

function referenceView(api) {
  const schemas = new Schemas(api);
  const all = [...operations(api.paths), ...operations(api.webhooks, true)];
  const tagOf = (operation) => operation.tags?.[0] ?? "Other";
  const tags = [...new Set(all.map(tagOf))];
  return [
    h(
      "header",
      h("h1", "API reference ", h("span.muted", api.info.version)),
      h("p", prose(api.info.summary), " ", prose(api.info.description)),
      Object.values(api.components?.securitySchemes ?? {}).map(({ description }) =>
        h("p.muted", "Send ", h("code", "Authorization: Bearer KEY"), " with ", prose(description)),
      ),
      h("nav", { "aria-label": "Sections" }, tags.map((tag) => h("a", { href: `#${tag}` }, tag))),
    ),
    tags.map((tag) =>
      h(
        "section",
        { id: tag },
        h("h2", tag),
        h("div.card", all.filter((one) => tagOf(one) === tag).map((one) => operationView(one, schemas))),
      ),
    ),
  ];
}

function followLink() {
  const target = location.hash && byId(location.hash.slice(1));
  if (!target) return;
  target.open = true;
  target.scrollIntoView();
}

try {
  const response = await fetch("openapi.json");
  if (!response.ok) throw new Error(`The answer had status ${response.status}.`);
  patch(byId("reference"), referenceView(await response.json()));
} catch (error) {
  patch(byId("reference"), h("p.error", { role: "alert" }, `openapi.json could not be shown. ${error.message}`));
}
window.onhashchange = followLink;
followLink();
