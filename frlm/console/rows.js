// A run's table: its counts as a chart, and its rows to sort, filter, correct and download.

import { call, download, load } from "./api.js";
import { answer, caveats, follow, totals } from "./outcome.js";
import * as parts from "./parts.js";
import { start } from "./starting.js";
import { percent, plural, whole } from "./words.js";

const { bars, button, fill, h, heading, note, unseen } = parts;
const PAGE_ROWS = 50;
const MAX_BARS = 30;
const UNSURE = null; // in the place of a label

export async function show(screen, id) {
  const { node, signal } = screen;
  const first = await load(`/runs/${id}/details`, {}, signal);
  const { run, query, program, files, file_count } = first;
  const about = file_count === 1 ? files[0] : plural(file_count, "file");
  const progress = h("div.card.padded");
  const fresh = () => h("a.plain", { href: "#/tables" }, "New table");
  fill(node, heading(query || program, about, fresh()), first.status === "running" && progress);
  const details = await follow(progress, run, signal);
  const warnings = caveats(details, () => show(screen, id));
  if (!details.result) return fill(node, heading(query, about, fresh()), warnings, totals(details));

  const asked = { search: "", label: undefined, sort: "", descending: false, offset: 0 };
  const [chart, body, teach] = [h("div"), h("div.stack"), h("div")];
  const search = parts.searchBox("Search the rows", () => change({ search: search.value }));
  let latest = 0;

  const change = async (changes) => {
    Object.assign(asked, { offset: 0 }, changes);
    const ticket = ++latest;
    const page = await load(`/runs/${run}/table`, { ...asked, limit: PAGE_ROWS }, signal);
    if (ticket === latest) draw(page);
    return page;
  };
  const correct = async (row, column, value) => {
    const body = { row: row.number, column, value };
    await call("PUT", `/runs/${run}/corrections`, { body }).catch((error) =>
      parts.dialog("The correction was not saved", parts.failure(error)),
    );
    await change({ offset: asked.offset });
  };
  const again = async () => {
    const { labels, column } = details;
    const body = { query, program: "classify", reuses: run, learns_from: run };
    const next = await start({ ...body, options: { labels, column } }, signal);
    if (next) location.hash = `#/tables/${next}`;
  };

  function draw(page) {
    const { counts, unsure, matching, corrected, total } = page;
    const ranked = Object.entries(counts).sort((a, b) => b[1] - a[1]);
    const items = ranked.map(([name, amount]) => ({ name, amount, shown: name || "No label" }));
    if (unsure) items.unshift({ name: UNSURE, amount: unsure, shown: "Unsure", tone: "warn" });
    const chosen = asked.unsure ? UNSURE : asked.label;
    const onChoose = (name) =>
      change({
        label: name === chosen || name === UNSURE ? undefined : name,
        unsure: name !== chosen && name === UNSURE,
      });
    const canLearn = program === "classify.py" && (corrected || details.result.sample);
    const more = items.length - MAX_BARS;
    fill(
      chart,
      items.length > 0 &&
        h(
          "section.card.padded.stack.tight",
          h("div.bar", h("h2", plural(total, "row")), h("span.quiet", "Choose a label to filter")),
          bars(items.slice(0, MAX_BARS), { chosen, onChoose }),
          more > 0 && h("p.quiet", `And ${plural(more, "rarer label")}.`),
          doubts(details.result.answer, page),
        ),
    );
    const verb = corrected ? "Run again with the corrections" : "Run on every row";
    fill(
      teach,
      h(
        "div.buttons",
        corrected > 0 && h("span.quiet", `${plural(corrected, "row")} checked by you`),
        canLearn && button(verb, again, { kind: "primary", key: "again" }),
      ),
    );
    const turnTo = (offset) => change({ offset });
    fill(
      body,
      page.is_cut && note("info", `The first ${whole(total)} rows are here. A download has all.`),
      matching
        ? parts.table("Rows", columnsOf(page, details.column, asked, change, correct), page.rows, {
            stacks: false,
          })
        : parts.empty("tables", "No row matches", "Change the search, or the chosen label."),
      matching > 0 &&
        parts.offsetPager(asked.offset, PAGE_ROWS, matching, turnTo, plural(matching, "row")),
    );
  }

  const { total } = await change({});
  const saving = (kind, label) => button(label, () => download(`/runs/${run}/table.${kind}`));
  const downloads = total > 0 && [saving("csv", "Download CSV"), saving("xlsx", "Download xlsx")];
  const taught = details.examples ? ` · learnt from ${plural(details.examples, "example")}` : "";
  return fill(
    node,
    heading(query || program, about + taught, downloads, fresh()),
    warnings,
    total ? [chart, h("div.toolbar", search, teach), body] : answer(details),
    totals(details),
  );
}

