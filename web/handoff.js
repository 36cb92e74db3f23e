// The hand-over page. It has only a desktop token, and its reader may never have heard of Cloche.
import { Api, path } from "./base/api.js";
import { fill, h } from "./base/dom.js";
import { keepFresh } from "./base/live.js";
import { empty, failure, loading, offlineBanner } from "./base/widgets.js";
import { desk } from "./desk/desk.js";

const INTRODUCTION =
  "An AI agent is working in the browser below, which runs on another machine. It stays signed in " +
  "wherever you sign in, so go on only if you trust who sent this link, and check the site's name.";

// Out of the address, the token cannot be copied or bookmarked with it.
if (location.hash) sessionStorage.setItem("desktop", location.hash.slice(1));
history.replaceState(null, "", location.pathname);
addEventListener("hashchange", () => location.reload());

const token = sessionStorage.getItem("desktop") ?? "";
const api = new Api(token);
const open = new AbortController();
const main = h("main", { class: "stack" }, loading());

/**
 * @param {string} title
 * @param {string} advice
 */
function finish(title, advice) {
  if (open.signal.aborted) return;
  open.abort();
  document.title = title;
  fill(main, empty(title, advice));
}

const expired = () =>
  finish("This link no longer works", "It must be opened within two minutes. Ask for a new one.");

/** @param {boolean} helped */
const done = (helped) =>
  finish(
    helped ? "Thank you" : "The agent has been told",
    "It is back in control. You can close this page.",
  );

function begin() {
  const found = new AbortController();
  const signal = AbortSignal.any([found.signal, open.signal]);
  const load = async () => {
    const { computer, session, control } = await api.call("GET", "/desktop", { signal });
    const base = path`/computers/${computer}/sessions/${session}`;
    const may = control ? "control" : "watch";
    document.title = control ? "Your help is needed" : "An agent's browser";
    found.abort();
    fill(
      main,
      h(
        "div",
        {},
        h("h1", {}, document.title),
        control && h("p", { class: "muted" }, INTRODUCTION),
      ),
      desk({ api, base, may, done, signal: open.signal, token: async () => token }),
    );
  };
  keepFresh({ signal, every_ms: 5000 }, load, (error) => fill(main, failure(error)));
}

api.addEventListener("unauthenticated", expired);
fill(document.body, offlineBanner(api), main);
if (/^\w+$/.test(token)) begin();
else finish("This link is incomplete", "Open all of it, with the part after the # sign.");
