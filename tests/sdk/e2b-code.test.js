// E2B's code interpreter SDK. test_e2b_code.py runs this against a server on loopback.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { NotFoundError, Sandbox, TimeoutError } from "@e2b/code-interpreter";

assert.match(process.env.E2B_API_URL, /^http:\/\/127\.0\.0\.1:/);

// The SDK leaves this timer running after a refusal, which would keep the test for a minute.
const untimed = { requestTimeoutMs: 0 };
let sandbox;
before(async () => (sandbox = await Sandbox.create({ ...untimed, envs: { KEPT: "outer" } })));
after(() => sandbox.kill());

test("output, results and errors reach their callbacks", async () => {
  const heard = [];
  const hear = (each) => heard.push(each.line ?? each.text ?? each.name);
  const execution = await sandbox.runCode("print('a'); display(1); nope", {
    onStdout: hear,
    onResult: hear,
    onError: hear,
  });
  assert.deepEqual(heard, ["a\n", "1", "NameError"]);
  assert.equal(execution.executionCount, 1);
  assert.deepEqual(execution.results[0].formats(), []);
  assert.match(execution.error.traceback, /line 1/);
});

test("no character is spoilt between reads", async () => {
  const execution = await sandbox.runCode("print('é😀' * 100000); '😀' * 100000");
  assert.ok(execution.logs.stdout.join("") === "é😀".repeat(100000) + "\n");
  assert.ok(execution.text === "😀".repeat(100000));
});

test("each language has its variables and its folder", async () => {
  const code =
    "import os from 'os'; [process.env.KEPT, process.env.NEW, await process.cwd()].join()";
  const first = await sandbox.runCode(code, { language: "js", envs: { NEW: "new" } });
  assert.equal(first.text, "outer,new,/home/user");
  assert.equal((await sandbox.runCode(code, { language: "js" })).text, "outer,,/home/user");
  const shell = await sandbox.runCode("echo $E2B_SANDBOX_ID", { language: "bash" });
  assert.deepEqual(shell.logs.stdout, [`${sandbox.sandboxId}\n`]);
  await assert.rejects(sandbox.runCode("1", { language: "java" }), /400/);
});

test("contexts are made, listed, restarted and removed", async () => {
  const context = await sandbox.createCodeContext({ language: "javascript", cwd: "/root" });
  assert.deepEqual((await sandbox.listCodeContexts()).at(-1), context);
  assert.equal((await sandbox.runCode("const x = process.cwd(); x", { context })).text, "/root");
  await sandbox.restartCodeContext(context);
  assert.equal((await sandbox.runCode("x", { context })).error.name, "ReferenceError");
  await sandbox.removeCodeContext(context.id);
  await assert.rejects(sandbox.runCode("1", { context }), NotFoundError);
  await assert.rejects(sandbox.restartCodeContext(context), NotFoundError);
});

test("a timeout interrupts the code and keeps the state", async () => {
  await sandbox.runCode("import time; x = 7");
  await assert.rejects(sandbox.runCode("time.sleep(500)", { timeoutMs: 300 }), TimeoutError);
  assert.equal((await sandbox.runCode("x")).text, "7");
});

test("a sandbox that is killed under its code says so", async () => {
  const doomed = await Sandbox.create(untimed);
  const run = doomed.runCode("echo on; sleep 500", {
    language: "bash",
    onStdout: () => void doomed.kill(),
  });
  await assert.rejects(run, /killed while the request was in progress/);
  await assert.rejects(doomed.runCode("1"), TimeoutError);
});
