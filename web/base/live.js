// Staying up to date, across breaks in the connection and restarts of the server.
import { isPassing, Problem } from "./api.js";

export const RETRY_MS = 1000;

/**
 * Ends early if the signal is aborted.
 * @param {number} ms
 * @param {AbortSignal} signal
 */
export function pause(ms, signal) {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      resolve(undefined);
    };
    const timer = setTimeout(end, ms);
    signal.addEventListener("abort", end);
  });
}

/** @param {AbortSignal} signal */
async function untilSeen(signal) {
  while (document.hidden && !signal.aborted) await pause(250, signal);
}

/**
 * @param {Response} response
 * @returns {AsyncGenerator<Record<string, string>>} the fields of each server-sent event
 */
async function* readEvents(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; (piece = await reader?.read().catch(() => null))?.value;) {
    const blocks = (rest + piece.value).split("\n\n");
    rest = blocks.pop() ?? "";
    for (const block of blocks) {
      const fields = block.split("\n").map((line) => line.match(/^(\w+): (.*)$/s)?.slice(1) ?? []);
      if (fields[0].length) yield Object.fromEntries(fields);
    }
  }
}

/**
 * Follows a stream to its end, going on after each break. A browser has six connections to a server
 * for all of its tabs, so a tab that is out of sight gives its own up.
 * @param {import("./api.js").Api} api
 * @param {string} route
 * @param {{query?: import("./api.js").Query, signal: AbortSignal}} options
 * @param {(data: any, name: string) => void} take
 */
export async function follow(api, route, { query, signal }, take) {
  /** @type {Record<string, string>} */
  const headers = { Accept: "text/event-stream" };
  for (await untilSeen(signal); !signal.aborted; await untilSeen(signal)) {
    const attempt = new AbortController();
    const either = AbortSignal.any([signal, attempt.signal]);
    document.addEventListener("visibilitychange", () => attempt.abort(), { signal: either });
    try {
      const response = await api.send("GET", route, { query, headers, signal: either });
      for await (const { event, id, data } of readEvents(response)) {
        if (event === "end" || signal.aborted) return;
        if (event === "error") throw new Problem(JSON.parse(data));
        if (id) headers["Last-Event-ID"] = id;
        take(JSON.parse(data), event);
      }
    } catch (error) {
      if (!either.aborted && !isPassing(error)) throw error;
    } finally {
      attempt.abort();
    }
    await pause(RETRY_MS, signal);
  }
}

/**
 * Runs load now, when asked by the function that it returns, and else at an interval; never twice
 * at once.
 * @param {{signal: AbortSignal, every_ms: number, unseen_too?: boolean}} options
 * @param {() => Promise<unknown>} load
 * @param {(error: unknown) => void} fail is not told of a server that is away
 */
export function keepFresh({ signal, every_ms, unseen_too }, load, fail) {
  let asked = new AbortController();
  signal.addEventListener("abort", () => asked.abort());
  (async () => {
    while (!signal.aborted) {
      asked = new AbortController();
      let wait_ms = every_ms;
      await load().catch((error) => {
        if (isPassing(error)) wait_ms = RETRY_MS;
        else if (!signal.aborted) fail(error);
      });
      // A burst of requests costs one more load.
      await pause(100, signal);
      if (!asked.signal.aborted) await pause(wait_ms, asked.signal);
      if (!unseen_too) await untilSeen(signal);
    }
  })();
  return () => asked.abort();
}

/**
 * Gives a function that ends the signal which it last returned, and returns a new one.
 * @param {AbortSignal} outer ends them all
 */
export function successive(outer) {
  let current = new AbortController();
  outer.addEventListener("abort", () => current.abort());
  return () => {
    current.abort();
    if (!outer.aborted) current = new AbortController();
    return current.signal;
  };
}
