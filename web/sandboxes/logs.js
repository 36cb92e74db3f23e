// A sandbox's log as it grows: what its commands wrote, or its trail on the network.
import { isProblem } from "../base/api.js";
import { fill, h } from "../base/dom.js";
import { clock, size } from "../base/format.js";
import { follow, successive } from "../base/live.js";
import { badge, choice, empty, failure } from "../base/widgets.js";

/** @typedef {import("../base/types.js").LogEntry} LogEntry */

const KEPT_LINES = 2000;
const LINE_LETTERS = 4000;
// eslint-disable-next-line no-control-regex -- a terminal's colours and titles are only noise here
const ESCAPES = /\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)/g;

/**
 * @param {import("../base/types.js").SandboxView} view
 * @param {object} kind
 * @param {() => string[]} kind.sources
 * @param {HTMLElement} [kind.control] changes the sources
 * @param {(entry: LogEntry) => HTMLElement} kind.draw
 * @param {HTMLElement} kind.nothing
 */
function followedLog({ api, signal, base }, { sources, control, draw, nothing }) {
  const lines = h("div", { class: "lines" });
  const pane = h("div", { class: "card log", tabindex: 0, role: "log" }, lines, nothing);
  const trouble = h("div");
  const search = h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter" });
  const nextStream = successive(signal);
  /** @type {LogEntry[]} */
  let waiting = [];

  const sift = (/** @type {Element} */ line) => {
    const text = line.textContent?.toLowerCase();
    line.toggleAttribute("hidden", !text?.includes(search.value.toLowerCase()));
    return line;
  };
  // Once a frame at most, so that a flood of output does not freeze the page.
  const flush = () => {
    const atEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 40;
    lines.append(...waiting.slice(-KEPT_LINES).map(draw).map(sift));
    waiting = [];
    while (lines.children.length > KEPT_LINES) lines.children[0].remove();
    if (atEnd) pane.scrollTop = pane.scrollHeight;
  };
  const take = (/** @type {LogEntry} */ entry) => {
    if (waiting.push(entry) === 1) requestAnimationFrame(flush);
    if (waiting.length > 2 * KEPT_LINES) waiting = waiting.slice(-KEPT_LINES);
  };
  const begin = () => {
    waiting = [];
    fill(lines);
    fill(trouble);
    const query = { sources: sources(), tail: KEPT_LINES, follow: true };
    follow(api, `${base}/logs`, { query, signal: nextStream() }, take).catch((error) =>
      isProblem(error, "expired") ? begin() : fill(trouble, failure(error, begin)),
    );
  };

  search.addEventListener("input", () => [...lines.children].forEach(sift));
  control?.addEventListener("change", begin);
  begin();
  return h(
    "div",
    { class: "stack" },
    h("div", { class: "actions" }, search, control),
    trouble,
    pane,
  );
}

/** @param {LogEntry} entry */
const timeOf = ({ time }) => h("span", { class: "at", title: time }, clock(time));

/** @param {LogEntry} entry */
function outputLine(entry) {
  const text = entry.data.slice(0, LINE_LETTERS).replace(ESCAPES, "").trimEnd();
  const shown = text.replace(/^\r+/, "").replace(/\r+/g, "\n");
  const cut = entry.data.length > LINE_LETTERS && " …";
  return h("div", { class: `line ${entry.source}` }, timeOf(entry), h("span", {}, shown, cut));
}

/** @param {import("../base/types.js").SandboxView} view */
export function logsTab(view) {
  const choices = {
    "stdout stderr output system": "Everything",
    stdout: "stdout",
    stderr: "stderr",
    output: "Terminals",
    system: "Cloche's own",
  };
  const control = choice("Source", choices, {});
  const nothing = empty("Nothing has been written", "What its commands print appears here.");
  const sources = () => control.value.split(" ");
  return followedLog(view, { sources, control, draw: outputLine, nothing });
}

/** @param {LogEntry} entry such as: denied tcp 10.9.0.5:80 rule="private address" sent=0 */
function trailLine(entry) {
  const [verdict, protocol, target, ...rest] = entry.data.trim().split(" ");
  const more = rest
    .join(" ")
    .replace(/\b(sent|received)=(\d+)/g, (_, way, bytes) => `${way}=${size(Number(bytes))}`);
  return h(
    "div",
    { class: "line trail" },
    timeOf(entry),
    h("span", {}, badge(verdict)),
    h("span", { class: "muted" }, protocol),
    h("span", {}, target),
    h("span", { class: "muted" }, more),
  );
}

/** @param {import("../base/types.js").SandboxView} view */
export function networkTab(view) {
  const nothing = empty(
    "No traffic yet",
    "Each lookup appears here, and each connection as it ends.",
  );
  return followedLog(view, { sources: () => ["network"], draw: trailLine, nothing });
}
