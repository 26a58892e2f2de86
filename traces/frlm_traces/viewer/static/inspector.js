// The selection: its prompt, reply, votes and cost, as analysis/calls.py explains them.

import { byId, card, facts, fillIn, make } from "./dom.js";
import { dollars, duration, percent, whole } from "./figures.js";
import { source } from "./source.js";

const TONES = { passed: "done", failed: "failed" };

const cost = (spend) => dollars(spend.cost_nanos / 1e9);
const took = (ms) => (ms === null ? "open" : duration(ms / 1000));
const section = (title, text, kind = "pre") => (text ? [make("h3", title), make(kind, text)] : []);

export function inspect(viewer, id) {
  const { film } = viewer,
    { KIND } = film;
  const step = (film.kind[id] === KIND.attempt && film.above(id, KIND.call, KIND.turn)) || id;

  function attempt(it) {
    const outcome = film.outcome(it.span),
      isOutvoted = outcome === "disputed";
    const marks = [
      it.worker,
      it.accepted && "accepted",
      isOutvoted && "disputed",
      it.hedge && "hedge",
    ];
    const figures = [
      took(it.ms),
      cost(it.spend),
      it.confidence !== null && `${percent(it.confidence)} confident`,
    ];
    const [title, note] = [marks, figures].map((parts) => parts.filter(Boolean).join(" · "));
    const texts = [it.reply && make("pre", it.reply), it.error && make("pre.error", it.error)];
    return card(outcome, title, note, () => viewer.select(it.span), ...texts);
  }

  // A cached answer's attempts are spans of the run that first gave it.
  const foreign = (it) => make("div.card", make("b", it.worker), make("pre", it.reply ?? it.error));

  fillIn(byId("inspector"), async () => {
    const told = await source.span(step),
      { spend, cached_from: origin } = told;
    const attempts = (list) => list.map(origin && origin.run !== film.run ? foreign : attempt);
    return [
      facts([
        ["Span", `${told.span}, ${told.name}, ${took(told.ms)}`],
        ["By", [told.worker, told.model].filter(Boolean).join(", ")],
        [
          "Cost",
          told.prompt &&
            `${cost(spend)}, ${whole(spend.input_tokens)} tokens in, ${whole(spend.output_tokens)} out`,
        ],
        [
          "Cached from",
          origin && `span ${origin.span} of ${origin.run ?? "a run that is not here"}`,
        ],
        ["Size", film.count[step] && whole(film.count[step])],
      ]),
      section("Error", !told.texts.error && told.error, "pre.error"),
      section("Prompt", told.prompt),
      section("Fragment", told.fragment),
      section("Reply", told.reply),
      section("Answer", told.answer !== told.reply && told.answer),
      ...Object.entries(told.texts).map(([name, text]) => section(name, text)),
      ...told.checks.map(({ name, status, detail, attempts: list }) => [
        make(
          "h3",
          name === "Verify.Redundant" ? "Votes" : "Check",
          make(`span.badge.${TONES[status] ?? "queued"}`, status),
        ),
        make("div.quiet", detail),
        ...attempts(list),
      ]),
      told.attempts.length > 0 && [make("h3", "Attempts"), ...attempts(told.attempts)],
    ];
  });
}
