// Signs in, and shows the screen that the address names.

import { load, signIn, signOut } from "./api.js";
import { confirm, empty, failure, fill, h, icon, isAbort, toast } from "./parts.js";
import { signInScreen } from "./sign-in.js";
import { byId, sleep } from "./viewer/dom.js";

// Each has a module of its name, whose `show` is given its node, a signal that says when it is left
// and the session, and then the rest of the path.
const SCREENS = {
  ask: "Ask",
  tables: "Tables",
  runs: "Runs",
  machines: "Machines",
  people: "People",
  spending: "Spending",
};
const OF_ONE_RUN = { tables: "rows", runs: "run" };
const THEME = "frlm-theme";
const HEARTBEAT_MS = 5000;
const [header, main] = ["header", "main"].map((tag) => document.querySelector(tag));
let leaving = new AbortController();
let session = null;

function leave() {
  leaving.abort();
  leaving = new AbortController();
  for (const open of document.querySelectorAll("dialog")) open.close();
  return leaving.signal;
}

async function route(event) {
  const signal = leave();
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (code) {
    history.replaceState(null, "", "#/ask"); // so that the code stays in no history
    return enter(code).catch((error) => refused(code, error));
  }
  try {
    const [name, ...rest] = (location.hash.slice(2) || "ask").split("/");
    const title = Object.hasOwn(SCREENS, name) ? SCREENS[name] : null;
    const file = `./${(rest[0] && OF_ONE_RUN[name]) || name}.js`;
    const loading = title ? import(file).catch(() => null) : { show: notFound };
    session = await load("/session", {}, signal);
    // A browser remembers that a module failed to load, as one does while the conductor is away.
    const { show } = (await loading) ?? (await import(`${file}?${Date.now()}`));
    signal.throwIfAborted();
    const node = h("div.screen");
    drawHeader(name);
    document.title = `${title ?? "Not found"} · frlm`;
    fill(main, node);
    if (event) main.focus({ preventScroll: true });
    scrollTo(0, 0);
    await show({ node, signal, session }, ...rest.map(encodeURIComponent));
  } catch (error) {
    if (isAbort(error) || error.status === 401) return;
    const gone = error.code === "run_not_found";
    fill(main, h("div.screen", gone ? missing("run") : [h("h1", "Not shown"), failure(error)]));
  }
}

const missing = (what) => [
  h("h1.unseen", "Not found"),
  empty(
    "runs",
    `There is no such ${what}`,
    "It may have been deleted, or be someone else's.",
    h("a.plain", { href: "#/runs" }, "See your runs"),
  ),
];
const notFound = ({ node }) => fill(node, missing("page"));

function drawHeader(current) {
  header.hidden = false;
  fill(byId("who"), session.user?.name ?? "Owner");
  const link = ([name, title]) =>
    h(
      "a",
      { href: `#/${name}`, "aria-current": name === current ? "page" : undefined },
      icon(name),
      name === "people" && session.user ? "Account" : title,
    );
  fill(header.querySelector("nav"), Object.entries(SCREENS).map(link));
}

/** The page is loaded afresh, so that nothing of an earlier user's is left in it. */
async function enter(secret) {
  await signIn(secret);
  sessionStorage.clear();
  location.reload();
}

/** A link that does not sign in leaves whoever is signed in as they were. */
async function refused(code, error) {
  await route();
  if (!session) return showSignIn(error);
  if (error.code !== "other_user") return toast(`${error.message} You are still signed in.`);
  const text =
    "This link is for another account. Whoever holds that account sees what you upload and ask.";
  return confirm("Sign in as someone else?", text, "Change account", async () => {
    await signOut();
    await enter(code).catch(showSignIn);
  });
}

function showSignIn(error) {
  leave();
  const why = error ?? (session && new Error("You have been signed out."));
  session = null;
  header.hidden = true;
  document.title = "Sign in · frlm";
  fill(main, signInScreen(enter, why));
}

function drawTheme() {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? preferred);
  const other = theme === "dark" ? "light" : "dark";
  const label = `Use the ${other} theme`;
  Object.assign(fill(byId("theme"), icon(other)), { title: label, ariaLabel: label });
  byId("theme").onclick = () => {
    localStorage.setItem(THEME, other);
    drawTheme();
  };
  dispatchEvent(new Event("theme"));
}

fill(byId("sign-out"), icon("out")).onclick = () =>
  signOut().then(
    () => location.reload(),
    (error) => toast(error.message),
  );
byId("skip").onclick = () => main.focus();
matchMedia("(prefers-color-scheme: dark)").onchange = drawTheme;
addEventListener("storage", drawTheme);
addEventListener("hashchange", route);
addEventListener("signed-out", () => showSignIn());
addEventListener("unhandledrejection", (event) => isAbort(event.reason) && event.preventDefault());
// A file that misses the box must not take the page's place.
for (const name of ["dragover", "drop"]) addEventListener(name, (event) => event.preventDefault());
drawTheme();
route();

// On a screen that does not poll, this notices a revoked token, or a conductor that has stopped.
for (;;) {
  await sleep(HEARTBEAT_MS);
  if (session && !document.hidden) await load("/session").catch(() => {});
}
