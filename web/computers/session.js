// One session of a computer: its screen, with panels beside it.
import { path } from "../base/api.js";
import { h } from "../base/dom.js";
import { ask, button, empty, field } from "../base/widgets.js";
import { desk } from "../desk/desk.js";
import { agentPanels } from "./agent.js";
import { handoffsPanel } from "./handoffs.js";

/**
 * @typedef {import("../base/types.js").View & {
 *   computer: import("../base/types.js").Computer, session: import("../base/types.js").Session,
 *   base: string}} SessionView base is the session's route in the API
 */

const TOKEN_MS = 15 * 60e3;

/** @param {SessionView} view */
async function shareLink({ api, base }) {
  const { url } = await api.call("POST", `${base}/desktop`, { body: { control: true } });
  const input = h("input", { readonly: true, value: url });
  input.addEventListener("focus", () => input.select());
  // The clipboard is there only for HTTPS and loopback.
  const work = async () => navigator.clipboard?.writeText(url);
  const about = "Whoever opens it within two minutes can see this session and take control of it.";
  const question = {
    title: "Link for a person",
    verb: navigator.clipboard ? "Copy" : "Done",
    work,
  };
  await ask(question, h("p", {}, about), field("Link", input));
}

/** @param {SessionView} view */
function toolsPanel(view) {
  const { api, base, computer, session } = view;
  const work = async () => {
    await api.call("DELETE", base);
    location.hash = path`#/computers/${computer.id}`;
  };
  const question = { title: `Delete ${session.name}?`, verb: "Delete", danger: true, work };
  const remove = () => ask(question, h("p", {}, "Its files will be gone for good. Sign-ins stay."));
  const shares = computer.state === "running" && !session.blind;
  return h(
    "div",
    { class: "actions" },
    shares && button("Share a link", () => shareLink(view)),
    button("Delete session", remove, { class: "danger" }),
  );
}

/**
 * What stands beside the screen, from the top.
 * @type {((view: SessionView) => Node)[]}
 */
const PANELS = [
  toolsPanel,
  (view) => handoffsPanel(view, path`/computers/${view.computer.id}`, view.session.name),
];

/** @param {SessionView} view */
function screenOf({ api, base, signal, computer, session }) {
  if (session.blind)
    return empty("This session is blind", "It has a shell and files, and no browser.");
  if (computer.state !== "running")
    return empty("The computer is not running", "Its screen is shown while it is.");
  return desk({ api, base, signal, may: "force", token: () => api.tokenFor(undefined, TOKEN_MS) });
}

/** @param {SessionView} view */
export function sessionView(view) {
  const panels = h(
    "aside",
    { class: "stack" },
    PANELS.map((panel) => panel(view)),
  );
  const agent = agentPanels(view);
  const main = h("div", { class: "stack" }, agent.question, screenOf(view), agent.panel);
  return h("div", { class: "beside" }, main, panels);
}
