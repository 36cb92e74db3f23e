// What a sandbox uses, and how it was set up.
import { isProblem } from "../base/api.js";
import { fill, h } from "../base/dom.js";
import { count, duration, size, when, words } from "../base/format.js";
import { follow } from "../base/live.js";
import { chips, empty, facts, failure } from "../base/widgets.js";
import { isAwake } from "./actions.js";
import { LONGEST_MS, plot } from "./plot.js";

/** @typedef {import("../base/types.js").Metrics} Metrics */

/** Those of the sandbox last looked at, which a visit to another tab should not lose. */
let kept = { id: "", samples: /** @type {Metrics[]} */ ([]) };

/** @param {Metrics} now */
const totals = (now) =>
  facts({
    Processes: now.processes,
    "Read from disk": size(now.disk_read_bytes ?? 0),
    "Written to disk": size(now.disk_write_bytes ?? 0),
    "Received from outside": size(now.gateway_received_bytes ?? 0),
    "Sent outside": size(now.gateway_sent_bytes ?? 0),
  });

/** @param {import("../base/types.js").SandboxView} view */
export function usageTab({ api, signal, sandbox, base }) {
  if (!isAwake(sandbox)) return empty("It is not running", "CPU and memory are shown while it is.");
  if (kept.id !== sandbox.id) kept = { id: sandbox.id, samples: [] };
  const cpu = plot("CPU", (percent) => `${Math.round(percent)}%`, 25);
  const memory = plot("Memory", size, 16 << 20);
  const sums = h("div");
  const plots = h("div", { class: "pair" }, cpu.element, memory.element);
  const element = h("div", { class: "stack" }, plots, sums);
  const gap_ms = 5 * Math.max(1000, sandbox.spec.sample_ms ?? 0);

  const add = (/** @type {Metrics} */ now) => {
    const oldest = Date.parse(now.time) - LONGEST_MS;
    kept.samples = [...kept.samples, now].filter(({ time }) => Date.parse(time) >= oldest);
    const points = (/** @type {"cpu_percent" | "memory_used_bytes"} */ key) =>
      kept.samples.map((each) => ({ ms: Date.parse(each.time), value: each[key] }));
    const limit = now.memory_limit_bytes ? `of ${size(now.memory_limit_bytes)}` : "";
    cpu.show(points("cpu_percent"), { gap_ms, note: `on ${count(now.cpu_count, "CPU")}` });
    memory.show(points("memory_used_bytes"), { gap_ms, note: limit });
    fill(sums, totals(now));
  };
  (async () => {
    if (sandbox.spec.sample_ms) {
      kept.samples = (await api.call("GET", `${base}/samples`, { signal })).items;
    }
    await follow(api, `${base}/metrics`, { signal }, add);
  })().catch((error) => isProblem(error, "not_running") || fill(element, failure(error)));
  return element;
}

/** @param {import("../base/types.js").Sandbox} sandbox */
export function details(sandbox) {
  const { spec, message, reason } = sandbox;
  const ports = (sandbox.ports ?? []).map(
    (port) => `${port.host_address}:${port.host_port} → ${port.guest_port}/${port.protocol}`,
  );
  const rules = spec.network?.rules?.length;
  return facts({
    Id: h("code", {}, sandbox.id),
    Image: spec.image,
    Provider: sandbox.provider,
    Owner: sandbox.owner,
    Reason: message ?? (reason && words(reason)),
    "Exit code": sandbox.exit_code?.toString(),
    Created: when(sandbox.created_at),
    Started: when(sandbox.started_at),
    Stopped: when(sandbox.stopped_at),
    Expires: when(sandbox.expires_at) ?? "Never",
    "Idle timeout": spec.idle_ms ? duration(spec.idle_ms) : null,
    Network: [spec.network?.mode ?? "public", rules ? `, ${count(rules, "rule")}` : null],
    Security: spec.security,
    Workspace: spec.workspace,
    Ports: ports.join(", "),
    Labels: chips(sandbox.labels),
  });
}
