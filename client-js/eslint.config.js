import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import ts from "typescript-eslint";

export default defineConfig(
  { ignores: ["build", "dist"] },
  js.configs.recommended,
  {
    files: ["**/*.ts"],
    extends: [ts.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      // Node's test runner awaits its own tests.
      "@typescript-eslint/no-floating-promises": [
        "error",
        { allowForKnownSafeCalls: [{ from: "package", package: "node:test", name: "test" }] },
      ],
    },
  },
  {
    // The core has no I/O, and is given its clock.
    files: ["src/core/*.ts"],
    rules: {
      "no-restricted-imports": ["error", { patterns: ["../*", "node:*", "!node:async_hooks", "!node:crypto"] }],
      "no-restricted-globals": ["error", "fetch", "performance", "process", "setInterval", "setTimeout"],
      "no-restricted-properties": ["error", { object: "Date", property: "now" }],
    },
  },
);
