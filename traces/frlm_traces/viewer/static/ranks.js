// The Ranks tab: the slowest and the dearest calls and workers, over the whole run.

import { byId, make, quiet, replaceKeepingFocus } from "./dom.js";
import { dollars, duration, whole } from "./figures.js";
import { source } from "./source.js";

const LISTED = 10;
const PROMPT_CHARS = 200;

/** The ids with the highest scores above 0, highest first. One pass, as there may be millions. */
function highest(ids, score) {
  const best = [];
  for (const id of ids) {
    if (score(id) <= (best.length < LISTED ? 0 : score(best.at(-1)))) continue;
    best.push(id);
    best.sort((a, b) => score(b) - score(a));
    best.length = Math.min(best.length, LISTED);
  }
  return best;
}

function table(id, title, note, headings, rows) {
  const heading = make("h3", title, make("small", note));
  if (!rows.length) return [heading, quiet("None so far.")];
  const cells = (tag) => (row) =>
    make(
      "tr",
      row.map((cell) => make(tag, cell)),
    );
  const node = make(
    "table",
    make("thead", cells("th")(headings)),
    make("tbody", rows.map(cells("td"))),
  );
  return [heading, Object.assign(node, { id, ariaLabel: title })];
}

export class Ranks {
  #version;
  #prompts = new Map(); // promises, by call

  constructor(viewer) {
    Object.assign(this, { viewer, film: viewer.film, panel: byId("ranks") });
  }

  render() {
    const { film, panel } = this;
    if (panel.hidden || this.#version === film.version) return;
    this.#version = film.version;
    const priced = film.cost.some((usd) => usd > 0);
    const spend = priced ? (id) => film.cost[id] : (id) => film.input[id] + film.output[id];
    const measure = priced ? ["Cost", dollars] : ["Tokens", whole];
    replaceKeepingFocus(panel, [...this.#calls(spend, measure), ...this.#workers(spend, measure)]);
  }

  #calls(spend, [unit, say]) {
    const { film } = this,
      steps = [...film.all.call, ...film.all.turn];
    const spent = new Float64Array(film.size);
    for (const id of film.all.attempt) spent[film.stepOf(id)] += spend(id);
    const atWork = (id) =>
      Math.min(film.end[id], film.duration) - Math.min(film.sent[id], film.duration);
    const row = (id) => [this.#callButton(id), duration(atWork(id)), say(spent[id])];
    const headings = ["Call", "Time", unit];
    return [
      ...table(
        "slowest-calls",
        "Slowest calls",
        "from leaving the queue",
        headings,
        highest(steps, atWork).map(row),
      ),
      ...table(
        "dearest-calls",
        "Dearest calls",
        "with retries and checks",
        headings,
        highest(steps, (id) => spent[id]).map(row),
      ),
    ];
  }

  #workers(spend, [unit, say]) {
    const { film } = this;
    const loads = film.workers.map(({ name, attempts }) => {
      const times = attempts
        .filter((id) => film.outcome(id) !== "stopped")
        .map((id) => film.seconds(id));
      return {
        name,
        attempts,
        median: Float64Array.from(times).sort()[times.length >> 1] ?? 0,
        spent: attempts.reduce((sum, id) => sum + spend(id), 0),
        rejected: attempts.filter((id) => film.faulted.get(id) === "rejected").length,
      };
    });
    const rows = (figure, written, worst) =>
      highest(loads.keys(), (index) => loads[index][figure]).map((index) => {
        const { name, attempts, [figure]: value } = loads[index];
        const [span = attempts[0]] = highest(attempts, worst);
        return [this.#button(name, span), whole(attempts.length), written(value)];
      });
    const rejected = rows("rejected", whole, (id) => +(film.faulted.get(id) === "rejected"));
    return [
      ...table(
        "slowest-workers",
        "Slowest workers",
        "",
        ["Worker", "Jobs", "Median"],
        rows("median", duration, (id) => film.seconds(id)),
      ),
      ...table(
        "dearest-workers",
        "Dearest workers",
        "",
        ["Worker", "Jobs", unit],
        rows("spent", say, spend),
      ),
      ...(rejected.length
        ? table(
            "rejected-workers",
            "Workers with rejected replies",
            "",
            ["Worker", "Jobs", "Rejected"],
            rejected,
          )
        : []),
    ];
  }

  #button(text, span) {
    const button = make("button", text);
    button.addEventListener("click", () => this.viewer.select(span));
    return button;
  }

  #callButton(id) {
    const { film } = this;
    if (film.kind[id] === film.KIND.turn)
      return this.#button(`${id}: root turn ${film.count[id]}`, id);
    if (!this.#prompts.has(id)) {
      const start = ({ prompt, fragment }) =>
        `: ${[prompt, fragment].join(" ").slice(0, PROMPT_CHARS)}`;
      this.#prompts.set(
        id,
        source.span(id).then(start, () => ""),
      );
    }
    const button = this.#button(String(id), id);
    button.className = "one-line";
    this.#prompts.get(id).then((text) => button.append(make("span", text)));
    return button;
  }
}
