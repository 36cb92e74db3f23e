// E2B's JavaScript SDK, against the server that the environment names.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { get } from "node:http";
import { after, describe, test } from "node:test";
import * as e2b from "e2b";

const { Sandbox } = e2b;
const box = await Sandbox.create({ envs: { K: "v" }, timeoutMs: 600_000 });
const out = async (sandbox, script, options) =>
  (await sandbox.commands.run(script, options)).stdout.trim();
after(() => box.kill());

function gate() {
  let open;
  const opened = new Promise((resolve) => (open = resolve));
  return { open, opened };
}

async function ids(query, options) {
  const pages = Sandbox.list({ query, ...options });
  const found = [];
  while (pages.hasNext) found.push((await pages.nextItems()).map((each) => each.sandboxId));
  return found;
}

describe("sandboxes", { concurrency: true }, () => {
  test("a life, and what is said after it", async () => {
    const own = await Sandbox.create("base", { metadata: { a: "b" } });
    await own.setTimeout(50_000);
    const info = await own.getInfo();
    assert.deepEqual([info.state, info.metadata, info.templateId], ["running", { a: "b" }, "base"]);
    assert.ok(info.endAt - Date.now() <= 50_000);
    assert.ok((await own.getMetrics())[0].memTotal > 0);
    assert.deepEqual(
      [await own.pause(), await own.betaPause(), await own.isRunning()],
      [true, false, false],
    );
    assert.ok(await (await Sandbox.connect(own.sandboxId)).isRunning());
    await own.updateNetwork({ denyOut: [e2b.ALL_TRAFFIC] });
    assert.deepEqual((await own.getInfo()).network.denyOut, [e2b.ALL_TRAFFIC]);
    const running = await own.commands.run("sleep 99", { background: true });
    const cut = assert.rejects(running.wait(), e2b.TimeoutError);
    assert.deepEqual(
      [await Sandbox.kill(own.sandboxId), await Sandbox.kill(own.sandboxId)],
      [true, false],
    );
    await cut;
    assert.equal(await own.isRunning(), false);
    for (const call of ["getInfo", "pause", "connect", "createSnapshot", "getMetrics"])
      await assert.rejects(own[call](), e2b.SandboxNotFoundError, call);
    await assert.rejects(own.commands.run("true"), e2b.SandboxNotFoundError);
    await assert.rejects(Sandbox.create("absent"), /template 'absent' not found/);
    await assert.rejects(Sandbox.create({ apiKey: "e2b_00" }), e2b.AuthenticationError);
  });

  test("lists", async () => {
    const metadata = { "a b": "c&d", "é%": "=+" };
    const made = [];
    for (let n = 0; n < 3; n++) made.push((await Sandbox.create({ metadata })).sandboxId);
    await Sandbox.pause(made[0]);
    assert.deepEqual(await ids({ metadata }, { limit: 2 }), [[made[2], made[1]], [made[0]]]);
    assert.deepEqual(await ids({ metadata, state: ["paused"] }), [[made[0]]]);
    await Promise.all(made.map((id) => Sandbox.kill(id)));
  });

  test("snapshots and forks", async () => {
    const own = await Sandbox.create();
    await own.files.write("a", "1");
    const snapshot = await own.createSnapshot({ name: "from-js" });
    assert.deepEqual(await own.listSnapshots().nextItems(), [snapshot]);
    const copies = [await Sandbox.create(snapshot.snapshotId), ...(await own.fork({ count: 2 }))];
    for (const copy of copies) assert.equal(await copy.files.read("a"), "1");
    await Promise.all([own, ...copies].map((each) => each.kill()));
    assert.equal(await Sandbox.deleteSnapshot(snapshot.snapshotId), true);
    assert.equal(await Sandbox.deleteSnapshot(snapshot.snapshotId), false);
  });

  test("the mcp option fails at its command, not at the create", async () => {
    await assert.rejects(Sandbox.create("base", { mcp: { a: {} } }), /mcp-gateway|127/);
  });

  test("a port's host name", async () => {
    const ready = gate();
    await box.commands.run("python -u -m http.server -b 127.0.0.1 8000", {
      background: true,
      onStdout: ready.open,
    });
    await ready.opened;
    const reply = await new Promise((resolve) =>
      get(process.env.E2B_API_URL, { headers: { host: box.getHost(8000) } }, resolve),
    );
    reply.resume();
    assert.equal(reply.statusCode, 200);
  });
});

