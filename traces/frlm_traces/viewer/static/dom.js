// Building the page. A string child becomes a text node, so no text is ever read as markup.

export const byId = (id) => document.getElementById(id);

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
