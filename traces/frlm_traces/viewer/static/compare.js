// The Diff tab: where this run and another part, side by side, as analysis/diffing.py finds it.

import { byId, card, fillIn, make, quiet } from "./dom.js";
import { whole } from "./figures.js";
import { source } from "./source.js";

/** Each line is set against the other side's line of the same number. */
function marked(text, other) {
  const others = other.split("\n");
  return text
    .split("\n")
    .flatMap((line, index) => [...markedLine(line, others[index] ?? ""), "\n"]);
}

/** Marks the part between what the two share at each end. */
function markedLine(text, other) {
  const most = Math.min(text.length, other.length);
  let start = 0,
    tail = 0;
  while (start < most && text[start] === other[start]) start++;
  while (start + tail < most && text.at(-1 - tail) === other.at(-1 - tail)) tail++;
  const end = text.length - tail;
  return [text.slice(0, start), make("mark", text.slice(start, end)), text.slice(end)];
}

function side({ text, worker, model }, other) {
  const who = [worker, model].filter(Boolean).join(", ");
  return make(
    "div",
    text === null ? quiet("nothing") : make("pre", marked(text, other.text ?? "")),
    make("small.quiet", who),
  );
}

export function offerDiff(viewer) {
  const rival = byId("rival"),
    panel = byId("difference");
  const show = ({ cause, what, a, b, asked }) =>
    card(
      "disputed",
      what,
      cause,
      () => viewer.select(a.span),
      asked && make("pre.output", asked),
      make("div.sides", side(a, b), side(b, a)),
    );

  fillIn(rival, async () => {
    const runs = await source.runs();
    const prompt = runs.length ? "Compare with…" : "There is no other run here";
    return [
      new Option(prompt, ""),
      runs.map(([run, title]) => new Option(`${run}  ${title.slice(0, 60)}`, run)),
    ];
  });
  rival.addEventListener("change", () => {
    panel.replaceChildren(quiet("Comparing…"));
    fillIn(panel, async () => {
      if (!rival.value) return [];
      const {
        a,
        b,
        identical,
        cause,
        setup,
        step,
        answer,
        shared_steps: shared,
      } = await source.diff(rival.value);
      if (identical) return [quiet("The two runs asked the same things and got the same answers.")];
      return [
        make(
          "p",
          "Cause: ",
          make("b", cause),
          `. Steps shared before they part: ${whole(shared)}.`,
        ),
        make("div.sides", make("h3", `This run, ${a}`), make("h3", b)),
        [...setup, step, answer].filter(Boolean).map(show),
      ];
    });
  });
}
