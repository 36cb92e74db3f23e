// The unmodified OpenSandbox SDK, which finds its server in OPEN_SANDBOX_DOMAIN.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, before, test } from "node:test";

import { Sandbox, SandboxManager } from "@alibaba-group/opensandbox";

assert.match(process.env.OPEN_SANDBOX_DOMAIN, /^127\.0\.0\.1:/);

const lines = (execution) => execution.logs.stdout.map((each) => each.text);
const paths = (entries) => entries.map((each) => each.path);
const refused = (promise, statusCode) => assert.rejects(promise, { statusCode });
const create = (options) => Sandbox.create({ image: "host", ...options });

async function until(condition) {
  const deadline = Date.now() + 30_000;
  while (!(await condition())) assert.ok(Date.now() < deadline, "the condition never held");
}

let box;
let manager;

before(async () => {
  box = await create({ metadata: { suite: "js" } });
  manager = SandboxManager.create();
});

after(async () => {
  await box.kill();
  await box.close();
  await manager.close();
});

test("a sandbox is described, measured, renewed and connected to", async () => {
  const info = await box.getInfo();
  assert.equal(info.status.state, "Running");
  assert.deepEqual(info.entrypoint, ["tail", "-f", "/dev/null"]);
  assert.equal((await box.getMetrics()).memoryTotalMiB, 2048);
  assert.ok((await box.renew(3600)).expiresAt > info.expiresAt);
  assert.deepEqual((await box.patchMetadata({ a: "b" })).metadata, { suite: "js", a: "b" });
  const again = await Sandbox.connect({
    sandboxId: box.id,
    connectionConfig: { useServerProxy: true },
  });
  assert.deepEqual(lines(await again.commands.run("echo again")), ["again"]);
  await again.close();
  assert.equal((await box.isolation.capabilities()).available, false);
});

test("a manager lists, pauses, resumes and kills", async () => {
  const other = await create({ timeoutSeconds: null, metadata: { suite: "js", n: "2" } });
  assert.equal((await manager.getSandboxInfo(other.id)).expiresAt, null);
  await refused(manager.renewSandbox(other.id, 60), 409);
  await manager.pauseSandbox(other.id);
  assert.equal(await other.isHealthy(), false);
  const { items } = await manager.listSandboxInfos({
    states: ["Paused"],
    metadata: { suite: "js", n: "2" },
  });
  assert.deepEqual(
    items.map((each) => each.id),
    [other.id],
  );
  await manager.resumeSandbox(other.id);
  await other.pause();
  const resumed = await other.resume();
  assert.equal(await resumed.isHealthy(), true);
  assert.deepEqual((await manager.patchSandboxMetadata(other.id, { n: null })).metadata, {
    suite: "js",
  });
  await manager.killSandbox(other.id);
  await refused(other.kill(), 404);
  await Promise.all([other.close(), resumed.close()]);
});

test("a failure has its code and the request's id", async () => {
  const connectionConfig = { headers: { "X-Request-ID": "js-1" } };
  await assert.rejects(Sandbox.connect({ sandboxId: "missing", connectionConfig }), (error) => {
    assert.deepEqual([error.requestId, error.error.code], ["js-1", "DOCKER::SANDBOX_NOT_FOUND"]);
    return true;
  });
  await refused(create({ connectionConfig: { apiKey: "wrong" } }), 401);
});

test("a snapshot is restored, with volumes", async () => {
  await box.commands.run("echo kept >/kept");
  const { id } = await manager.createSnapshot(box.id, { name: "js" });
  assert.equal((await manager.getSnapshot(id)).status.state, "Ready");
  assert.equal((await manager.listSnapshots({ name: "js" })).items[0].id, id);
  const volumes = [
    { name: "h", host: { path: process.env.GRANTED }, subPath: "js", mountPath: "/h" },
    { name: "c", pvc: { claimName: "js" }, mountPath: "/c", readOnly: true },
  ];
  const child = await Sandbox.create({ snapshotId: id, volumes });
  assert.equal((await child.commands.run("cp /kept /h && ! touch /c/f")).exitCode, 0);
  assert.equal(readFileSync(`${process.env.GRANTED}/js/kept`, "utf8"), "kept\n");
  await child.kill();
  await child.close();
  await manager.deleteSnapshot(id);
  await refused(manager.getSnapshot(id), 404);
});

