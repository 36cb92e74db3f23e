// The parts that every page is made of.
import { fill, h, visible } from "./dom.js";
import { words } from "./format.js";

/** @typedef {import("./dom.js").Child} Child */

/** @param {unknown} error */
export function explain(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase());
}

const toasts = h("div", { class: "toasts", "aria-live": "polite" });

/**
 * Bad news stays until it is dismissed.
 * @param {string} text
 * @param {"good" | "bad"} tone
 */
export function toast(text, tone = "good") {
  const note = h("div", { class: `toast ${tone}` }, h("span", {}, text));
  const close = () => note.remove();
  note.append(h("button", { class: "plain", "aria-label": "Dismiss", onclick: close }, "×"));
  if (!toasts.isConnected) document.body.append(toasts);
  toasts.append(note);
  if (toasts.children.length > 4) toasts.children[0].remove();
  if (tone === "good") setTimeout(close, 5000);
}

/** @param {unknown} error */
export function report(error) {
  if (!(error instanceof DOMException && error.name === "AbortError")) toast(explain(error), "bad");
}

/**
 * It is busy while its work goes on, and reports a failure.
 * @param {string} label
 * @param {() => unknown} work
 * @param {Parameters<typeof h>[1]} attributes
 */
export function button(label, work, attributes = {}) {
  const element = h("button", { type: "button", ...attributes }, label);
  element.addEventListener("click", async () => {
    if (element.hasAttribute("aria-busy")) return;
    element.setAttribute("aria-busy", "true");
    await Promise.resolve().then(work).catch(report);
    element.removeAttribute("aria-busy");
  });
  return element;
}

/**
 * A modal question. It stays open, with the reason, if its work fails.
 * @param {{title: string, verb: string, danger?: boolean, work?: (form: FormData) => Promise<unknown>}} question
 * @param {Child[]} content
 * @returns {Promise<boolean>} whether it was agreed to
 */
export function ask({ title, verb, danger, work }, ...content) {
  const trouble = h("p", { class: "notice bad", role: "alert" });
  const agree = h("button", { class: danger ? "danger solid" : "primary" }, verb);
  const cancel = button("Cancel", () => dialog.close(), { autofocus: danger });
  const form = h("form", {}, h("h2", {}, title), ...content, trouble);
  const dialog = h("dialog", { "aria-label": title }, form);
  form.append(h("div", { class: "actions end" }, cancel, agree));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    agree.disabled = true;
    try {
      await work?.(new FormData(form));
      dialog.close("yes");
    } catch (error) {
      trouble.textContent = explain(error);
      agree.disabled = false;
    }
  });
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}

/**
 * @param {string} label
 * @param {Child[]} control
 */
export const field = (label, ...control) => h("label", { class: "field" }, label, ...control);

/**
 * @param {string} label
 * @param {Record<string, string>} choices what each value is called
 * @param {Parameters<typeof h>[1]} attributes
 */
export function choice(label, choices, attributes) {
  const options = Object.entries(choices).map(([value, name]) =>
    Object.assign(h("option", {}, name), { value }),
  );
  return h("select", { "aria-label": label, ...attributes }, options);
}

/** A field for an image, which suggests those that the server has. @param {import("./api.js").Api} api */
export function imageField(api) {
  const known = h("datalist", { id: "images" }, h("option", { value: "host" }));
  api.call("GET", "/images").then(
    (/** @type {{items: {name: string}[]}} */ { items }) =>
      known.append(...items.map(({ name }) => h("option", { value: name }))),
    () => known.remove(),
  );
  const input = h("input", { name: "image", value: "host", list: "images", required: true });
  return field("Image", input, known);
}

const TONES = {
  good: "running allowed added returned approved completed",
  busy: "creating starting resuming pausing stopping saving draining removing inbound taken",
  warn: "paused modified cut requested forced forced_back waiting_for_answer waiting_for_person",
  bad: "crashed failed save_failed denied deleted",
};

/**
 * @param {string} state
 * @param {string} label
 */
export function badge(state, label = words(state)) {
  const tone = Object.entries(TONES).find(([, states]) => states.split(" ").includes(state));
  return h("span", { class: `badge ${tone?.[0] ?? ""}` }, label);
}

/** @param {Record<string, string> | undefined} labels */
export const chips = (labels) =>
  Object.entries(labels ?? {}).map(([key, value]) =>
    h("span", { class: "chip" }, `${key}=${value}`),
  );

/**
 * @param {string} title
 * @param {Child[]} advice
 */
export const empty = (title, ...advice) =>
  h("div", { class: "empty" }, h("h3", {}, title), h("p", {}, ...advice));

export const loading = () => h("div", { class: "empty loading", role: "status" }, "Loading…");

/**
 * @param {unknown} error
 * @param {() => unknown} [retry]
 */
export const failure = (error, retry) =>
  h(
    "div",
    { class: "notice bad", role: "alert" },
    h("span", {}, explain(error)),
    retry && button("Try again", retry),
  );

/**
 * @param {string[]} headings one that starts with _ is only read aloud
 * @param {HTMLElement} body
 */
export function table(headings, body) {
  const cells = headings.map((text) =>
    h("th", {}, text[0] === "_" ? h("span", { class: "unseen" }, text.slice(1)) : text),
  );
  return h(
    "div",
    { class: "card scrolls" },
    h("table", {}, h("thead", {}, h("tr", {}, cells)), body),
  );
}

/** Leaves out those with no value. @param {Record<string, Child>} values */
export function facts(values) {
  const known = Object.entries(values).filter(([, value]) => [value].flat().some(Boolean));
  const pairs = known.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value)));
  return h("dl", { class: "card facts" }, pairs);
}

/** @param {string[]} parts */
export function setTitle(...parts) {
  document.title = visible([...parts, "Cloche"].join(" · "));
}

/** @param {import("./api.js").Api} api */
export function offlineBanner(api) {
  const banner = h("div", { class: "banner", role: "status" });
  api.addEventListener("offline", () => fill(banner, "The server is away. Reconnecting…"));
  api.addEventListener("online", () => fill(banner));
  return banner;
}
