// A shell in the sandbox. It runs in the background, so that it outlasts a reload of the page and a
// restart of the server, and this attaches to it.
import { address, asSocket, isPassing, isProblem, path, Problem } from "../base/api.js";
import { fill, h } from "../base/dom.js";
import { pause, RETRY_MS, successive } from "../base/live.js";
import { loadXterm } from "../base/packages.js";
import { button, empty, failure } from "../base/widgets.js";
import { isAwake } from "./actions.js";

/** @typedef {import("../base/types.js").SandboxView} SandboxView */
/** @typedef {import("@xterm/xterm").Terminal} Terminal */
/** @typedef {{route: string, offset: number, old_bytes: number}} Shell */

const TOKEN_MS = 10 * 60e3;
const REPLAYED_BYTES = 256 << 10;
const BACKLOG_BYTES = 4 << 20;
const SIGHUP = 1;

/**
 * The one that this browser tab had, or else a new one.
 * @param {SandboxView} view
 * @param {Terminal} terminal
 * @returns {Promise<Shell>}
 */
async function findShell({ api, base, sandbox }, terminal) {
  const slot = `shell:${sandbox.id}`;
  const { items } = await api.call("GET", `${base}/commands`, { query: { running: true } });
  const body = { tty: true, open_stdin: true, rows: terminal.rows, columns: terminal.cols };
  const command =
    items.find((/** @type {{id: string}} */ { id }) => id === sessionStorage.getItem(slot)) ??
    (await api.call("POST", `${base}/commands`, { body }));
  const old_bytes = command.id === sessionStorage.getItem(slot) ? command.output_bytes : 0;
  sessionStorage.setItem(slot, command.id);
  const offset = Math.max(0, old_bytes - REPLAYED_BYTES);
  return { route: base + path`/commands/${command.id}`, offset, old_bytes };
}

/**
 * Carries bytes both ways for as long as one socket lasts.
 * @param {SandboxView} view
 * @param {Terminal} terminal
 * @param {Shell} shell
 * @returns {Promise<{exit_code: number} | undefined>} the shell's result, if it has ended
 */
async function attach({ api, sandbox, signal }, terminal, shell) {
  const query = { offset: shell.offset, access_token: await api.tokenFor(sandbox.id, TOKEN_MS) };
  signal.throwIfAborted();
  const socket = new WebSocket(asSocket(address(`${shell.route}/output`, query)));
  const send = (/** @type {string | Uint8Array<ArrayBuffer>} */ data) =>
    socket.readyState === WebSocket.OPEN && socket.send(data);
  const resize = () =>
    send(JSON.stringify({ type: "resize", rows: terminal.rows, columns: terminal.cols }));
  let drawn = shell.offset;
  const listeners = [
    // Old output may hold questions to the terminal, which have had their answers.
    terminal.onData((text) => drawn >= shell.old_bytes && send(new TextEncoder().encode(text))),
    terminal.onBinary((text) => send(Uint8Array.from(text, (letter) => letter.charCodeAt(0)))),
    terminal.onResize(resize),
  ];
  const close = () => socket.close();
  const draw = (/** @type {Uint8Array} */ bytes) => {
    shell.offset += bytes.length;
    terminal.write(bytes, () => (drawn += bytes.length));
    // A socket cannot be told to wait, but the next one goes on from here.
    if (shell.offset - drawn > BACKLOG_BYTES) close();
  };
  socket.binaryType = "arraybuffer";
  signal.addEventListener("abort", close);
  return new Promise((resolve, reject) => {
    let opened = false;
    socket.onopen = () => (opened = true);
    socket.onclose = () => (opened ? resolve(undefined) : reject(new Problem({ status: 0 })));
    socket.onmessage = ({ data }) => {
      if (typeof data !== "string") return draw(new Uint8Array(data));
      const said = JSON.parse(data);
      if (said.type === "command") resize();
      if (said.type === "end") resolve(said.result);
      if (said.error?.code === "expired") reject(new Problem(said.error));
    };
  }).finally(() => {
    signal.removeEventListener("abort", close);
    listeners.forEach((listener) => listener.dispose());
  });
}

/**
 * @param {SandboxView} view
 * @param {Terminal} terminal
 * @param {HTMLElement} status
 */
async function runShell(view, terminal, status) {
  const { api, signal } = view;
  const shell = await findShell(view, terminal);
  const hangUp = () => api.call("POST", `${shell.route}/signal`, { body: { signal: SIGHUP } });
  const usual = [h("span", {}, "Shift+Esc leaves the terminal."), button("End shell", hangUp)];
  for (fill(status, usual); !signal.aborted; await pause(RETRY_MS / 4, signal)) {
    try {
      const result = await attach(view, terminal, shell);
      if (result) return `The shell has ended, with status ${result.exit_code}.`;
    } catch (error) {
      if (!isPassing(error) && !isProblem(error, "expired")) throw error;
      fill(status, "Reconnecting…");
      await pause(RETRY_MS, signal);
      // A refused socket does not say why. The shell may be gone, or its output rotated away.
      const query = { running: true };
      const said = await api.call("GET", `${view.base}/commands`, { query }).catch(() => null);
      const now = said?.items.find((/** @type {any} */ { id }) => shell.route.endsWith(id));
      if (said && !now) return "The shell has ended.";
      if (!now) continue;
      shell.offset = Math.max(shell.offset, now.output_bytes - REPLAYED_BYTES);
      fill(status, usual);
    }
  }
}

/**
 * @param {SandboxView} view
 * @param {HTMLElement} pane
 * @param {HTMLElement} status
 */
async function openTerminal(view, pane, status) {
  const { Terminal, FitAddon } = await loadXterm();
  view.signal.throwIfAborted();
  const style = getComputedStyle(pane);
  const terminal = new Terminal({
    fontFamily: style.fontFamily,
    fontSize: 13,
    scrollback: 5000,
    theme: { background: style.backgroundColor, foreground: style.color },
    // A link in a sandbox's output is text like the rest.
    linkHandler: { activate() {} },
  });
  const fit = new FitAddon();
  const sizes = new ResizeObserver(() => fit.fit());
  const inner = h("div");
  fill(pane, inner);
  terminal.loadAddon(fit);
  terminal.open(inner);
  fit.fit();
  sizes.observe(inner);
  terminal.attachCustomKeyEventHandler(({ key, shiftKey }) => {
    if (key === "Escape" && shiftKey) status.querySelector("button")?.focus();
    return !(key === "Escape" && shiftKey);
  });
  view.signal.addEventListener("abort", () => (sizes.disconnect(), terminal.dispose()));
  terminal.focus();
  return terminal;
}

/** @param {SandboxView} view */
export function terminalTab(view) {
  if (!isAwake(view.sandbox)) return empty("It is not running", "A terminal needs it to be.");
  const pane = h("div", { class: "terminal-pane" });
  const status = h("div", { class: "actions spread muted", role: "status" });
  const nextShell = successive(view.signal);
  const begin = () => {
    const own = { ...view, signal: nextShell() };
    fill(
      status,
      button("Connecting…", () => {}, { disabled: true }),
    );
    openTerminal(own, pane, status)
      .then((terminal) => runShell(own, terminal, status))
      .then((ending) => ending && fill(status, h("span", {}, ending), button("New shell", begin)))
      .catch((error) => own.signal.aborted || fill(status, failure(error, begin)));
  };
  begin();
  return h("div", { class: "stack" }, status, pane);
}