/** What the labelling program said of its own labels. */
function doubts(totalsGiven, { unsure, confidence_column }) {
  const { counts, expected_accuracy, accuracy } = totalsGiven ?? {};
  if (counts === null)
    return note(
      "warn",
      "The model cannot tell these labels apart yet. " +
        "Correct or confirm about 15 rows of each label, and run again.",
    );
  const lines = [
    typeof accuracy === "number" && `${percent(accuracy)} agree with the labels that you had.`,
    typeof expected_accuracy === "number" &&
      `About ${percent(expected_accuracy)} of the counted rows should be right.`,
    unsure > 0 && "Correct or confirm some unsure rows, and the next run learns from them.",
    !confidence_column && "This model does not say how sure it is of a row.",
  ].filter(Boolean);
  return lines.length > 0 && h("p.quiet", lines.join(" "));
}

function columnsOf(page, read, asked, change, correct) {
  const { label_column, confidence_column, status_column, editable } = page;
  const beside = label_column ? [read, confidence_column, status_column] : [];
  const front = [...editable, ...beside].filter((name) => page.columns.includes(name));
  const names = [...front, ...page.columns.filter((name) => !front.includes(name))];
  if (!label_column && names.includes("file"))
    names.unshift(...names.splice(names.indexOf("file"), 1));
  const labels = Object.keys(page.counts).filter(Boolean);

  const editor = (row, name, text) => {
    const properties = {
      "aria-label": `${name} of row ${row.number + 1}`,
      "data-key": `${row.number} ${name}`,
      className: Object.hasOwn(row.was, name) ? "corrected" : "",
      title: Object.hasOwn(row.was, name)
        ? `The run gave: ${row.was[name] || "nothing"}`
        : undefined,
      onchange: () => correct(row, name, control.value),
    };
    const choices = [...(text ? [] : [["", "No label"]]), ...labels.map((each) => [each])];
    const control =
      name === label_column ? parts.select(properties, choices) : h("input", properties);
    control.value = text;
    return control;
  };
  const status = (row, text) => {
    const step = (label, act) =>
      button(label, act, {
        kind: "small",
        name: `${label} row ${row.number + 1}`,
        key: `${row.number} status`,
      });
    const undo = async () => {
      for (const name of Object.keys(row.was)) await correct(row, name, null);
    };
    const confirm = () => correct(row, label_column, row.cells[label_column]);
    return h(
      "span.gauge",
      h(Object.keys(row.was).length ? "span.changed" : "span.doubtful", text),
      row.is_corrected ? step("Undo", undo) : text === "unsure" && step("Confirm", confirm),
    );
  };
  const cell = (name) => (row) => {
    const value = row.cells[name] ?? "";
    if (editable.includes(name)) return editor(row, name, String(value));
    if (name === confidence_column && typeof value === "number")
      return h("span.gauge", parts.meter(value, value < 0.7 ? "warn" : "good"), percent(value));
    if (name === status_column && value !== "ok") return status(row, String(value));
    return h("div.cell", { dir: "auto", title: String(value) }, String(value));
  };
  const column = (name) => {
    const isSorted = asked.sort === name;
    const sort = () => change({ sort: name, descending: isSorted && !asked.descending });
    const order = isSorted ? (asked.descending ? "descending" : "ascending") : undefined;
    const title = button(name || unseen("No name"), sort, { kind: "sort", key: `sort ${name}` });
    return [title, cell(name), "", order];
  };
  return [["#", (row) => whole(row.number + 1), "figure.quiet"], ...names.map(column)];
}