describe("commands", { concurrency: true }, () => {
  test("results and failures", async () => {
    assert.equal(
      await out(box, "echo $K $A $PWD", { envs: { A: "b" }, user: "root" }),
      "v b /root",
    );
    await assert.rejects(box.commands.run("echo no >&2; exit 3"), {
      exitCode: 3,
      error: "exit status 3",
      stderr: "no\n",
    });
    await assert.rejects(box.commands.run("sleep 99", { timeoutMs: 200 }), e2b.TimeoutError);
    await assert.rejects(box.commands.run("true", { cwd: "/absent" }), e2b.InvalidArgumentError);
    await assert.rejects(box.commands.run("true", { user: "absent" }), e2b.AuthenticationError);
    await assert.rejects(box.commands.connect(999999), e2b.NotFoundError);
    assert.equal(await box.commands.kill(999999), false);
  });

  test("input, and connecting again", async () => {
    const first = await box.commands.run("cat", { background: true, stdin: true });
    await first.disconnect();
    const listed = (await box.commands.list()).find((each) => each.pid === first.pid);
    assert.deepEqual(listed.args, ["-l", "-c", "cat"]);
    const again = await box.commands.connect(first.pid);
    await again.sendStdin("é");
    await box.commands.sendStdin(first.pid, new Uint8Array([10]));
    await box.commands.closeStdin(first.pid);
    assert.equal((await again.wait()).stdout, "é\n");
  });

  test("a kill", async () => {
    const sleeper = await box.commands.run("sleep 99", { background: true });
    assert.equal(await sleeper.kill(), true);
    await assert.rejects(box.commands.run(`kill -0 ${sleeper.pid}`), e2b.CommandExitError);
    await assert.rejects(sleeper.wait(), { exitCode: -1, error: "signal: killed" });
  });

  test("more streams than the pool for files has connections", async () => {
    const all = Array.from({ length: 30 }, (_, n) => out(box, `sleep 0.1; echo ${n}`));
    assert.deepEqual((await Promise.all(all)).map(Number), [...all.keys()]);
  });

  test("a terminal", async () => {
    let shown = "";
    const onData = (data) => void (shown += Buffer.from(data));
    const { pid } = await box.pty.create({ cols: 80, rows: 24, onData() {} });
    const terminal = await box.pty.connect(pid, { onData });
    await box.pty.resize(pid, { cols: 101, rows: 24 });
    await box.pty.sendInput(pid, Buffer.from("tput cols; exit\n"));
    assert.equal((await terminal.wait()).exitCode, 0);
    assert.match(shown, /101\r\n/);
    assert.equal(await box.pty.kill(pid), false);
  });

  test("git", async () => {
    const { git } = box;
    await git.configureUser("Test", "test@example.test");
    await git.init("origin.git", { bare: true, initialBranch: "main" });
    await git.init("repo", { initialBranch: "main" });
    await box.files.write("repo/a", "1");
    await git.add("repo");
    await git.commit("repo", "First");
    await git.remoteAdd("repo", "origin", "/home/user/origin.git");
    await git.push("repo", { remote: "origin", branch: "main" });
    await git.clone(await git.remoteGet("repo", "origin"), { path: "copy" });
    await git.createBranch("copy", "side");
    await git.restore("copy", { paths: ["a"] });
    await git.reset("copy", { mode: "hard", target: "HEAD" });
    await git.checkoutBranch("copy", "main");
    await git.deleteBranch("copy", "side");
    await git.pull("copy");
    await git.setConfig("a.b", "c");
    await git.dangerouslyAuthenticate({ username: "name", password: "word", host: "git.test" });
    assert.deepEqual((await git.branches("copy")).branches, ["main"]);
    assert.deepEqual([(await git.status("copy")).isClean, await git.getConfig("a.b")], [true, "c"]);
  });
});

