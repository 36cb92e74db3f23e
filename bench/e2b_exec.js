// Prints the median time of a command through E2B's SDK, and of the same one spawned here.
// @ts-check
import { spawn } from "node:child_process";
import { Sandbox } from "e2b";

const sandbox = await Sandbox.create();

/** @type {Record<string, () => Promise<unknown>>} */
const jobs = {
  // With no profile of the caller's own to read, as the sandbox's user has none.
  "bash -l -c true, spawned": () =>
    new Promise((resolve) =>
      spawn("/bin/bash", ["-l", "-c", "true"], { env: { HOME: "/nonexistent" } }).on(
        "close",
        resolve,
      ),
    ),
  'cloche commands.run("true")': () => sandbox.commands.run("true"),
};

/** @type {Record<string, number[]>} */
const times = {};
for (let round = 0; round < 40; round++) {
  for (const [name, job] of Object.entries(jobs)) {
    const start = performance.now();
    for (let count = 0; count < 25; count++) await job();
    (times[name] ??= []).push((performance.now() - start) / 25);
  }
}
await sandbox.kill();
const medians = Object.entries(times).map(([name, each]) => [
  name,
  each.sort((a, b) => a - b)[each.length >> 1],
]);
console.log(JSON.stringify(Object.fromEntries(medians)));
