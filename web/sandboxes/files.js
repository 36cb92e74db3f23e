// A sandbox's files: a folder's entries, or the start of one file.
import { address, isProblem, path } from "../base/api.js";
import { fill, h } from "../base/dom.js";
import { count, size, when } from "../base/format.js";
import { ask, button, empty, failure, loading, report, table, toast } from "../base/widgets.js";
import { isAwake } from "./actions.js";

/** @typedef {import("../base/types.js").SandboxView} SandboxView */
/** @typedef {import("../base/types.js").FileEntry} FileEntry */

const SHOWN_ENTRIES = 2000;
const SHOWN_BYTES = 256 << 10;
const PICTURE_BYTES = 8 << 20;
// Not SVG, which is a document.
const PICTURE = /\.(png|jpe?g|gif|webp)$/i;

/**
 * @param {string} folder
 * @param {string} name
 */
const join = (folder, name) => `${folder.replace(/\/$/, "")}/${name}`;

/**
 * @param {SandboxView} view
 * @param {string} place
 * @param {string} text
 */
const link = ({ base }, place, text) => h("a", { href: `#${base}${path`/files/${place}`}` }, text);

/**
 * @param {SandboxView} view
 * @param {string} place
 */
function crumbs(view, place) {
  const names = place.split("/").filter(Boolean);
  const links = names.map((name, i) => [
    i > 0 && "/",
    link(view, `/${names.slice(0, i + 1).join("/")}`, name),
  ]);
  return h("nav", { class: "crumbs", "aria-label": "Path" }, link(view, "/", "/"), links);
}

/**
 * The browser fetches it by itself, so a file of any size goes straight to disk.
 * @param {SandboxView} view
 * @param {string} place
 */
function downloadButton({ api, base, sandbox }, place) {
  const name = place.slice(place.lastIndexOf("/") + 1);
  const work = async () => {
    const query = { path: place, access_token: await api.tokenFor(sandbox.id, 60e3) };
    h("a", { href: address(`${base}/files`, query), download: name }).click();
  };
  return button("Download", work, { "aria-label": `Download ${name}` });
}

/**
 * @param {SandboxView} view
 * @param {string} folder
 * @param {FileEntry} entry
 */
function entryRow(view, folder, entry) {
  const place = join(folder, entry.name);
  const label = entry.name + (entry.type === "directory" ? "/" : "");
  // A name that is not UTF-8 has been altered to be shown, and would lead to another file.
  const reachable = !entry.path_base64 && entry.type !== "other";
  const target = entry.target && h("span", { class: "muted" }, ` → ${entry.target}`);
  const download = reachable && entry.type === "file" && downloadButton(view, place);
  return h(
    "tr",
    { class: entry.type },
    h("td", { class: "wide" }, reachable ? link(view, place, label) : label, target),
    h("td", {}, entry.type === "file" && size(entry.size_bytes)),
    h("td", { class: "muted clipped" }, entry.owner),
    h("td", { class: "muted" }, when(entry.modified_at)),
    h("td", {}, h("div", { class: "actions end" }, download)),
  );
}

/**
 * @param {SandboxView} view
 * @param {string} folder
 * @param {File[]} files
 */
async function upload({ api, base }, folder, files) {
  for (const file of files) {
    const query = { path: join(folder, file.name) };
    const { exists } = await api.call("GET", `${base}/files/exists`, { query });
    const question = { title: `Replace ${file.name}?`, verb: "Replace", danger: true };
    if (exists && !(await ask(question, h("p", {}, "The folder has one of that name.")))) continue;
    await api.call("PUT", `${base}/files`, { query, body: file });
    toast(`Uploaded ${file.name}`);
  }
}

/**
 * @param {SandboxView} view
 * @param {string} folder
 * @param {() => void} reload
 */
