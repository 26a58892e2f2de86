// Where the data comes from: the server, or the page itself when it was exported as one file.

const MAX_MATCHES = 100;
const AROUND_CHARS = 40;
const packed = document.getElementById("packed");

async function post(route, body = {}) {
  const response = await fetch(`data/${route}`, {
    method: "POST",
    body: JSON.stringify(body),
  }).catch(() => {
    throw new Error("The viewer has stopped. Start it again with `frlm trace view`.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

const served = {
  follows: true,
  columns: async (wanted) => (await post("columns", wanted)).arrayBuffer(),
  span: async (span) => (await post("span", { span })).json(),
  search: async (text) => (await post("search", { text })).json(),
  runs: async () => (await post("runs")).json(),
  diff: async (text) => (await post("diff", { text })).json(),
};

function exported({ columns, spans, notice }) {
  return {
    notice,
    async columns() {
      const bytes = Uint8Array.from(atob(columns), (character) => character.charCodeAt(0));
      return new Response(
        new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")),
      ).arrayBuffer();
    },
    async span(id) {
      if (!spans[id]) throw new Error(`The texts of span ${id} were left out of this file.`);
      return spans[id];
    },
    async search(text) {
      const needle = text.toLowerCase();
      const matches = Object.values(spans).flatMap(
        ({ span, prompt, fragment, answer, reply, texts }) => {
          const [where, whole] =
            Object.entries({ prompt, fragment, answer, reply, ...texts }).find(([, it]) =>
              it?.toLowerCase().includes(needle),
            ) ?? [];
          if (!where) return [];
          const at = whole.toLowerCase().indexOf(needle);
          return {
            span,
            where,
            excerpt: whole.slice(Math.max(0, at - AROUND_CHARS), at + needle.length + AROUND_CHARS),
          };
        },
      );
      return { matches: matches.slice(0, MAX_MATCHES), more: matches.length > MAX_MATCHES };
    },
    runs: async () => [],
  };
}

export const source = packed ? exported(JSON.parse(packed.textContent)) : served;
