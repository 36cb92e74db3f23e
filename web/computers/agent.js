// A session's resident agent: its question, its turns and their journals. All that it says may have
// come from a page.
import { address, isProblem, path } from "../base/api.js";
import { h, redraw } from "../base/dom.js";
import { clock, count, when, words } from "../base/format.js";
import { keepFresh } from "../base/live.js";
import * as ui from "../base/widgets.js";

/** @typedef {import("./session.js").SessionView} SessionView */
/** @typedef {import("../base/types.js").Turn} Turn */
/**
 * @typedef {{type: string, time: string, tool?: string, arguments?: object, text?: string | null,
 *   message?: string | null, error?: boolean}} AgentEvent
 * @typedef {(route: string, body?: object) => Promise<unknown>} Post
 */

const TURNS_SHOWN = 20;
const MAX_TEXT_LENGTH = 1000;

/**
 * @param {string} label
 * @param {string} verb
 * @param {(text: string) => Promise<unknown>} send
 */
function oneLineForm(label, verb, send) {
  const input = h("input", { required: true, placeholder: label, "aria-label": label });
  const button = h("button", { class: "primary" }, verb);
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    button.disabled = true;
    await send(input.value).then(() => (input.value = ""), ui.report);
    button.disabled = false;
  };
  return h("form", { class: "actions saying", onsubmit }, input, button);
}

/**
 * @param {Turn} turn
 * @param {Post} post
 */
function questionNotice({ id, question }, post) {
  const answer = (/** @type {string} */ text) =>
    post(path`/turns/${id}/answer`, { text, question: question?.id });
  const advice = " The model reads your answer, so give no password.";
  const content = h(
    "div",
    {},
    h("strong", {}, "The agent has a question."),
    h("span", { class: "muted" }, advice),
    h("blockquote", {}, question?.text),
    oneLineForm("Your answer", "Answer", answer),
  );
  return h("div", { class: "notice warn", role: "group", "aria-label": "Question" }, content);
}

/** @param {AgentEvent} event */
function eventLine({ type, time, tool, arguments: given, text, message, error }) {
  // The marks around a result are for the model.
  const said = (text ?? message ?? "").replace(/^<untrusted-\w+>\n|\n<\/untrusted-\w+>$/g, "");
  const detail = given ? JSON.stringify(given) : said;
  if (type === "started" || type === "ended" || (type === "step" && !detail)) return null;
  const names = { step: "said", tool_call: tool, tool_result: error ? "failed" : "got" };
  const shown = detail.length > MAX_TEXT_LENGTH ? `${detail.slice(0, MAX_TEXT_LENGTH)}…` : detail;
  return h(
    "li",
    { class: error && "bad" },
    h("span", { class: "muted" }, clock(time)),
    h("strong", {}, /** @type {Record<string, string>} */ (names)[type] ?? words(type)),
    h("span", {}, shown),
  );
}

/**
 * @param {SessionView} view
 * @param {string} name
 */
function artifactButton({ api, base }, name) {
  const work = async () => {
    const query = { access_token: await api.tokenFor(undefined, 60e3) };
    h("a", { href: address(base + path`/artifacts/${name}`, query), download: name }).click();
  };
  return ui.button(name, work, { class: "clipped", "aria-label": `Download ${name}` });
}

/**
 * @param {SessionView} view
 * @param {Turn} turn
 */
function outcome(view, { summary, message, draft, artifacts, steps, usage }) {
  const tokens = (usage.input_tokens + usage.output_tokens).toLocaleString();
  return [
    summary && h("blockquote", {}, summary),
    message && h("p", {}, ui.explain(message)),
    draft && h("p", {}, `Drafted version ${draft.version} of the skill ${draft.skill}.`),
    h(
      "div",
      { class: "actions" },
      artifacts.map(({ name }) => artifactButton(view, name)),
      h("span", { class: "muted" }, `${count(steps, "step")}, ${tokens} tokens`),
    ),
  ];
}

/**
 * Its journal is read only while it is open.
 * @param {SessionView} view
 * @param {string} id
 * @param {() => void} refresh
 */
