// Calls to the server that this page came from.

const BASE = new URL("../api/v1", document.baseURI).href;

/** @typedef {Record<string, string | number | boolean | string[] | undefined>} Query */
/**
 * @typedef {object} Options
 * @property {Query} [query]
 * @property {object} [body] sent as JSON, unless it is a Blob
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 */

/** A refusal. Its status is 0 if the server did not answer. */
export class Problem extends Error {
  /** @param {{status: number, code?: string, detail?: string}} said */
  constructor({ status, code = "unavailable", detail = `the server answered ${status}` }) {
    super(detail);
    this.status = status;
    this.code = code;
  }
}

/**
 * @param {unknown} error
 * @param {string[]} codes
 */
export const isProblem = (error, ...codes) =>
  error instanceof Problem && codes.includes(error.code);

/** Whether the same call may work later. @param {unknown} error */
export const isPassing = (error) => isProblem(error, "unavailable");

/** @param {Response} response */
export async function problemOf(response) {
  const said = await response.json().catch(() => ({}));
  return new Problem({ ...said, status: response.status });
}

/**
 * A template tag that keeps each value one part of the path.
 * @param {TemplateStringsArray} parts
 * @param {string[]} values
 */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/**
 * @param {string} route
 * @param {Query} query
 */
export function address(route, query = {}) {
  const url = new URL(BASE + route);
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values ?? []].flat()) url.searchParams.append(name, String(value));
  }
  return url.href;
}

/** @param {string} url */
export const asSocket = (url) => url.replace(/^http/, "ws");

/** Somebody with a key or a token. Its events are online, offline and unauthenticated. */
export class Api extends EventTarget {
  #credential;
  #online = true;
  /** @type {string | null | undefined} */
  #model;

  /** @param {string} credential */
  constructor(credential) {
    super();
    this.#credential = credential;
  }

  /** @param {boolean} online */
  #note(online) {
    if (online === this.#online) return;
    this.#online = online;
    this.#model = undefined;
    this.dispatchEvent(new Event(online ? "online" : "offline"));
  }

  /**
   * @param {string} method
   * @param {string} route
   * @param {Options} options
   */
  async send(method, route, { query, body, headers, signal } = {}) {
    const json = body && !(body instanceof Blob);
    const request = new Request(address(route, query), {
      method,
      signal,
      credentials: "omit",
      cache: "no-store",
      body: json ? JSON.stringify(body) : /** @type {Blob | undefined} */ (body),
      headers: {
        Authorization: `Bearer ${this.#credential}`,
        ...(json && { "Content-Type": "application/json" }),
        ...headers,
      },
    });
    const response = await fetch(request).catch(() => {
      signal?.throwIfAborted();
      this.#note(false);
      throw new Problem({ status: 0, detail: "the server cannot be reached" });
    });
    const problem = response.ok ? null : await problemOf(response);
    this.#note(!isPassing(problem));
    if (response.status === 401) this.dispatchEvent(new Event("unauthenticated"));
    if (problem) throw problem;
    return response;
  }

  /**
   * @param {string} method
   * @param {string} route
   * @param {Options} [options]
   * @returns {Promise<any>}
   */
  async call(method, route, options) {
    return (await this.send(method, route, options)).json();
  }

  /** That of the resident agent, or null. Only a restart of the server changes it. */
  async model() {
    if (this.#model === undefined)
      this.#model = (await this.call("GET", "/computers/capabilities")).model;
    return this.#model;
  }

  /**
   * What may stand in a URL, as a key may not.
   * @param {string | undefined} sandbox the only one that it reaches
   * @param {number} ttl_ms
   * @returns {Promise<string>}
   */
  async tokenFor(sandbox, ttl_ms) {
    try {
      return (await this.call("POST", "/tokens", { body: { sandbox, ttl_ms } })).token;
    } catch (error) {
      // Only a token is forbidden to make one.
      if (isProblem(error, "forbidden")) return this.#credential;
      throw error;
    }
  }
}
