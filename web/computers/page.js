// One computer: its state and actions, above its overview or one of its sessions.
import { path } from "../base/api.js";
import { h, keepRows, redraw } from "../base/dom.js";
import { duration, nameOf, when, words } from "../base/format.js";
import { keepFresh, successive } from "../base/live.js";
import * as ui from "../base/widgets.js";
import { computerActions, idleTimeoutButton, mishapNotice } from "./actions.js";
import { handoffsPanel } from "./handoffs.js";
import { passkeyPanels } from "./passkeys.js";
import { isWaiting } from "./requests.js";
import { sessionView } from "./session.js";

/** @typedef {import("../base/types.js").Session} Session */
/** @typedef {import("./actions.js").Subject} Subject */

/** @param {Subject} subject */
function details(subject) {
  const { computer } = subject;
  const { runtime, stops_at, reason } = computer;
  const why = computer.stops_for === "idle" ? ", unless it is used" : ", at its maximum age";
  return ui.facts({
    Stops: stops_at && [when(stops_at), why],
    "Idle timeout": [duration(computer.idle_ms), idleTimeoutButton(subject)],
    "Maximum age": duration(computer.max_age_ms),
    "Sign-ins saved": when(computer.saved?.at) ?? "Never",
    Started: when(runtime?.started_at),
    Reason: reason && words(reason),
    Id: h("code", {}, computer.id),
    Runtime: runtime && [h("code", {}, runtime.id), ` #${runtime.revision}`],
    Image: computer.spec.image,
    Location: computer.location,
    Created: when(computer.created_at),
    Labels: ui.chips(computer.labels),
  });
}

/** @param {Session} session */
function holder(session) {
  if (session.blind) return ui.badge("blind");
  if (isWaiting(session)) return ui.badge("requested", "asks for help");
  return session.control.person ? ui.badge("taken", "a person") : ui.badge("agent", "the agent");
}

/**
 * @param {import("../base/types.js").View} view
 * @param {string} base
 * @param {Node[]} more what stands below the sessions
 */
function overview(view, base, more) {
  const [facts, note, body] = [h("div"), h("div"), h("tbody")];
  const list = ui.table(["Session", "Control", "Last active"], body);
  const left = h("div", { class: "stack" }, facts, list, note, more);
  const cells = (/** @type {Session} */ session) => {
    const link = h("a", { class: "name", href: sessionLink(base, session.name) }, session.name);
    return [
      h("td", { class: "wide" }, link, h("span", { class: "muted" }, session.label)),
      h("td", {}, holder(session)),
      h("td", { class: "muted" }, when(session.last_active_at)),
    ];
  };
  /**
   * @param {Subject} subject
   * @param {Session[]} sessions
   */
  const show = (subject, sessions) => {
    const about = "Each has its own window, folder and shell.";
    redraw(facts, subject.computer, () => details(subject));
    keepRows(
      body,
      sessions.map((session) => ({ ...session, id: session.name })),
      cells,
    );
    list.hidden = !sessions.length;
    redraw(note, list.hidden, () => !sessions.length && ui.empty("No sessions yet", about));
  };
  return { element: h("div", { class: "beside" }, left, handoffsPanel(view, base)), show };
}

/**
 * @param {string} base
 * @param {string} name
 */
const sessionLink = (base, name) => `#${base}${path`/sessions/${name}`}`;

/**
 * @param {import("../base/api.js").Api} api
 * @param {string} base
 */
function createSession(api, base) {
  const work = async (/** @type {FormData} */ form) => {
    const { name } = await api.call("POST", `${base}/sessions`, {
      body: { name: form.get("name") },
    });
    location.hash = sessionLink(base, name);
  };
  const name = ui.field("Name", h("input", { name: "name", required: true }));
  return ui.ask({ title: "New session", verb: "Create", work }, name);
}

/** @param {import("../base/types.js").View} view */
export function computerPage(view) {
  const { api, signal } = view;
  const [id, , chosen] = view.route;
  const base = path`/computers/${id}`;
  const head = h("div", { class: "head" }, h("h1", {}, "\u00a0"));
  const tabs = h("nav", { class: "tabs", "aria-label": "Sessions" });
  const trouble = h("div");
  const content = h("div", {}, ui.loading());
  const nextContent = successive(signal);
  /** @type {ReturnType<typeof overview> | undefined} */
  let summary;
  let running = false;
  const passkeys = passkeyPanels(view, base, () => running);

  const sessionTab = (/** @type {Session} */ session) => {
    const link = {
      href: sessionLink(base, session.name),
      "aria-current": session.name === chosen && "page",
    };
    return h("a", { ...link, class: isWaiting(session) && "waiting" }, session.name);
  };
  const load = async () => {
    /** @type {[import("../base/types.js").Computer, {items: Session[]}]} */
    const [computer, { items }] = await Promise.all([
      api.call("GET", base, { signal }),
      api.call("GET", `${base}/sessions`, { signal }),
    ]);
    const subject = { api, computer, refresh };
    running = computer.state === "running";
    const session = items.find(({ name }) => name === chosen);
    ui.setTitle(...(chosen ? [chosen] : []), nameOf(computer));
    redraw(head, computer.version, () => [
      h("h1", {}, nameOf(computer), ui.badge(computer.state)),
      computerActions(subject),
    ]);
    redraw(trouble, computer.version, () => mishapNotice(subject));
    redraw(tabs, [running, items.map((each) => [each.name, isWaiting(each)])], () => [
      h("a", { href: `#${base}`, "aria-current": !chosen && "page" }, "Overview"),
      items.map(sessionTab),
      running && ui.button("New session", () => createSession(api, base), { class: "plain" }),
    ]);
    redraw(content, chosen ? [running, session?.created_at] : null, () => {
      const inner = { ...view, signal: nextContent() };
      if (!chosen) return (summary = overview(inner, base, passkeys.lists)).element;
      if (!session) return ui.empty("There is no such session");
      const route = path`/computers/${computer.id}/sessions/${chosen}`;
      return sessionView({ ...inner, computer, session, base: route });
    });
    summary?.show(subject, items);
  };
  const refresh = keepFresh({ signal, every_ms: 1500 }, load, (error) => {
    content.querySelector(".loading")?.remove();
    redraw(trouble, String(error), () => ui.failure(error));
  });
  return h("div", { class: "stack" }, head, tabs, trouble, passkeys.waiting, content);
}
