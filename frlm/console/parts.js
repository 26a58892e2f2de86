// What the screens are built from. A string becomes a text node, and never markup.

import { byId, make } from "./viewer/dom.js";
import { percent, whole } from "./words.js";

const SVG = "http://www.w3.org/2000/svg";
const TOAST_MS = 5000;
const ICONS = {
  ask: "M4 5h16v11H11l-4.5 4v-4H4z",
  tables: "M4 5h16v14H4zM4 10h16M4 14.5h16M10 5v14",
  runs: "M9 7h11M9 12h11M9 17h11M4.5 7h.5M4.5 12h.5M4.5 17h.5",
  machines: "M4 5h16v6H4zM4 13h16v6H4zM7.5 8h.5M7.5 16h.5",
  people:
    "M9 11a3 3 0 1 0 0-6 3 3 0 0 0 0 6M3 19c0-7 12-7 12 0M16 5c3.5 .5 3.5 5.5 0 6M18 14.5c2 .8 3 2.3 3 4.5",
  spending: "M5 19v-7M10 19V6M15 19v-9M20 19v-4",
  upload: "M12 15V4M7.5 8.5 12 4l4.5 4.5M4 14v6h16v-6",
  file: "M6 3h8l4 4v14H6zM14 3v4h4",
  close: "M6 6l12 12M18 6 6 18",
  light:
    "M12 16a4 4 0 1 0 0-8 4 4 0 0 0 0 8M12 3v2M12 19v2M3 12h2M19 12h2M5.5 5.5 7 7M17 17l1.5 1.5M5.5 18.5 7 17M17 7l1.5-1.5",
  dark: "M20 14A8.5 8.5 0 1 1 10 4a7 7 0 0 0 10 10",
  out: "M10 4H5v16h5M10 12h10M16 8l4 4-4 4",
};

/** `h("a.quiet", {href}, "text")`. Properties are optional; `aria-` and `data-` are attributes. */
export function h(selector, ...rest) {
  const properties = rest[0]?.constructor === Object ? rest.shift() : {};
  const node = make(selector, ...rest.flat(Infinity));
  for (const [name, value] of Object.entries(properties)) {
    if (value === undefined) continue;
    if (name.includes("-") || name === "role") node.setAttribute(name, value);
    else node[name] = value;
  }
  return node;
}

/** Replaces a node's children. What had the focus has it again, if its `data-key` is still there. */
export function fill(node, ...children) {
  const key = node.contains(document.activeElement) && document.activeElement.dataset.key;
  const scrolled = node.querySelector(".scroll")?.scrollLeft;
  node.replaceChildren(...h("div", children).childNodes);
  if (scrolled) node.querySelector(".scroll")?.scrollTo(scrolled, 0);
  if (key) node.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
  return node;
}

export function icon(name) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS(SVG, tag));
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

let toastTimer;
export function toast(text) {
  const node = fill(byId("toast"), text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(node), TOAST_MS);
}

export const isAbort = (error) => error?.name === "AbortError";
export const note = (tone, ...children) => h(`div.note.${tone}`, children);
export const failure = (error) => h("div.note.bad", { role: "alert" }, error.message);

/** Does `act` once at a time, while `node` looks busy. */
function once(node, act, onError) {
  return async (event) => {
    event.preventDefault();
    if (node.ariaBusy) return;
    node.ariaBusy = "true";
    try {
      await act();
    } catch (error) {
      if (!isAbort(error) && error.status !== 401) onError(error);
    } finally {
      node.ariaBusy = null;
    }
  };
}

export function button(label, act, { kind = "plain", name, key, ...more } = {}) {
  const labels = { "aria-label": name, "data-key": key ?? name };
  const node = h(`button.${kind}`, { type: "button", ...labels, ...more }, label);
  node.onclick = once(node, act, (error) => dialog("That did not work", failure(error)));
  return node;
}

/** `act` gets the form's elements. Its error is shown at the end of the form. */
export function form(selector, act, ...children) {
  const problem = h("div.problem");
  const node = h(selector, children, problem);
  const submit = () => act(fill(problem) && node.elements);
  node.onsubmit = once(node, submit, (error) => fill(problem, failure(error)));
  return node;
}

export const field = (label, control, hint) =>
  h("label.field", h("span", label), control, hint && h("small", hint));
export const tick = (label, properties) =>
  h("label.tick", h("input", { type: "checkbox", ...properties }), h("span", label));

export const select = (properties, options) =>
  h(
    "select",
    properties,
    options.map(([value, label]) => h("option", { value }, label ?? value)),
  );

export function searchBox(label, onChange) {
  let timer;
  const node = h("input.search", { type: "search", placeholder: label, "aria-label": label });
  node.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(onChange, 150);
  };
  return node;
}

export function dialog(title, ...children) {
  const close = button(icon("close"), () => node.close(), { kind: "icon", name: "Close" });
  const node = h(
    "dialog",
    { "aria-label": title, onclose: () => node.remove() },
    h("div.bar", h("h2", title), close),
    h("div.inside", children),
  );
  document.body.append(node);
  node.showModal();
  node.querySelector(".inside :is(input, select, textarea, [data-first])")?.focus();
  return node;
}

