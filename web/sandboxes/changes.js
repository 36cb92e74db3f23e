// What a sandbox has changed, and applying that to the workspace's folder.
import { isProblem } from "../base/api.js";
import { fill, h } from "../base/dom.js";
import { count } from "../base/format.js";
import { ask, badge, button, empty, explain, failure, loading, toast } from "../base/widgets.js";
import { isAwake } from "./actions.js";

/** @typedef {import("../base/types.js").SandboxView} SandboxView */
/** @typedef {{change: string, path: string, path_base64?: string}} Change */
/** @typedef {{items: Change[], patch?: string, patch_base64?: string}} Diff */

const SHOWN_CHANGES = 1000;
const SHOWN_LINES = 5000;
const OPEN_LINES = 400;

/** @type {Record<string, string>} */
const LINE_KINDS = { "+": "plus", "-": "minus", "@": "hunk" };

/** @param {string[]} lines */
function patchLines(lines) {
  const start = lines.findIndex((line) => line.startsWith("@@"));
  const binary = lines.indexOf("GIT binary patch");
  const head = lines.slice(1, start >= 0 ? start : binary >= 0 ? binary + 1 : undefined);
  const notes = head.filter((line) => !/^(index|---|\+\+\+) /.test(line));
  const body = start < 0 ? [] : lines.slice(start);
  const left = body.length - SHOWN_LINES;
  return [
    notes.map((line) => h("div", { class: "muted" }, line)),
    body.slice(0, SHOWN_LINES).map((line) => h("div", { class: LINE_KINDS[line[0]] }, line)),
    left > 0 && h("div", { class: "hunk" }, `${count(left, "more line")} not shown`),
  ];
}

/**
 * A section for each file. No line of a file can pass for a header, since each has a prefix.
 * @param {string} patch
 */
function patchSections(patch) {
  let budget = SHOWN_LINES;
  const parts = `\n${patch.replace(/\n$/, "")}`.split("\ndiff --git ").slice(1);
  return parts.slice(0, SHOWN_CHANGES).map((part) => {
    const lines = part.split("\n");
    const name = lines[0].slice(0, (lines[0].length - 1) / 2).replace(/^("?)a\//, "$1");
    const body = h("pre", { tabindex: 0 });
    const open = lines.length <= OPEN_LINES && (budget -= lines.length) > 0;
    const ontoggle = () => body.firstChild || fill(body, patchLines(lines));
    return h("details", { class: "card patch", open, ontoggle }, h("summary", {}, name), body);
  });
}

/** @param {SandboxView} view @returns {Promise<Diff>} */
const readDiff = ({ api, base, signal, sandbox }) =>
  api.call("GET", `${base}/diff`, { query: { patch: Boolean(sandbox.spec.workspace) }, signal });

/**
 * @param {SandboxView} view
 * @param {Diff} shown
 * @param {string[] | undefined} paths
 */
async function apply(view, shown, paths) {
  const send = async (/** @type {boolean} */ force) => {
    if (JSON.stringify(await readDiff(view)) !== JSON.stringify(shown)) {
      throw new Error("Nothing was applied: the changes are no longer those that you reviewed.");
    }
    const done = await view.api.call("POST", `${view.base}/apply`, { body: { paths, force } });
    const branches = (done.branches ?? []).map((/** @type {any} */ each) => each.name);
    const commits = branches.length ? ` Its commits are in ${branches.join(", ")}.` : "";
    toast(`Applied ${count(done.items.length, "change")}.${commits}`);
    for (const warning of done.warnings ?? []) toast(explain(warning), "bad");
  };
  const title = `Apply ${count((paths ?? shown.items).length, "change")}?`;
  const folder = h("code", {}, view.sandbox.spec.workspace);
  const running = isAwake(view.sandbox) && " The sandbox is running, and can still change them.";
  const where = h("p", {}, "They are written to ", folder, " on the server.", running);
  if (!(await ask({ title, verb: "Apply" }, where))) return;
  await send(false).catch(async (error) => {
    if (!isProblem(error, "conflict")) throw error;
    const question = { title: "Overwrite your own changes?", verb: "Overwrite", danger: true };
    if (await ask(question, h("p", {}, explain(error)))) await send(true);
  });
}

/**
 * @param {SandboxView} view
 * @param {Diff} diff
 * @param {() => Promise<void>} reload
 */
function review(view, diff, reload) {
  const { workspace } = view.sandbox.spec;
  const listed = diff.items.slice(0, SHOWN_CHANGES);
  const left = diff.items.length - listed.length;
  const boxes = listed.map(() => h("input", { type: "checkbox", checked: true }));
  const rows = listed.map(({ change, path }, i) =>
    h("label", {}, workspace && boxes[i], badge(change), h("code", {}, path)),
  );
  const chosen = () => listed.filter((_, i) => boxes[i].checked).map(({ path }) => path);
  const work = async () => {
    const paths = chosen().length < listed.length ? chosen() : undefined;
    await apply(view, diff, paths).finally(reload);
  };
  const go = button("Apply…", work, { class: "primary" });
  const onchange = () => (go.disabled = !chosen().length);
  const summary = workspace
    ? ["Against ", h("code", {}, workspace), " on the server"]
    : "Against its image. It has no workspace, so there is nowhere to apply these.";
  const tools = h(
    "div",
    { class: "actions" },
    button("Refresh", reload),
    workspace && rows[0] && go,
  );
  return [
    h("div", { class: "actions spread" }, h("span", { class: "muted" }, summary), tools),
    rows.length
      ? h("div", { class: "card changes", onchange }, rows)
      : empty("Nothing has changed"),
    left > 0 && h("p", { class: "notice" }, `${count(left, "more change")} not shown.`),
    patchSections(diff.patch ?? ""),
  ];
}

/** @param {SandboxView} view */
export function changesTab(view) {
  const element = h("div", { class: "stack" }, loading());
  /** @returns {Promise<void>} */
  const reload = () =>
    readDiff(view).then(
      (diff) => fill(element, review(view, diff, reload)),
      (error) => fill(element, failure(error, reload)),
    );
  reload();
  return element;
}
