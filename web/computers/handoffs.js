// The record of who has had control, newest first.
import { fill, h } from "../base/dom.js";
import { when } from "../base/format.js";
import { follow } from "../base/live.js";
import { badge, failure } from "../base/widgets.js";

const SHOWN = 50;

/**
 * @param {import("../base/types.js").View} view
 * @param {string} base the computer's route in the API
 * @param {string} [session] the only one
 */
export function handoffsPanel({ api, signal }, base, session) {
  const list = h("ol", { class: "handoffs" });
  const element = h("section", { class: "card panel" }, h("h2", {}, "Handoffs"), list);
  const take = (/** @type {import("../base/types.js").Handoff} */ handoff, name = "") => {
    if (name !== "item") return;
    const { event, by, reason, time } = handoff;
    const where = !session && h("strong", {}, handoff.session);
    const head = h(
      "div",
      { class: "actions" },
      badge(event),
      where,
      h("span", { class: "muted" }, when(time)),
    );
    list.prepend(
      h("li", {}, head, reason && h("p", {}, reason), by && h("code", { class: "muted" }, by)),
    );
    list.children[SHOWN]?.remove();
  };
  element.append(h("p", { class: "muted" }, "Nobody has been asked, or has taken control."));
  follow(api, `${base}/handoffs`, { query: { cursor: 0, session }, signal }, take).catch((error) =>
    fill(element, failure(error)),
  );
  return element;
}
