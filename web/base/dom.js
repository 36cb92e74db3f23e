// Making elements. Every string becomes a text node, so nothing from a sandbox is ever markup.

/** @typedef {Node | string | number | null | undefined | false} Leaf */
/** @typedef {Leaf | (Leaf | Leaf[])[]} Child */

// Controls, and the marks that would reorder or hide the text around them.
const UNSEEN = /(?![\t\n])[\p{Cc}\p{Bidi_Control}\u200b\u2028\u2029\ufeff]/gu;

/** @param {string} text */
export function visible(text) {
  return text.replace(UNSEEN, (found) => {
    return `<U+${found.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}>`;
  });
}

/** @param {Child[]} children */
function nodes(children) {
  return children
    .flat(2)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : visible(String(child))));
}

/**
 * A function among the attributes is a listener, as in `onclick`.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value || value === 0) element.setAttribute(name, String(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Node[]} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/** @param {Element} parent */
const controls = (parent) =>
  /** @type {HTMLElement[]} */ ([...parent.querySelectorAll("a, button, input, select")]);

/** @param {Element} control */
const nameOf = (control) => control.getAttribute("aria-label") ?? control.textContent;

/**
 * Replaces what an element holds. The focus moves to the like of what had it, and never to another
 * button, which the next key might press.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const focused = controls(parent).find((control) => control === document.activeElement);
  parent.replaceChildren(...nodes(children));
  if (!focused) return;
  const like = controls(parent).find((control) => nameOf(control) === nameOf(focused));
  const inRow = parent.matches("tr") ? parent.querySelector("a") : null;
  (like ?? inRow)?.focus({ preventScroll: true });
}

/** @type {WeakMap<Element, string>} */
const drawn = new WeakMap();

/**
 * fill(), unless the element shows this very data, so that a selection survives a refresh.
 * @param {Element} parent
 * @param {unknown} data
 * @param {() => Child} draw
 */
export function redraw(parent, data, draw) {
  const signature = JSON.stringify(data);
  if (drawn.get(parent) === signature) return;
  drawn.set(parent, signature);
  fill(parent, draw());
}

/**
 * Keeps a table's body at a row for each item, and touches only those that differ.
 * @template {{id: string}} Item
 * @param {HTMLElement} body
 * @param {Item[]} items
 * @param {(item: Item) => Child} cells
 */
export function keepRows(body, items, cells) {
  const wanted = new Set(items.map((item) => item.id));
  const rows = new Map();
  for (const row of body.querySelectorAll("tr")) {
    if (wanted.has(row.dataset.id ?? "")) rows.set(row.dataset.id, row);
    else row.remove();
  }
  items.forEach((item, place) => {
    const row = rows.get(item.id) ?? h("tr", { "data-id": item.id });
    if (body.children[place] !== row) body.insertBefore(row, body.children[place] ?? null);
    redraw(row, item, () => cells(item));
  });
}
