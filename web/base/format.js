// Numbers and times, as people read them.
import { h } from "./dom.js";

/** @param {number} bytes */
export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  const amount = bytes / 1024 ** power;
  return `${Number(amount.toFixed(amount < 100 ? 1 : 0))} ${units[power]}`;
}

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.round(ms / 1000);
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days} d${hours % 24 ? ` ${hours % 24} h` : ""}`;
  if (hours) return `${hours} h${minutes % 60 ? ` ${minutes % 60} min` : ""}`;
  return minutes ? `${minutes} min` : `${seconds} s`;
}

/** @param {string} time */
export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });

/** @param {{id: string, name: string | null}} thing */
export const nameOf = (thing) => thing.name ?? thing.id;

/** @param {string} name such as save_failed */
export const words = (name) => name.replaceAll("_", " ");

/**
 * @param {number} amount
 * @param {string} noun
 */
export const count = (amount, noun) => `${amount} ${noun}${amount === 1 ? "" : "s"}`;

/** @param {string} time */
function fromNow(time) {
  const ms = Date.parse(time) - Date.now();
  if (Math.abs(ms) < 2000) return "just now";
  return ms > 0 ? `in ${duration(ms)}` : `${duration(-ms)} ago`;
}

/**
 * A time such as "3 min ago", which keeps itself true.
 * @param {string | null | undefined} time
 */
export function when(time) {
  if (!time) return null;
  return h("time", { datetime: time, title: new Date(time).toLocaleString() }, fromNow(time));
}

setInterval(() => {
  if (document.hidden) return;
  for (const element of document.querySelectorAll("time")) {
    const text = fromNow(element.dateTime);
    if (element.textContent !== text) element.textContent = text;
  }
}, 1000);
