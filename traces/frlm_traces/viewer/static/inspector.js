// The selection: its prompt, replies, verdicts and cost, as analysis/calls.py explains them.

import { byId, card, facts, fillIn, make, text } from "./dom.js";
import { dollars, duration, joined, percent, whole } from "./figures.js";
import { source } from "./source.js";

const TONES = { passed: "done", upheld: "done", failed: "rejected", unchecked: "queued" };
const POLLS = {
  passed: "They agreed",
  failed: "They did not agree",
  unchecked: "No second reply came",
};

const cost = (spend) => dollars(spend.cost_nanos / 1e9);
const took = (ms) => (ms === null ? "open" : duration(ms / 1000));
const badge = (status) => make(`span.badge.${TONES[status] ?? status}`, status);

let shownStep;

export async function inspect(viewer, id, needle) {
  const { film } = viewer,
    step = film.stepOf(id),
    panel = byId("inspector");
  const section = (title, body, kind = "pre") =>
    body ? [make("h3", title), text(kind, body, needle)] : [];

  /** A validator's or the program's check. It is shown under the reply that it is about. */
  function review({ name, status, detail, attempts }) {
    const by = attempts.at(-1);
    const who = by?.worker ?? (name === "Verify.Objective" ? "the program's rule" : "nobody");
    const figures = by && `${took(by.ms)} · ${cost(by.spend)}`;
    const note = make("div.quiet", joined([detail, by?.error !== detail && by?.error, figures]));
    return make("div.check", `Checked by ${who}: `, badge(status), note);
  }

  // A cached answer's attempts are spans of the run that first gave it.
  function reply(it, checks, isForeign) {
    const outcome = isForeign ? (it.error ? "failed" : "done") : film.outcome(it.span);
    const isStopped = outcome === "stopped";
    const figures = [
      film.cutOff.has(it.span) && !isForeign ? "cut off" : took(it.ms),
      cost(it.spend),
      it.confidence !== null && `${percent(it.confidence)} confident`,
    ];
    const node = card(
      it.verdict && it.verdict !== "upheld" ? it.verdict : outcome,
      joined([it.worker, it.accepted && "used", it.hedge && "hedge"]),
      joined(figures),
      () => viewer.select(isForeign ? step : it.span),
      it.reply && text("pre", it.reply, needle),
      isStopped && make("div.quiet", "Stopped, through no fault of the worker's."),
      it.error && text(isStopped ? "pre.quiet" : "pre.error", it.error, needle),
      it.verdict && make("div.verdict", badge(it.verdict), " ", it.why),
      checks.filter((check) => check.of === it.span).map(review),
    );
    node.dataset.span = it.span;
    return node;
  }

  const focused = panel.contains(document.activeElement) ? document.activeElement : null;
  await fillIn(panel, async () => {
    const told = await source.span(step),
      { spend, checks, cached_from: origin } = told;
    const polls = checks.filter((check) => check.name === "Verify.Redundant");
    const replies = [...told.attempts, ...polls.flatMap((poll) => poll.attempts)].sort(
      (a, b) => a.span - b.span,
    );
    const isAbout = (check) => replies.some((it) => it.span === check.of);
    const isForeign = origin && origin.run !== film.run;
    return [
      facts([
        [
          "Span",
          `${told.span}, ${told.name}, ${film.cutOff.has(step) ? "cut off" : took(told.ms)}`,
        ],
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
        ["Size", film.kind[step] === film.KIND.batch && whole(film.count[step])],
      ]),
      section("Error", !told.texts.error && told.error, "pre.error"),
      section("Prompt", told.prompt),
      section("Fragment", told.fragment),
      section("Answer", told.answer),
      ...Object.entries(told.texts).map(([name, body]) => section(name, body)),
      replies.length > 0 && make("h3", "Replies"),
      polls.map(({ status, detail }) => make("div.quiet", `${POLLS[status]}: ${detail}.`)),
      replies.map((it) => reply(it, checks, isForeign)),
      checks.filter((check) => !polls.includes(check) && !isAbout(check)).map(review),
    ];
  });
  if (viewer.selected !== id) return;
  const chosen = panel.querySelector(`[data-span="${id}"]`);
  chosen?.classList.add("chosen");
  if (step !== shownStep) panel.scrollTop = 0;
  shownStep = step;
  if (focused && !focused.isConnected) (chosen?.firstChild ?? panel).focus();
  if (chosen && film.faulted.has(id))
    panel.scrollTop += chosen.getBoundingClientRect().top - panel.getBoundingClientRect().top;
  panel.querySelector("mark")?.scrollIntoView({ block: "center" });
}
