// The Diff tab: where this run and another part, side by side, as analysis/diffing.py finds it.

import { byId, card, fillIn, make, quiet, text } from "./dom.js";
import { joined, plural, whole } from "./figures.js";
import { source } from "./source.js";

const CAUSES = { cancelled: "a run was cancelled", unfinished: "a run has not ended" };
const TITLE_CHARS = 120;
const WHEN = new Intl.DateTimeFormat(undefined, { dateStyle: "short", timeStyle: "medium" });

/** The indexes of the lines that both have, in pairs, as many as can be kept in order. */
function sharedLines(ours, theirs) {
  const longest = Array.from({ length: ours.length + 1 }, () => new Uint16Array(theirs.length + 1));
  for (let i = ours.length - 1; i >= 0; i--) {
    for (let j = theirs.length - 1; j >= 0; j--) {
      longest[i][j] =
        ours[i] === theirs[j]
          ? longest[i + 1][j + 1] + 1
          : Math.max(longest[i + 1][j], longest[i][j + 1]);
    }
  }
  const pairs = [];
  for (let i = 0, j = 0; i < ours.length && j < theirs.length;) {
    if (ours[i] === theirs[j]) pairs.push([i++, j++]);
    else if (longest[i + 1][j] >= longest[i][j + 1]) i++;
    else j++;
  }
  return pairs;
}

/** Between two shared lines, each line is set against the other side's in the same place. */
function marked(text, other) {
  const [ours, theirs] = [text, other].map((each) => each.split("\n"));
  const nodes = [];
  let [i, j] = [0, 0];
  for (const [ourEnd, theirEnd] of [...sharedLines(ours, theirs), [ours.length, theirs.length]]) {
    for (; i < ourEnd; i++, j++)
      nodes.push(...markedLine(ours[i], j < theirEnd ? theirs[j] : ""), "\n");
    if (i < ours.length) nodes.push(ours[i], "\n");
    [i, j] = [ourEnd + 1, theirEnd + 1];
  }
  return nodes;
}

/** Marks the part between what the two share at each end. */
function markedLine(text, other) {
  const most = Math.min(text.length, other.length);
  let start = 0,
    tail = 0;
  while (start < most && text[start] === other[start]) start++;
  while (start + tail < most && text.at(-1 - tail) === other.at(-1 - tail)) tail++;
  const end = text.length - tail;
  return [
    text.slice(0, start),
    end > start && make("mark", text.slice(start, end)),
    text.slice(end),
  ];
}

function side({ text, worker, model }, other) {
  const who = [worker, model].filter(Boolean).join(", ");
  return make(
    "div",
    text === null ? quiet("nothing") : make("pre", marked(text, other.text ?? "")),
    make("small.quiet", who),
  );
}

/** An address that ends in `#diff=RUN` opens with that comparison. */
export async function offerDiff(viewer) {
  const rival = byId("rival"),
    panel = byId("difference");
  const show = ({ cause, what, a, b, asked }) =>
    card(
      "disputed",
      what,
      cause,
      () => viewer.select(a.span),
      asked && text("pre.output", asked),
      make("div.sides", side(a, b), side(b, a)),
    );

  const listed = fillIn(rival, async () => {
    const runs = await source.runs();
    const prompt = runs.length ? "Compare with…" : "There is no other run here";
    const option = ({ run, status, started, usage, query, program }) => {
      const title = (query || program).slice(0, TITLE_CHARS);
      const parts = [
        run,
        WHEN.format(1000 * started),
        status,
        usage && plural(usage.calls, "call"),
        title,
      ];
      return Object.assign(make("option", joined(parts)), { value: run });
    };
    return [new Option(prompt, ""), runs.map(option)];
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
          make("b", CAUSES[cause] ?? cause),
          `. Steps shared before they part: ${whole(shared)}.`,
        ),
        make("div.sides", make("h3", `This run, ${a}`), make("h3", b)),
        [...setup, step, answer].filter(Boolean).map(show),
      ];
    });
  });

  const named = new URLSearchParams(location.hash.slice(1)).get("diff");
  if (!named || !source.follows) return;
  await listed;
  if (![...rival.options].some(({ value }) => value === named)) rival.add(new Option(named));
  rival.value = named;
  rival.dispatchEvent(new Event("change"));
  document.querySelector("[aria-controls=diff]").click();
}
