// The live picture of a session's page, by noVNC, and a person's input to it.
import { h } from "../base/dom.js";
import { loadNoVnc } from "../base/packages.js";

/**
 * @param {AbortSignal} signal
 * @param {() => Promise<string>} socketUrl
 * @param {() => void} leave moves the focus out, since Tab goes to the page
 */
export function livePicture(signal, socketUrl, leave) {
  const element = h("div", { class: "live", role: "application", "aria-label": "Live screen" });
  /** @type {import("../base/packages.js").Rfb | undefined} */
  let rfb;
  let yours = false;
  const disconnect = () => rfb?.disconnect();
  const paste = (/** @type {string} */ text) => text && rfb?.clipboardPasteFrom(text);

  const connect = async () => {
    const [Rfb, url] = [await loadNoVnc(), await socketUrl()];
    signal.throwIfAborted();
    rfb = Object.assign(new Rfb(element, url), { scaleViewport: true, background: "none" });
    rfb.addEventListener("connect", () => {
      element.dataset.connected = "";
      if (yours && document.activeElement === document.body) rfb?.focus();
    });
    rfb.addEventListener("disconnect", () => {
      delete element.dataset.connected;
      rfb = undefined;
    });
    // noVNC leaves it out of the order of the Tab key.
    element.querySelector("canvas")?.setAttribute("tabindex", "0");
  };

  // What noVNC does not see is left to the browser, which then fires paste.
  const divert = (/** @type {KeyboardEvent} */ event) => {
    const leaves = event.key === "Escape" && event.shiftKey;
    const pastes = event.key.toLowerCase() === "v" && (event.ctrlKey || event.metaKey);
    if (leaves || pastes) event.stopPropagation();
    if (leaves) leave();
  };
  const onPaste = (/** @type {ClipboardEvent} */ event) => {
    if (element.contains(document.activeElement)) paste(event.clipboardData?.getData("text") ?? "");
  };
  element.addEventListener("keydown", divert, { capture: true });
  document.addEventListener("paste", onPaste, { signal });
  // Nobody is watching, so the computer may go idle.
  document.addEventListener("visibilitychange", () => document.hidden && disconnect(), { signal });
  signal.addEventListener("abort", disconnect);

  /** Connects, unless it is connected. @param {boolean} inControl */
  const keep = async (inControl) => {
    const gained = inControl && !yours;
    yours = inControl;
    if (!rfb) await connect();
    if (rfb && rfb.viewOnly === yours) rfb.viewOnly = !yours;
    if (gained) rfb?.focus();
  };
  return { element, keep, paste, focus: () => rfb?.focus() };
}
