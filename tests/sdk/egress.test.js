// Network rules and secrets, through the unmodified SDKs. The caller checks what the hosts were sent.
import assert from "node:assert/strict";
import { test } from "node:test";

import { Sandbox as OpenSandbox } from "@alibaba-group/opensandbox";
import { ALL_TRAFFIC, CommandExitError, Sandbox, Secret } from "e2b";

assert.match(process.env.E2B_API_URL, /^http:\/\/127\.0\.0\.1:/);
assert.match(process.env.OPEN_SANDBOX_DOMAIN, /^127\.0\.0\.1:/);

const [ONE, TWO] = ["first/value+1", "second-value-2"];

test("E2B: rules, secrets and updates", async () => {
  const made = await Secret.create("from-js", ONE, { metadata: { a: "b" } });
  assert.deepEqual(await Secret.getInfo(made.secretId), made);
  assert.deepEqual(await Secret.list().nextItems(), [made]);
  await assert.rejects(Secret.create("from-js", ONE), /409/);

  const box = await Sandbox.create({ network: { allowOut: ["b.test"], denyOut: [ALL_TRAFFIC] } });
  await box.commands.run("curl -sS b.test");
  await assert.rejects(box.commands.run("curl -sS a.test"), CommandExitError);
  await assert.rejects(box.updateNetwork({ allowOut: ["a.test"] }), /ALL_TRAFFIC/);

  const headers = { Authorization: `Key ${Secret.fill("from-js")}` };
  const rules = { "a.test": [{ transform: { headers } }] };
  await box.updateNetwork({ rules });
  assert.deepEqual((await box.getInfo()).network.rules, rules);
  assert.doesNotMatch((await box.commands.run("curl -sS https://a.test/echo")).stdout, /value/);
  assert.equal((await Secret.update("from-js", TWO)).version, 2);
  await box.commands.run("curl -sS https://a.test");

  await box.kill();
  assert.equal(await Secret.destroy("from-js"), true);
  assert.equal(await Secret.exists("from-js"), false);
  await assert.rejects(Secret.update("from-js", ONE), { name: "SecretNotFoundError" });
});

test("OpenSandbox: the policy and the vault", async () => {
  const allow = (target) => ({ action: "allow", target });
  const box = await OpenSandbox.create({
    image: "host",
    networkPolicy: { egress: [allow("b.test")] },
    credentialProxy: { enabled: true },
  });
  const works = async (url) => (await box.commands.run(`curl -sS ${url}`)).exitCode === 0;
  assert.deepEqual([await works("a.test"), await works("b.test")], [false, true]);
  await box.patchEgressRules([allow("a.test")]);
  await box.deleteEgressRules(["b.test"]);
  assert.deepEqual(await box.getEgressPolicy(), {
    defaultAction: "deny",
    egress: [allow("a.test")],
  });

  const vault = box.credentialVault;
  const key = (value) => ({ name: "key", source: { value } });
  const auth = { type: "bearer", credential: "key" };
  const state = await vault.create({
    credentials: [key(ONE)],
    bindings: [{ name: "all", match: { hosts: ["a.test"] }, auth }],
  });
  assert.deepEqual(await vault.get(), state);
  assert.deepEqual(await vault.listBindings(), [await vault.getBinding("all")]);
  assert.deepEqual(await vault.listCredentials(), [await vault.getCredential("key")]);
  assert.ok(await works("https://a.test"));
  const change = { expectedRevision: 1, credentials: { replace: [key(TWO)] } };
  assert.equal((await vault.patch(change)).revision, 2);
  await assert.rejects(vault.patch(change), { statusCode: 409 });
  assert.ok(await works("https://a.test"));
  await vault.delete();
  await assert.rejects(vault.get(), { statusCode: 404 });
  await box.kill();
  await box.close();
});
