// JSON Schema, as the reference shows it: a type's name, its limits, its fields and an example.

import { h, prose } from "./dom.js";
import { number } from "./format.js";

const RANGES = [
  ["minimum", "maximum", ""],
  ["minLength", "maxLength", " characters"],
  ["minItems", "maxItems", " items"],
  ["minProperties", "maxProperties", " entries"],
];

export class Schemas {
  constructor(document) {
    this.named = document.components?.schemas ?? {};
  }

  /** Follows a reference, and folds "this or null" into `nullable`. */
  resolve({ $ref, ...schema } = {}) {
    if ($ref) {
      const name = $ref.split("/").at(-1);
      return { ...this.resolve(this.named[name]), ...schema, name };
    }
    const { anyOf, oneOf, ...rest } = schema;
    const choices = anyOf ?? oneOf;
    if (!choices) return schema;
    const others = choices.filter((choice) => choice.type !== "null").map((choice) => this.resolve(choice));
    return { ...(others.length === 1 ? others[0] : { choices: others }), ...rest, nullable: others.length < choices.length };
  }

  typeName(given) {
    const schema = this.resolve(given);
    const values = "const" in schema ? [schema.const] : schema.enum;
    const entry = Object.values(schema.patternProperties ?? {})[0] ?? schema.additionalProperties;
    let name = schema.format ?? schema.type ?? "any";
    if (values) name = values.map((value) => JSON.stringify(value)).join(" | ");
    else if (schema.choices) name = [...new Set(schema.choices.map((choice) => this.typeName(choice)))].join(" | ");
    else if (schema.type === "array") name = `array of ${this.typeName(schema.items)}`;
    else if (entry?.constructor === Object) name = `map of ${this.typeName(entry)}`;
    return schema.nullable ? `${name} | null` : name;
  }

  limits(schema) {
    const found = RANGES.map(([low, high, unit]) => {
      const [least, most] = [schema[low], schema[high]];
      if (least === undefined) return most !== undefined && `at most ${number(most)}${unit}`;
      return most === undefined ? `${number(least)} or more${unit}` : `${number(least)} to ${number(most)}${unit}`;
    });
    if (schema.exclusiveMinimum !== undefined) found.push(`above ${number(schema.exclusiveMinimum)}`);
    if (schema.exclusiveMaximum !== undefined) found.push(`below ${number(schema.exclusiveMaximum)}`);
    if (schema.pattern) found.push(["matches ", h("code", schema.pattern)]);
    if (schema.items) found.push(...this.limits(this.resolve(schema.items)).map((limit) => ["each ", limit]));
    return found.filter(Boolean);
  }

  field(name, given, remark, marked, inside = []) {
    const schema = this.resolve(given);
    // An object's default is that of each of its fields.
    const preset = "default" in schema && !schema.properties ? [["default ", h("code", JSON.stringify(schema.default))]] : [];
    const facts = [...preset, ...this.limits(schema)];
    return h(
      "li",
      h("div.field", h("code", h("strong", name)), h("span.muted", this.typeName(given)), remark && h("span.remark", remark)),
      schema.description && h("p", prose(schema.description)),
      facts.length > 0 && h("p.note", facts.map((fact, place) => [place > 0 && " · ", fact])),
      this.fields(given, marked, inside),
    );
  }

  /**
   * `marked` says whether to mark required fields, which only helps in what the reader sends.
   * `inside` holds the names of the enclosing schemas, so that one which refers to itself ends.
   */
  fields(given, marked, inside = []) {
    const schema = this.resolve(given);
    if (inside.includes(schema.name)) return null;
    const deeper = schema.name ? [...inside, schema.name] : inside;
    if (schema.items) return this.fields(schema.items, marked, deeper);
    if (schema.choices) {
      const objects = schema.choices.filter((choice) => choice.properties);
      return objects.map((choice) => h("details.choice", h("summary", choice.title), this.fields(choice, marked, inside)));
    }
    if (!schema.properties) return null;
    const item = ([name, property]) => this.field(name, property, marked && schema.required?.includes(name) && "required", marked, deeper);
    return h("ul.fields", Object.entries(schema.properties).map(item));
  }

  /** The smallest value worth showing: the required fields, or else the first. */
  example(given, name = "value") {
    const schema = this.resolve(given);
    if (schema.examples) return schema.examples[0];
    if ("const" in schema) return schema.const;
    if (schema.enum) return schema.enum[0];
    if (schema.choices) return this.example(schema.choices[0], name);
    if (schema.type === "array") return [this.example(schema.items, name)];
    if (schema.type === "object") {
      const names = schema.required ?? Object.keys(schema.properties ?? {}).slice(0, 1);
      return Object.fromEntries(names.map((field) => [field, this.example(schema.properties[field], field)]));
    }
    if (schema.type === "boolean") return schema.default ?? false;
    if (schema.type === "integer" || schema.type === "number") return schema.default ?? schema.minimum ?? 0;
    return schema.format === "date-time" ? "2026-10-02T07:15:00Z" : name.toUpperCase();
  }
}
