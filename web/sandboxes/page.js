// One sandbox: its state and actions, above one of its tabs.
import { path } from "../base/api.js";
import { fill, h, redraw } from "../base/dom.js";
import { nameOf } from "../base/format.js";
import { keepFresh, successive } from "../base/live.js";
import { badge, empty, failure, loading, setTitle } from "../base/widgets.js";
import { isAwake, sandboxActions } from "./actions.js";
import { changesTab } from "./changes.js";
import { watchSandboxes } from "./events.js";
import { filesTab } from "./files.js";
import { logsTab, networkTab } from "./logs.js";
import { details, usageTab } from "./overview.js";
import { terminalTab } from "./terminal.js";

/** @typedef {import("../base/types.js").Sandbox} Sandbox */

/**
 * So that the heading does not blink between tabs.
 * @type {{api: unknown, id: string, sandbox: Sandbox} | undefined}
 */
let last;

/** @type {Map<string, (view: import("../base/types.js").SandboxView) => Node>} */
const TABS = new Map([
  ["overview", usageTab],
  ["logs", logsTab],
  ["network", networkTab],
  ["terminal", terminalTab],
  ["files", filesTab],
  ["changes", changesTab],
]);

/** @param {import("../base/types.js").View} view */
export function sandboxPage(view) {
  const { api, signal } = view;
  const [id, tab = "overview", ...route] = view.route;
  const base = path`/sandboxes/${id}`;
  const head = h("div", { class: "head" }, h("h1", {}, "\u00a0"));
  const trouble = h("div");
  const content = h("div", {}, loading());
  const below = h("div");
  const nextTab = successive(signal);

  const drawHead = (/** @type {Sandbox} */ sandbox) => {
    setTitle(nameOf(sandbox));
    redraw(head, sandbox, () => [
      h("h1", {}, nameOf(sandbox), badge(sandbox.state)),
      sandboxActions(api, sandbox),
    ]);
  };
  if (last?.api === api && last.id === id) drawHead(last.sandbox);
  const load = async () => {
    /** @type {Sandbox} */
    const sandbox = await api.call("GET", base, { signal });
    const gone = sandbox.state === "removed";
    last = { api, id, sandbox };
    drawHead(sandbox);
    fill(trouble);
    redraw(below, sandbox, () => tab === "overview" && details(sandbox));
    // A tab begins anew when the sandbox wakes or sleeps.
    redraw(content, [gone, isAwake(sandbox), sandbox.started_at], () => {
      const inner = { api, route, sandbox, base, signal: nextTab() };
      if (gone) return empty("This sandbox has been removed");
      return TABS.get(tab)?.(inner) ?? empty("There is no such page");
    });
  };
  const refresh = keepFresh({ signal, every_ms: 15000 }, load, (error) => {
    content.querySelector(".loading")?.remove();
    fill(trouble, failure(error, refresh));
  });
  watchSandboxes(view, refresh, id);

  const links = [...TABS.keys()].map((name) => {
    const title = name[0].toUpperCase() + name.slice(1);
    return h("a", { href: `#${base}/${name}`, "aria-current": name === tab && "page" }, title);
  });
  const tabs = h("nav", { class: "tabs", "aria-label": "This sandbox" }, links);
  return h("div", { class: "stack" }, head, tabs, trouble, content, below);
}
