// The Turns and Buffers tabs: what the root wrote and ran, and what the program had set by now.

import { byId, card, fillIn, make, quiet, text } from "./dom.js";
import { duration, plural, whole } from "./figures.js";
import { source } from "./source.js";

const MAX_CARDS = 200;

/** Keeps a list of cards in step with a list of spans. A card's texts load as it comes into view. */
class Cards {
  #cards = new Map(); // by what each one says
  #heading = quiet("");
  #loads = new WeakMap();
  #watcher = new IntersectionObserver((entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      this.#watcher.unobserve(target);
      this.#loads.get(target)();
    }
  });

  constructor(viewer, panel) {
    Object.assign(this, { viewer, panel, film: viewer.film });
    panel.append(this.#heading);
  }

  /** A card that stays is not moved, so that it keeps the focus and the reader's place. */
  show(ids, heading) {
    Object.assign(this.#heading, { textContent: heading, hidden: !heading });
    const wanted = new Map(ids.map((id) => [`${id} ${this.describe(id)}`, id]));
    let previous = this.#heading;
    const had = document.activeElement.closest(".card");
    for (const [name, node] of this.#cards) {
      if (wanted.has(name)) continue;
      node.remove();
      this.#cards.delete(name);
    }
    for (const [name, id] of wanted) {
      if (!this.#cards.has(name)) this.#cards.set(name, this.#card(id));
      const node = this.#cards.get(name);
      if (previous.nextSibling !== node) previous.after(node);
      if (had && !had.isConnected && +had.dataset.span === id) node.firstChild.focus();
      previous = node;
    }
  }

  #card(id) {
    const body = make("div"),
      [tone, title, note] = this.describe(id);
    const node = card(tone, title, note, () => this.viewer.select(id), body);
    Object.assign(node.dataset, { span: id, start: this.film.start[id] });
    this.#loads.set(node, () => fillIn(body, async () => this.body(await source.span(id), id)));
    this.#watcher.observe(node);
    return node;
  }
}

/** Those of the run, or child run, that the selection is in. */
export class Turns extends Cards {
  #shown;

  constructor(viewer) {
    super(viewer, byId("turns"));
  }

  render({ time }) {
    const { film } = this,
      { selected } = this.viewer,
      { KIND, FLAG, all } = film;
    const own =
      film.kind[selected] === KIND.session ? selected : film.above(selected, KIND.session);
    const child = film.parent[own] ? own : 0;
    if (this.#shown !== `${child} ${film.version}`) {
      this.#shown = `${child} ${film.version}`;
      // A session has a span for each time that it started.
      const belongs = (id) => {
        const session = film.above(id, KIND.session);
        if (!child) return !film.parent[session];
        return session === child || film.paths[session] === (film.paths[child] ?? null);
      };
      const limits = all.limit.filter(
        (id, index) => film.parent[id] !== film.parent[all.limit[index - 1]],
      );
      const steps = [...all.turn, ...all.cell, ...limits]
        .filter((id) => belongs(id) && !(film.flags[id] & FLAG.repeated))
        .concat(child ? [] : film.parts.slice(1).map((part) => part.id))
        .sort((a, b) => a - b);
      const more =
        steps.length > MAX_CARDS ? `The first ${MAX_CARDS} of ${whole(steps.length)} steps.` : "";
      this.show(
        steps.slice(0, MAX_CARDS),
        child ? `Child run: ${film.sessionName(child)} ${more}` : more,
      );
    }
    for (const node of this.panel.children)
      node.classList.toggle("later", node.dataset.start > time);
  }

  describe(id) {
    const { film } = this,
      kind = film.kindNames[film.kind[id]],
      outcome = film.outcome(id);
    if (kind === "limit") return ["failed", "Limit", "later steps are refused"];
    if (kind === "session") {
      const { pauseS } = film.parts.find((part) => part.id === id);
      return ["restart", "Resumed", `${duration(pauseS)} later`];
    }
    const number = film.count[id],
      turn = film.count[film.cause[id]];
    const cell = number ? `Cell ${number}${turn ? `, of turn ${turn}` : ""}` : "Program";
    const took = film.end[id] === Infinity ? "open" : duration(film.seconds(id));
    return [
      outcome === "failed" || outcome === "stopped" ? outcome : kind,
      kind === "turn" ? `Turn ${number}` : cell,
      film.cutOff.has(id) ? "cut off" : took,
    ];
  }

  body({ error: ownError, answer, attempts, texts: { code, output, error, final } }, id) {
    const { film } = this;
    if (film.kind[id] === film.KIND.session) {
      const { length } = film.all.cell.filter(
        (cell) => film.parent[cell] === id && film.flags[cell] & film.FLAG.repeated,
      );
      return [length > 0 && quiet(`${plural(length, "cell")} ran again, from the journal.`)];
    }
    // A refused key ends the whole run, so that turn's own error is only "cancelled".
    const fault = attempts.findLast((it) => film.outcome(it.span) === "failed");
    const failure = (film.outcome(id) === "stopped" && fault?.error) || ownError;
    // The turn that wrote a cell shows its code already.
    const folded = (node) =>
      film.cause[id] ? make("details", make("summary", "Code"), node) : node;
    return [
      answer && text("pre", answer),
      code && folded(text("pre", code)),
      output && text("pre.output", output.trimEnd()),
      (error ?? failure) && text("pre.error", error ?? failure),
      final && text("pre.output", `FINAL ${final}`),
    ];
  }
}

export class Buffers extends Cards {
  constructor(viewer) {
    super(viewer, byId("buffers"));
  }

  render({ time }) {
    if (this.panel.hidden) return;
    const { film } = this,
      set = film.all.buffer.filter((id) => film.start[id] <= time && id in film.labels);
    const owner = (session) => (film.parent[session] ? (film.paths[session] ?? session) : "");
    const newest = new Map(
      set.map((id) => [`${owner(film.above(id, film.KIND.session))} ${film.labels[id]}`, id]),
    );
    const more =
      newest.size > MAX_CARDS ? `The last ${MAX_CARDS} of ${whole(newest.size)} buffers.` : "";
    this.show(
      [...newest.values()].slice(-MAX_CARDS),
      newest.size
        ? more
        : "Nothing is set by this time. A program sets a buffer with set_context(key, value).",
    );
  }

  describe(id) {
    return ["cached", this.film.labels[id], `set at ${duration(this.film.start[id])}`];
  }

  body({ texts }, id) {
    const { film } = this,
      session = film.above(id, film.KIND.session);
    const child = `Of child run ${session}: ${film.sessionName(session)}`;
    return [
      make("div.quiet", film.parent[session] ? child : "Of the root run"),
      text("pre", texts.value ?? ""),
    ];
  }
}
