// Prints the median time of a look and a click, in a computer and by Playwright.
// @ts-check
import assert from "node:assert/strict";
import { chromium } from "playwright-core";

import { printMedians } from "./turns.js";

const rows = Array.from(
  { length: Number(process.argv[2]) },
  (_, n) => `<tr><td><a href=#${n}>Item ${n}</a><td>${n * 7}<td><input aria-label="Count ${n}">`,
);
const html = `<!doctype html><title>Shop</title><body style="margin: 0">
  <button style="width: 200px; height: 60px" onclick="this.textContent++">0</button>
  <h1>Shop</h1><table>${rows.join("")}</table>`;
const [ROUNDS, COUNT] = [11, 3];

/**
 * @param {string} path
 * @param {object} body
 * @returns {Promise<any>}
 */
async function post(path, body) {
  const reply = await fetch(`${process.env.CLOCHE_URL}/api/v1/computers${path}`, {
    method: "POST",
    headers: { Authorization: `Bearer ${process.env.CLOCHE_API_KEY}` },
    body: JSON.stringify(body),
  });
  const result = await reply.json();
  assert.ok(reply.ok, result.detail);
  return result;
}

const { id, width, height } = await post("", {});
await post(`/${id}/sessions`, { name: "main" });
const session = `/${id}/sessions/main`;
const url = `data:text/html,${encodeURIComponent(html)}`;
await post(`${session}/tabs/active/navigate`, { url });

const browser = await chromium.launch({ executablePath: "/usr/bin/chromium" });
const page = await browser.newPage({ viewport: { width, height } });
await page.goto(url);

await printMedians(
  {
    async Playwright() {
      await page.screenshot();
      await page.ariaSnapshot({ mode: "ai" });
      await page.mouse.click(100, 30);
    },
    async "cloche, over HTTP"() {
      Buffer.from((await post(`${session}/observe`, {})).screenshot.base64, "base64");
      await post(`${session}/act`, { action: "click", x: 100, y: 30 });
    },
  },
  ROUNDS,
  COUNT,
);
for (const tree of [await page.ariaSnapshot(), (await post(`${session}/observe`, {})).tree])
  assert.ok(tree.includes(`button "${ROUNDS * COUNT}"`), "a click was lost");
await browser.close();
await post(`/${id}/kill`, {});
