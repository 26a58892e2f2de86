// The Search tab.

import { byId, card, fillIn, make, quiet } from "./dom.js";
import { source } from "./source.js";

function marked(text, needle) {
  const start = text.toLowerCase().indexOf(needle.toLowerCase()),
    end = start + needle.length;
  return start < 0
    ? [text]
    : [text.slice(0, start), make("mark", text.slice(start, end)), text.slice(end)];
}

export function offerSearch(viewer) {
  byId("needle").addEventListener("keydown", ({ key }) => {
    if (key !== "Enter") return;
    const needle = byId("needle").value;
    byId("matches").replaceChildren(quiet("Searching…"));
    fillIn(byId("matches"), async () => {
      if (!needle) return [];
      const { matches, more } = await source.search(needle);
      const cards = matches.map(({ span, where, excerpt }) =>
        card(
          viewer.film.outcome(span),
          `Span ${span}`,
          where,
          () => viewer.select(span),
          make("pre", marked(excerpt, needle)),
        ),
      );
      return [
        quiet(more ? `The first ${matches.length} matches.` : `Matches: ${matches.length}.`),
        cards,
      ];
    });
  });
}