/** A dialog with a form. It gives what `act` gave, or undefined if it was closed instead. */
export function prompt(title, verb, act, children, kind = "primary") {
  return new Promise((resolve) => {
    const submit = async (elements) => {
      resolve((await act(elements)) ?? true);
      node.close();
    };
    const cancel = button("Cancel", () => node.close(), { "data-first": "" });
    const buttons = h("div.buttons.end", cancel, h(`button.${kind}`, verb));
    const node = dialog(title, form("form.stack", submit, children, buttons));
    node.addEventListener("close", () => resolve());
  });
}

export const confirm = (title, text, verb, act) => prompt(title, verb, act, h("p", text), "danger");

export function copyable(label, text) {
  const box = h("textarea.code", { readOnly: true, rows: 3, value: text, "aria-label": label });
  const copy = async () => {
    box.select();
    // The clipboard's own interface is missing from a page that came by plain HTTP.
    await (navigator.clipboard?.writeText(text) ?? document.execCommand("copy"));
    fill(copier, "Copied");
  };
  const copier = button("Copy", copy, { name: `Copy: ${label}` });
  return h("div.copyable", box, copier);
}

export const heading = (title, about, ...actions) =>
  h(
    "div.heading",
    h("div", h("h1", title), about && h("p.quiet", about)),
    h("div.buttons", actions),
  );

export const empty = (name, title, text, ...actions) =>
  h("div.card.empty", icon(name), h("h2", title), h("p.quiet", text), h("div.buttons", actions));

const TONES = {
  good: ["complete", "idle"],
  busy: ["running", "busy"],
  warn: ["partial", "interrupted", "resting", "paused", "draining", "silent"],
  bad: ["failed", "failing", "quarantined", "disabled"],
};
export const toneOf = (state) =>
  Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "off";
export const badge = (state) => h(`span.badge.${toneOf(state)}`, state);

export const tiles = (pairs) =>
  h(
    "dl.tiles",
    pairs.map(([name, value]) => h("div.card", h("dt", name), h("dd", value))),
  );

/** A bar that only repeats a figure which is beside it. */
export function meter(share, tone = "busy") {
  const part = h(`span.${tone}`);
  part.style.width = `${100 * Math.max(0, Math.min(1, share || 0))}%`;
  return h("span.meter", { "aria-hidden": "true" }, part);
}

/** A bar chart of `{name, amount, text}`. With `onChoose`, each bar is a button. */
export function bars(items, { chosen, onChoose } = {}) {
  const most = Math.max(...items.map((each) => (each.isRest ? 0 : each.amount)));
  const total = items.reduce((sum, each) => sum + each.amount, 0);
  const row = ({ name, shown = name, tone, isRest, amount, text = whole(amount) }) => {
    const parts = [
      h("span.name", { dir: "auto" }, shown),
      isRest ? h("span") : meter(amount / most, tone),
      h("span.figure", text),
      h("span.figure.quiet", total ? percent(amount / total) : ""),
    ];
    const more = { kind: "line", key: `bar ${name}`, "aria-pressed": String(name === chosen) };
    return h("li", onChoose ? button(parts, () => onChoose(name), more) : h("div.line", parts));
  };
  return h("ul.bars", items.map(row));
}

/** Each column is `[title, cell(row), classes]`. With `stacks`, a phone shows rows as cards. */
export function table(name, columns, rows, { stacks = true } = {}) {
  const tag = (kind, classes) => (classes ? `${kind}.${classes}` : kind);
  const titles = columns.map(([title, , classes, sort]) =>
    h(tag("th", classes), { scope: "col", "aria-sort": sort }, title),
  );
  const cells = (row) =>
    columns.map(([title, cell, classes]) =>
      h(tag("td", classes), { "data-title": typeof title === "string" ? title : "" }, cell(row)),
    );
  const body = rows.map((row) => h("tr", cells(row)));
  return h(
    "div.card.scroll",
    { tabIndex: 0, role: "region", "aria-label": name, "data-key": name },
    h(stacks ? "table.stacks" : "table", h("thead", h("tr", titles)), h("tbody", body)),
  );
}

export const unseen = (text) => h("span.unseen", text);

export function pager(text, onBack, onNext) {
  const step = (label, act) => button(label, act ?? (() => {}), { key: label, disabled: !act });
  const steps = (onBack || onNext) && [step("Previous", onBack), step("Next", onNext)];
  return h("div.pager", h("span.quiet", text), h("div.buttons", steps));
}

/** The pager of a list of `count` items, shown `size` at a time. `turnTo` gets the new offset. */
export function offsetPager(offset, size, count, turnTo, total = whole(count)) {
  const end = Math.min(count, offset + size);
  return pager(
    `${whole(offset + 1)} to ${whole(end)} of ${total}`,
    offset > 0 && (() => turnTo(offset - size)),
    end < count && (() => turnTo(offset + size)),
  );
}
