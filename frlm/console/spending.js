// Spending: what the signed receipts come to, by day, user, team and model.

import { watch } from "./api.js";
import { bars, empty, fill, h, heading, select, tiles, unseen } from "./parts.js";
import { dollars, plural, whole } from "./words.js";

const POLL_MS = 5000;
const MAX_BARS = 10;
const dayName = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  timeZone: "UTC",
});

export async function show({ node, signal, session }) {
  const periods = [30, 7, 90].map((days) => [days, `Last ${days} days`]);
  const period = select({ "aria-label": "Period", onchange: () => watcher.now() }, periods);
  const body = h("div.stack");

  const draw = ({ by_day, by_user, by_team, by_model, is_whole }) => {
    if (!is_whole) {
      setTimeout(watcher.now, 500);
      return fill(body, h("p.card.padded.working", { role: "status" }, "Adding up the receipts…"));
    }
    const [cost, calls] = ["cost", "calls"].map((name) =>
      by_day.reduce((sum, day) => sum + day[name], 0),
    );
    if (!calls) {
      const text = "Each call of a model leaves a receipt, and they are added up here.";
      const ask = h("a.primary", { href: "#/ask" }, "Ask a question");
      return fill(body, empty("spending", "Nothing spent in this period", text, ask));
    }
    // Models on one's own machines cost nothing, and then calls are what there is to compare.
    const measure = (each) => ({
      name: each.name,
      amount: cost ? each.cost : each.calls,
      text: cost ? dollars(each.cost) : plural(each.calls, "call"),
    });
    const group = (title, sums, unnamed) => {
      const rest = sums.slice(MAX_BARS);
      const add = (name) => rest.reduce((sum, each) => sum + each[name], 0);
      const others = { name: plural(rest.length, "other"), cost: add("cost"), calls: add("calls") };
      const listed = [...sums.slice(0, MAX_BARS), ...(rest.length ? [others] : [])];
      const items = listed.map((each) => ({
        ...measure(each),
        shown: each.name || unnamed,
        isRest: each === others,
      }));
      return h("section.card.padded.stack.tight", h("h2", title), bars(items));
    };
    return fill(
      body,
      tiles([
        ["Spent", dollars(cost)],
        ["Today", dollars(by_day.at(-1).cost)],
        ["Calls", whole(calls)],
        ["For 1,000 calls", dollars((1000 * cost) / calls)],
      ]),
      days(by_day.map(measure)),
      h(
        "div.columns",
        !session.user && [group("By user", by_user), group("By team", by_team, "No team")],
        group("By model", by_model, "Not recorded"),
      ),
    );
  };
  const about = `What ${session.user ? "your" : "all"} runs have cost, from their signed receipts.`;
  fill(node, heading("Spending", about, period), body);
  const query = () => ({ days: period.value });
  const watcher = watch("/spending", { query, signal, everyMs: POLL_MS, draw });
  await watcher.done;
}

function days(items) {
  const peak = items.reduce((a, b) => (b.amount > a.amount ? b : a));
  const label = ({ name }) => dayName.format(new Date(name));
  const column = (day) => {
    const text = `${label(day)}: ${day.text}`;
    const bar = h("span.column");
    bar.style.height = `${(100 * day.amount) / peak.amount}%`;
    return h("li", { title: text }, bar, unseen(text));
  };
  const marks = [items[0], items[items.length >> 1], items.at(-1)];
  return h(
    "section.card.padded.stack.tight",
    h("div.bar", h("h2", "By day"), h("span.quiet", `Most: ${peak.text} on ${label(peak)}`)),
    h("ol.days", items.map(column)),
    h(
      "div.bar.quiet",
      { "aria-hidden": "true" },
      marks.map((day) => h("small", label(day))),
    ),
  );
}
