// Building the page. A string child becomes a text node, so no text is ever read as markup.

export const byId = (id) => document.getElementById(id);
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// These would be invisible, or would reorder the code and text around them.
const STEERING = /(?![\t\n\r])[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu;
const spelt = (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`;
const inert = (child) => (typeof child === "string" ? child.replace(STEERING, spelt) : child);

/** `make("pre.error", text)`. A child that is false, null or undefined is left out. */
export function make(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.flat().filter(Boolean).map(inert));
  return node;
}

export const quiet = (text) => make("p.quiet", text);

const MAX_SHOWN_CHARS = 100_000;

/** Where `needle` first starts and ends in `whole`, whatever its case. */
export function locate(whole, needle) {
  const found =
    needle && new RegExp(needle.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&"), "iu").exec(whole);
  return found ? [found.index, found.index + found[0].length] : undefined;
}

/** A text of any length. A long one scrolls, and is cut to the part around `needle`, which is marked. */
export function text(selector, whole, needle) {
  const [start, end] = locate(whole, needle) ?? [0, 0];
  const from = end > MAX_SHOWN_CHARS ? start - MAX_SHOWN_CHARS / 2 : 0,
    to = from + MAX_SHOWN_CHARS;
  const leftOut = (count) =>
    count > 0 && make("em", `\n… ${count.toLocaleString("en")} more characters …\n`);
  const node = make(
    selector,
    leftOut(from),
    whole.slice(from, start),
    end > 0 && make("mark", whole.slice(start, end)),
    whole.slice(end, to),
    leftOut(whole.length - to),
  );
  if (whole.length > 400 || whole.split("\n").length > 10) {
    node.classList.add("long");
    node.tabIndex = 0; // so that keys can scroll it
  }
  return node;
}

/** The button that comes in the place of a focused one gets the focus. */
export function replaceKeepingFocus(node, children) {
  const index = [...node.querySelectorAll("button")].indexOf(document.activeElement);
  node.replaceChildren(...children);
  node.querySelectorAll("button")[index]?.focus({ preventScroll: true });
}

export const facts = (pairs) =>
  make(
    "dl",
    pairs.flatMap(([name, value]) => (value ? [make("dt", name), make("dd", String(value))] : [])),
  );

export function card(tone, title, note, onChoose, ...body) {
  const button = make("button", title, make("span", note));
  button.addEventListener("click", onChoose);
  return make(`div.card.${tone}`, button, ...body);
}

const latest = new WeakMap();

/** Puts what `build` gives, or its error, in `node`, unless a later call has overtaken it. */
export async function fillIn(node, build) {
  const ticket = Symbol();
  latest.set(node, ticket);
  const children = await build().catch((error) => [make("pre.error", error.message)]);
  if (latest.get(node) === ticket) node.replaceChildren(...children.flat().filter(Boolean));
}
