// Template builds by E2B's JavaScript SDK, against the server that the environment names.
import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, describe, test } from "node:test";
import { BuildError, Sandbox, Template, waitForFile } from "e2b";

const folder = mkdtempSync(join(tmpdir(), "cloche-template-"));
mkdirSync(join(folder, "folder"));
writeFileSync(join(folder, "folder/test.txt"), "text");
symlinkSync("test.txt", join(folder, "folder/link.txt"));
symlinkSync("absent", join(folder, "folder/dangling.txt"));
after(() => rmSync(folder, { recursive: true }));
const start = () => Template({ fileContextPath: folder });

async function inside(name, script) {
  const box = await Sandbox.create(name);
  try {
    return (await box.commands.run(script)).stdout.trim();
  } finally {
    await box.kill();
  }
}

async function build(template, name, options) {
  const said = [];
  await Template.build(template, name, { onBuildLogs: (e) => said.push(e.message), ...options });
  return said;
}

describe("templates", { concurrency: true }, () => {
  test("files, a start command, and the cache", async () => {
    const template = start()
      .fromBaseImage()
      .copy("folder/*", "folder")
      .copy("folder/link.txt", "plain.txt", { resolveSymlinks: true })
      .makeDir("made")
      .makeSymlink("plain.txt", "link")
      .rename("folder/test.txt", "made/moved")
      .remove("folder/link.txt")
      .setStartCmd("touch /tmp/up", waitForFile("/tmp/up"));
    await build(template, "js-files");
    const found = await inside("js-files", "cat link made/moved; ls folder; ls /tmp/up");
    assert.equal(found, "texttextdangling.txt\n/tmp/up");
    const said = await build(template, "js-files");
    assert.equal(said.filter((line) => line.startsWith("CACHED")).length, 7);
    assert.ok(said.some((line) => line.includes("Skipping upload")));
  });

  test("a Dockerfile, and tags", async () => {
    const text = "FROM e2bdev/base\nENV A=b\nWORKDIR /app\nRUN echo $A $(id -un) >/app/said";
    const info = await Template.build(start().fromDockerfile(text), "js-tags:v1");
    const tagged = await Template.assignTags("js-tags:v1", ["prod", "latest"]);
    assert.deepEqual(tagged, { buildId: info.buildId, tags: ["prod", "latest"] });
    await Template.removeTags("js-tags", "v1");
    const tags = await Template.getTags(info.templateId);
    assert.deepEqual(tags.map((each) => each.tag).sort(), ["latest", "prod"]);
    assert.equal(await inside("js-tags:prod", "cat said; id -un"), "b root\nuser");
    for (const tag of [":invalid", "js-tags:"])
      await assert.rejects(Template.assignTags("js-tags:prod", tag), /400/);
    await assert.rejects(Template.removeTags("js-tags", "v1"), /404/);
    const exist = ["js-tags", "base", "absent"].map((name) => Template.exists(name));
    assert.deepEqual(await Promise.all(exist), [true, true, false]);
  });

  test("failures, and a log of several pages", async () => {
    const said = [];
    const noisy = start().fromTemplate("base").runCmd("seq 250; false");
    await assert.rejects(
      Template.build(noisy, "js-bad", { onBuildLogs: (e) => said.push(e.message) }),
      (error) => error instanceof BuildError && /exit status 1/.test(error.message),
    );
    assert.equal(said.filter((line) => /^\d+$/.test(line)).length, 250);
    await assert.rejects(
      build(start().fromBaseImage().runCmd("whoami", { user: "root123" }), "js-bad"),
      /failed to run command 'whoami': command failed: unauthenticated: invalid username: 'root123'/,
    );
    const google = start().fromGCPRegistry("127.0.0.1:1/a", { serviceAccountJSON: {} });
    await assert.rejects(build(google, "js-bad"), /not supported/);
  });

  test("in the background", async () => {
    const slow = start().fromBaseImage().runCmd("sleep 999");
    const info = await Template.buildInBackground(slow, "js-slow");
    assert.equal((await Template.getBuildStatus(info)).status, "building");
    assert.equal(await Sandbox.deleteSnapshot("js-slow"), true);
    await assert.rejects(Template.getBuildStatus(info), /404/);
  });
});