function turnEntry(view, id, refresh) {
  const [head, result] = [h("summary"), h("div", { class: "stack" })];
  const journal = h("ol", { class: "journal", "aria-label": "Journal" });
  const element = h("details", { ontoggle: refresh }, head, journal, result);
  /** @type {string | undefined} */
  let cursor;
  let whole = false;
  const read = async () => {
    const options = { query: { turn: id, cursor }, signal: view.signal };
    const { items, next_cursor } = await view.api.call("GET", `${view.base}/agent/events`, options);
    const atEnd = journal.scrollTop + journal.clientHeight >= journal.scrollHeight - 4;
    journal.append(...items.map(eventLine).filter(Boolean));
    if (atEnd) journal.scrollTop = journal.scrollHeight;
    cursor = next_cursor;
    return items.length > 0;
  };
  const show = async (/** @type {Turn} */ turn) => {
    const { state, reason, kind, goal } = turn;
    redraw(head, state, () => [
      ui.badge(state, words(state === "failed" && reason ? reason : state)),
      h("span", { class: "clipped" }, kind !== "goal" && `${kind}: `, goal),
      h("span", { class: "muted" }, when(turn.created_at)),
    ]);
    redraw(result, turn, () => outcome(view, turn));
    try {
      while (element.open && !whole) if (!(await read())) break;
      whole ||= element.open && Boolean(turn.finished_at);
    } catch (error) {
      if (!isProblem(error, "expired")) throw error;
      whole = true;
    }
  };
  return { element, show };
}

/**
 * @param {Turn | undefined} live
 * @param {boolean} running
 * @param {Post} post
 */
function controls(live, running, post) {
  if (!live) {
    const run = (/** @type {string} */ goal) => post("/turns", { goal });
    const forget = { title: "Have the agent forget its turns?", verb: "Reset" };
    const reset = () => ui.ask({ ...forget, work: () => post("/reset") });
    return running && [oneLineForm("A goal for the agent", "Run", run), ui.button("Reset", reset)];
  }
  const steer = (/** @type {string} */ text) => post(path`/turns/${live.id}/steer`, { text });
  return [
    live.kind === "goal" && oneLineForm("Tell it something", "Steer", steer),
    ui.button("Cancel turn", () => post(path`/turns/${live.id}/cancel`), { class: "danger" }),
  ];
}

/**
 * Gives what stands above the screen and below it. Both stay hidden if the server has no model.
 * @param {SessionView} view
 */
export function agentPanels(view) {
  const { api, base, signal, computer } = view;
  const [question, trouble, list] = [h("div"), h("div"), h("div", { class: "turns" })];
  const [title, actions] = [h("h2"), h("div", { class: "actions" })];
  const attributes = { class: "card panel stack", "aria-label": "Agent", hidden: true };
  const panel = h("section", attributes, title, actions, trouble, list);
  /** @type {Map<string, ReturnType<typeof turnEntry>>} */
  const entries = new Map();
  /** @type {Turn[]} */
  let turns = [];
  let cursor = "";
  const poke = () => refresh();
  /** @type {Post} */
  const post = (route, body = {}) =>
    api.call("POST", `${base}/agent${route}`, { body }).finally(poke);

  const load = async () => {
    if (!(await api.model())) return;
    const agent = await api.call("GET", `${base}/agent`, { signal });
    if (agent.cursor !== cursor)
      turns = (await api.call("GET", `${base}/agent/turns`, { signal })).items;
    cursor = agent.cursor;
    const live = turns.find(({ finished_at }) => !finished_at);
    panel.hidden = false;
    redraw(title, agent.model, () => ["Agent ", h("span", { class: "muted" }, agent.model)]);
    redraw(question, live?.question ?? null, () => live?.question && questionNotice(live, post));
    redraw(actions, live?.id ?? null, () => controls(live, computer.state === "running", post));
    for (const turn of turns.slice(0, TURNS_SHOWN).reverse()) {
      const entry = entries.get(turn.id) ?? turnEntry(view, turn.id, poke);
      if (!entries.has(turn.id)) {
        entry.element.open = turn === turns[0];
        entries.set(turn.id, entry);
        list.prepend(entry.element);
      }
      await entry.show(turn);
    }
    list.children[TURNS_SHOWN]?.remove();
    redraw(trouble, null, () => null);
  };
  // The page itself tells of a computer or a session that has gone.
  const refresh = keepFresh({ signal, every_ms: 1000 }, load, (error) => {
    if (isProblem(error, "computer_not_found", "session_not_found")) return;
    redraw(trouble, String(error), () => ui.failure(error));
  });
  return { question, panel };
}
