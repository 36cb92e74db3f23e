// E2B's desktop SDK. test_e2b_desktop.py runs this against a server on loopback.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { Sandbox } from "@e2b/desktop";

assert.match(process.env.E2B_API_URL, /^http:\/\/127\.0\.0\.1:/);

let desktop;
let heard = "";
let onHeard = () => {};

/** Waits until xev has printed something that matches, and forgets all that it has printed. */
async function hears(pattern) {
  while (!pattern.test(heard)) await new Promise((resolve) => (onHeard = resolve));
  heard = "";
}

before(async () => {
  desktop = await Sandbox.create({ resolution: [800, 600] });
  const onStdout = (text) => onHeard((heard += text));
  await desktop.commands.run("stdbuf -oL xev -geometry 600x400+100+100", {
    background: true,
    timeoutMs: 0,
    onStdout,
  });
  await hears(/FocusIn/);
});
after(() => desktop.kill());

const timeout = 30_000;

test("a screenshot shows the screen as it is", { timeout }, async () => {
  assert.deepEqual(await desktop.getScreenSize(), { width: 800, height: 600 });
  const first = Buffer.from(await desktop.screenshot());
  assert.equal(first.toString("latin1", 1, 4), "PNG");
  assert.deepEqual([first.readUInt32BE(16), first.readUInt32BE(20)], [800, 600]);
  await desktop.moveMouse(200, 200);
  assert.notDeepEqual(Buffer.from(await desktop.screenshot()), first);
});

test("the mouse reaches a window", { timeout }, async () => {
  await desktop.moveMouse(300, 310);
  assert.deepEqual(await desktop.getCursorPosition(), { x: 300, y: 310 });
  await desktop.leftClick(320, 330);
  await hears(/ButtonRelease[^]*root:\(320,330\),\s+state \w+, button 1/);
  await desktop.doubleClick();
  await hears(/ButtonRelease[^]*ButtonRelease/);
  await desktop.middleClick();
  await hears(/button 2/);
  await desktop.rightClick();
  await hears(/button 3/);
  await desktop.scroll("up", 1);
  await hears(/button 4/);
  await desktop.drag([300, 300], [400, 350]);
  await hears(/ButtonPress[^]*root:\(300,300\)[^]*ButtonRelease[^]*root:\(400,350\)/);
});

test("so does the keyboard", { timeout }, async () => {
  await desktop.write("a'$");
  await hears(/keysym 0x61, a[^]*apostrophe[^]*dollar/);
  await desktop.press(["ctrl", "b"]);
  await hears(/state 0x4, keycode \d+ \(keysym 0x62, b/);
  await desktop.press("enter");
  await hears(/Return/);
});
