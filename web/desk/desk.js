// A session's screen, with taking control of it and handing that back. The dashboard and the
// hand-over page both show this.
import { address, asSocket, isProblem } from "../base/api.js";
import { h, redraw } from "../base/dom.js";
import { when } from "../base/format.js";
import { keepFresh } from "../base/live.js";
import { ask, button, failure, field } from "../base/widgets.js";
import { browserFrame } from "./frame.js";
import { livePicture } from "./picture.js";

/** @typedef {import("../base/types.js").Screen} Screen */
/**
 * @typedef {object} Seat
 * @property {import("../base/api.js").Api} api
 * @property {AbortSignal} signal
 * @property {string} base the session's route in the API
 * @property {() => Promise<string>} token for the socket, of the same person as api
 * @property {"watch" | "control" | "force"} may
 * @property {(helped: boolean) => void} [done] is told when this person has handed back or declined
 */

// Nothing tells of a new title or address.
const POLL_MS = 700;
const RECORDED =
  "Until you hand back, the addresses of the pages and the labels of what you click or type in " +
  "are sent to an AI model, which writes instructions from them.";

/**
 * @param {Screen} screen
 * @returns {[string, string, string]} a tone, a title and advice
 */
function situation({ yours, control }) {
  if (yours && control.recording)
    return [
      "good",
      "You are in control, and your steps are recorded",
      "Show how it is done, and then hand back.",
    ];
  if (yours)
    return [
      "good",
      "You are in control",
      "Click and type in the page, and hand back when you are done.",
    ];
  if (control.person)
    return ["busy", "Somebody else is in control", "The agent waits until they hand back."];
  if (control.request?.record)
    return ["warn", "The agent asks to be shown", "It learns only if you choose to record."];
  if (control.request)
    return ["warn", "The agent asks for help", "Take control to use the page yourself."];
  return ["", "The agent is in control", "You are only watching."];
}

/**
 * @param {Seat} seat
 * @param {Screen} screen
 * @param {() => void} refresh
 */
function controlButtons({ api, base, may, done }, { yours, control }, refresh) {
  const send = (/** @type {string} */ verb, body = {}, headers = {}) =>
    api.call("POST", `${base}/control/${verb}`, { body, headers }).finally(refresh);
  const take = (body = {}) =>
    send("take", body, { "If-Match": `"${control.version}"` }).catch((error) => {
      throw isProblem(error, "version_conflict")
        ? new Error("That has just changed. Look again.")
        : error;
    });
  const teach = () =>
    ask(
      { title: "Record your steps?", verb: "Record", work: () => take({ record: true }) },
      h("p", {}, RECORDED),
      h("p", {}, "What you type is not recorded, and neither is the screen."),
    );
  const handBack = () => send("return").then(() => done?.(true));
  const decline = async () => {
    const work = (/** @type {FormData} */ form) =>
      send("return", { note: form.get("note") || undefined });
    const note = h("input", {
      name: "note",
      maxlength: 2000,
      placeholder: "Optional. It is recorded.",
    });
    const question = { title: "Tell the agent that you cannot help?", verb: "Decline", work };
    if (await ask(question, field("Note", note))) done?.(false);
  };
  const force = (/** @type {string} */ verb, /** @type {string} */ title) => () =>
    ask(
      { title: `${title}?`, verb: "Force", danger: true, work: () => send(verb, { force: true }) },
      h("p", {}, `${control.person} loses control at once. This is recorded.`),
    );
  if (may === "watch") return [];
  if (yours) return [button("Hand back", handBack, { class: "primary" })];
  if (!control.person) {
    const lesson = control.request?.record;
    return [
      control.request && button("Decline", decline),
      button("Take control", () => take(), { class: !lesson && control.request && "primary" }),
      lesson && button("Take control and record", teach, { class: "primary" }),
    ];
  }
  const forced = Object.entries({ return: "Return it to the agent", take: "Take it from them" });
  return may === "force" ? forced.map(([verb, title]) => button(title, force(verb, title))) : [];
}

/**
 * @param {Seat} seat
 * @param {Screen} screen
 * @param {() => void} refresh
 */
function controlNotice(seat, screen, refresh) {
  const [tone, title, advice] = situation(screen);
  const { request } = screen.control;
  const hint = seat.may === "watch" ? "This link only lets you watch." : advice;
  const words = h(
    "div",
    {},
    h("strong", {}, `${title}.`),
    h("span", { class: "muted" }, " ", hint),
    request && h("blockquote", {}, request.reason, h("span", { class: "muted" }, when(request.at))),
  );
  const buttons = h("div", { class: "actions" }, controlButtons(seat, screen, refresh));
  return h("div", { class: `notice ${tone}` }, words, buttons);
}

/**
 * For a phone, which shows no keyboard for a picture, and for a password manager.
 * @param {ReturnType<typeof livePicture>} picture
 */
function textSender(picture) {
  const hint = "Text for the selected field";
  const input = h("input", {
    type: "password",
    autocomplete: "off",
    placeholder: hint,
    "aria-label": hint,
  });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    picture.paste(input.value);
    input.value = "";
    picture.focus();
  };
  const help =
    "The agent cannot look meanwhile, and no keystroke is recorded. Shift+Esc leaves the page.";
  const tools = h("div", { class: "actions" }, input, h("button", {}, "Send"));
  const said = h("span", { class: "muted" }, help);
  return h("form", { class: "actions spread", hidden: true, onsubmit }, said, tools);
}

/** @param {Seat} seat */
export function desk(seat) {
  const { api, base, signal } = seat;
  const notice = h("div", { role: "status" });
  const trouble = h("div");
  const socketUrl = async () =>
    asSocket(address(`${base}/screen`, { access_token: await seat.token() }));
  const picture = livePicture(signal, socketUrl, () => notice.querySelector("button")?.focus());
  const frame = browserFrame(picture.element, async (action, more) => {
    await api.call("POST", `${base}/screen`, { body: { action, ...more } }).finally(refresh);
    picture.focus();
  });
  const sender = textSender(picture);

  const load = async () => {
    /** @type {Screen} */
    const screen = await api.call("GET", `${base}/screen`, { signal });
    redraw(notice, [screen.control, screen.yours], () => controlNotice(seat, screen, refresh));
    frame.show(screen);
    [frame.element.hidden, sender.hidden] = [false, !screen.yours];
    await picture.keep(screen.yours);
    redraw(trouble, null, () => null);
  };
  const refresh = keepFresh({ signal, every_ms: POLL_MS }, load, (error) => {
    const off = isProblem(error, "computer_not_running");
    const said = off
      ? "The browser is switched off or paused. It appears here once it runs."
      : error;
    redraw(trouble, String(said), () => failure(said));
    if (!off) return;
    redraw(notice, null, () => null);
    frame.element.hidden = sender.hidden = true;
  });
  frame.element.hidden = true;
  return h("div", { class: "stack desk" }, notice, trouble, frame.element, sender);
}
