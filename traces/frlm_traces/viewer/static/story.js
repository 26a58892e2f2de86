// The Turns and Buffers tabs: what the root wrote and ran, and what the program had set by now.

import { byId, card, fillIn, make, quiet } from "./dom.js";
import { duration, whole } from "./figures.js";
import { source } from "./source.js";

const MAX_CARDS = 200;
const CODE_BLOCKS = /```[^]*?(```|$)/g; // each has a card of its own, as a cell

/** Keeps a list of cards in step with a list of spans. A card's texts load as it comes into view. */
class Cards {
  #cards = new Map();
  #key;
  #loads = new WeakMap();
  #watcher = new IntersectionObserver((entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      this.#watcher.unobserve(target);
      this.#loads.get(target)();
    }
  });

  constructor(viewer, panel) {
    Object.assign(this, { viewer, panel, film: viewer.film });
  }

  show(ids, heading) {
    const { film } = this,
      names = ids.map((id) => `${id} ${film.end[id]}`),
      key = [heading, ...names].join();
    if (key === this.#key) return;
    this.#key = key;
    this.#cards = new Map(
      ids.map((id, index) => [names[index], this.#cards.get(names[index]) ?? this.#card(id)]),
    );
    this.panel.replaceChildren(...(heading ? [quiet(heading)] : []), ...this.#cards.values());
  }

  #card(id) {
    const body = make("div"),
      [tone, title, note] = this.describe(id);
    const node = card(tone, title, note, () => this.viewer.select(id), body);
    node.dataset.start = this.film.start[id];
    this.#loads.set(node, () => fillIn(body, async () => this.body(await source.span(id))));
    this.#watcher.observe(node);
    return node;
  }
}

/** Those of the run, or child run, that the selection is in. */
export class Turns extends Cards {
  #shown;
  #steps = [];

  constructor(viewer) {
    super(viewer, byId("turns"));
  }

  render({ time }) {
    const { film } = this,
      { selected } = this.viewer,
      { KIND, all } = film;
    const own =
      film.kind[selected] === KIND.session ? selected : film.above(selected, KIND.session);
    const child = film.parent[own] ? own : 0; // a resumed run has several top sessions
    if (this.#shown !== `${child} ${film.version}`) {
      this.#shown = `${child} ${film.version}`;
      const belongs = (id) => (child ? film.parent[id] === child : !film.parent[film.parent[id]]);
      const limits = all.limit.filter((id, index) => {
        if (film.parent[id] === film.parent[all.limit[index - 1]]) return false;
        const session = film.above(id, KIND.session);
        return child ? session === child : !film.parent[session];
      });
      this.#steps = [...all.turn, ...all.cell]
        .filter(belongs)
        .concat(limits)
        .sort((a, b) => a - b);
      const more =
        this.#steps.length > MAX_CARDS
          ? `The first ${MAX_CARDS} of ${whole(this.#steps.length)} steps.`
          : "";
      this.show(
        this.#steps.slice(0, MAX_CARDS),
        child ? `Child run: ${film.labels[child] ?? child} ${more}` : more,
      );
    }
    for (const node of this.panel.children)
      node.classList.toggle("later", node.dataset.start > time);
  }

  describe(id) {
    const { film } = this,
      isTurn = film.kind[id] === film.KIND.turn;
    if (film.kind[id] === film.KIND.limit) return ["failed", "Limit", "later steps are refused"];
    const number = this.#steps.filter(
      (step) => step <= id && film.kind[step] === film.kind[id],
    ).length;
    const tone = film.outcome(id) === "failed" ? "failed" : isTurn ? "turn" : "cell";
    return [
      tone,
      `${isTurn ? "Turn" : "Cell"} ${number}`,
      film.end[id] === Infinity ? "open" : duration(film.seconds(id)),
    ];
  }

  body({ name, error: refusal, answer, texts: { code, output, error, final } }) {
    if (name === "Run.Limit") return [make("pre.error", refusal)];
    return [
      answer && make("div.quiet", answer.replace(CODE_BLOCKS, "").trim()),
      code && make("pre", code),
      output && make("pre.output", output.trimEnd()),
      error && make("pre.error", error),
      final && make("pre.output", `FINAL ${final}`),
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
    const newest = new Map(
      set.map((id) => [`${film.above(id, film.KIND.session)} ${film.labels[id]}`, id]),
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

  body({ texts }) {
    return [make("pre", texts.value)];
  }
}
