// A run as it goes, and how it ended: its answer, sources, gaps and cost.

import { download, get, post, sentence, watch } from "./api.js";
import { bars, button, dialog, field, fill, h, meter, note, prompt, table } from "./parts.js";
import { dollars, duration, joined, place, plural, size, whole } from "./words.js";

const POLL_MS = 500;
const MAX_LISTED = 50;
const MAX_AROUND_BYTES = 2 ** 20;

export const TABLE_PROGRAMS = ["classify.py", "fields.py", "themes.py", "filter.py"];

/** Shows progress in `node` until the run has ended or been interrupted, and gives its details. */
export function follow(node, id, signal) {
  const cancel = button("Cancel", () => post(`/runs/${id}/cancel`), { kind: "small" });
  const figures = h("div.stack.tight");
  const draw = ({ status, progress }) => {
    if (status !== "running") return false;
    if (!node.contains(cancel)) fill(node, h("div.progress", figures, cancel));
    const { done = 0, total = 0, failed, turns, usage, waiting, warnings = [] } = progress ?? {};
    const counts = [
      total ? `${whole(done)} of ${plural(total, "call")}` : "Starting",
      turns && plural(turns, "turn"),
      failed && `${whole(failed)} failed`,
      usage && `${dollars(usage.cost)} so far`,
    ];
    return fill(
      figures,
      h("p.working", joined(counts)),
      meter(done / total),
      [waiting, ...warnings].map((each) => each && h("p.doubtful", sentence(each))),
    );
  };
  return watch(`/runs/${id}/details`, { signal, everyMs: POLL_MS, draw }).done;
}

export const canResume = ({ status }) => ["interrupted", "partial", "failed"].includes(status);

/** Gives whether it was resumed. */
export async function resume({ run, result, max_cost }) {
  const go = (body) => post(`/runs/${run}/resume`, body);
  if (result?.stopped_by !== "max-cost") return go({});
  const limit = h("input", { type: "number", min: 0, step: "any", required: true });
  limit.value = 2 * max_cost;
  return prompt("Resume with a larger budget", "Resume", () => go({ max_cost: +limit.value }), [
    field("The most that the whole run may cost, in USD", limit),
  ]);
}

/** What the answer lacks, and why. */
export function caveats(details, onResumed) {
  const { result, status } = details;
  const { error, stopped_by, gaps = [], sample, unaudited = {} } = result ?? {};
  const again = button("Resume", async () => (await resume(details)) && onResumed(), {
    kind: "small",
  });
  const lines = [
    status === "interrupted" && "This run was interrupted. What it had done is kept.",
    error && (error.includes("\n") ? h("pre", error) : sentence(error)),
    stopped_by && !error && `It was stopped by its limit (${stopped_by}), so it is incomplete.`,
    ...gaps.slice(0, 10).map(({ what, why }) => `Missing: ${what}: ${why}`),
    gaps.length > 10 && `And ${plural(gaps.length - 10, "more gap")}.`,
  ].filter(Boolean);
  const strangers = Object.keys(unaudited).join(", ");
  return [
    lines.length > 0 &&
      note(
        status === "failed" ? "bad" : "warn",
        h(
          "div.progress",
          h(
            "div.stack.tight",
            lines.map((line) => h("div", line)),
          ),
          again,
        ),
      ),
    sample && note("info", `This is a random sample of at most ${plural(sample, "row")}.`),
    strangers && note("info", `Nobody could check the answers of ${strangers}.`),
  ];
}

export function answer({ run, program, result, saved }) {
  if (!result) return null;
  const { status, answer: value, sources, skipped } = result;
  const unread = skipped.filter((each) => each.may_hold_answer).map((each) => each.what);
  const nothing = status === "complete" ? "No answer was found." : "No answer in what was read.";
  const link = ([name, bytes]) =>
    button(`${name} (${size(bytes)})`, () => download(`/runs/${run}/file`, { name }), {
      kind: "small",
    });
  return [
    value !== null &&
      h("div.answer", program === "extract.py" && value.matches ? found(run, value) : shown(value)),
    value === null && status !== "failed" && h("p.answer", nothing),
    value === null &&
      unread.length > 0 &&
      h("p.doubtful", `The answer may be in what was skipped: ${unread.slice(0, 10).join(", ")}.`),
    sources.length > 0 && sourceList(run, sources),
    Object.keys(saved).length > 0 && h("div.buttons", Object.entries(saved).map(link)),
  ];
}

