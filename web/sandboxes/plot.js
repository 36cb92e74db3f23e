// A line of recent values, with now at the right.
import { fill, h, svg } from "../base/dom.js";
import { duration } from "../base/format.js";

const [WIDTH, HEIGHT] = [600, 100];
const SPANS_MS = [60e3, 120e3, 300e3, 600e3];
export const LONGEST_MS = Math.max(...SPANS_MS);

/** @typedef {{ms: number, value: number}} Point */

/**
 * Parts the points where nothing was measured, so that no line is made up.
 * @param {Point[]} points
 * @param {number} gap_ms
 */
function runs(points, gap_ms) {
  /** @type {Point[][]} */
  const found = [];
  points.forEach((point, i) => {
    if (i === 0 || point.ms - points[i - 1].ms > gap_ms) found.push([]);
    found[found.length - 1].push(point);
  });
  return found;
}

/**
 * @param {string} title
 * @param {(value: number) => string} format
 * @param {number} least the lowest top of its scale, which doubles as needed
 */
export function plot(title, format, least) {
  const reading = h("strong", {}, "…");
  const aside = h("span", { class: "muted" });
  const [top, start] = [h("span", { class: "top" }), h("span")];
  const box = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" };
  const picture = svg("svg", { ...box, role: "img", "aria-label": `${title} over time` });
  const element = h(
    "figure",
    { class: `card plot ${title.toLowerCase()}` },
    h("figcaption", {}, h("span", {}, title), reading, aside),
    h("div", { class: "area" }, picture, top),
    h("div", { class: "axis" }, start, h("span", {}, "now")),
  );
  /**
   * @param {Point[]} points at least one
   * @param {{note: string, gap_ms: number}} options
   */
  const show = (points, { note, gap_ms }) => {
    const last = points[points.length - 1];
    const span_ms = SPANS_MS.find((ms) => last.ms - points[0].ms <= ms) ?? LONGEST_MS;
    const peak = Math.max(least, ...points.map((point) => point.value));
    const ceiling = least * 2 ** Math.ceil(Math.log2(peak / least));
    const x = (/** @type {Point} */ { ms }) => (WIDTH * (1 - (last.ms - ms) / span_ms)).toFixed(1);
    const y = (/** @type {Point} */ { value }) => (HEIGHT * (1 - value / ceiling)).toFixed(1);
    const shapes = runs(points, gap_ms).map((run) => {
      const line = run.map((point) => `${x(point)},${y(point)}`).join(" ");
      const floor = `${x(run[run.length - 1])},${HEIGHT} ${x(run[0])},${HEIGHT}`;
      return [svg("polygon", { points: `${line} ${floor}` }), svg("polyline", { points: line })];
    });
    fill(picture, shapes);
    fill(reading, format(last.value));
    fill(aside, note);
    fill(top, format(ceiling));
    fill(start, `${duration(span_ms)} ago`);
  };
  return { element, show };
}
