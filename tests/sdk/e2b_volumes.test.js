// E2B's volumes. test_e2b_volumes.py runs this against a server on loopback.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { NotFoundError, Sandbox, Volume, VolumeError, VolumeFileType } from "e2b";

assert.match(process.env.E2B_API_URL, /^http:\/\/127\.0\.0\.1:/);
assert.match(process.env.E2B_VOLUME_API_URL, /^http:\/\/127\.0\.0\.1:/);

let volume;
before(async () => (volume = await Volume.create("js")));
after(async () => assert.equal(await Volume.destroy(volume.volumeId), true));

test("volumes are made, found and destroyed", async () => {
  const { volumeId, token } = await Volume.create("brief");
  await assert.rejects(Volume.create("brief"), /already exists/);
  await assert.rejects(Volume.create("a b"), /letters, digits/);
  assert.deepEqual(
    (await Volume.list()).find((each) => each.name === "brief"),
    { volumeId, name: "brief" },
  );
  assert.equal((await Volume.getInfo(volumeId)).token, token);
  assert.deepEqual(await (await Volume.connect(volumeId)).list("/"), []);
  assert.equal(await Volume.destroy(volumeId), true);
  assert.equal(await Volume.destroy(volumeId), false);
  await assert.rejects(Volume.getInfo(volumeId), { name: /NotFound/ });
  await assert.rejects(Volume.connect(volumeId), { name: /NotFound/ });
});

test("a file goes in and out in every form", async () => {
  const text = "héllo";
  const bytes = new TextEncoder().encode(text);
  const forms = [text, bytes.buffer, new Blob([text]), new Blob([text]).stream()];
  for (const [i, data] of forms.entries()) {
    const entry = await volume.writeFile(`/form ${i}`, data);
    assert.deepEqual([entry.name, entry.path, entry.size], [`form ${i}`, `/form ${i}`, 6]);
    for (const time of [entry.atime, entry.mtime, entry.ctime]) {
      assert.ok(Math.abs(time - Date.now()) < 60_000);
    }
    assert.equal(await volume.readFile(entry.path), text);
  }
  assert.deepEqual(await volume.readFile("/form 0", { format: "bytes" }), bytes);
  assert.equal(await (await volume.readFile("/form 0", { format: "blob" })).text(), text);
  const stream = await volume.readFile("/form 0", { format: "stream" });
  assert.equal(await new Response(stream).text(), text);
  await volume.writeFile("/empty", "");
  assert.equal(await volume.readFile("/empty"), "");
  assert.deepEqual(await volume.readFile("/empty", { format: "bytes" }), new Uint8Array());
});

test("only force replaces a file or makes parents", async () => {
  await volume.writeFile("/kept", "old");
  await assert.rejects(volume.writeFile("/kept", "new", { force: false }), VolumeError);
  await assert.rejects(volume.writeFile("/kept", new ArrayBuffer(8 << 20)), /already exists/);
  assert.equal(await volume.readFile("/kept"), "old");
  await volume.writeFile("/kept", "new", { force: true });
  assert.equal(await volume.readFile("/kept"), "new");
  await assert.rejects(volume.makeDir("/a/b"), { name: /NotFound/ });
  assert.equal((await volume.makeDir("/a/b", { force: true })).type, VolumeFileType.DIRECTORY);
  await assert.rejects(volume.makeDir("/a/b", { force: false }), VolumeError);
  const paths = async (options) => (await volume.list("/a", options)).map((each) => each.path);
  await volume.writeFile("/a/b/c", "");
  assert.deepEqual(await paths(), ["/a/b"]);
  assert.deepEqual(await paths({ depth: 2 }), ["/a/b", "/a/b/c"]);
  await volume.remove("/a");
  assert.equal(await volume.exists("/a"), false);
});

test("owners and modes", async () => {
  const of = ({ uid, gid, mode }) => [uid, gid, mode];
  assert.deepEqual(of(await volume.writeFile("/m", "", { uid: 7, mode: 0o600 })), [7, 1000, 0o600]);
  await volume.updateMetadata("/m", { gid: 8, mode: 0o755 });
  assert.deepEqual(of(await volume.getInfo("/m")), [7, 8, 0o755]);
  await assert.rejects(volume.updateMetadata("/m", { uid: -1 }), /uid: give/);
});

test("what is missing is not found", async () => {
  for (const method of ["readFile", "getInfo", "list", "remove", "updateMetadata"]) {
    await assert.rejects(
      volume[method]("/missing", {}),
      (error) => error instanceof NotFoundError || error.name === "VolumePathNotFoundError",
    );
  }
});

test("a sandbox shares the files, and the volume outlives it", async () => {
  const shared = await Volume.create("shared");
  const sandbox = await Sandbox.create({ volumeMounts: { "/mnt/data": shared } });
  await sandbox.files.write("/mnt/data/theirs", "inside");
  await shared.writeFile("/ours", "out");
  await sandbox.commands.run("printf side >>/mnt/data/ours");
  await assert.rejects(Volume.destroy(shared.volumeId), /in use/);
  await sandbox.kill();
  assert.equal(await shared.readFile("/theirs"), "inside");
  assert.equal(await shared.readFile("/ours"), "outside");
  assert.equal(await Volume.destroy(shared.volumeId), true);
});