/** The passages themselves are the answer's sources. */
const found = (run, { count, unverified }) => [
  `Found ${plural(count, "passage")}. `,
  unverified > 0 && `${whole(unverified)} more had a quote that is not in the text. `,
  count > 0 && h("a", { href: `#/tables/${run}` }, "See them as a table"),
];

export function totals({ run, result, started, ended, used_small_model }) {
  const { calls, input_tokens, output_tokens, cost } = result?.usage ?? {};
  const figures = result && [
    plural(calls, "call"),
    result.cached && `${whole(result.cached)} cached`,
    plural(input_tokens + output_tokens, "token"),
    dollars(cost),
    duration(ended - started),
    used_small_model && "from the small embedded model, so check it",
  ];
  return h(
    "p.totals",
    h("span", figures && joined(figures)),
    h("a", { href: `#/runs/${run}` }, "See how it ran"),
  );
}

const isRecord = (value) => value?.constructor === Object;

/** Any JSON value: counts as a chart, records as a table, and the rest as lists. */
export function shown(value, depth = 0) {
  if (value === null) return h("span.quiet", "none");
  if (typeof value !== "object") return h("div.prose", { dir: "auto" }, String(value));
  const items = Object.values(value);
  if (!items.length) return h("span.quiet", "none");
  if (depth > 3 || items.length > 1000) return h("pre", JSON.stringify(value, null, 2));
  if (Array.isArray(value)) {
    if (!value.every(isRecord))
      return h(
        "ul",
        value.map((each) => h("li", shown(each, depth + 1))),
      );
    const names = [...new Set(value.flatMap(Object.keys))];
    const columns = names.map((name) => [name, (row) => shown(row[name] ?? null, depth + 1)]);
    return table(`The answer's ${plural(value.length, "row")}`, columns, value, { stacks: false });
  }
  const pair = ([name, each]) => [
    h("dt", name),
    h("dd", name === "counts" && isTally(each) ? chart(each) : shown(each, depth + 1)),
  ];
  return h("dl.facts", Object.entries(value).map(pair));
}

// Other numbers, such as a year beside a price, are no shares of a whole.
const isTally = (value) =>
  isRecord(value) &&
  Object.keys(value).length > 1 &&
  Object.values(value).every((each) => Number.isInteger(each) && each >= 0);
const chart = (counts) => bars(Object.entries(counts).map(([name, amount]) => ({ name, amount })));

function sourceList(run, sources) {
  const item = (source, number) =>
    h(
      "li",
      button(
        [
          h("span.place", place(source)),
          source.quote && h("span.quote", { dir: "auto" }, source.quote),
        ],
        () => openSource(run, number, source),
        { kind: "source" },
      ),
    );
  const list = h("ul.sources", { "aria-label": "Sources" });
  const draw = (count) => {
    const more = () => draw(count + MAX_LISTED);
    const rest = sources.length - count;
    const options = { kind: "small", key: "more" };
    return fill(
      list,
      sources.slice(0, count).map(item),
      rest > 0 && h("li", button(`${plural(rest, "more source")}…`, more, options)),
    );
  };
  return draw(5);
}

async function openSource(run, number, source) {
  const text = h("pre.document", { tabIndex: 0, dir: "auto", "data-first": "" });
  const foot = h("div.pager");
  const draw = async (around) => {
    const found = await get(`/runs/${run}/sources/${number}`, { around });
    const wider = () => draw(Math.min(MAX_AROUND_BYTES, around * 8));
    const hasMore = !found.is_whole && around < MAX_AROUND_BYTES;
    fill(text, found.before, h("mark", found.marked), found.after);
    fill(
      foot,
      h(
        "span.quiet",
        found.is_whole ? "The whole document" : `From line ${whole(found.first_line)}`,
      ),
      hasMore && button("Show more", wider, { key: "more" }),
    );
    if (!text.isConnected) dialog(place(source), text, foot).classList.add("wide");
    text.querySelector("mark").scrollIntoView({ block: "center" });
  };
  await draw(4096);
}
