// Where the data comes from: the server, or the page itself when it was exported as one file.

import { byId, locate } from "./dom.js";

const MAX_MATCHES = 100;
const AROUND_CHARS = 40;
const packed = byId("packed");

/** Under the console's routes, the cookie alone gets no data. */
const sessionKey = () =>
  location.pathname.includes("/v1/runs/")
    ? { "Frlm-Session-Key": localStorage.getItem("frlm-session-key") ?? "" }
    : {};

async function post(route, body = {}) {
  const response = await fetch(`data/${route}`, {
    method: "POST",
    headers: sessionKey(),
    body: JSON.stringify(body),
  }).catch(() => {
    throw new Error("The server of this page does not answer.");
  });
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Error(isJson ? (await response.json()).error.message : await response.text());
}

const served = {
  follows: true,
  columns: async (wanted) => (await post("columns", wanted)).arrayBuffer(),
  span: async (span) => (await post("span", { span })).json(),
  search: async (text) => (await post("search", { text })).json(),
  runs: async () => (await post("runs")).json(),
  diff: async (text) => (await post("diff", { text })).json(),
};

function inflated(base64) {
  const text = atob(base64),
    bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

/** A step's texts and then those of its workers' attempts, as analysis/searching.py reads them. */
function textsOf(told, names) {
  const own = { ...told, reply: null, ...told.texts };
  const attempts = [...told.attempts, ...told.checks.flatMap((check) => check.attempts)]
    .filter((it) => !it.validator && !told.cached_from)
    .sort((a, b) => a.span - b.span);
  return [own, ...attempts].flatMap((it) => names.map((name) => [name, it[name]]));
}

function matchIn(told, names, needle) {
  for (const [where, whole] of textsOf(told, names)) {
    const [start, end] = locate(whole ?? "", needle) ?? [];
    if (!end) continue;
    const [from, to] = [Math.max(0, start - AROUND_CHARS), end + AROUND_CHARS];
    const excerpt = (from ? "…" : "") + whole.slice(from, to) + (to < whole.length ? "…" : "");
    return { span: told.span, name: told.name, where, excerpt };
  }
  return [];
}

function exported({ columns, texts, notice }) {
  let unpacked;
  const unpack = () => (unpacked ??= inflated(texts).json());
  return {
    notice,
    columns: () => inflated(columns).arrayBuffer(),
    async span(id) {
      const { spans } = await unpack();
      if (!spans[id]) throw new Error(`The texts of span ${id} were left out of this file.`);
      return spans[id];
    },
    async search(needle) {
      const { spans, searched, names } = await unpack();
      const matches = searched.flatMap((id) => matchIn(spans[id], names, needle));
      return { matches: matches.slice(0, MAX_MATCHES), more: matches.length > MAX_MATCHES };
    },
    runs: async () => [],
  };
}

export const source = packed ? exported(JSON.parse(packed.textContent)) : served;
