// Agents that are waiting for a person or an answer, announced on every page and in the tab's icon.
import { path } from "../base/api.js";
import { h, redraw } from "../base/dom.js";
import { nameOf } from "../base/format.js";
import { keepFresh } from "../base/live.js";

/** @typedef {import("../base/types.js").Session} Session */

/** @param {Session} session */
export const isWaiting = ({ control }) => Boolean(control.request && !control.person);

/**
 * @param {import("../base/api.js").Api} api
 * @param {AbortSignal} signal
 */
async function findRequests(api, signal) {
  /** @type {{items: import("../base/types.js").Computer[]}} */
  const computers = await api.call("GET", "/computers", { signal });
  const found = [];
  for (const computer of computers.items.filter(({ state }) => state === "running")) {
    const base = path`/computers/${computer.id}/sessions`;
    /** @type {{items: Session[]}} */
    const { items } = await api.call("GET", base, { signal });
    for (const session of items) {
      const route = base + path`/${session.name}`;
      const agent = (await api.model()) && (await api.call("GET", `${route}/agent`, { signal }));
      const place = { href: `#${route}`, where: `${nameOf(computer)} / ${session.name}` };
      if (agent?.turn?.question)
        found.push({ ...place, verb: "asks", reason: agent.turn.question.text });
      else if (isWaiting(session))
        found.push({ ...place, verb: "asks for help", reason: session.control.request?.reason });
    }
  }
  return found;
}

/**
 * @param {import("../base/api.js").Api} api
 * @param {AbortSignal} signal
 */
export function requestsBanner(api, signal) {
  const banner = h("div", { class: "banner", role: "status" });
  /** @type {Awaited<ReturnType<typeof findRequests>>} */
  let requests = [];
  const draw = () => {
    const elsewhere = requests.filter(({ href }) => href !== location.hash).slice(0, 3);
    const icon = requests.length ? "icon-waiting.svg" : "icon.svg";
    const link = document.querySelector("link[rel=icon]");
    if (link?.getAttribute("href") !== icon) link?.setAttribute("href", icon);
    redraw(banner, elsewhere, () =>
      elsewhere.map(({ href, where, verb, reason }) =>
        h("a", { class: "clipped", href }, `${where} ${verb}: `, h("span", {}, reason)),
      ),
    );
  };
  const load = async () => {
    requests = await findRequests(api, signal);
    draw();
  };
  // A computer that has just gone is no news, and the list of them shows any other failure.
  const refresh = keepFresh({ signal, every_ms: 5000, unseen_too: true }, load, () => {});
  addEventListener("hashchange", () => (draw(), refresh()), { signal });
  return banner;
}