test("a port is reached with no key", async () => {
  const script =
    "mkdir /site; cd /site; echo page >f; exec python3 -m http.server -b 127.0.0.1 8000";
  await box.commands.run(script, { background: true });
  const url = await box.getEndpointUrl(8000);
  await until(async () => (await (await fetch(`${url}/f`)).text()) === "page\n");
  const { endpoint } = await box.getSignedEndpoint(8000, Math.floor(Date.now() / 1000) + 600);
  assert.equal(await (await fetch(`http://${endpoint}/f`)).text(), "page\n");
  assert.match((await box.getEndpoint(44772)).endpoint, /^[^/]+\/.*\/44772$/);
});

test("commands stream, fail, and are interrupted", async () => {
  const { commands } = box;
  const done = await commands.run("pwd; echo $A; id -u", {
    workingDirectory: "/tmp",
    envs: { A: "b" },
    uid: 65534,
  });
  assert.deepEqual([lines(done), done.exitCode], [["/tmp", "b", "65534"], 0]);
  const failed = await commands.run("echo bad >&2; exit 7");
  assert.deepEqual(
    [failed.exitCode, failed.complete, failed.logs.stderr[0].text],
    [7, undefined, "bad"],
  );
  const types = [];
  for await (const event of commands.runStream("echo x")) types.push(event.type);
  assert.deepEqual(types, ["init", "ping", "stdout", "execution_complete"]);
  const onInit = ({ id }) => commands.interrupt(id);
  assert.equal((await commands.run("sleep 600", {}, { onInit })).exitCode, -1);
  await refused(commands.run("true", { workingDirectory: "/nonesuch" }), 400);

  const { id } = await commands.run("echo one; echo two", { background: true });
  await until(async () => !(await commands.getCommandStatus(id)).running);
  assert.deepEqual(await commands.getBackgroundCommandLogs(id, 4), { content: "two\n", cursor: 8 });
  assert.deepEqual(await commands.getBackgroundCommandLogs(id, 8), { content: "", cursor: 8 });
});

test("a session keeps its state", async () => {
  const { commands } = box;
  const session = await commands.createSession({ workingDirectory: "/var" });
  await commands.runInSession(session, "export A=b");
  assert.deepEqual(lines(await commands.runInSession(session, "echo $PWD $A")), ["/var b"]);
  await commands.deleteSession(session);
  await refused(commands.deleteSession(session), 404);
});

test("every file call", async () => {
  const { files } = box;
  const [text, streamed, empty, moved] = ["/d/text", '/d/a"b', "/d/empty", "/d/e/moved"];
  async function* chunks() {
    yield new Uint8Array([0, 255]);
    yield new Uint8Array([13, 10]);
  }
  await files.createDirectories([{ path: "/d/e", mode: 644 }]);
  await files.writeFiles([
    { path: text, data: "åäö\nb\nc", mode: 644, owner: "nobody", group: "nogroup" },
    { path: streamed, data: chunks() },
    { path: empty, data: "" },
  ]);
  assert.deepEqual([...(await files.readBytes(streamed))], [0, 255, 13, 10]);
  assert.equal(await files.readFile(empty), "");
  assert.equal(await files.readFile(text, { range: "bytes=0-1" }), "å");
  assert.equal(await files.readFile(text, { offset: 2, limit: 1 }), "b");
  await files.replaceContents([{ path: text, oldContent: "åäö", newContent: "b" }]);
  const [{ replacedCount }] = await files.replaceContentsDetailed([
    { path: text, oldContent: "b", newContent: "x" },
  ]);
  assert.equal(replacedCount, 2);
  await files.setPermissions([{ path: text, mode: 600 }]);
  await files.moveFiles([{ src: text, dest: moved }]);
  const { mode, owner, group } = (await files.getFileInfo([moved]))[moved];
  assert.deepEqual([mode, owner, group], [600, "nobody", "nogroup"]);
  const read = [];
  for await (const chunk of files.readBytesStream(moved)) read.push(chunk);
  assert.equal(Buffer.concat(read).toString(), "x\nx\nc");
  await files.deleteFiles([empty, text]);
  assert.deepEqual(paths(await files.search({ path: "/d" })), [streamed, moved]);
  assert.deepEqual(paths(await files.listDirectory({ path: "/d" })), [streamed, "/d/e"]);
  await files.deleteDirectories(["/d"]);
  await refused(files.readFile(moved), 404);
});
