// What can be done to a computer, and making one.
import { isProblem, path } from "../base/api.js";
import { h } from "../base/dom.js";
import { nameOf } from "../base/format.js";
import { ask, button, explain, field, imageField, toast } from "../base/widgets.js";

/** @typedef {import("../base/types.js").Computer} Computer */
/** @typedef {{api: import("../base/api.js").Api, computer: Computer, refresh: () => void}} Subject */

const UNSAVED = "Sign-ins made since the last save will be lost.";

/** @type {Record<string, {verb?: string, warning?: string, news?: string}>} */
const ACTIONS = {
  Start: { verb: "start" },
  Save: { verb: "checkpoint", news: "Its sign-ins are saved." },
  Pause: { verb: "pause" },
  Resume: { verb: "resume" },
  Stop: { verb: "stop" },
  "Save again": { verb: "stop" },
  Kill: { verb: "kill", warning: UNSAVED },
  Release: { verb: "release", warning: UNSAVED },
  Delete: { warning: "Its sign-ins, sessions and files will be gone for good." },
};

/** @type {Record<string, string[]>} */
const OFFERED = {
  stopped: ["Start", "Delete"],
  running: ["Save", "Pause", "Stop", "Kill", "Delete"],
  paused: ["Resume", "Stop", "Kill", "Delete"],
};

/**
 * @param {Subject} subject
 * @param {string} label
 * @param {boolean} [inList]
 */
function actionButton({ api, computer, refresh }, label, inList) {
  const { verb, warning, news } = ACTIONS[label];
  const route = path`/computers/${computer.id}`;
  // What discards must be meant for the state that was shown.
  const options = warning ? { headers: { "If-Match": `"${computer.version}"` } } : {};
  const work = async () => {
    const done = api.call(verb ? "POST" : "DELETE", verb ? `${route}/${verb}` : route, options);
    refresh();
    await done.finally(refresh).catch((error) => {
      // That a first stop has failed is the computer's new state, which the page explains.
      if (label !== "Stop" || !isProblem(error, "save_failed")) throw error;
    });
    if (news) toast(news);
    if (!verb) location.hash = "#/computers";
  };
  const title = `${label} ${nameOf(computer)}`;
  const confirm = () =>
    ask({ title: `${title}?`, verb: label, danger: true, work }, h("p", {}, warning));
  const attributes = {
    class: (!verb || verb === "release") && "danger",
    "aria-label": inList && title,
  };
  return button(label, warning ? confirm : work, attributes);
}

/**
 * @param {Subject} subject
 * @param {{brief?: boolean}} options
 */
export function computerActions(subject, { brief } = {}) {
  const labels = (OFFERED[subject.computer.state] ?? []).filter(
    (label) => !brief || !["Save", "Kill", "Delete"].includes(label),
  );
  return h(
    "div",
    { class: "actions end" },
    labels.map((label) => actionButton(subject, label, brief)),
  );
}

/** What went wrong, and for a failed save the ways out. @param {Subject} subject */
export function mishapNotice(subject) {
  const { state, message, retryable } = subject.computer;
  if (state !== "save_failed") return message && h("p", { class: "notice warn" }, explain(message));
  const labels = retryable ? ["Save again", "Resume", "Release"] : ["Release"];
  const kept = retryable
    ? "Nothing is discarded until you release it."
    : "Trying again cannot help.";
  return h(
    "div",
    { class: "notice bad", role: "alert" },
    h(
      "div",
      {},
      h("strong", {}, "Its sign-ins were not saved. "),
      kept,
      h("p", {}, explain(message ?? "")),
    ),
    labels.map((label) => actionButton(subject, label)),
  );
}

/** @param {Subject} subject */
export function idleTimeoutButton({ api, computer, refresh }) {
  const work = (/** @type {FormData} */ form) => {
    const body = { idle_ms: Math.round(Number(form.get("minutes")) * 60e3) };
    return api.call("PATCH", path`/computers/${computer.id}`, { body }).finally(refresh);
  };
  const value = computer.idle_ms / 60e3;
  const input = () =>
    h("input", { name: "minutes", type: "number", step: "any", min: 0, value, required: true });
  const change = () =>
    ask(
      { title: "Idle timeout", verb: "Change", work },
      field("Minutes without use before it stops", input()),
    );
  return button("Change", change, { class: "link", "aria-label": "Change the idle timeout" });
}

/** @param {import("../base/api.js").Api} api */
export function createComputer(api) {
  const work = async (/** @type {FormData} */ form) => {
    const body = { image: form.get("image"), name: form.get("name") || undefined };
    location.hash = path`#/computers/${(await api.call("POST", "/computers", { body })).id}`;
  };
  const name = field("Name", h("input", { name: "name", placeholder: "Optional" }));
  return ask({ title: "New computer", verb: "Create", work }, name, imageField(api));
}
