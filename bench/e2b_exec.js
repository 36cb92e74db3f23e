// Prints the median time of a command through E2B's SDK, and of the same one spawned here.
// @ts-check
import { spawn } from "node:child_process";
import { Sandbox } from "e2b";

import { printMedians } from "./turns.js";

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

await printMedians(jobs, 40, 25);
await sandbox.kill();
