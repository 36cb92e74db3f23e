import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["build/"] },
  js.configs.recommended,
  {
    files: ["tests/**", "bench/**", "examples/**", "src/code/**"],
    languageOptions: { globals: globals.node },
  },
  { files: ["web/**"], languageOptions: { globals: globals.browser } },
  { files: ["src/pilot/*.js"], languageOptions: { globals: globals.browser } },
];
