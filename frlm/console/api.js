// Requests to /v1, and polling that outlasts a restart of the conductor.

import { byId, sleep } from "./viewer/dom.js";

const KEY = "frlm-session-key";
const RETRY_MS = 1000;
const MAX_SLOWING = 10;
const SAVING_MS = 60_000;
const PAUSE_PER_ANSWER = 25; // a slow route is asked less often, so polling stays cheap

export class ApiError extends Error {
  constructor(status, message, code) {
    super(sentence(message));
    Object.assign(this, { status, code });
  }

  /** The conductor cannot be reached, or a proxy says so. */
  get isTemporary() {
    return [0, 502, 503, 504].includes(this.status);
  }
}

export const sentence = (text) =>
  text.replace(/^(?!frlm)\p{Ll}/u, (first) => first.toUpperCase()).replace(/(?<![.!?])$/, ".");

export function address(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  return `v1${path}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

/** `body` goes as JSON, unless it is a file. With `isFile`, this gives a File. */
export async function call(method, path, { query, body, signal, bearer, isFile } = {}) {
  const headers = { "Frlm-Session-Key": localStorage.getItem(KEY) ?? "" };
  if (bearer) headers.Authorization = `Bearer ${bearer}`;
  if (body !== undefined && !(body instanceof Blob)) {
    body = JSON.stringify(body);
    headers["Content-Type"] = "application/json";
  }
  let response, text;
  try {
    response = await fetch(address(path, query), { method, headers, body, signal });
    if (isFile && response.ok) return new File([await response.blob()], nameOf(response));
    text = await response.text();
  } catch {
    signal?.throwIfAborted();
    throw new ApiError(0, "The conductor did not answer. Check that it is running, and try again.");
  }
  if (response.ok) return text ? JSON.parse(text, exactly) : null;
  if (response.status === 401 && !bearer) dispatchEvent(new Event("signed-out"));
  const isJson = response.headers.get("content-type") === "application/json";
  const { message, code } = isJson ? JSON.parse(text).error : {};
  throw new ApiError(response.status, message ?? `The server said ${response.status}`, code);
}

const nameOf = ({ headers }) =>
  decodeURIComponent(headers.get("content-disposition").match(/UTF-8''(.*)/)[1]);

/** A plain link could send no key, and would put an error in the page's place. */
export async function download(path, query) {
  const file = await call("GET", path, { query, isFile: true });
  const href = URL.createObjectURL(new Blob([file], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), SAVING_MS);
}

/** An integer that a number cannot hold, such as a long id in an answer, stays as it was sent. */
const exactly = (_name, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) ? (context?.source ?? value) : value;

export const get = (path, query, signal) => call("GET", path, { query, signal });
export const post = (path, body, signal) => call("POST", path, { body, signal });

export async function signIn(secret) {
  if (!/^[!-~]+$/.test(secret)) throw new ApiError(401, "That is not a token");
  localStorage.setItem(KEY, (await call("POST", "/session", { bearer: secret })).key);
}

export async function signOut() {
  await call("DELETE", "/session");
  localStorage.removeItem(KEY);
}

// Another tab has signed in or out, so what this one shows may be someone else's.
addEventListener("storage", ({ key }) => key === KEY && location.reload());

/** As `get`, but it waits for a conductor that is away. */
export async function load(path, query, signal) {
  const notice = byId("offline");
  for (;;) {
    try {
      const found = await get(path, query, signal);
      notice.hidden = true;
      return found;
    } catch (error) {
      notice.hidden = !error.isTemporary;
      if (!error.isTemporary) throw error;
    }
    await sleep(RETRY_MS);
  }
}

let isPressed = false; // redrawing between a press and its release would lose the click
addEventListener("pointerdown", () => (isPressed = true));
for (const name of ["pointerup", "pointercancel", "contextmenu"])
  addEventListener(name, () => (isPressed = false));

/** Calls `draw` with each answer that differs, until it gives false. `now()` asks again at once. */
export function watch(path, { query = () => ({}), signal, everyMs, draw }) {
  let last,
    isDue = false;
  const done = (async () => {
    for (;;) {
      isDue = false;
      const began = performance.now();
      const found = await load(path, query(), signal);
      const takenMs = performance.now() - began;
      while (isPressed) await sleep(50);
      signal.throwIfAborted();
      const text = JSON.stringify(found);
      if (!isDue && text !== last) {
        last = text;
        if (draw(found) === false) return found;
      }
      const pauseMs = Math.min(everyMs * MAX_SLOWING, takenMs * PAUSE_PER_ANSWER);
      const until = performance.now() + Math.max(everyMs, pauseMs);
      while (!isDue && (performance.now() < until || document.hidden)) {
        await sleep(40);
        signal.throwIfAborted();
      }
    }
  })();
  const now = () => {
    isDue = true;
    last = undefined;
  };
  return { done, now };
}