function uploadButton(view, folder, reload) {
  const picker = h("input", { type: "file", multiple: true, hidden: true });
  const pick = button("Upload", () => picker.click(), { disabled: !isAwake(view.sandbox) });
  picker.addEventListener("change", () => {
    pick.setAttribute("aria-busy", "true");
    upload(view, folder, [...(picker.files ?? [])])
      .catch(report)
      .then(reload);
  });
  return [picker, pick];
}

/**
 * @param {SandboxView} view
 * @param {string} folder
 */
async function folderContent(view, folder) {
  const options = { query: { path: join(folder, ".") }, signal: view.signal };
  /** @type {{items: FileEntry[]}} */
  const { items } = await view.api.call("GET", `${view.base}/files/list`, options);
  if (!items.length) return empty("This folder is empty");
  const rank = (/** @type {FileEntry} */ entry) => Number(entry.type !== "directory");
  const { compare } = new Intl.Collator(undefined, { numeric: true });
  items.sort((a, b) => rank(a) - rank(b) || compare(a.name, b.name));
  const rows = items.slice(0, SHOWN_ENTRIES).map((entry) => entryRow(view, folder, entry));
  const left = items.length - rows.length;
  return [
    table(["Name", "Size", "Owner", "Modified", "_Actions"], h("tbody", {}, rows)),
    left > 0 && h("p", { class: "muted" }, `${count(left, "more file")} not shown.`),
  ];
}

/** Only its pixels reach the page. @param {Blob} bytes */
async function picture(bytes) {
  const image = await createImageBitmap(bytes);
  const { width, height } = image;
  const canvas = h("canvas", { class: "picture", width, height, role: "img" });
  canvas.getContext("bitmaprenderer")?.transferFromImageBitmap(image);
  return canvas;
}

/**
 * @param {SandboxView} view
 * @param {string} place
 * @param {FileEntry} entry
 */
async function fileContent({ api, base, signal }, place, entry) {
  if (entry.type !== "file") return empty("This is not an ordinary file");
  const pictured = PICTURE.test(place) && entry.size_bytes <= PICTURE_BYTES;
  const query = { path: place, length: pictured ? PICTURE_BYTES : SHOWN_BYTES };
  const bytes = await (await api.send("GET", `${base}/files`, { query, signal })).blob();
  const canvas = pictured && (await picture(bytes).catch(() => null));
  if (canvas) return canvas;
  const text = await bytes.slice(0, SHOWN_BYTES).text();
  if (!text) return empty("This file is empty");
  if (text.includes("\0")) return empty("This is not text", `It has ${size(entry.size_bytes)}.`);
  const part = `These are the first ${size(SHOWN_BYTES)} of ${size(entry.size_bytes)}.`;
  return [
    entry.size_bytes > SHOWN_BYTES && h("p", { class: "notice" }, part),
    h("pre", { class: "card", tabindex: 0 }, text.replaceAll("\r\n", "\n")),
  ];
}

/** @param {SandboxView} view */
export function filesTab(view) {
  const { api, base, signal, sandbox } = view;
  const place = view.route[0] ?? sandbox.spec.workdir ?? "/workspace";
  const tools = h("div", { class: "actions" });
  const content = h("div", { class: "stack" }, loading());
  const load = async () => {
    const query = { path: place, follow: true };
    /** @type {FileEntry} */
    const entry = await api.call("GET", `${base}/files/stat`, { query, signal });
    const refresh = button("Refresh", reload);
    if (entry.type === "directory") {
      fill(tools, refresh, uploadButton(view, place, reload));
      fill(content, await folderContent(view, place));
    } else {
      fill(tools, refresh, entry.type === "file" && downloadButton(view, place));
      fill(content, await fileContent(view, place, entry));
    }
  };
  const reload = () =>
    load().catch((error) => {
      if (!view.route[0] && isProblem(error, "not_found")) location.replace(`#${base}/files/%2F`);
      else fill(content, failure(error, reload));
    });
  reload();
  const head = h("div", { class: "actions spread" }, crumbs(view, place), tools);
  return h("div", { class: "stack" }, head, content);
}
