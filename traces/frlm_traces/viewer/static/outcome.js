// The top of the page: the answer, why the run ended as it did, its sources, and its totals.

import { byId, make, quiet } from "./dom.js";
import { plural, whole } from "./figures.js";

// Why a sub-query has no answer, by the kind of its failure. Any other kind is shown by its name.
const REASONS = {
  cancelled: "cancelled",
  limit: "stopped by a limit",
  timeout: "timed out",
  unverified: "not verified",
  no_worker: "with no worker",
  too_long: "too long",
  cut_short: "cut short",
  broken: "with a server's error",
  account: "refused for the key or account",
};

function place({ file, lines, page, ocr }) {
  const numbers = lines ? `:${[...new Set(lines)].join("-")}` : "";
  return file + (page === null ? numbers : `, page ${page}`) + (ocr ? " (OCR)" : "");
}

const list = (items, count) =>
  make(
    "ul",
    items,
    count > items.length && make("li.quiet", `and ${whole(count - items.length)} more`),
  );

function answerOf({ result, run, live }) {
  if (live) return [quiet("The run has not ended yet.")];
  if (!result)
    return [make("p.why", `The run was interrupted. \`frlm resume ${run}\` goes on with it.`)];
  const { answer, prose, error, stoppedBy, sample, gaps, gapCount } = result;
  const missing = gaps.map(({ what, why }) => make("li.why", `Missing: ${what}: ${why}`));
  return [
    stoppedBy && make("p.why", `Stopped by --${stoppedBy}.`),
    error && make("pre.error", error.trimEnd()),
    // A long answer would push these out of sight.
    gapCount > 0 &&
      make(
        "details.why",
        make("summary", `${plural(gapCount, "gap")} in this answer`),
        list(missing, gapCount),
      ),
    answer !== null && make(prose ? "p.prose" : "pre", answer),
    answer === null && !error && quiet("The run gave no answer."),
    sample && quiet(`From a random sample of at most ${whole(sample)} rows or fragments.`),
  ];
}

const sourceItem = (source) =>
  make("li", make("b", place(source)), source.quote && make("q", source.quote));

function subQueries({ asked, answered, cached, unanswered }, live) {
  const reasons = Object.entries(unanswered);
  const open = reasons.reduce((left, [, count]) => left - count, asked - answered);
  const parts = [
    `${whole(answered)} of ${whole(asked)} answered`,
    cached && `${whole(cached)} of them from the cache`,
    ...reasons.map(([kind, count]) => `${whole(count)} ${REASONS[kind] ?? kind}`),
    open > 0 && `${whole(open)} ${live ? "waiting" : "left open"}`,
  ];
  return parts.filter(Boolean).join(", ");
}

function spent({ calls, tokens, cost, unconfirmed }) {
  const more = unconfirmed && `up to ${unconfirmed} more unconfirmed`;
  return [plural(calls, "call"), plural(tokens, "token"), cost, more].filter(Boolean).join(", ");
}

function totalsOf(film) {
  const { totals, parts, live } = film,
    usage = film.result?.usage ?? totals?.usage;
  const verdicts = Object.entries(Object.groupBy(film.faulted.values(), (verdict) => verdict))
    .map(([verdict, each]) => `${whole(each.length)} ${verdict}`)
    .join(", ");
  const isOld = parts.some((part) => !part.totals);
  return [
    ["Sub-queries", totals && subQueries(totals, live)],
    [
      "Models",
      usage && spent(usage),
      "A call is a request that a model worked on. Root turns, retries and checks count, and the cache's answers do not.",
    ],
    ["Replies", verdicts],
    ["Resumed", parts.length > 1 && plural(parts.length - 1, "time")],
    ["Not recorded", isOld && "verdicts and counts of sub-queries, which frlm 0.1.0 did not keep"],
    [
      "Not recorded",
      !isOld && !totals && parts.length && "counts of sub-queries, as the run was cut off",
    ],
  ]
    .filter(([, text]) => text)
    .map(([name, text, title = ""]) =>
      Object.assign(make("span", make("b", name), " ", text), { title }),
    );
}

export class Outcome {
  #version;
  #ending;

  constructor(film) {
    this.film = film;
  }

  render() {
    const { film } = this;
    if (this.#version === film.version) return;
    this.#version = film.version;
    byId("totals").replaceChildren(...totalsOf(film));
    const ending = JSON.stringify([film.status, film.result]);
    if (this.#ending === ending) return;
    this.#ending = ending;
    const { sources = [], sourceCount = 0 } = film.result ?? {};
    byId("answer").replaceChildren(...answerOf(film).filter(Boolean));
    byId("sources").replaceChildren(list(sources.map(sourceItem), sourceCount));
    byId("source-count").textContent = whole(sourceCount);
    byId("sources").parentElement.hidden = !sourceCount;
  }
}
