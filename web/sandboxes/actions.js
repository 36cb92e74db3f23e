// What can be done to a sandbox, and making one.
import { path } from "../base/api.js";
import { h } from "../base/dom.js";
import { nameOf } from "../base/format.js";
import { ask, button, choice, field, imageField } from "../base/widgets.js";

/** @typedef {import("../base/types.js").Sandbox} Sandbox */
/** @typedef {import("../base/api.js").Api} Api */

/** Whether its programs are running. @param {Sandbox} sandbox */
export const isAwake = (sandbox) => ["running", "draining"].includes(sandbox.state);

/** @type {Record<string, string[]>} */
const VERBS = {
  creating: ["Kill"],
  running: ["Pause", "Stop", "Kill"],
  draining: ["Stop", "Kill"],
  paused: ["Resume", "Stop", "Kill"],
  stopping: ["Kill"],
  stopped: ["Start"],
  crashed: ["Start"],
  failed: ["Start"],
};

/**
 * @param {Api} api
 * @param {Sandbox} sandbox
 * @param {string} verb
 */
function perform(api, sandbox, verb) {
  const route = path`/sandboxes/${sandbox.id}`;
  const removes = verb === "Remove";
  const work = () =>
    removes ? api.call("DELETE", route) : api.call("POST", `${route}/${verb.toLowerCase()}`);
  const loses = removes || (sandbox.spec.ephemeral && ["Stop", "Kill"].includes(verb));
  if (!loses) return work();
  const what = sandbox.spec.workspace ? "files, logs and unapplied changes" : "files and logs";
  const warning = `${removes ? "" : "It is removed when it ends. "}Its ${what} will be gone for good.`;
  return ask(
    { title: `${verb} ${nameOf(sandbox)}?`, verb, danger: true, work },
    h("p", {}, warning),
  );
}

/**
 * @param {Api} api
 * @param {Sandbox} sandbox
 * @param {{brief?: boolean}} options
 */
export function sandboxActions(api, sandbox, { brief } = {}) {
  if (sandbox.state.startsWith("remov")) return null;
  // Stopping a computer's runtime from here would not save its sign-ins.
  const computer = sandbox.labels["cloche.computer"];
  if (computer) {
    const link = h("a", { class: "onward", href: path`#/computers/${computer}` }, "Its computer →");
    return h("div", { class: "actions end" }, link);
  }
  const verbs = (VERBS[sandbox.state] ?? []).filter((verb) => !brief || verb !== "Kill");
  const buttons = [...verbs, "Remove"].map((verb) =>
    button(verb, () => perform(api, sandbox, verb), {
      class: verb === "Remove" && "danger",
      "aria-label": brief && `${verb} ${nameOf(sandbox)}`,
    }),
  );
  return h("div", { class: "actions end" }, buttons);
}

/** @param {Api} api */
export function createSandbox(api) {
  const work = async (/** @type {FormData} */ form) => {
    const body = {
      image: form.get("image"),
      name: form.get("name") || undefined,
      network: form.get("network") ? { mode: form.get("network") } : undefined,
    };
    location.hash = path`#/sandboxes/${(await api.call("POST", "/sandboxes", { body })).id}`;
  };
  const networks = { "": "The public internet", none: "None" };
  return ask(
    { title: "New sandbox", verb: "Create", work },
    field("Name", h("input", { name: "name", placeholder: "Optional" })),
    imageField(api),
    field("Network", choice("Network", networks, { name: "network" })),
  );
}