describe("files", { concurrency: true }, () => {
  test("each form of writing and of reading", async () => {
    const data = randomBytes(1 << 20);
    for (const options of [{}, { gzip: true }, { useOctetStream: true }]) {
      for (const content of [
        new Uint8Array(data).buffer,
        new Blob([data]),
        new Blob([data]).stream(),
      ]) {
        const made = await box.files.write("js/a.bin", content, options);
        assert.deepEqual(
          [made.name, made.path, made.type],
          ["a.bin", "/home/user/js/a.bin", "file"],
        );
        assert.ok(data.equals(await box.files.read(made.path, { format: "bytes" })));
      }
      const paths = ['js/"q" é', "/0/x.txt"];
      await box.files.writeFiles(
        paths.map((path) => ({ path, data: path })),
        options,
      );
      for (const path of paths) assert.equal(await box.files.read(path), path);
    }
    assert.equal((await box.files.read("js/a.bin", { format: "blob" })).size, data.length);
    const streamed = await new Response(
      await box.files.read("js/a.bin", { format: "stream" }),
    ).arrayBuffer();
    assert.ok(data.equals(Buffer.from(streamed)));
    await box.files.write("js/empty", "");
    assert.equal(await box.files.read("js/empty"), "");
    await assert.rejects(box.files.read("absent"), e2b.FileNotFoundError);
  });

  test("folders, entries and metadata", async () => {
    assert.deepEqual(
      [await box.files.makeDir("tree/a"), await box.files.makeDir("tree")],
      [true, false],
    );
    await box.files.write("tree/b", "12", { metadata: { Key: "value" } });
    await out(box, "cd tree; ln -s b link; ln -s absent dangling");
    const [a, b, link, ...rest] = await box.files.list("tree");
    assert.deepEqual([a.type, b.size, b.metadata, rest], ["dir", 2, { key: "value" }, []]);
    assert.deepEqual(
      [link.type, link.symlinkTarget, link.permissions],
      ["file", b.path, "Lrwxrwxrwx"],
    );
    assert.deepEqual(await box.files.getInfo("tree/b"), b);
    assert.equal((await box.files.rename("tree/b", "tree/c/d")).path, "/home/user/tree/c/d");
    await box.files.remove("tree");
    assert.equal(await box.files.exists("tree"), false);
    await assert.rejects(box.files.list("tree"), e2b.FileNotFoundError);
  });

  test("a watch", async () => {
    await box.files.makeDir("watched/sub");
    const written = gate();
    const onEvent = (event) => void (event.type === "write" && written.open(event));
    const watch = await box.files.watchDir("watched", onEvent, {
      recursive: true,
      includeEntry: true,
      allowNetworkMounts: true,
    });
    await box.files.write("watched/sub/a", "1");
    const { name, entry } = await written.opened;
    assert.deepEqual([name, entry.path], ["sub/a", "/home/user/watched/sub/a"]);
    await watch.stop();
    await assert.rejects(box.files.watchDir("absent", onEvent), e2b.FileNotFoundError);
    await assert.rejects(box.files.watchDir("watched/sub/a", onEvent), e2b.InvalidArgumentError);
  });

  test("signed URLs", async () => {
    const body = new FormData();
    body.append("file", "content");
    const made = await fetch(await box.uploadUrl("signed"), { method: "POST", body });
    assert.deepEqual(await made.json(), [
      { name: "signed", path: "/home/user/signed", type: "file" },
    ]);
    const fetched = await fetch(await box.downloadUrl("signed", { useSignatureExpiration: 100 }));
    assert.equal(await fetched.text(), "content");
    assert.equal(
      (await fetch(await box.downloadUrl("signed", { useSignatureExpiration: -100 }))).status,
      401,
    );
  });
});
