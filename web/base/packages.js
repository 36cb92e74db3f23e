// The libraries from npm, which are loaded when they are first needed. A server may lack them.
import { problemOf } from "./api.js";
import { h } from "./dom.js";

/** @param {string} file */
const place = (file) => new URL(`../packages/${file}`, import.meta.url).href;

/** @param {string} file */
async function load(file) {
  // A failed import does not say why, and is remembered. The server says what to install.
  const response = await fetch(place(file));
  if (!response.ok) throw await problemOf(response);
  await response.blob();
  return import(place(file));
}

/** @type {Promise<unknown> | undefined} */
let xtermStyle;

/** @returns {Promise<typeof import("@xterm/xterm") & typeof import("@xterm/addon-fit")>} */
export async function loadXterm() {
  const files = ["@xterm/xterm/lib/xterm.mjs", "@xterm/addon-fit/lib/addon-fit.mjs"];
  const [xterm, fit] = await Promise.all(files.map(load));
  await (xtermStyle ??= new Promise((done) => {
    const href = place("@xterm/xterm/css/xterm.css");
    document.head.prepend(h("link", { rel: "stylesheet", href, onload: done, onerror: done }));
  }));
  return { ...xterm, ...fit };
}

/**
 * What is used of noVNC's RFB, which comes with no types.
 * @typedef {EventTarget & {
 *   viewOnly: boolean, scaleViewport: boolean, background: string, focus(): void,
 *   disconnect(): void, clipboardPasteFrom(text: string): void,
 *   sendKey(keysym: number, code: string | null, down?: boolean): void}} Rfb
 */

/** @returns {Promise<new (target: Element, url: string) => Rfb>} */
export async function loadNoVnc() {
  return (await load("@novnc/novnc/core/rfb.js")).default;
}
