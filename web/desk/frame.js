// What a browser has around a page, and the picture lacks: tabs, the address, and a page's dialog.
import { h, redraw, visible } from "../base/dom.js";
import { button, report } from "../base/widgets.js";

/** @typedef {import("../base/types.js").Tab} Tab */
/** @typedef {(action: string, more?: object) => Promise<void>} Act */

/**
 * Apart from the address, in which a long path or a user name could pass for it.
 * @param {string} url
 */
function siteOf(url) {
  const { protocol = "", host = "" } = URL.canParse(url) ? new URL(url) : {};
  return { host, open: protocol === "http:" };
}

/**
 * @param {Tab} tab
 * @param {boolean} yours
 * @param {Act} act
 */
function tabHandle(tab, yours, act) {
  const title =
    (tab.crashed ? "Crashed: " : "") + (tab.url === "about:blank" ? "Blank" : tab.title || tab.url);
  const choose = () => act("activate", { tab: tab.id });
  const close = () => act("close", { tab: tab.id });
  return h(
    "div",
    { class: "handle", "aria-current": tab.active && "true" },
    button(title.slice(0, 200), choose, { disabled: !yours }),
    yours && button("×", close, { "aria-label": `Close ${title.slice(0, 200)}` }),
  );
}

/**
 * @param {Tab} tab one that has a dialog
 * @param {boolean} yours
 * @param {Act} act
 */
function question({ id, url, dialog }, yours, act) {
  if (!dialog) return null;
  const { type, message, default_text } = dialog;
  const answer =
    type === "prompt" ? h("input", { "aria-label": "Answer", value: default_text }) : null;
  const reply = (/** @type {boolean} */ accept) => () =>
    act("dialog", { tab: id, accept, text: answer?.value });
  const buttons = [
    type !== "alert" && button("Cancel", reply(false)),
    button("OK", reply(true), { class: "primary" }),
  ];
  return h(
    "div",
    { class: "card stack", role: "alertdialog", "aria-label": "The page's question" },
    h("h3", {}, `${siteOf(url).host || "The page"} says`),
    h("p", {}, type === "beforeunload" ? "Leave this page? Changes may not be saved." : message),
    yours && [answer, h("div", { class: "actions end" }, buttons)],
  );
}

/**
 * @param {HTMLElement} picture
 * @param {Act} act
 */
export function browserFrame(picture, act) {
  const handles = h("div", { class: "handles", role: "group", "aria-label": "Tabs" });
  const site = h("span", { class: "site" });
  const input = h("input", { "aria-label": "Address", spellcheck: "false", autocomplete: "off" });
  const steps = Object.entries({ Back: "←", Forward: "→", Reload: "↻" }).map(([name, sign]) =>
    button(sign, () => act(name.toLowerCase()), { class: "plain", "aria-label": name }),
  );
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const typed = input.value.trim();
    const url = /^(\w+:\/\/|about:)/.test(typed) ? typed : `https://${typed}`;
    if (!input.readOnly) act("navigate", { url }).catch(report);
  };
  const asked = h("div", { class: "question" });
  const stage = h("div", { class: "stage" }, picture, asked);
  const enlarge = () =>
    document.fullscreenElement ? document.exitFullscreen() : element.requestFullscreen();
  const sizer = document.fullscreenEnabled && button("Full screen", enlarge, { class: "plain" });
  const bar = h("form", { class: "address", onsubmit }, steps, site, input, sizer);
  /** @type {HTMLElement} */
  const element = h("div", { class: "card browser" }, handles, bar, stage);

  const show = (
    /** @type {import("../base/types.js").Screen} */ { tabs, yours, width, height },
  ) => {
    const active = tabs.find((tab) => tab.active);
    const { host, open } = siteOf(active?.url ?? "");
    element.classList.toggle("yours", yours);
    stage.style.aspectRatio = `${width} / ${height}`;
    stage.style.setProperty("--tallest", `${height}px`);
    redraw(handles, [tabs, yours], () => [
      tabs.map((tab) => tabHandle(tab, yours, act)),
      yours && button("+", () => act("open"), { class: "plain", "aria-label": "New tab" }),
    ]);
    redraw(site, [host, open], () => [open && h("span", {}, "Not secure"), host]);
    redraw(
      asked,
      [active?.id, active?.dialog, yours],
      () => active && question(active, yours, act),
    );
    for (const step of steps) step.disabled = !yours;
    input.readOnly = !yours;
    if (!yours || document.activeElement !== input) input.value = visible(active?.url ?? "");
  };
  return { element, show };
}
