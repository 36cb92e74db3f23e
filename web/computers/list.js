// Every computer, with its state and when it will stop.
import { path } from "../base/api.js";
import { h, keepRows, redraw } from "../base/dom.js";
import { nameOf, when } from "../base/format.js";
import { keepFresh } from "../base/live.js";
import { badge, button, chips, empty, failure, loading, table } from "../base/widgets.js";
import { computerActions, createComputer } from "./actions.js";

/** @param {import("./actions.js").Subject} subject */
function cells(subject) {
  const { computer } = subject;
  const link = h("a", { class: "name", href: path`#/computers/${computer.id}` }, nameOf(computer));
  return [
    h("td", { class: "wide" }, link, chips(computer.labels)),
    h("td", {}, badge(computer.state)),
    h("td", { class: "clipped" }, computer.spec.image),
    h("td", { class: "muted" }, when(computer.saved?.at) ?? "Never"),
    h("td", { class: "muted" }, when(computer.stops_at)),
    h("td", {}, computerActions(subject, { brief: true })),
  ];
}

/** @param {import("../base/types.js").View} view */
export function computerList({ api, signal }) {
  const body = h("tbody");
  const list = table(["Name", "State", "Image", "Saved", "Stops", "_Actions"], body);
  const note = h("div", {}, loading());
  const load = async () => {
    /** @type {{items: import("../base/types.js").Computer[]}} */
    const { items } = await api.call("GET", "/computers", { signal });
    const about =
      "A computer is a browser that keeps its sign-ins, which you can watch and take over.";
    keepRows(body, items, (computer) => cells({ api, computer, refresh }));
    list.hidden = !items.length;
    redraw(note, list.hidden, () => !items.length && empty("No computers yet", about));
  };
  const refresh = keepFresh({ signal, every_ms: 2000 }, load, (error) =>
    redraw(note, String(error), () => failure(error)),
  );
  list.hidden = true;
  const create = button("New computer", () => createComputer(api), { class: "primary" });
  return h(
    "div",
    { class: "stack" },
    h("div", { class: "head" }, h("h1", {}, "Computers"), create),
    list,
    note,
  );
}
