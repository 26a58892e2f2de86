// The Search tab.

import { byId, card, fillIn, quiet, text } from "./dom.js";
import { source } from "./source.js";

export function offerSearch(viewer) {
  byId("needle").addEventListener("keydown", ({ key }) => {
    if (key !== "Enter") return;
    const needle = byId("needle").value;
    byId("matches").replaceChildren(quiet("Searching…"));
    fillIn(byId("matches"), async () => {
      if (!needle) return [];
      const { matches, more } = await source.search(needle);
      viewer.select(matches[0]?.span, needle);
      const cards = matches.map(({ span, where, excerpt }) =>
        card(
          viewer.film.outcome(span),
          `Span ${span}`,
          where,
          () => viewer.select(span, needle),
          text("pre", excerpt, needle),
        ),
      );
      return [
        quiet(more ? `The first ${matches.length} matches.` : `Matches: ${matches.length}.`),
        cards,
      ];
    });
  });
}
