// Every sandbox, with its state as it changes.
import { path } from "../base/api.js";
import { fill, h, keepRows, redraw } from "../base/dom.js";
import { nameOf, size, when, words } from "../base/format.js";
import { keepFresh } from "../base/live.js";
import { badge, button, chips, choice, empty, failure, loading, table } from "../base/widgets.js";
import { createSandbox, isAwake, sandboxActions } from "./actions.js";
import { watchSandboxes } from "./events.js";

/** @typedef {import("../base/types.js").Sandbox} Sandbox */

const PAGE = 100;
// Each reading is a request, so only the top of a long list has them.
const MEASURED = 20;

/** @type {Record<string, string[] | undefined>} */
const STATES = {
  live: ["creating", "running", "draining", "pausing", "paused", "resuming", "stopping"],
  ended: ["stopped", "crashed", "failed"],
};

/**
 * @param {import("../base/api.js").Api} api
 * @param {Sandbox} sandbox
 */
function cells(api, sandbox) {
  const link = h("a", { class: "name", href: path`#/sandboxes/${sandbox.id}` }, nameOf(sandbox));
  return [
    h("td", { class: "wide" }, link, chips(sandbox.labels)),
    h("td", { title: sandbox.reason && words(sandbox.reason) }, badge(sandbox.state)),
    h("td", { class: "clipped" }, sandbox.spec.image ?? sandbox.provider),
    h("td", { class: "figure cpu" }),
    h("td", { class: "figure memory" }),
    h("td", { class: "muted" }, when(sandbox.created_at)),
    h("td", {}, sandboxActions(api, sandbox, { brief: true })),
  ];
}

/** @param {Sandbox} sandbox */
const searchable = ({ id, name, spec, labels }) =>
  [id, name, spec.image, ...Object.entries(labels).map((label) => label.join("="))]
    .join("\n")
    .toLowerCase();

/** @param {import("../base/types.js").View} view */
export function sandboxList(view) {
  const { api, signal } = view;
  /** @type {Sandbox[]} */
  let all = [];
  let shown = all;
  let pages = 1;
  const body = h("tbody");
  const list = table(["Name", "State", "Image", "CPU", "Memory", "Created", "_Actions"], body);
  const note = h("div", {}, loading());
  const more = button("Show older ones", () => (pages++, refresh()), { hidden: true });
  const hint = "Filter by name, image or label";
  const search = h("input", { type: "search", placeholder: hint, "aria-label": hint });
  const states = choice("State", { "": "Any state", live: "Live", ended: "Ended" }, {});

  const draw = () => {
    shown = all.filter((each) => searchable(each).includes(search.value.trim().toLowerCase()));
    keepRows(body, shown, (each) => cells(api, each));
    list.hidden = !shown.length;
    const filtered = Boolean(search.value || states.value);
    redraw(note, [list.hidden, filtered], () => {
      if (shown.length) return null;
      if (filtered) return empty("No sandbox matches");
      return empty("No sandboxes yet", "Those that your agents make appear here as they start.");
    });
  };
  const load = async () => {
    const items = [];
    let cursor;
    for (let page = 0; page < pages && cursor !== null; page++) {
      /** @type {import("../base/api.js").Query} */
      const query = { limit: PAGE, states: STATES[states.value], cursor };
      const said = await api.call("GET", "/sandboxes", { query, signal });
      items.push(...said.items);
      cursor = said.next_cursor;
    }
    const woken = items.filter(isAwake).length > all.filter(isAwake).length;
    [all, more.hidden] = [items, !cursor];
    draw();
    if (woken) remeasure();
  };
  const measure = async () => {
    for (const { id } of shown.filter(isAwake).slice(0, MEASURED)) {
      // It may have just stopped, or its provider may measure nothing.
      const now = await api.call("GET", path`/sandboxes/${id}/metrics`, { signal }).catch(() => {});
      const [cpu, memory] = body.querySelectorAll(`[data-id="${CSS.escape(id)}"] .figure`);
      if (!now || !cpu) continue;
      fill(cpu, `${Math.round(now.cpu_percent)}%`);
      fill(memory, size(now.memory_used_bytes));
    }
  };
  const fail = (/** @type {unknown} */ error) =>
    redraw(note, String(error), () => failure(error, refresh));

  const refresh = keepFresh({ signal, every_ms: 15000 }, load, fail);
  const remeasure = keepFresh({ signal, every_ms: 5000 }, measure, fail);
  watchSandboxes(view, refresh);
  search.addEventListener("input", draw);
  states.addEventListener("change", refresh);
  list.hidden = true;
  const create = button("New sandbox", () => createSandbox(api), { class: "primary" });
  const head = h("div", { class: "head" }, h("h1", {}, "Sandboxes"), search, states, create);
  return h("div", { class: "stack" }, head, list, note, more);
}
