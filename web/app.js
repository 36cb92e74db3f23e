// The dashboard's frame: signing in, the bar at the top, and which view an address leads to.
import { Api, isProblem } from "./base/api.js";
import { fill, h } from "./base/dom.js";
import { successive } from "./base/live.js";
import { button, choice, empty, explain, field, offlineBanner, setTitle } from "./base/widgets.js";
import { requestsBanner } from "./computers/requests.js";
import { computerList } from "./computers/list.js";
import { computerPage } from "./computers/page.js";
import { sandboxList } from "./sandboxes/list.js";
import { sandboxPage } from "./sandboxes/page.js";

/** @typedef {(view: import("./base/types.js").View) => Node} Draw */
/** @type {Map<string, {title: string, list: Draw, page: Draw}>} */
const SECTIONS = new Map([
  ["sandboxes", { title: "Sandboxes", list: sandboxList, page: sandboxPage }],
  ["computers", { title: "Computers", list: computerList, page: computerPage }],
]);

const logo = () => h("img", { src: "icon.svg", alt: "", width: 26, height: 26 });

function themeChoice() {
  const themes = { "": "Auto theme", light: "Light", dark: "Dark" };
  const select = choice("Theme", themes, { class: "plain" });
  select.value = document.documentElement.dataset.theme ?? "";
  select.addEventListener("change", () => {
    localStorage.setItem("theme", select.value);
    document.documentElement.dataset.theme = select.value;
  });
  return select;
}

function readRoute() {
  try {
    return location.hash.split("/").slice(1).filter(Boolean).map(decodeURIComponent);
  } catch {
    return ["unreadable"];
  }
}

/** @param {string} key */
function showDashboard(key) {
  const api = new Api(key);
  const signedIn = new AbortController();
  const { signal } = signedIn;
  const nextView = successive(signal);
  const links = h("nav", { "aria-label": "Sections" });
  const main = h("main", { tabindex: -1 });

  const signOut = (why = "") => {
    signedIn.abort();
    sessionStorage.clear();
    showSignIn(why);
  };
  const navigate = () => {
    const [name = "sandboxes", ...route] = readRoute();
    const section = SECTIONS.get(name);
    const view = { api, route, signal: nextView() };
    const link = (/** @type {[string, {title: string}]} */ [each, { title }]) =>
      h("a", { href: `#/${each}`, "aria-current": each === name && "page" }, title);
    fill(links, [...SECTIONS].map(link));
    setTitle(section?.title ?? "Not found");
    fill(main, section?.[route.length ? "page" : "list"](view) ?? empty("There is no such page"));
    if (document.activeElement === document.body) main.focus({ preventScroll: true });
  };

  const refused = () => signOut("That key has been revoked, or has expired.");
  api.addEventListener("unauthenticated", refused, { signal });
  addEventListener("hashchange", navigate, { signal });
  const brand = h("a", { class: "brand", href: "#/" }, logo(), "Cloche");
  const leave = button("Sign out", () => signOut(), { class: "plain" });
  fill(
    document.body,
    h("header", { class: "bar" }, brand, links, themeChoice(), leave),
    offlineBanner(api),
    requestsBanner(api, signal),
    main,
  );
  navigate();
}

/** @param {string} why */
function showSignIn(why) {
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  const trouble = h("p", { class: "notice bad", role: "alert" }, why);
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    const key = input.value.trim();
    try {
      if (!/^[!-~]+$/.test(key)) throw new Error("That is not a key.");
      await new Api(key).call("GET", "/sandboxes", { query: { limit: 1 } });
      sessionStorage.setItem("key", key);
      showDashboard(key);
    } catch (error) {
      const unknown = isProblem(error, "unauthenticated");
      fill(trouble, unknown ? "This server does not know that key." : explain(error));
    }
  };
  setTitle("Sign in");
  const form = h(
    "form",
    { class: "card sign-in", onsubmit },
    h("h1", { class: "brand" }, logo(), "Cloche"),
    field("API key", input),
    trouble,
    h("button", { class: "primary" }, "Sign in"),
    h(
      "p",
      { class: "muted" },
      ["The server printed a key at its first start, and ", h("code", {}, "cloche key create")],
      " makes another. It is kept only in this tab.",
    ),
  );
  fill(document.body, h("main", {}, form));
  input.focus();
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
const key = sessionStorage.getItem("key");
if (key) showDashboard(key);
else showSignIn("");
