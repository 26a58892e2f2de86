// Tables: label the rows of a table, or fill in fields for each row or document.

import { load } from "./api.js";
import { Files } from "./files.js";
import { button, field, fill, form, h, heading, icon, select, tick } from "./parts.js";
import { noModel, start } from "./starting.js";
import { moment } from "./words.js";

const SAMPLE_ROWS = 100;
const TYPES = [
  ["string", "Text"],
  ["number", "Number"],
  ["boolean", "Yes or no"],
];
let files;

export async function show(screen) {
  files ??= new Files(
    "tables",
    "A spreadsheet or CSV file to label, or documents to fill a table from",
  );
  const job = jobForm(screen.signal);
  screen.node.classList.add("narrow");
  fill(
    screen.node,
    heading("Tables", "Give each row a label, or pull the same fields out of every document."),
    noModel(screen.session),
    files.node,
    job.node,
  );
  const { runs } = await load("/runs", { program: "classify.py", limit: 20 }, screen.signal);
  return job.offer(runs.filter((run) => run.ended));
}

function jobForm(signal) {
  const column = h("select");
  const teacher = h("select");
  const teaching = field("Learn from", teacher, "Your corrections to that run become examples.");
  const instruction = h("input", { placeholder: "What is this ticket about?" });
  const labels = h("textarea", {
    rows: 3,
    placeholder: "bug\nbilling = charges and refunds\nother",
  });
  const sample = tick(`Try ${SAMPLE_ROWS} at random first`, { name: "sample" });
  const fields = fieldList();
  const panes = {
    classify: h(
      "div.stack",
      field(
        "Labels",
        labels,
        "One on each line, or with commas between. After = comes a definition.",
      ),
      teaching,
    ),
    fields: fields.node,
  };
  const mode = (value, label) =>
    h(
      "label",
      h("input", { type: "radio", name: "program", value, checked: value === "classify" }),
      h("span", label),
    );
  const submit = async ({ program, sample }) => {
    const isLabelling = program.value === "classify";
    const body = {
      upload: await files.ready(),
      program: program.value,
      query:
        instruction.value.trim() || (isLabelling ? "Which label fits?" : "Fill in the fields."),
      learns_from: (isLabelling && teacher.value) || null,
      options: {
        column: column.value || null,
        sample: sample.checked ? SAMPLE_ROWS : null,
        ...(isLabelling ? { labels: parseLabels(labels.value) } : { schema: fields.schema() }),
      },
    };
    const run = await start(body, signal);
    if (run) location.hash = `#/tables/${run}`;
  };
  const node = form(
    "form.card.padded.stack",
    submit,
    h(
      "fieldset.segments",
      h("legend.unseen", "What to do"),
      mode("classify", "Label rows"),
      mode("fields", "Extract fields"),
    ),
    h("div.pair", field("Instruction", instruction), field("Read", column)),
    Object.values(panes),
    h("div.bar", sample, h("button.primary", "Start")),
  );
  const drawMode = () => {
    const chosen = node.elements.program.value;
    for (const [name, pane] of Object.entries(panes)) pane.hidden = name !== chosen;
    const hasTable = column.options.length > 1;
    column.options[0].text =
      chosen === "fields"
        ? "Each document"
        : hasTable || !files.contents
          ? "The whole row"
          : "Each line";
  };
  files.onChange = () => {
    const chosen = column.value;
    const names = [...new Set(files.contents?.read.flatMap((file) => file.columns ?? []))];
    const option = (value) =>
      h("option", { value, selected: value === chosen }, `Column: ${value}`);
    fill(column, h("option", { value: "" }), names.map(option));
    drawMode();
  };
  node.addEventListener("change", drawMode);
  files.onChange();
  teaching.hidden = true;
  teacher.onchange = async () => {
    if (!teacher.value) return;
    const earlier = await load(`/runs/${teacher.value}/details`, {}, signal);
    const line = ([name, meaning]) => (meaning ? `${name} = ${meaning}` : name);
    labels.value ||= Object.entries(earlier.labels ?? {})
      .map(line)
      .join("\n");
    instruction.value ||= earlier.query;
    if ([...column.options].some(({ value }) => value === earlier.column))
      column.value ||= earlier.column;
  };
  const offer = (runs) => {
    const option = ({ run, query, started }) =>
      h("option", { value: run }, `${query.slice(0, 60)} (${moment(started)})`);
    fill(teacher, h("option", { value: "" }, "No earlier run"), runs.map(option));
    teaching.hidden = !runs.length;
  };
  return { node, offer };
}

function parseLabels(text) {
  const lines = text.trim().split("\n");
  const items = lines.length > 1 || text.includes("=") ? lines : text.split(",");
  const pairs = items
    .filter((item) => item.trim())
    .map((item) =>
      item
        .match(/([^=]*)=?(.*)/)
        .slice(1, 3)
        .map((part) => part.trim()),
    );
  if (pairs.length < 2) throw new Error("Give at least two labels, one on each line.");
  if (pairs.some(([name]) => !name)) throw new Error("A label needs a name before its = sign.");
  return Object.fromEntries(pairs);
}

function fieldList() {
  const list = h("div.stack.tight");
  const add = () => {
    const line = h(
      "div.field-line",
      h("input", { placeholder: "Name, such as total", "aria-label": "Field's name" }),
      select({ "aria-label": "Field's type" }, TYPES),
      h("input", { placeholder: "What it means (optional)", "aria-label": "Field's meaning" }),
      button(icon("close"), () => line.remove(), { kind: "icon", name: "Remove this field" }),
    );
    list.append(line);
    return line.firstChild;
  };
  const schema = () => {
    const given = [...list.children]
      .map((line) => [...line.children].slice(0, 3).map((each) => each.value.trim()))
      .filter(([name]) => name);
    if (!given.length) throw new Error("Name at least one field.");
    if (new Set(given.map(([name]) => name)).size < given.length)
      throw new Error("Two fields have the same name.");
    const entry = ([name, type, meaning]) => [name, { type, description: meaning || undefined }];
    return { type: "object", properties: Object.fromEntries(given.map(entry)) };
  };
  add();
  const more = button("Add a field", () => add().focus(), { kind: "small" });
  return { node: h("fieldset.stack.tight", h("legend", "Fields"), list, h("div", more)), schema };
}
