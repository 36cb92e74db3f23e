// A computer's passkeys, and what sites ask of them.
import { isProblem, path } from "../base/api.js";
import { h, keepRows, redraw } from "../base/dom.js";
import { when } from "../base/format.js";
import { keepFresh } from "../base/live.js";
import * as ui from "../base/widgets.js";

/**
 * @typedef {{id: string, rp_id: string, user_name: string, last_used_at: string | null}} Passkey
 * @typedef {{id: string, kind: string, state: string, origin: string, user_name: string | null,
 *   session: string | null, intent: {reason: string} | null, choices: Passkey[],
 *   expires_at: string, finished_at: string | null}} Ceremony
 */

const ENDED_SHOWN = 5;

/** @param {Ceremony} ceremony */
const wish = ({ kind }) => (kind === "enrolment" ? "make a passkey" : "sign in with a passkey");

/**
 * A page can put a new ceremony under the pointer at any time, so the question names the one meant.
 * @param {Ceremony} ceremony
 * @param {(body: object) => Promise<unknown>} approve
 */
function confirm(ceremony, approve) {
  const { origin, user_name, choices } = ceremony;
  const names = Object.fromEntries(choices.map((each) => [each.id, each.user_name]));
  const work = (/** @type {FormData} */ form) =>
    approve({ passkey: form.get("passkey") ?? undefined });
  return ui.ask(
    { title: `Let this site ${wish(ceremony)}?`, verb: "Approve", work },
    h("p", {}, h("strong", {}, origin)),
    user_name && h("p", {}, "For the account ", h("code", {}, user_name)),
    choices.length > 0 && ui.field("Account", ui.choice("Account", names, { name: "passkey" })),
  );
}

/**
 * @param {Ceremony} ceremony
 * @param {(verb: string, body?: object) => Promise<unknown>} decide
 */
function request(ceremony, decide) {
  const { origin, session, intent, kind, choices } = ceremony;
  const possible = kind === "enrolment" || choices.length > 0;
  const about = h(
    "div",
    {},
    h("strong", {}, origin),
    ` asks to ${wish(ceremony)}`,
    session && ` in ${session}`,
    possible ? "." : ", but this computer has none for it.",
    intent && h("p", {}, "The agent says: ", h("q", {}, intent.reason)),
  );
  const approve = () => confirm(ceremony, (body) => decide("approve", body));
  return h(
    "div",
    { class: "notice warn", role: "group", "aria-label": "Passkey request" },
    about,
    possible && ui.button("Approve", approve, { class: "primary" }),
    ui.button("Decline", () => decide("decline")),
  );
}

/** @param {Ceremony} ceremony */
const endedCells = (ceremony) => [
  h("td", { class: "wide" }, `${ceremony.origin} asked to ${wish(ceremony)}`),
  h("td", {}, ceremony.session),
  h("td", {}, ui.badge(ceremony.state)),
  h("td", { class: "muted" }, when(ceremony.finished_at)),
];

/**
 * Gives the requests that wait, and the lists of passkeys and of the requests that have ended.
 * @param {import("../base/types.js").View} view
 * @param {string} base the computer's route in the API
 * @param {() => boolean} isRunning
 */
export function passkeyPanels({ api, signal }, base, isRunning) {
  const [waiting, keptRows, endedRows] = [h("div", { class: "stack" }), h("tbody"), h("tbody")];
  const kept = ui.table(["Passkey", "Account", "Last used", "_Actions"], keptRows);
  const ended = ui.table(["Passkey request", "Session", "Outcome", "Ended"], endedRows);
  waiting.hidden = kept.hidden = ended.hidden = true;

  const keptCells = (/** @type {Passkey} */ { id, rp_id, user_name, last_used_at }) => {
    const work = () => api.call("DELETE", base + path`/passkeys/${id}`).finally(refresh);
    const question = { title: "Delete this passkey?", verb: "Delete", danger: true, work };
    const warning = `It will never sign in to ${rp_id} as ${user_name} again.`;
    const remove = () => ui.ask(question, h("p", {}, warning));
    return [
      h("td", { class: "wide" }, rp_id),
      h("td", {}, user_name),
      h("td", { class: "muted" }, when(last_used_at) ?? "Never"),
      h("td", {}, ui.button("Delete", remove, { "aria-label": `Delete the passkey of ${rp_id}` })),
    ];
  };
  const draw = (/** @type {Ceremony} */ ceremony) =>
    request(ceremony, (verb, body = {}) =>
      api.call("POST", base + path`/ceremonies/${ceremony.id}/${verb}`, { body }).finally(refresh),
    );
  const load = async () => {
    /** @type {[{items: Passkey[]}, {items: Ceremony[]}]} */
    const [passkeys, { items }] = await Promise.all([
      api.call("GET", `${base}/passkeys`, { signal }),
      isRunning() ? api.call("GET", `${base}/ceremonies`, { signal }) : { items: [] },
    ]);
    const pending = items.filter(({ state }) => state === "pending");
    const over = items.filter(({ state }) => state !== "pending").slice(-ENDED_SHOWN);
    redraw(waiting, pending, () => pending.map(draw));
    keepRows(keptRows, passkeys.items, keptCells);
    keepRows(endedRows, over.reverse(), endedCells);
    waiting.hidden = !pending.length;
    kept.hidden = !passkeys.items.length;
    ended.hidden = !over.length;
  };
  // The page itself tells of a computer that has stopped or gone.
  const refresh = keepFresh({ signal, every_ms: 1500 }, load, (error) => {
    if (isProblem(error, "computer_not_found", "computer_not_running")) return;
    redraw(waiting, String(error), () => ui.failure(error));
    waiting.hidden = false;
  });
  return { waiting, lists: [kept, ended] };
}
